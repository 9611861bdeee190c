//! The clocks that the loops read and hand to the logic.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nodeling_model::moment::Moment;

/// A pod's grace period can reach the end of the clock, where tokio's timer overflows.
const FOR_EVER: Duration = Duration::from_secs(1 << 32);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Read through tokio, so that tests can pause it.
pub fn steady() -> Duration {
    tokio::time::Instant::now().into_std().saturating_duration_since(*START)
}

pub fn now() -> Moment {
    Moment { steady: steady(), wall: Timestamp::now() }
}

/// Sleeps until that steady time, or for ever.
pub async fn sleep_until(steady: Option<Duration>) {
    match steady {
        Some(steady) if steady < FOR_EVER => tokio::time::sleep_until((*START + steady).into()).await,
        _ => std::future::pending().await,
    }
}
