//! Why a volume is not set up, when to try again, and when to say so.

use std::time::Duration;

use nodeling_agent::apiserver::ApiError;
use tokio::time::Instant;

const FIRST_RETRY: Duration = Duration::from_millis(25);
/// The kubelet's back-off, and so the pace of its Events.
const FIRST_REPORT_PAUSE: Duration = Duration::from_millis(500);
const MAX_REPORT_PAUSE: Duration = Duration::from_secs(122);
/// A node's right to read what a pod refers to arrives a moment after the pod does.
const AUTHORIZATION_LAG: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub message: String,
    pub cause: Cause,
}

/// What has to change. The order is that of how long a retry can wait, longest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// The pod or an object, which a watch tells us of; or a CSI driver, which is called at the kubelet's pace.
    Watched,
    ApiServer,
    Host,
}

impl Cause {
    pub fn failure(self, message: impl ToString) -> Failure {
        Failure { message: message.to_string(), cause: self }
    }
}

impl Failure {
    /// Gives it the words of the kubelet's Event for that step, such as `SetUp`.
    pub fn in_step(self, step: &str, volume: &str) -> Self {
        self.in_operation(&format!("MountVolume.{step} failed"), volume)
    }

    /// `outcome` is in the kubelet's words, such as `MapVolume.SetUpDevice failed`.
    pub fn in_operation(self, outcome: &str, volume: &str) -> Self {
        self.cause.failure(format!("{outcome} for volume \"{volume}\" : {}", self.message))
    }

    /// Its Event's, which follows from the operation that failed.
    pub fn reason(&self) -> &'static str {
        match self.message.split('.').next() {
            Some("MapVolume") => "FailedMapVolume",
            Some("NodeExpandVolume") => "VolumeResizeFailed",
            _ => "FailedMount",
        }
    }

    /// As the kubelet lists several errors. `None` if there are none.
    pub fn aggregate(failures: &[Self]) -> Option<Self> {
        let cause = failures.iter().map(|failure| failure.cause).max()?;
        let mut messages = Vec::new();
        for failure in failures {
            if !messages.contains(&failure.message.as_str()) {
                messages.push(failure.message.as_str());
            }
        }
        Some(match messages[..] {
            [only] => cause.failure(only),
            _ => cause.failure(format!("[{}]", messages.join(", "))),
        })
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Cause::Host.failure(error)
    }
}

/// The server's own words, where it answered.
pub fn api_message(error: ApiError) -> String {
    match error {
        ApiError::Status { message, .. } => message,
        other => other.to_string(),
    }
}

/// One volume's run of failures. It retries sooner than the kubelet does, without more Events.
#[derive(Debug, Default)]
pub struct Retries {
    began: Option<Instant>,
    pause: Duration,
    report_pause: Duration,
    /// The last Event's message, and when it is to be repeated.
    reported: Option<(String, Instant)>,
}

impl Retries {
    /// Whether the failure gets an Event, and when to try again.
    pub fn after(&mut self, failure: &Failure, now: Instant) -> (bool, Instant) {
        let failing_for = now - *self.began.get_or_insert(now);
        let is_news = self.reported.as_ref().is_none_or(|(message, due)| *message != failure.message || *due <= now);
        let report = is_news && (failure.cause != Cause::ApiServer || failing_for >= AUTHORIZATION_LAG);
        if report {
            self.report_pause = (self.report_pause * 2).clamp(FIRST_REPORT_PAUSE, MAX_REPORT_PAUSE);
            self.reported = Some((failure.message.clone(), now + self.report_pause));
        }
        let longest = match (failure.cause, &self.reported) {
            (Cause::Watched, Some((_, due))) => return (report, *due),
            (Cause::Host, _) => Duration::from_secs(1),
            _ => Duration::from_secs(4),
        };
        self.pause = (self.pause * 2).clamp(FIRST_RETRY, longest);
        (report, now + self.pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which a lasting failure is tried, and those at which it is reported.
    fn schedule(cause: Cause, seconds: u64) -> (Vec<u128>, Vec<u128>) {
        let start = Instant::now();
        let (mut retries, mut now, mut tried, mut reported) = (Retries::default(), start, Vec::new(), Vec::new());
        while now < start + Duration::from_secs(seconds) {
            let (report, next) = retries.after(&cause.failure("no"), now);
            tried.push((now - start).as_millis());
            if report {
                reported.push((now - start).as_millis());
            }
            now = next;
        }
        (tried, reported)
    }

    #[test]
    fn what_is_watched_is_tried_again_only_to_repeat_its_event() {
        let (tried, reported) = schedule(Cause::Watched, 400);
        assert_eq!(reported, [0, 500, 1500, 3500, 7500, 15_500, 31_500, 63_500, 127_500, 249_500, 371_500]);
        assert_eq!(tried, reported);
    }

    #[test]
    fn a_missing_path_is_looked_for_each_second_with_no_more_events_than_the_kubelet_gives() {
        let (tried, reported) = schedule(Cause::Host, 400);
        assert_eq!(tried.windows(2).map(|pair| pair[1] - pair[0]).max(), Some(1000));
        assert_eq!((reported[0], reported.len()), (0, 11));
    }

    #[test]
    fn a_refusal_in_the_first_second_is_no_event() {
        assert_eq!(schedule(Cause::ApiServer, 2), (vec![0, 25, 75, 175, 375, 775, 1575], vec![1575]));
    }

    #[test]
    fn several_failures_are_listed_once_each() {
        let [a, b] = [Cause::Watched.failure("a"), Cause::ApiServer.failure("b")];
        assert_eq!(Failure::aggregate(&[]), None);
        assert_eq!(Failure::aggregate(&[a.clone(), a.clone()]), Some(a.clone()));
        assert_eq!(Failure::aggregate(&[a.clone(), b, a]), Some(Cause::ApiServer.failure("[a, b]")));
    }
}
