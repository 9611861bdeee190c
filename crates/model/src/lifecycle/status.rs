//! A pod's phase, conditions and container statuses: the counterpart of the kubelet's `generateAPIPodStatus`.

use std::time::Duration;

use jiff::Timestamp;

use super::observed::{ContainerState, ObservedContainer, ObservedPod, SandboxState, Termination};
use super::restart::{has_run_to_its_end, next_restart};
use super::summary::{ContainerRef, ContainerType, PodSummary};
use crate::pod::{Phase, RestartPolicy};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ComputedStatus<'a> {
    pub phase: Phase,
    /// In the order of [`Self::CONDITIONS`].
    pub conditions: [ComputedCondition; 4],
    pub containers: Vec<ComputedContainer<'a>>,
}

impl ComputedStatus<'_> {
    /// The conditions that a node owns.
    pub const CONDITIONS: [&'static str; 4] = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady"];
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ComputedCondition {
    pub status: bool,
    pub reason: Option<&'static str>,
    pub message: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ComputedContainer<'a> {
    pub spec: &'a ContainerRef,
    pub state: ReportedState,
    pub last_termination: Option<Termination>,
    pub restart_count: u32,
    pub started: bool,
    pub ready: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReportedState {
    Waiting {
        reason: &'static str,
    },
    CrashLoopBackOff(Duration),
    Running(Timestamp),
    Terminated(Termination),
    /// The pod ended before this container ran.
    NeverRan,
}

/// `stopping` is true once the pod must stop. `failed` makes it end as Failed whatever the exit codes, as in an eviction.
pub fn pod_status<'a>(
    pod: &'a PodSummary,
    observed: &ObservedPod<'a>,
    stopping: bool,
    failed: bool,
) -> ComputedStatus<'a> {
    let ending = stopping || has_run_to_its_end(pod, observed);
    let regular = || observed.of_type(pod, ContainerType::Regular);
    // A final phase tells the scheduler that the pod's resources are free, so it waits until everything has stopped.
    let phase = if ending && observed.sandbox == SandboxState::Stopped {
        if !failed && regular().all(ObservedContainer::has_succeeded) { Phase::Succeeded } else { Phase::Failed }
    } else if regular().all(ObservedContainer::has_ever_run) {
        Phase::Running
    } else {
        Phase::Pending
    };
    let mut initialized = initialized(pod, observed);
    // Of a stopped pod's containers that never ran, the kubelet leaves waiting those whose turn had not come.
    let abandoned = |index: usize, kind| match kind {
        _ if !stopping || !phase.is_final() => false,
        ContainerType::Regular => initialized.status,
        ContainerType::Init | ContainerType::Sidecar => index == 0,
        ContainerType::Ephemeral => false,
    };
    let containers: Vec<_> = observed
        .with_specs(pod)
        .enumerate()
        .map(|(index, (spec, container))| container_status(pod, spec, container, ending, abandoned(index, spec.kind)))
        .collect();

    let sandbox = ComputedCondition { status: observed.sandbox == SandboxState::Ready, ..ComputedCondition::default() };
    let containers_ready = containers_ready(phase, &containers);
    let ready = match &pod.readiness_gate_failure {
        Some(why) if containers_ready.status => unmet("ReadinessGatesNotReady", Some(why.to_string())),
        _ => containers_ready.clone(),
    };
    if phase == Phase::Succeeded {
        initialized.reason = Some("PodCompleted");
    }
    ComputedStatus { phase, conditions: [sandbox, initialized, ready, containers_ready], containers }
}

fn container_status<'a>(
    pod: &PodSummary,
    spec: &'a ContainerRef,
    container: &ObservedContainer,
    ending: bool,
    abandoned: bool,
) -> ComputedContainer<'a> {
    let (mut last_termination, mut started) = (container.last_termination, false);
    let mut ready = spec.kind == ContainerType::Init && container.has_succeeded();
    let state = match container.state {
        ContainerState::NotCreated | ContainerState::Waiting { .. } if abandoned => ReportedState::NeverRan,
        ContainerState::NotCreated if pod.has_init_containers() => ReportedState::Waiting { reason: "PodInitializing" },
        ContainerState::NotCreated => ReportedState::Waiting { reason: "ContainerCreating" },
        ContainerState::Waiting { reason } => ReportedState::Waiting { reason },
        ContainerState::Running { started_at, started: has_started, ready: is_ready, .. } => {
            started = has_started;
            ready = has_started && is_ready && spec.kind.is_lasting();
            ReportedState::Running(started_at)
        }
        ContainerState::Exited(exit) => match next_restart(pod, spec.kind, container) {
            Some(restart) if !ending && !restart.back_off.is_zero() => {
                last_termination = Some(exit);
                ReportedState::CrashLoopBackOff(restart.back_off)
            }
            Some(_) if !ending && looks_final(pod, spec.kind, exit) => {
                last_termination = Some(exit);
                ReportedState::Waiting { reason: "ContainerCreating" }
            }
            _ => ReportedState::Terminated(exit),
        },
    };
    ComputedContainer { spec, state, last_termination, restart_count: container.restart_count, started, ready }
}

/// Once a status has shown such an exit, the API server refuses every status in which the container runs again.
fn looks_final(pod: &PodSummary, kind: ContainerType, exit: Termination) -> bool {
    match pod.restart_policy {
        _ if kind == ContainerType::Sidecar => false,
        RestartPolicy::Always => false,
        RestartPolicy::OnFailure => exit.exit_code == 0,
        RestartPolicy::Never => true,
    }
}

fn initialized(pod: &PodSummary, observed: &ObservedPod<'_>) -> ComputedCondition {
    if observed.regular_containers_have_begun(pod) {
        return met();
    }
    let init = observed.with_specs(pod).filter(|(spec, _)| spec.kind.is_init());
    let incomplete = init.filter(|(spec, container)| !container.lets_next_start(spec.kind));
    unless_any("ContainersNotInitialized", "incomplete", incomplete.map(|(spec, _)| spec))
}

fn containers_ready(phase: Phase, containers: &[ComputedContainer<'_>]) -> ComputedCondition {
    let unready = containers.iter().filter(|container| container.spec.kind.is_lasting() && !container.ready);
    match phase {
        Phase::Succeeded => unmet("PodCompleted", None),
        Phase::Failed => unmet("PodFailed", None),
        _ => unless_any("ContainersNotReady", "unready", unready.map(|container| container.spec)),
    }
}

/// True if there is no such container. Otherwise False, with their names.
fn unless_any<'a>(
    reason: &'static str,
    adjective: &str,
    containers: impl Iterator<Item = &'a ContainerRef>,
) -> ComputedCondition {
    let names: Vec<&str> = containers.map(|container| &*container.name).collect();
    if names.is_empty() {
        return met();
    }
    unmet(reason, Some(format!("containers with {adjective} status: [{}]", names.join(" "))))
}

fn met() -> ComputedCondition {
    ComputedCondition { status: true, reason: None, message: None }
}

fn unmet(reason: &'static str, message: Option<String>) -> ComputedCondition {
    ComputedCondition { status: false, reason: Some(reason), message }
}
