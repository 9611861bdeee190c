//! A runtime for tests: it serves the CRI from memory on a real socket, and fails as a test tells it to.

mod server;
mod state;

use std::time::{Duration, Instant};

pub use self::server::{Fault, ScriptedRuntime};

/// How long a test waits for something that must happen.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
