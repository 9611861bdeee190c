//! What is known of one pod's sandbox and containers.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Container;
use nodeling_model::lifecycle::{ContainerState, Defect, ObservedContainer, SandboxState};
use nodeling_model::moment::{Moment, SteadyTime};
use nodeling_model::resize::Size;

use crate::config::labels::container_hash;
use crate::pod::{Waiting, WholePod};
use crate::probes::{Health, ProbeCounts};
use crate::runs::{ContainerRun, whole_seconds};

#[derive(Debug, Clone)]
pub struct PodState {
    pub sandbox_state: SandboxState,
    /// The latest sandbox, even a dead one.
    pub sandbox: Option<Arc<Sandbox>>,
    /// As the runtime gave them. They stay in the status after the sandbox has stopped.
    pub ips: Vec<IpAddr>,
    pub containers: Vec<ContainerRecord>,
    /// The steady time at which its containers are killed, once the pod is being stopped.
    pub kill_at: Option<Duration>,
    pub stopping_sandbox: bool,
    /// It will never start: it was rejected, or had ended before it was admitted.
    pub is_abandoned: bool,
    pub resize: Option<Box<Resize>>,
    pub probe_counts: ProbeCounts,
}

/// A resize that has been allocated and is not yet carried out.
#[derive(Debug, Clone)]
pub struct Resize {
    /// What the pod's cgroup has so far.
    pub pod_cgroup: Size,
    /// How many other sizes have been allocated since it began.
    pub revision: u32,
    /// Why the last attempt failed.
    pub error: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Sandbox {
    pub id: String,
    pub attempt: u32,
}

#[derive(Debug, Clone)]
pub struct ContainerRecord {
    pub current: Option<Arc<ContainerRun>>,
    pub previous: Option<Arc<ContainerRun>>,
    /// A task is at work on its next run.
    pub starting: bool,
    /// Why that has not begun.
    pub waiting: Option<Waiting>,
    pub health: Health,
    /// It was found running in a static pod, and neither a probe nor the mirror pod has said yet that it is ready.
    pub health_is_unknown: bool,
    /// When its current run began or ended.
    pub since: SteadyTime,
    pub crash_count: u32,
    pub defect: Option<Defect>,
    /// The size that the runtime was last given for its current run.
    pub actuated: Option<Size>,
    /// The steady time at which it is killed, once it has been asked to stop.
    pub kill_at: Option<Duration>,
}

impl Default for PodState {
    fn default() -> Self {
        Self {
            sandbox_state: SandboxState::NotCreated,
            sandbox: None,
            ips: Vec::new(),
            containers: Vec::new(),
            kill_at: None,
            stopping_sandbox: false,
            is_abandoned: false,
            resize: None,
            probe_counts: ProbeCounts::default(),
        }
    }
}

impl Default for ContainerRecord {
    fn default() -> Self {
        Self {
            current: None,
            previous: None,
            starting: false,
            waiting: None,
            health: Health { started: false, ready: false },
            health_is_unknown: false,
            since: SteadyTime::default(),
            crash_count: 0,
            defect: None,
            actuated: None,
            kill_at: None,
        }
    }
}

impl PodState {
    pub fn observed_containers(&self) -> Vec<ObservedContainer> {
        let sandbox_id = self.sandbox.as_ref().map_or("", |sandbox| &sandbox.id);
        self.containers.iter().map(|container| container.observed(sandbox_id)).collect()
    }

    pub fn ready_sandbox(&self) -> Option<&Arc<Sandbox>> {
        if self.sandbox_state == SandboxState::Ready { self.sandbox.as_ref() } else { None }
    }

    /// It is not ready yet, and nothing has ended or gone wrong.
    pub fn is_only_starting(&self) -> bool {
        let is_untroubled = |it: &ContainerRecord| {
            it.waiting.is_none() && it.previous.is_none() && it.current.as_ref().is_none_or(|run| run.exit.is_none())
        };
        self.containers.iter().all(is_untroubled) && !self.containers.iter().all(|it| it.health.ready)
    }

