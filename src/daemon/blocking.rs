//! Work on files, which may hang, off the agent's thread.

use std::pin::pin;
use std::time::Duration;

use nodeling_agent::error::{Error, Result};

/// Reading the settings and the host may take 8 s when `statfs` and the resolver both time out. Longer means a hang.
pub const LOAD_TIMEOUT: Duration = Duration::from_secs(10);

/// The first call starts a thread that reloads and the resolver then share. It could not be had once PIDs ran out.
pub async fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::runtime)?
}

pub async fn warn_if_hung<T>(files: &str, read: impl Future<Output = T>) -> T {
    let mut read = pin!(read);
    if let Ok(result) = tokio::time::timeout(LOAD_TIMEOUT, &mut read).await {
        return result;
    }
    tracing::warn!("reading {files} hangs, so the agent has not started yet; look for a hung mount");
    read.await
}
