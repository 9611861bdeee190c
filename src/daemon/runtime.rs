//! Either runtime as one type, so that the agent is compiled, and locked in memory, only once.

use std::borrow::Borrow;
use std::task::{Context, Poll};
use std::time::Duration;

use nodeling_agent::node::NodeConfig;
use nodeling_agent::pods::{
    ContainerDetails, Ownership, PodRuntime, ResizeProgress, Shortage, Statistics, SyncContext,
};
use nodeling_containers::pod::WholePod;
use nodeling_containers::{CriPod, CriRuntime};
use nodeling_model::event::Event;
use nodeling_model::lifecycle::{ObservedPod, PodAction, PodSummary};
use nodeling_model::moment::Moment;
use nodeling_model::node::Node;
use nodeling_model::pod::Pod;
use nodeling_model::resize::ContainerResources;
use nodeling_model::signal::Usage;
use nodeling_simulator::runtime::SimulatedRuntime;
use serde_json::Value;

pub enum HostRuntime {
    Simulated(Box<SimulatedRuntime>),
    Cri(Box<CriRuntime>),
}

pub enum HostPodSpec {
    Simulated(Box<Pod>),
    Cri(Box<WholePod>),
}

pub enum HostPod {
    Simulated(Box<<SimulatedRuntime as PodRuntime>::Handle>),
    Cri(Box<CriPod>),
}

impl From<Pod> for HostPodSpec {
    fn from(pod: Pod) -> Self {
        Self::Simulated(pod.into())
    }
}

impl From<WholePod> for HostPodSpec {
    fn from(pod: WholePod) -> Self {
        Self::Cri(pod.into())
    }
}

impl Borrow<Pod> for HostPodSpec {
    fn borrow(&self) -> &Pod {
        match self {
            Self::Simulated(pod) => pod,
            Self::Cri(pod) => &pod.trimmed,
        }
    }
}

/// Evaluates `$call` with the runtime, and with each named value unwrapped to that runtime's type.
macro_rules! either {
    ($this:ident as $runtime:ident $(, $value:ident: $kind:ident)* => $call:expr) => {
        match ($this, $($value),*) {
            (HostRuntime::Simulated($runtime), $($kind::Simulated($value)),*) => $call,
            (HostRuntime::Cri($runtime), $($kind::Cri($value)),*) => $call,
            #[allow(unreachable_patterns, reason = "some calls have no pod")]
            _ => unreachable!("a daemon watches and keeps the pods of its one runtime"),
        }
    };
}

// A method that kept its default here would never reach either runtime.
#[deny(clippy::missing_trait_methods)]
impl PodRuntime for HostRuntime {
    type Spec = HostPodSpec;
    type Handle = HostPod;

    fn usage_is_simulated(&self) -> bool {
        either!(self as runtime => runtime.usage_is_simulated())
    }

    fn set_node(&mut self, config: &NodeConfig, node: Option<&Node>) {
        either!(self as runtime => runtime.set_node(config, node));
    }

    fn pods_listed(&mut self) {
        either!(self as runtime => runtime.pods_listed());
    }

    fn take_events(&mut self) -> Vec<Event> {
        either!(self as runtime => runtime.take_events())
    }

    fn add(&mut self, spec: &HostPodSpec, pod: &PodSummary, now: Moment) -> HostPod {
        match (self, spec) {
            (Self::Simulated(runtime), spec) => HostPod::Simulated(runtime.add(spec.borrow(), pod, now).into()),
            (Self::Cri(runtime), HostPodSpec::Cri(spec)) => HostPod::Cri(runtime.add(spec, pod, now).into()),
            (Self::Cri(_), HostPodSpec::Simulated(_)) => unreachable!("real pods are watched whole"),
        }
    }

    fn update(&mut self, handle: &mut HostPod, spec: &HostPodSpec) {
        either!(self as runtime, handle: HostPod, spec: HostPodSpec => runtime.update(handle, spec));
    }

