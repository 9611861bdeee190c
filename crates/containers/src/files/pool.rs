//! The threads that do file work.

use std::io;
use std::time::Duration;

use tokio::sync::Semaphore;

/// Threads are kept for good, so a burst of pods must not start one each.
static BUSY_THREADS: Semaphore = Semaphore::const_new(2);
/// Work that takes longer may be stuck on a mount, so it no longer counts.
const SLOW: Duration = Duration::from_millis(250);

/// Runs work that can block, as any use of a file can, off the thread that all pods share.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let (sender, outcome) = tokio::sync::oneshot::channel();
    run(Box::new(move || drop(sender.send(work())))).await;
    outcome.await.map_err(io::Error::other)?
}

async fn run(work: Box<dyn FnOnce() + Send>) {
    let _permit = BUSY_THREADS.acquire().await;
    let _ = tokio::time::timeout(SLOW, tokio::task::spawn_blocking(work)).await;
}
