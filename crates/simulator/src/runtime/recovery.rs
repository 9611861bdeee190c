//! Rebuilding a simulated pod from its status, which is its only record across a restart of the agent.

use nodeling_agent::pods::Ownership;
use nodeling_model::lifecycle::{ContainerState, ObservedContainer, Termination};
use nodeling_model::moment::{Moment, SteadyTime};
use nodeling_model::pod::{ContainerStatus, Phase, Pod, StateDetails};

/// Begins the ID of every simulated container.
pub const CONTAINER_ID_PREFIX: &str = "nodeling://";

/// Every status of ours names our containers, so any other sign of a start is another runtime's.
pub fn ownership(pod: &Pod) -> Ownership {
    let ids = || pod.status.all_containers().map(|status| status.container_id.as_str());
    if ids().any(|id| id.starts_with(CONTAINER_ID_PREFIX)) {
        Ownership::Ours
    } else if ids().any(|id| !id.is_empty()) || pod.status.phase == Phase::Running || !pod.status.pod_ips.is_empty() {
        Ownership::Foreign
    } else {
        Ownership::NotStarted
    }
}

pub fn container(status: &ContainerStatus, now: Moment) -> ObservedContainer {
    let termination = |details: &StateDetails| Termination {
        started_at: details.started_at.unwrap_or(now.wall),
        finished_at: details.finished_at.unwrap_or(now.wall),
        exit_code: details.exit_code,
        oom_killed: details.reason == "OOMKilled",
    };
    let mut last_termination = status.last_state.terminated.as_ref().map(termination);
    let (state, since) = if let Some(running) = &status.state.running {
        let started_at = running.started_at.unwrap_or(now.wall);
        (ContainerState::Running { started_at, started: true, ready: status.ready, kill_at: None }, started_at)
    } else {
        // A container in CrashLoopBackOff shows its exit as its last state.
        match status.state.terminated.as_ref().map(termination).or_else(|| last_termination.take()) {
            Some(exit) => (ContainerState::Exited(exit), exit.finished_at),
            None => (ContainerState::NotCreated, now.wall),
        }
    };
    let restart_count = status.restart_count;
    let since = SteadyTime::from_wall(since, now);
    ObservedContainer {
        state,
        since,
        restart_count,
        crash_count: restart_count,
        last_termination,
        ..Default::default()
    }
}
