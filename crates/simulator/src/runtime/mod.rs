//! The simulated runtime. Nothing runs: a pod's annotations say what its containers would do.
//!
//! Actions take effect inline, so a pod costs no task or channel.

mod addresses;
mod annotations;
mod pod;
mod recovery;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::time::Duration;

use nodeling_agent::pods::{Ownership, PodRuntime, SyncContext};
use nodeling_model::event::Event;
use nodeling_model::lifecycle::{
    ContainerRef, ContainerState, ContainerType, ObservedContainer, ObservedPod, PodAction, PodSummary, SandboxState,
};
use nodeling_model::moment::{Moment, SteadyTime};
use nodeling_model::pod::Pod;
use nodeling_model::signal::Usage;

use self::addresses::AddressAllocator;
use self::annotations::Behaviour;
pub use self::pod::SimulatedPod;

#[derive(Default)]
pub struct SimulatedRuntime {
    addresses: AddressAllocator,
}

impl SimulatedRuntime {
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
        match if pod.host_network { Ok(context.host_ips.into()) } else { self.addresses.next_free(context.pod_cidrs) } {
            Ok(ips) => {
                handle.sandbox_since = SteadyTime::of(context.now);
                self.set_sandbox(handle, SandboxState::Creating, Some(ips));
                true
            }
            Err(range) => {
                if !std::mem::replace(&mut handle.lacks_address, true) {
                    let message = format!("Failed to create pod sandbox: no address is free in {range}");
                    context.events.push(Event::warning(pod.involved_object(), "FailedCreatePodSandBox", message));
                }
                false
            }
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
        let (behaviour, errors) = Behaviour::of(spec);
        let ownership = recovery::ownership(spec);
        let recover =
            |container: &ContainerRef| match spec.status.all_containers().find(|it| it.name == *container.name) {
                Some(status) if ownership == Ownership::Ours => recovery::container(status, now),
                _ => ObservedContainer::default(),
            };
        let mut handle = SimulatedPod {
            behaviour,
            annotation_errors: errors.into(),
            errors_reported: spec.is_finished(),
            ownership,
            sandbox: SandboxState::NotCreated,
            sandbox_since: SteadyTime::from_wall(spec.status.start_time.unwrap_or(now.wall), now),
            lacks_address: false,
            ips: Box::default(),
            containers: pod.containers.iter().map(recover).collect(),
            stop_requested: None,
        };
        if ownership != Ownership::NotStarted {
            self.adopt_sandbox(&mut handle, spec);
        }
        handle
    }

    fn update(&mut self, handle: &mut SimulatedPod, spec: &Pod) {
        let (behaviour, errors) = Behaviour::of(spec);
        handle.behaviour = behaviour;
        let count = spec.spec.all_containers().count() + spec.spec.ephemeral_containers.len();
        if count > handle.containers.len() {
            let added = std::iter::repeat(ObservedContainer::default());
            handle.containers = handle.containers.iter().copied().chain(added).take(count).collect();
        }
        if *errors != *handle.annotation_errors {
            (handle.annotation_errors, handle.errors_reported) = (errors.into(), false);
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

    fn refresh(&mut self, handle: &mut SimulatedPod, pod: &PodSummary, context: &mut SyncContext<'_>) -> bool {
        if !std::mem::replace(&mut handle.errors_reported, true) {
            for error in &handle.annotation_errors {
                context.events.push(Event::warning(pod.involved_object(), "InvalidAnnotation", &error.0));
            }
        }
        handle.advance(pod, context.now)
    }

    fn apply(
        &mut self,
        handle: &mut SimulatedPod,
        pod: &PodSummary,
        action: PodAction,
        context: &mut SyncContext<'_>,
    ) -> bool {
        let event = |reason: &str, verb: &str, index: usize| {
            let container = &pod.containers[index];
            let event = Event::normal(pod.involved_object(), reason, format!("{verb} container {}", container.name));
            Event { field_path: Some(container.field_path()), ..event }.routine()
        };
        match action {
            PodAction::CreateSandbox => return self.create_sandbox(handle, pod, context),
            PodAction::StartContainer { index, restart_count, crash_count } => {
                handle.start_container(index, restart_count, crash_count, context.now);
                context.events.push(event("Started", "Started", index));
            }
            PodAction::StopContainer { index, kill_at } => {
                if handle.stop_container(index, kill_at, context.now) {
                    context.events.push(event("Killing", "Stopping", index));
                }
            }
            PodAction::StopDefectiveContainer { index } => {
                handle.stop_container(index, context.now.steady, context.now);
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

    fn usage(&self, handle: &SimulatedPod, pod: &PodSummary) -> Option<Usage> {
        let mut containers = self.observe(handle).with_specs(pod);
        if !containers.any(|(spec, container)| spec.kind == ContainerType::Regular && container.is_running()) {
            return None;
        }
        // The kernel kills a container at its limit, so the node never feels the excess.
        let Behaviour { usage, out_of_memory, .. } = handle.behaviour;
        Some(Usage { memory: if out_of_memory { 0 } else { usage.memory }, ..usage })
    }

    fn next_deadline(&self, handle: &SimulatedPod, pod: &PodSummary) -> Option<Duration> {
        handle.next_deadline(pod)
    }
}
