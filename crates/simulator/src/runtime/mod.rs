//! The simulated runtime. Nothing runs: a pod's annotations say what its containers would do.
//!
//! Actions take effect inline, so a pod costs no task or channel.

mod addresses;
mod annotations;
mod hold;
mod pod;
mod recovery;
mod references;
mod schedule;
mod size;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use nodeling_agent::pods::{ContainerDetails, Ownership, PodRuntime, SyncContext};
use nodeling_model::digest::hash;
use nodeling_model::event::Event;
use nodeling_model::lifecycle::{
    ContainerRef, ContainerState, ContainerType, Defect, ObservedContainer, ObservedPod, PodAction, PodSummary,
    SandboxState,
};
use nodeling_model::moment::{Moment, SteadyTime};
use nodeling_model::pod::Pod;
use nodeling_model::resize::ContainerResources;
use nodeling_model::signal::Usage;
use serde_json::Value;

use self::addresses::AddressAllocator;
pub(crate) use self::annotations::{Behaviour, CONTAINER_KEYS, POD_KEYS, SCHEDULE_START};
use self::hold::Hold;
pub use self::pod::SimulatedPod;
use self::pod::{Run, about};
use self::references::Checks;
pub use self::references::ReferenceChecker;
use self::size::PodSize;

#[derive(Default)]
pub struct SimulatedRuntime {
    addresses: AddressAllocator,
    checks: Option<Checks>,
}

impl SimulatedRuntime {
    pub fn new(references: &ReferenceChecker) -> Self {
        Self { checks: Some(references.for_node()), ..Self::default() }
    }

    /// Keeps the allocator in step with the addresses that the pod holds.
    fn set_sandbox(&mut self, handle: &mut SimulatedPod, state: SandboxState, ips: Option<Box<[IpAddr]>>) {
        self.addresses.release(handle.held_addresses());
        handle.sandbox = state;
        if let Some(ips) = ips {
            handle.ips = ips;
        }
        self.addresses.reserve(handle.held_addresses());
    }

    /// For a pod that is already running, whoever started it. Another runtime's addresses are not given out either.
    fn adopt_sandbox(&mut self, handle: &mut SimulatedPod, spec: &Pod) {
        let ips: Box<[IpAddr]> = spec.status.pod_ips.iter().filter_map(|address| address.ip.parse().ok()).collect();
        let state = if spec.is_finished() {
            SandboxState::Stopped
        } else if handle.containers.iter().any(|container| container.state != ContainerState::NotCreated) {
            SandboxState::Ready
        } else if ips.is_empty() {
            SandboxState::NotCreated
        } else {
            SandboxState::Creating
        };
        self.set_sandbox(handle, state, Some(ips));
    }

    fn create_sandbox(&mut self, handle: &mut SimulatedPod, pod: &PodSummary, context: &mut SyncContext<'_>) -> bool {
        if context.pod_cidrs.is_empty() {
            return false;
        }
        let mut obstacles = match handle.references.as_ref().map(|check| check.missing().clone()) {
            Some(Some(missing)) => missing.volumes.into_iter().map(|why| ("FailedMount", why)).collect(),
            Some(None) => return false,
            None => Vec::new(),
        };
        if obstacles.is_empty() {
            match if pod.host_network {
                Ok(context.host_ips.into())
            } else {
                self.addresses.next_free(context.pod_cidrs)
            } {
                Ok(ips) => {
                    handle.sandbox_since = SteadyTime::of(context.now);
                    self.set_sandbox(handle, SandboxState::Creating, Some(ips));
                    return true;
                }
                Err(range) => obstacles.push((
                    "FailedCreatePodSandBox",
                    format!("Failed to create pod sandbox: no address is free in {range}"),
                )),
            }
        }
        if std::mem::replace(&mut handle.reported_obstacle, hash(&obstacles)) != hash(&obstacles) {
            context
                .events
                .extend(obstacles.into_iter().map(|(reason, why)| Event::warning(pod.involved_object(), reason, why)));
        }
        false
    }

