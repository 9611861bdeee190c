//! A limit on how many sandboxes are created at once.
//!
//! Beyond what the CPUs can serve, they only slow each other, and every pod is ready as late as the last.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

const TURNS_PER_CPU: usize = 2;
/// Work that takes longer is waiting for something other than a CPU, so it no longer counts.
const LONGEST_TURN: Duration = Duration::from_millis(500);

pub struct StartQueue {
    turns: Semaphore,
    waiting: AtomicUsize,
}

/// The default one took no place in the queue.
#[derive(Default)]
pub struct Turn<'a>(Option<SemaphorePermit<'a>>);

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl StartQueue {
    pub fn new(cpus: usize) -> Self {
        Self { turns: Semaphore::new(cpus * TURNS_PER_CPU), waiting: AtomicUsize::new(0) }
    }

    pub fn is_backed_up(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    /// Turns are given in the order in which they were asked for.
    pub async fn turn(&self) -> Turn<'_> {
        if let Ok(permit) = self.turns.try_acquire() {
            return Turn(Some(permit));
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        Turn(self.turns.acquire().await.ok())
    }
}

impl Turn<'_> {
    pub async fn run<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Ok(done) = tokio::time::timeout(LONGEST_TURN, &mut work).await {
            return done;
        }
        drop(self.0);
        work.await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    /// When each piece of work began, in milliseconds.
    async fn beginnings(milliseconds: &[u64]) -> Vec<u128> {
        let (queue, start) = (StartQueue::new(1), Instant::now());
        let take = async |length: &u64| {
            let (turn, began) = (queue.turn().await, start.elapsed().as_millis());
            turn.run(sleep(Duration::from_millis(*length))).await;
            began
        };
        join_all(milliseconds.iter().map(take)).await
    }

    #[tokio::test(start_paused = true)]
    async fn work_takes_turns_and_what_is_stuck_gives_up_its_turn() {
        assert_eq!(beginnings(&[100, 300, 100, 100, 100]).await, [0, 0, 100, 200, 300]);
        assert_eq!(beginnings(&[120_000, 120_000, 100]).await, [0, 0, 500]);
    }

    #[tokio::test]
    async fn it_is_backed_up_only_while_a_pod_waits() {
        let queue = StartQueue::new(1);
        let _taken = (queue.turn().await, queue.turn().await);
        assert!(!queue.is_backed_up());
        let mut third = Box::pin(queue.turn());
        assert!((&mut third).now_or_never().is_none() && queue.is_backed_up());
        drop(third);
        assert!(!queue.is_backed_up());
    }
}
