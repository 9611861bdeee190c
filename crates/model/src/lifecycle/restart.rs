//! Restart policies and the crash-loop back-off.

use std::time::Duration;

use jiff::Timestamp;

use super::observed::{ContainerState, Defect, ObservedContainer, ObservedPod, SandboxState};
use super::summary::{ContainerType, PodSummary};
use crate::pod::RestartPolicy;

const INITIAL_BACK_OFF: Duration = Duration::from_secs(10);
const MAX_BACK_OFF: Duration = Duration::from_secs(300);
/// A run of this length resets the back-off.
const LONG_RUN_SECONDS: i64 = 600;

#[derive(Debug, Clone, Copy)]
pub(super) struct Restart {
    /// Counted from the container's exit.
    pub back_off: Duration,
    /// The new run's [`ObservedContainer::crash_count`].
    pub crash_count: u32,
}

/// `None` unless the container has exited and its policy restarts it.
pub(super) fn next_restart(pod: &PodSummary, kind: ContainerType, container: &ObservedContainer) -> Option<Restart> {
    let ContainerState::Exited(exit) = container.state else { return None };
    let changed = matches!(container.defect, Some(Defect::DefinitionChanged | Defect::Resized));
    let restarts = match (kind, pod.restart_policy) {
        (ContainerType::Ephemeral, _) => false,
        (ContainerType::Sidecar, _) | (ContainerType::Regular, RestartPolicy::Always) => true,
        _ if changed => true,
        (_, RestartPolicy::Never) => false,
        // One that we cut short has not done its work, even if it exited cleanly.
        _ => exit.exit_code != 0 || container.defect.is_some_and(|defect| defect != Defect::FailedPostStartHook),
    };
    if !restarts {
        return None;
    }
    // A container that could not be started has the epoch as its start.
    let ran_long = exit.started_at != Timestamp::UNIX_EPOCH
        && exit.finished_at.duration_since(exit.started_at).as_secs() >= LONG_RUN_SECONDS;
    let crashes = if ran_long || changed { 0 } else { container.crash_count };
    // The kubelet restarts a container at once the first time, then doubles the delay.
    let back_off = match crashes {
        0 => Duration::ZERO,
        _ => (INITIAL_BACK_OFF * (1 << (crashes - 1).min(8))).min(MAX_BACK_OFF),
    };
    Some(Restart { back_off, crash_count: crashes.saturating_add(1) })
}

/// Whether the pod has ended by itself: no regular container will run again, an init container failed for good, or the
/// sandbox died under a pod that is never restarted.
pub(super) fn has_run_to_its_end(pod: &PodSummary, observed: &ObservedPod<'_>) -> bool {
    let exited_for_good = |kind, container: &ObservedContainer| {
        matches!(container.state, ContainerState::Exited(_)) && next_restart(pod, kind, container).is_none()
    };
    let (init, regular) = (ContainerType::Init, ContainerType::Regular);
    if observed.sandbox == SandboxState::Dead || observed.sandbox == SandboxState::Stopped {
        let has_begun = observed.containers.iter().any(ObservedContainer::has_ever_run);
        if pod.restart_policy == RestartPolicy::Never && has_begun {
            return true;
        }
    }
    observed.of_type(pod, regular).all(|container| exited_for_good(regular, container))
        || observed.of_type(pod, init).any(|container| !container.has_succeeded() && exited_for_good(init, container))
}
