//! How long a pod waits after a failed pull.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

const FIRST: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_mins(5);
const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);

/// By pod and image, so a pod's containers share a wait, and a new image is tried at once.
#[derive(Default)]
pub struct PullBackOff(Mutex<Vec<FailedPull>>);

struct FailedPull {
    key: String,
    error: String,
    at: Instant,
    delay: Duration,
}

impl PullBackOff {
    /// The time left and the last error, unless the image may be pulled now.
    pub fn remaining(&self, key: &str, now: Instant) -> Option<(Duration, String)> {
        let failures = self.recent(now);
        let last = failures.iter().find(|last| last.key == key && now < last.at + last.delay)?;
        Some((last.at + last.delay - now, last.error.clone()))
    }

    pub fn record_failure(&self, key: &str, error: String, now: Instant) {
        let mut failures = self.recent(now);
        match failures.iter_mut().find(|last| last.key == key) {
            Some(last) => (last.error, last.at, last.delay) = (error, now, LONGEST.min(last.delay * 2)),
            None => failures.push(FailedPull { key: key.to_owned(), error, at: now, delay: FIRST }),
        }
    }

    fn recent(&self, now: Instant) -> MutexGuard<'_, Vec<FailedPull>> {
        let mut failures = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        failures.retain(|last| now - last.at <= FORGOTTEN_AFTER);
        failures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_to_five_minutes_and_starts_again_after_ten_quiet_ones_or_with_a_new_image() {
        let (back_off, mut now) = (PullBackOff::default(), Instant::now());
        let mut wait_after = |pause, image| {
            now += Duration::from_secs(pause);
            assert_eq!(back_off.remaining(image, now), None);
            back_off.record_failure(image, String::new(), now);
            back_off.remaining(image, now).unwrap().0.as_secs()
        };
        let waits = [0, 10, 20, 40, 80, 160, 600, 601, 10].map(|pause| wait_after(pause, "a"));
        assert_eq!(waits, [10, 20, 40, 80, 160, 300, 300, 10, 20]);
        assert_eq!(wait_after(0, "b"), 10);
    }
}
