//! Limits on how many pulls run at once, and on how often they start.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nodeling_agent::settings::ContainerSettings;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

pub struct PullLimits {
    parallel: Semaphore,
    interval: Duration,
    burst: u32,
    /// When the token bucket will be full again.
    full_at: Mutex<Instant>,
}

impl PullLimits {
    pub fn new(settings: &ContainerSettings) -> Self {
        let parallel = settings.max_parallel_image_pulls.unwrap_or(usize::MAX);
        Self {
            parallel: Semaphore::new(parallel.clamp(1, Semaphore::MAX_PERMITS)),
            interval: Duration::from_secs(1).checked_div(settings.registry_pull_qps).unwrap_or_default(),
            burst: settings.registry_burst,
            full_at: Mutex::new(Instant::now()),
        }
    }

    /// Waits for a turn. As under the kubelet, a pull over the rate then fails and does not wait.
    pub async fn admit(&self) -> Option<SemaphorePermit<'_>> {
        let permit = self.parallel.acquire().await.ok()?;
        let now = Instant::now();
        let mut full_at = self.full_at.lock().unwrap_or_else(PoisonError::into_inner);
        let after_this = now.max(*full_at) + self.interval;
        if after_this - now > self.interval * self.burst {
            return None;
        }
        *full_at = after_this;
        Some(permit)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn admitted_of_20(limits: &PullLimits) -> usize {
        (0..20).filter_map(|_| limits.admit().now_or_never()?).collect::<Vec<_>>().len()
    }

    #[tokio::test(start_paused = true)]
    async fn ten_pulls_start_at_once_and_then_five_a_second() {
        let limits = PullLimits::new(&ContainerSettings::default());
        for (pause, expected) in [(0, 10), (199, 0), (1, 1), (1000, 5), (60_000, 10)] {
            tokio::time::advance(Duration::from_millis(pause)).await;
            assert_eq!(admitted_of_20(&limits), expected, "after {pause} ms");
        }
    }

    #[tokio::test]
    async fn only_a_setting_limits_parallel_pulls() {
        for (max_parallel_image_pulls, expected) in [(None, 20), (Some(1), 1), (Some(3), 3)] {
            let settings = ContainerSettings { max_parallel_image_pulls, registry_pull_qps: 0, ..Default::default() };
            let limits = PullLimits::new(&settings);
            assert_eq!([admitted_of_20(&limits), admitted_of_20(&limits)], [expected; 2]);
        }
    }
}
