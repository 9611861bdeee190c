//! Learning that a container or a sandbox may have ended, without asking the runtime each second.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::Deserialize;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use crate::files;

/// The runtime's status follows a process's exit by some tens of milliseconds.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The containers and sandboxes that ran at the last relist, which is the safety net.
pub type LiveIds = HashSet<String>;

/// Waits on the process itself where it can be seen, and polls where it cannot, as with a runtime that uses VMs.
pub struct ExitWatch<'a> {
    id: &'a str,
    /// A pidfd, which is readable once the process has exited. tokio's only safe way to wait on one is as a pipe.
    process: Option<pipe::Receiver>,
    looked_for_process: bool,
    pause: Duration,
    relists: watch::Receiver<LiveIds>,
}

impl<'a> ExitWatch<'a> {
    pub fn new(id: &'a str, relists: &watch::Sender<LiveIds>) -> Self {
        Self { id, process: None, looked_for_process: false, pause: FIRST_PAUSE, relists: relists.subscribe() }
    }

    /// Whether the next status should be a verbose one, which names the process.
    pub fn needs_info(&self) -> bool {
        !self.looked_for_process
    }

    /// Takes the `info` of a status that said it was running.
    pub async fn saw_running(&mut self, info: BTreeMap<String, String>) {
        if !std::mem::replace(&mut self.looked_for_process, true) {
            self.process = open_process(self.id, info).await;
        }
    }

    /// Returns when its status is worth reading again.
    pub async fn next(&mut self) {
        let Some(process) = &self.process else {
            tokio::time::sleep(self.pause).await;
            self.pause = (self.pause * 5 / 4).min(LONGEST_PAUSE);
            return;
        };
        loop {
            tokio::select! {
                _ = process.readable() => break,
                Ok(()) = self.relists.changed() => {
                    if !self.relists.borrow().contains(self.id) {
                        return;
                    }
                }
            }
        }
        (self.process, self.pause) = (None, FIRST_PAUSE);
        tokio::time::sleep(FIRST_PAUSE).await;
    }
}

async fn open_process(id: &str, info: BTreeMap<String, String>) -> Option<pipe::Receiver> {
    #[derive(Deserialize)]
    struct Info {
        pid: i32,
    }
    let Info { pid } = serde_json::from_str(info.get("info")?).ok()?;
    drop(info);
    let process = pidfd_open(Pid::from_raw(pid.max(0))?, PidfdFlags::empty()).ok()?;
    // The number may have been reused, or be from another PID namespace. A container's cgroup is named after it.
    let cgroups = files::blocking(move || std::fs::read_to_string(format!("/proc/{pid}/cgroup"))).await.ok()?;
    if cgroups.contains(id) { pipe::Receiver::from_owned_fd_unchecked(process).ok() } else { None }
}
