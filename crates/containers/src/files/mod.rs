//! Pods' files on the host.

mod paths;
mod remove;

pub use self::paths::Paths;
pub use self::remove::remove_tree;

/// Runs work that can block, as any use of a file can, off the thread that all pods share.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
