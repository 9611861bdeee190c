//! Pauses between attempts at something that may work later.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);
/// About as often as the kubelet syncs a pod that failed.
const LONGEST: Duration = Duration::from_secs(10);

pub struct Retry(Duration);

impl Default for Retry {
    fn default() -> Self {
        Self(FIRST)
    }
}

impl Retry {
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.0;
        self.0 = (pause * 2).min(LONGEST);
        pause
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    /// For work that the housekeeping takes over if it keeps failing. False once it is time for that.
    pub async fn pause_unless_spent(&mut self) -> bool {
        let is_spent = self.0 == LONGEST;
        if !is_spent {
            self.pause().await;
        }
        !is_spent
    }
}
