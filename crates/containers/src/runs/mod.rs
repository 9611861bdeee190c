//! One run of a container, as the runtime reports it.

mod exits;
mod termination_message;

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use nodeling_model::lifecycle::Termination;
use nodeling_model::resize::{Bounds, Size};

pub use self::exits::{ExitWatch, LiveIds};
pub use self::termination_message::termination_log;
use crate::config::labels;
use crate::cri;

const KILLED: i32 = 128 + 9;
const OOM_KILLED: &str = "OOMKilled";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ContainerRun {
    /// Without the runtime's prefix.
    pub id: String,
    pub sandbox_id: String,
    pub restart_count: u32,
    pub hash: String,
    pub image: String,
    pub image_ref: String,
    /// Empty for a run that the runtime has lost.
    pub log_path: PathBuf,
    pub user: Option<cri::LinuxContainerUser>,
    /// As far as the runtime reports it. It knows no memory request.
    pub size: Size,
    pub started_at: Timestamp,
    pub exit: Option<Exit>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Exit {
    pub finished_at: Timestamp,
    pub code: i32,
    pub reason: String,
    pub message: String,
}

impl ContainerRun {
    /// Reads its termination message too, if it has exited.
    pub async fn read(sandbox_id: &str, status: cri::ContainerStatus) -> Self {
        let mut exit = None;
        if status.state() == cri::ContainerState::Exited {
            exit = Some(Exit {
                finished_at: timestamp(status.finished_at),
                code: status.exit_code,
                reason: status.reason.clone(),
                message: termination_message::of(&status).await,
            });
        }
        Self {
            sandbox_id: sandbox_id.to_owned(),
            restart_count: restart_count(&status.annotations),
            hash: status.annotations.get(labels::HASH).cloned().unwrap_or_default(),
            size: reported_size(&status),
            started_at: timestamp(status.started_at),
            image: status.image.map(|image| image.image).unwrap_or_default(),
            image_ref: status.image_ref,
            log_path: status.log_path.into(),
            user: status.user.and_then(|user| user.linux),
            id: status.id,
            exit,
        }
    }

    pub fn termination(&self) -> Option<Termination> {
        let exit = self.exit.as_ref()?;
        Some(Termination {
            started_at: whole_seconds(self.started_at),
            finished_at: whole_seconds(exit.finished_at),
            exit_code: exit.code,
            oom_killed: exit.reason == OOM_KILLED,
        })
    }
}

impl Exit {
    /// For a container that something else has removed from the runtime.
    pub fn unknown(now: Timestamp) -> Self {
        Self {
            finished_at: now,
            code: KILLED,
            reason: "ContainerStatusUnknown".to_owned(),
            message: "The container could not be located when the pod was terminated".to_owned(),
        }
    }
}

pub fn reported_size(status: &cri::ContainerStatus) -> Size {
    let Some(linux) = status.resources.as_ref().and_then(|it| it.linux.as_ref()) else { return Size::default() };
    let [shares, quota, period, memory] =
        [linux.cpu_shares, linux.cpu_quota, linux.cpu_period, linux.memory_limit_in_bytes]
            .map(|amount| amount.max(0).unsigned_abs());
    let request = shares.saturating_mul(1000).div_ceil(1024);
    let limit = quota.saturating_mul(1000).checked_div(period).unwrap_or(0);
    Size { cpu: Bounds { request, limit }, memory: Bounds { request: 0, limit: memory } }
}

pub fn restart_count(annotations: &BTreeMap<String, String>) -> u32 {
    annotations.get(labels::RESTART_COUNT).and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// Whether it was created and never got to run, through no fault of its own: the call that was to start it was not made,
/// or was cut off. It is started afresh, and that is no restart.
pub fn was_interrupted(status: &cri::ContainerStatus) -> bool {
    let cut_off = ["context canceled", "context deadline exceeded"].iter().any(|cause| status.message.contains(cause));
    status.state() == cri::ContainerState::Created || (status.reason == "StartError" && cut_off)
}

/// The kernel's kill for lack of memory reaches the runtime apart from the exit, and may come second.
pub fn may_yet_be_oom_killed(status: &cri::ContainerStatus) -> bool {
    status.exit_code == KILLED && status.reason != OOM_KILLED
}

fn timestamp(nanoseconds: i64) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default()
}

/// As a status holds a time.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
