//! What a runtime should do next for a pod: the counterpart of the kubelet's `computePodActions`.

use std::time::Duration;

use super::observed::{ContainerState, ObservedContainer, ObservedPod, SandboxState};
use super::restart::{has_run_to_its_end, next_restart};
use super::summary::{ContainerType, PodSummary};

/// `index` is a place in [`PodSummary::containers`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PodAction {
    /// Also clears away a dead one.
    CreateSandbox,
    StartContainer {
        index: usize,
        restart_count: u32,
        crash_count: u32,
    },
    /// Ask it to stop now, and kill it at this steady time. A repeat only brings that time forward.
    StopContainer {
        index: usize,
        kill_at: Duration,
    },
    /// Stop it for its defect. What follows is up to the restart policy.
    StopDefectiveContainer {
        index: usize,
    },
    /// Also cancels whatever is still being created.
    StopSandbox,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodActions {
    pub actions: Vec<PodAction>,
    /// The containers that wait in `CrashLoopBackOff`, each with the steady time of its restart.
    pub backing_off: Vec<(usize, Duration)>,
}

/// `kill_at` is set once the pod must stop, because it is deleted, evicted or past its deadline. Times are steady.
pub fn compute_pod_actions(
    pod: &PodSummary,
    observed: &ObservedPod<'_>,
    kill_at: Option<Duration>,
    now: Duration,
) -> PodActions {
    let mut next = PodActions::default();
    if kill_at.is_some() || has_run_to_its_end(pod, observed) {
        next.stop_pod(pod, observed, kill_at.unwrap_or(now.saturating_add(pod.grace_period)));
        return next;
    }
    for (index, container) in observed.containers.iter().enumerate() {
        if container.defect.is_some() && matches!(container.state, ContainerState::Running { kill_at: None, .. }) {
            next.actions.push(PodAction::StopDefectiveContainer { index });
        }
    }
    match observed.sandbox {
        SandboxState::Creating => {}
        SandboxState::Ready => next.start_containers(pod, observed, now),
        SandboxState::Dead if observed.containers.iter().any(ObservedContainer::is_running) => {}
        SandboxState::NotCreated | SandboxState::Dead | SandboxState::Stopped => {
            next.actions.push(PodAction::CreateSandbox)
        }
    }
    next
}

impl PodActions {
    fn start_containers(&mut self, pod: &PodSummary, observed: &ObservedPod<'_>, now: Duration) {
        let (initialized, mut held_up) = (observed.sandbox_is_initialized(pod), false);
        for (index, (spec, container)) in observed.with_specs(pod).enumerate() {
            match spec.kind {
                // It may be there to debug an init container.
                ContainerType::Ephemeral => self.start_if_due(pod, index, container, now),
                ContainerType::Init if initialized => {}
                _ if held_up => {}
                ContainerType::Init if container.in_old_sandbox && container.has_succeeded() => {
                    let restart_count = container.restart_count.saturating_add(1);
                    self.actions.push(PodAction::StartContainer { index, restart_count, crash_count: 0 });
                    held_up = true;
                }
                kind => {
                    self.start_if_due(pod, index, container, now);
                    held_up = !initialized && kind.is_init() && !container.lets_next_start(kind);
                }
            }
        }
    }

    fn start_if_due(&mut self, pod: &PodSummary, index: usize, container: &ObservedContainer, now: Duration) {
        let ObservedContainer { restart_count, crash_count, .. } = *container;
        if container.state == ContainerState::NotCreated {
            self.actions.push(PodAction::StartContainer { index, restart_count, crash_count });
        } else if let Some(restart) = next_restart(pod, pod.containers[index].kind, container) {
            let due = container.since.plus(restart.back_off);
            if now < due {
                self.backing_off.push((index, due));
            } else {
                let (restart_count, crash_count) = (restart_count.saturating_add(1), restart.crash_count);
                self.actions.push(PodAction::StartContainer { index, restart_count, crash_count });
            }
        }
    }

    /// Other containers stop together. Then the sidecars stop one at a time, the last first, and then the sandbox.
    fn stop_pod(&mut self, pod: &PodSummary, observed: &ObservedPod<'_>, kill_at: Duration) {
        let running = || observed.with_specs(pod).enumerate().filter(|(_, (_, container))| container.is_running());
        let mut stopping: Vec<_> = running().filter(|(_, (spec, _))| spec.kind != ContainerType::Sidecar).collect();
        if stopping.is_empty() {
            stopping.extend(running().next_back());
        }
        if stopping.is_empty() && observed.sandbox != SandboxState::Stopped {
            self.actions.push(PodAction::StopSandbox);
        }
        for (index, (_, container)) in stopping {
            if !matches!(container.state, ContainerState::Running { kill_at: Some(asked), .. } if asked <= kill_at) {
                self.actions.push(PodAction::StopContainer { index, kill_at });
            }
        }
    }
}
