//! How one pod's probes have turned out, over all runs of its containers.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::worker::Kind;

/// Prometheus's default buckets, which the kubelet uses.
pub const BUCKET_MILLIS: [u64; 11] = [5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000];

/// Clones share the counts, so that a probe changes no state that anything waits on.
#[derive(Debug, Clone, Default)]
pub struct ProbeCounts(Arc<Mutex<Vec<Count>>>);

#[derive(Debug, Clone)]
pub struct Count {
    /// The container's.
    pub index: usize,
    pub kind: Kind,
    pub successful: u64,
    pub failed: u64,
    /// As under the kubelet, only successes are timed. Each bucket has all that took no longer than its bound.
    pub buckets: [u64; BUCKET_MILLIS.len()],
    pub time: Duration,
}

impl ProbeCounts {
    pub fn succeeded(&self, index: usize, kind: Kind, took: Duration) {
        self.change(index, kind, &|count| {
            count.successful += 1;
            count.time += took;
            for (bucket, bound) in count.buckets.iter_mut().zip(BUCKET_MILLIS) {
                *bucket += u64::from(took <= Duration::from_millis(bound));
            }
        });
    }

    pub fn failed(&self, index: usize, kind: Kind) {
        self.change(index, kind, &|count| count.failed += 1);
    }

    pub fn all(&self) -> Vec<Count> {
        self.lock().clone()
    }

    fn change(&self, index: usize, kind: Kind, change: &dyn Fn(&mut Count)) {
        let mut counts = self.lock();
        let place = counts.iter().position(|count| (count.index, count.kind) == (index, kind)).unwrap_or_else(|| {
            counts.reserve_exact(1);
            counts.push(Count {
                index,
                kind,
                successful: 0,
                failed: 0,
                buckets: Default::default(),
                time: Duration::ZERO,
            });
            counts.len() - 1
        });
        change(&mut counts[place]);
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Count>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