    /// Nothing is checked for a pod whose containers have all started.
    fn check_references(&mut self, handle: &mut SimulatedPod, pod: &PodSummary) {
        if handle.behaviour().check_references
            && handle.references.is_none()
            && handle.containers.iter().any(|container| container.state == ContainerState::NotCreated)
        {
            handle.references = self.checks.as_mut().map(|checks| checks.begin(pod));
        }
    }
}

impl PodRuntime for SimulatedRuntime {
    type Spec = Pod;
    type Handle = SimulatedPod;

    fn usage_is_simulated(&self) -> bool {
        true
    }

    fn add(&mut self, spec: &Pod, pod: &PodSummary, now: Moment) -> SimulatedPod {
        let ownership = recovery::ownership(spec);
        let recover =
            |container: &ContainerRef| match spec.status.all_containers().find(|it| it.name == *container.name) {
                Some(status) if ownership == Ownership::Ours => recovery::container(status, now),
                _ => ObservedContainer::default(),
            };
        let mut handle = SimulatedPod {
            behaviour: None,
            annotation_errors: Box::default(),
            errors_reported: true,
            ownership,
            started: now.wall_seconds(),
            sandbox: SandboxState::NotCreated,
            sandbox_since: SteadyTime::from_wall(spec.status.start_time.unwrap_or(now.wall), now),
            reported_obstacle: 0,
            ips: Box::default(),
            containers: pod.containers.iter().map(recover).collect(),
            runs: pod.containers.iter().map(Run::of).collect(),
            size: if ownership == Ownership::Ours { PodSize::recovered(spec) } else { PodSize::of(spec) },
            references: None,
            was_edited: false,
            memory: 0,
            next_step: None,
        };
        handle.read_annotations(spec);
        handle.errors_reported |= spec.is_finished();
        if ownership != Ownership::NotStarted {
            self.adopt_sandbox(&mut handle, spec);
        } else if handle.behaviour().skip_admission && !spec.is_finished() {
            handle.ownership = Ownership::Ours;
        }
        handle
    }

    fn update(&mut self, handle: &mut SimulatedPod, spec: &Pod) {
        handle.read_annotations(spec);
        let count = spec.spec.all_containers().count() + spec.spec.ephemeral_containers.len();
        if count > handle.containers.len() {
            let added = std::iter::repeat(ObservedContainer::default());
            handle.containers = handle.containers.iter().copied().chain(added).take(count).collect();
            let runs = std::mem::take(&mut handle.runs).into_iter();
            handle.runs = runs.chain(std::iter::repeat_with(Run::default)).take(count).collect();
        }
        if handle.sandbox == SandboxState::NotCreated {
            handle.size = PodSize::of(spec);
        } else if handle.was_edited || spec.metadata.generation == 0 {
            handle.size.compare(spec);
        }
        if handle.ownership == Ownership::Foreign || recovery::ownership(spec) == Ownership::Foreign {
            handle.ownership = Ownership::Foreign;
            self.adopt_sandbox(handle, spec);
        }
    }

    fn remove(&mut self, handle: SimulatedPod) {
        self.addresses.release(handle.held_addresses());
    }

    fn ownership(&self, handle: &SimulatedPod) -> Ownership {
        handle.ownership
    }

    fn allocated(&self, handle: &SimulatedPod) -> Option<ContainerResources> {
        handle.size.allocated().filter(|_| handle.ownership != Ownership::Foreign)
    }

    fn allocate(&mut self, handle: &mut SimulatedPod, resources: &ContainerResources) {
        for index in handle.size.allocate(resources) {
            if handle.containers[index].is_running() {
                handle.containers[index].defect = Some(Defect::Resized);
            }
        }
    }

