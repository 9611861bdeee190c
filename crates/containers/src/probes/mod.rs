//! Start-up, liveness and readiness probes.

use std::net::IpAddr;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::dependencies::Dependencies;
use crate::pod::WholePod;

/// A running container, as probes and hooks reach it.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub pod: &'a WholePod,
    pub index: usize,
    /// Without the runtime's prefix.
    pub container_id: &'a str,
    pub pod_ip: Option<IpAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Health {
    pub started: bool,
    pub ready: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Report {
    Changed(Health),
    FailedStartup,
    FailedLiveness,
}

/// Probes one run of a container until it is dropped, and returns at once if there are no probes. `health` is where it
/// stands now, which after a restart of the agent is what its status says. From `stopping` on, only readiness is probed.
pub async fn run(
    _dependencies: &Dependencies,
    _target: Target<'_>,
    _started_at: Timestamp,
    _health: Health,
    _stopping: &CancellationToken,
    _report: &(dyn Fn(Report) + Sync),
) {
    todo!()
}
