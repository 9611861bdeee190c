//! A thread with an event loop of its own, for work that must not delay the heartbeat.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::error::{Error, Result};

/// The thread ends when the sender is dropped. One thread for blocking work is started with it.
pub fn start(name: &str, blocking_name: &str, max_blocking: usize) -> Result<(Handle, oneshot::Sender<()>)> {
    let failed = |error: std::io::Error| Error::runtime(format!("cannot start a thread: {error}"));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name(blocking_name)
        .max_blocking_threads(max_blocking)
        // Such a thread is kept once started, since no other can be had when PIDs run out.
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .build()
        .map_err(failed)?;
    runtime.spawn_blocking(|| ());
    let (tasks, (keep_thread, released)) = (runtime.handle().clone(), oneshot::channel());
    let run = move || {
        let _ = runtime.block_on(released);
        runtime.shutdown_background();
    };
    std::thread::Builder::new().name(name.to_owned()).spawn(run).map_err(failed)?;
    Ok((tasks, keep_thread))
}