    /// Whether the status still refers to this container or sandbox.
    pub fn refers_to(&self, id: &str) -> bool {
        let mut runs = self.containers.iter().flat_map(|it| it.current.iter().chain(&it.previous));
        runs.any(|run| run.id == id) || self.sandbox.as_ref().is_some_and(|sandbox| sandbox.id == id)
    }

    /// Marks the containers that no longer fit the spec or have lost their sandbox, and makes room for new ones.
    pub fn compare_with(&mut self, pod: &WholePod) {
        self.containers.resize_with(pod.containers().count().max(self.containers.len()), Default::default);
        let sandbox_id = self.ready_sandbox().map(|sandbox| sandbox.id.clone());
        for (index, (spec, record)) in pod.containers().zip(&mut self.containers).enumerate() {
            let Some(run) = &record.current else { continue };
            let changed = run.hash != container_hash(spec);
            let old_size = record.actuated.filter(|size| *size != pod.size(index));
            if run.exit.is_some() {
                // The back-off belongs to the image that crashed, and to its size.
                record.crash_count = if changed || old_size.is_some() { 0 } else { record.crash_count };
            } else if sandbox_id.as_ref() != Some(&run.sandbox_id) {
                record.defect.get_or_insert(Defect::SandboxDied);
            } else if changed && pod.is_lasting(index) {
                record.defect = Some(Defect::DefinitionChanged);
            } else if old_size.is_some_and(|size| pod.restarts_to_leave(index, size)) {
                record.defect = Some(Defect::Resized);
            }
        }
    }
}

impl ContainerRecord {
    pub fn running(&self) -> Option<&Arc<ContainerRun>> {
        self.current.as_ref().filter(|run| run.exit.is_none())
    }

    pub fn is_running_as(&self, id: &str) -> bool {
        self.running().is_some_and(|run| run.id == id)
    }

    /// Whether a run with this restart count is the next one, and nothing is at work on it yet.
    pub fn is_next_run(&self, restart_count: u32) -> bool {
        let next = self.current.as_ref().map_or(0, |run| run.restart_count.saturating_add(1));
        !self.starting && self.running().is_none() && restart_count == next
    }

    pub fn begin_run(&mut self, run: ContainerRun, spec: &Container, crash_count: u32, now: Moment) {
        let started = spec.startup_probe.is_none();
        let health = Health { started, ready: started && spec.readiness_probe.is_none() };
        *self = Self { previous: self.current.take(), health, crash_count, ..Self::default() };
        self.set_current(run, now);
    }

    pub fn set_current(&mut self, run: ContainerRun, now: Moment) {
        self.since = SteadyTime::from_wall(run.exit.as_ref().map_or(run.started_at, |exit| exit.finished_at), now);
        self.current = Some(Arc::new(run));
    }

    /// The run that the status gives as its last state.
    pub fn last_run(&self) -> Option<&Arc<ContainerRun>> {
        if self.waiting.is_some() { self.current.as_ref() } else { self.previous.as_ref() }
    }

    fn observed(&self, sandbox_id: &str) -> ObservedContainer {
        let state = match (&self.waiting, &self.current) {
            (Some(waiting), _) => ContainerState::Waiting { reason: waiting.reason },
            (None, None) => ContainerState::NotCreated,
            (None, Some(run)) => run.termination().map_or(
                ContainerState::Running {
                    started_at: whole_seconds(run.started_at),
                    started: self.health.started,
                    ready: self.health.ready,
                    kill_at: self.kill_at,
                },
                ContainerState::Exited,
            ),
        };
        ObservedContainer {
            state,
            since: self.since,
            restart_count: self.current.as_ref().map_or(0, |run| run.restart_count),
            crash_count: self.crash_count,
            last_termination: self.last_run().and_then(|run| run.termination()),
            defect: self.defect,
            in_old_sandbox: self.waiting.is_none()
                && self.current.as_ref().is_some_and(|run| run.sandbox_id != sandbox_id),
        }
    }
}
