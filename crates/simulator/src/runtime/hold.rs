//! Why a simulated container does not start, in the kubelet's words.

use std::time::Duration;

use nodeling_model::event::Event;
use nodeling_model::lifecycle::{ContainerRef, PodSummary};

/// How long `ErrImagePull` shows before `ImagePullBackOff` does.
const ERROR_SHOWN_FOR: Duration = Duration::from_secs(5);
const INITIAL_BACK_OFF: Duration = Duration::from_secs(10);
const MAX_BACK_OFF: Duration = Duration::from_secs(300);
const PULL_ERROR: &str = "ErrImagePull";
const PULL_BACK_OFF: &str = "ImagePullBackOff";
const CONFIG_ERROR: &str = "CreateContainerConfigError";
const PULL_FAILURE: &str = "not found (simulated by nodeling/pull-error)";

/// A start that was asked for, and has not happened yet.
#[derive(Default)]
pub struct Hold {
    pub restart_count: u32,
    pub crash_count: u32,
    pub reason: &'static str,
    pub message: String,
    /// When the reason changes by itself.
    pub until: Option<Duration>,
    back_off: Duration,
}

impl Hold {
    pub fn new(restart_count: u32, crash_count: u32) -> Box<Self> {
        Box::new(Self { restart_count, crash_count, ..Self::default() })
    }

    /// Takes turns between the error and the back-off. Returns the Events, if anything changed.
    pub fn fail_pull(&mut self, pod: &PodSummary, container: &ContainerRef, now: Duration) -> Option<[Event; 2]> {
        if self.until.is_some_and(|until| now < until) {
            return None;
        }
        let (object, image) = (pod.involved_object(), &container.image);
        let first = if self.reason == PULL_ERROR {
            self.back_off = (self.back_off * 2).clamp(INITIAL_BACK_OFF, MAX_BACK_OFF);
            let backing_off = format!("Back-off pulling image {image:?}");
            (self.reason, self.message) = (PULL_BACK_OFF, format!("{backing_off}: {PULL_ERROR}: {PULL_FAILURE}"));
            self.until = Some(now + self.back_off - ERROR_SHOWN_FOR);
            Event::normal(object.clone(), "BackOff", backing_off)
        } else {
            (self.reason, self.message, self.until) =
                (PULL_ERROR, PULL_FAILURE.to_owned(), Some(now + ERROR_SHOWN_FOR));
            Event::warning(object.clone(), "Failed", format!("Failed to pull image {image:?}: {PULL_FAILURE}"))
        };
        Some([first, Event::warning(object, "Failed", format!("Error: {}", self.reason))])
    }

    /// Returns the Event, if anything changed.
    pub fn fail_config(&mut self, pod: &PodSummary, message: &str) -> Option<Event> {
        if (self.reason, &*self.message) == (CONFIG_ERROR, message) {
            return None;
        }
        (self.reason, self.message, self.until) = (CONFIG_ERROR, message.to_owned(), None);
        Some(Event::warning(pod.involved_object(), "Failed", format!("Error: {message}")))
    }

    /// Another image is pulled at once.
    pub fn forget_failures(&mut self) {
        (self.reason, self.until, self.back_off) = ("", None, Duration::ZERO);
    }
}
