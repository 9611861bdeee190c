//! What a runtime last saw of a pod.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;

use super::summary::{ContainerRef, ContainerType, PodSummary};
use crate::moment::SteadyTime;

#[derive(Debug, Clone, Copy)]
pub struct ObservedPod<'a> {
    pub sandbox: SandboxState,
    pub ips: &'a [IpAddr],
    /// One for each of [`PodSummary::containers`], in the same order.
    pub containers: &'a [ObservedContainer],
}

/// The sandbox holds the pod's network and namespaces. It starts before the containers, and stops after them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SandboxState {
    NotCreated,
    Creating,
    Ready,
    /// It ended without being asked to, as in a reboot.
    Dead,
    Stopped,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ObservedContainer {
    pub state: ContainerState,
    /// When it entered this state.
    pub since: SteadyTime,
    pub restart_count: u32,
    /// Restarts since its last long run, which set the back-off.
    pub crash_count: u32,
    /// The run before this one.
    pub last_termination: Option<Termination>,
    /// Why this run must be stopped, or was.
    pub defect: Option<Defect>,
    /// It ran in a sandbox that has since been replaced.
    pub in_old_sandbox: bool,
}

/// Why a running container is stopped although its pod goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Defect {
    /// Its image is no longer the one in the spec.
    DefinitionChanged,
    /// Its `resizePolicy` asks for a restart at a new size.
    Resized,
    FailedStartupProbe,
    FailedLivenessProbe,
    FailedPostStartHook,
    SandboxDied,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ContainerState {
    #[default]
    NotCreated,
    /// The runtime is working on it. The reason is the kubelet's, such as `ContainerCreating` or `ImagePullBackOff`.
    Waiting {
        reason: &'static str,
    },
    Running {
        started_at: Timestamp,
        /// Its start-up probe has passed, or it has none.
        started: bool,
        ready: bool,
        /// The steady time at which it is killed, once it has been asked to stop.
        kill_at: Option<Duration>,
    },
    Exited(Termination),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Termination {
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    pub exit_code: i32,
    pub oom_killed: bool,
}

impl ObservedContainer {
    pub fn is_running(&self) -> bool {
        matches!(self.state, ContainerState::Running { .. })
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(self.state, ContainerState::Exited(Termination { exit_code: 0, .. }))
    }

    pub(super) fn has_ever_run(&self) -> bool {
        self.is_running() || matches!(self.state, ContainerState::Exited(_)) || self.last_termination.is_some()
    }

    /// Whether the containers after this init container or sidecar may start.
    pub(super) fn lets_next_start(&self, kind: ContainerType) -> bool {
        match kind {
            ContainerType::Sidecar => matches!(self.state, ContainerState::Running { started: true, .. }),
            _ => self.has_succeeded(),
        }
    }
}

impl<'a> ObservedPod<'a> {
    pub fn with_specs(
        &self,
        pod: &'a PodSummary,
    ) -> impl DoubleEndedIterator<Item = (&'a ContainerRef, &'a ObservedContainer)> + ExactSizeIterator + use<'a> {
        pod.containers.iter().zip(self.containers)
    }

    pub(super) fn of_type(
        &self,
        pod: &'a PodSummary,
        kind: ContainerType,
    ) -> impl Iterator<Item = &'a ObservedContainer> + use<'a> {
        self.with_specs(pod).filter(move |(spec, _)| spec.kind == kind).map(|(_, container)| container)
    }

    /// After this point a sidecar that crashes no longer holds up the other containers.
    pub(super) fn regular_containers_have_begun(&self, pod: &'a PodSummary) -> bool {
        self.of_type(pod, ContainerType::Regular).any(|container| container.state != ContainerState::NotCreated)
    }

    /// A new sandbox is initialised afresh.
    pub(super) fn sandbox_is_initialized(&self, pod: &'a PodSummary) -> bool {
        let mut regular = self.of_type(pod, ContainerType::Regular);
        regular.any(|container| container.state != ContainerState::NotCreated && !container.in_old_sandbox)
    }
}