    fn take_in_mirror(&mut self, handle: &mut HostPod, mirror: &Pod) {
        either!(self as runtime, handle: HostPod => runtime.take_in_mirror(handle, mirror));
    }

    fn remove(&mut self, handle: HostPod) {
        either!(self as runtime, handle: HostPod => runtime.remove(*handle));
    }

    fn ownership(&self, handle: &HostPod) -> Ownership {
        either!(self as runtime, handle: HostPod => runtime.ownership(handle))
    }

    fn rejection(&self, handle: &HostPod) -> Option<(&'static str, String)> {
        either!(self as runtime, handle: HostPod => runtime.rejection(handle))
    }

    fn allocate_devices(&self, handle: &HostPod) -> Poll<Result<Vec<String>, String>> {
        either!(self as runtime, handle: HostPod => runtime.allocate_devices(handle))
    }

    fn abandon(&self, handle: &HostPod) {
        either!(self as runtime, handle: HostPod => runtime.abandon(handle));
    }

    fn allocated(&self, handle: &HostPod) -> Option<ContainerResources> {
        either!(self as runtime, handle: HostPod => runtime.allocated(handle))
    }

    fn allocate(&mut self, handle: &mut HostPod, resources: &ContainerResources) {
        either!(self as runtime, handle: HostPod => runtime.allocate(handle, resources));
    }

    fn resize_progress(&self, handle: &HostPod) -> ResizeProgress {
        either!(self as runtime, handle: HostPod => runtime.resize_progress(handle))
    }

    fn refresh(&mut self, handle: &mut HostPod, pod: &PodSummary, context: &mut SyncContext<'_>) -> bool {
        either!(self as runtime, handle: HostPod => runtime.refresh(handle, pod, context))
    }

    fn apply(
        &mut self,
        handle: &mut HostPod,
        pod: &PodSummary,
        action: PodAction,
        context: &mut SyncContext<'_>,
    ) -> bool {
        either!(self as runtime, handle: HostPod => runtime.apply(handle, pod, action, context))
    }

    fn observe<'a>(&self, handle: &'a HostPod) -> ObservedPod<'a> {
        either!(self as runtime, handle: HostPod => runtime.observe(handle))
    }

    fn has_backlog(&self) -> bool {
        either!(self as runtime => runtime.has_backlog())
    }

    fn status_can_wait(&self, handle: &HostPod, now: Duration) -> bool {
        either!(self as runtime, handle: HostPod => runtime.status_can_wait(handle, now))
    }

    fn container_id(&self, handle: &HostPod, pod: &PodSummary, index: usize) -> Option<String> {
        either!(self as runtime, handle: HostPod => runtime.container_id(handle, pod, index))
    }

    fn details(&self, handle: &HostPod, index: usize) -> Option<ContainerDetails> {
        either!(self as runtime, handle: HostPod => runtime.details(handle, index))
    }

    fn resources(&self, handle: &HostPod, index: usize) -> Option<Value> {
        either!(self as runtime, handle: HostPod => runtime.resources(handle, index))
    }

    fn usage(&self, handle: &HostPod, pod: &PodSummary) -> Option<Usage> {
        either!(self as runtime, handle: HostPod => runtime.usage(handle, pod))
    }

    fn measure(&self, shortage: Shortage) -> Statistics {
        either!(self as runtime => runtime.measure(shortage))
    }

    fn exceeded_limit(&self, handle: &HostPod) -> Option<String> {
        either!(self as runtime, handle: HostPod => runtime.exceeded_limit(handle))
    }

    fn evict(&self, handle: &HostPod) {
        either!(self as runtime, handle: HostPod => runtime.evict(handle));
    }

    fn is_running_out(&self) -> bool {
        either!(self as runtime => runtime.is_running_out())
    }

    fn next_deadline(&self, handle: &HostPod, pod: &PodSummary) -> Option<Duration> {
        either!(self as runtime, handle: HostPod => runtime.next_deadline(handle, pod))
    }

    fn poll_changed(&mut self, context: &mut Context<'_>) -> Poll<()> {
        either!(self as runtime => runtime.poll_changed(context))
    }
}