    fn refresh(&mut self, handle: &mut SimulatedPod, pod: &PodSummary, context: &mut SyncContext<'_>) -> bool {
        if !std::mem::replace(&mut handle.errors_reported, true) {
            for error in &handle.annotation_errors {
                context.events.push(Event::warning(pod.involved_object(), "InvalidAnnotation", &error.0));
            }
        }
        self.check_references(handle, pod);
        handle.advance(pod, context)
    }

    fn apply(
        &mut self,
        handle: &mut SimulatedPod,
        pod: &PodSummary,
        action: PodAction,
        context: &mut SyncContext<'_>,
    ) -> bool {
        let killing = |index: usize, message: String| {
            about(&pod.containers[index], Event::normal(pod.involved_object(), "Killing", message))
        };
        match action {
            PodAction::CreateSandbox => return self.create_sandbox(handle, pod, context),
            PodAction::StartContainer { .. } if handle.references.as_ref().is_some_and(|it| it.missing().is_none()) => {
                return false;
            }
            PodAction::StartContainer { index, restart_count, crash_count } => {
                handle.runs[index].hold = Some(Hold::new(restart_count, crash_count));
                handle.try_start(pod, index, context);
            }
            PodAction::StopContainer { index, kill_at } => {
                if handle.stop_container(index, kill_at, context.now) {
                    context
                        .events
                        .push(killing(index, format!("Stopping container {}", pod.containers[index].name)).routine());
                }
            }
            PodAction::StopDefectiveContainer { index } => {
                handle.stop_container(index, context.now.steady.saturating_add(pod.grace_period), context.now);
                let name = &pod.containers[index].name;
                context.events.push(killing(
                    index,
                    match handle.containers[index].defect {
                        Some(Defect::Resized) => format!("Container {name} resize requires restart"),
                        _ => format!("Container {name} definition changed, will be restarted"),
                    },
                ));
            }
            PodAction::StopSandbox => self.set_sandbox(handle, SandboxState::Stopped, None),
        }
        true
    }

    fn observe<'a>(&self, handle: &'a SimulatedPod) -> ObservedPod<'a> {
        ObservedPod { sandbox: handle.sandbox, ips: &handle.ips, containers: &handle.containers }
    }

    /// Even a container that has not started has one, since the ID is what marks the pod as ours.
    fn container_id(&self, handle: &SimulatedPod, pod: &PodSummary, index: usize) -> Option<String> {
        let (name, restarts) = (&pod.containers[index].name, handle.containers[index].restart_count);
        Some(format!("{}{}-{name}-{restarts}", recovery::CONTAINER_ID_PREFIX, pod.uid))
    }

    /// A pod with details is written once after each restart of the agent, so most have none.
    fn details(&self, handle: &SimulatedPod, index: usize) -> Option<ContainerDetails> {
        let has_any =
            handle.was_edited || handle.size.was_resized() || handle.runs.iter().any(|run| run.hold.is_some());
        has_any.then(|| ContainerDetails {
            waiting_message: handle.runs[index].hold.as_ref().map(|hold| hold.message.clone()),
            ..ContainerDetails::default()
        })
    }

    fn resources(&self, handle: &SimulatedPod, index: usize) -> Option<Value> {
        handle.size.in_status(index).filter(|_| handle.containers[index].is_running())
    }

    fn usage(&self, handle: &SimulatedPod, pod: &PodSummary) -> Option<Usage> {
        let mut containers = self.observe(handle).with_specs(pod);
        let is_running =
            containers.any(|(spec, container)| spec.kind == ContainerType::Regular && container.is_running());
        is_running.then(|| Usage { memory: handle.memory, ..handle.behaviour().usage })
    }

    fn next_deadline(&self, handle: &SimulatedPod, pod: &PodSummary) -> Option<Duration> {
        handle.next_deadline(pod)
    }

    fn poll_changed(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.checks.as_ref().map_or(Poll::Pending, |checks| checks.poll_changed(context))
    }
}
