//! What the agent needs from whatever runs containers.

use std::borrow::Borrow;
use std::net::IpAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use ipnet::IpNet;
use nodeling_model::event::Event;
use nodeling_model::lifecycle::{ObservedPod, PodAction, PodSummary};
use nodeling_model::moment::Moment;
use nodeling_model::node::Node;
use nodeling_model::pod::Pod;
use nodeling_model::resize::ContainerResources;
use nodeling_model::signal::Usage;
use serde_json::{Map, Value};

use super::measurement::{Shortage, Statistics};
use crate::node::NodeConfig;

/// One node's container runtime.
///
/// No method may block, since they run on the heartbeat's thread. A runtime that does I/O hands each action to a worker,
/// answers from what it last saw, and wakes the agent through [`Self::poll_changed`]. It reports a failure as an Event
/// and a waiting reason, and retries by itself or when the action is applied again.
pub trait PodRuntime {
    /// A pod as it is read from the API server, with at least the fields of the trimmed [`Pod`].
    type Spec: Borrow<Pod>;
    /// What the runtime keeps for one pod. Dropping it stops nothing, so the agent's exit leaves containers running.
    type Handle;

    /// True if [`Self::usage`] is made up, and so is missing from the host's own readings.
    fn usage_is_simulated(&self) -> bool;

    /// Comes before each sync. `node` is `None` until the Node is ours.
    fn set_node(&mut self, _config: &NodeConfig, _node: Option<&Node>) {}

    /// Every source has listed its pods, so any other that the runtime holds is an orphan. It may come again.
    fn pods_listed(&mut self) {}

    /// The Events of work that went on between syncs.
    fn take_events(&mut self) -> Vec<Event> {
        Vec::new()
    }

    /// Takes in a pod that is new to this process, with any containers that it already has. Starts nothing.
    fn add(&mut self, spec: &Self::Spec, pod: &PodSummary, now: Moment) -> Self::Handle;

    /// Takes in a later version of the pod.
    fn update(&mut self, handle: &mut Self::Handle, spec: &Self::Spec);

    /// Shows a static pod's mirror, whose status is all that tells how the pod was before this process started.
    fn take_in_mirror(&mut self, _handle: &mut Self::Handle, _mirror: &Pod) {}

    /// The pod is gone from its source. Kills and removes whatever is left of it.
    fn remove(&mut self, handle: Self::Handle);

    fn ownership(&self, handle: &Self::Handle) -> Ownership;

    /// The reason and the message with which a new pod is rejected, if this runtime is not to run it.
    fn rejection(&self, _handle: &Self::Handle) -> Option<(&'static str, String)> {
        None
    }

    /// Gets a new pod its devices, and gives the resources that device plugins have supplied, or else the message with
    /// which the pod is rejected. It is asked again at each sync until it is ready.
    fn allocate_devices(&self, _handle: &Self::Handle) -> Poll<Result<Vec<String>, String>> {
        Poll::Ready(Ok(Vec::new()))
    }

    /// The pod will never start here, so what was set aside for it is free. It may come again.
    fn abandon(&self, _handle: &Self::Handle) {}

    /// The size at which the pod runs, which a later spec does not change. `None` before the pod is admitted, and from a
    /// runtime that resizes nothing: such a pod holds whatever its spec asks for.
    fn allocated(&self, _handle: &Self::Handle) -> Option<ContainerResources> {
        None
    }

    /// Begins to give the pod a new size.
    fn allocate(&mut self, _handle: &mut Self::Handle, _resources: &ContainerResources) {}

    fn resize_progress(&self, _handle: &Self::Handle) -> ResizeProgress {
        ResizeProgress::Done
    }

    /// Takes in what has happened to the pod since the last call. True if [`Self::observe`] has changed.
    fn refresh(&mut self, handle: &mut Self::Handle, pod: &PodSummary, context: &mut SyncContext<'_>) -> bool;

    /// Carries out or begins an action. True if [`Self::observe`] has changed; otherwise the next sync repeats it.
    fn apply(
        &mut self,
        handle: &mut Self::Handle,
        pod: &PodSummary,
        action: PodAction,
        context: &mut SyncContext<'_>,
    ) -> bool;

    fn observe<'a>(&self, handle: &'a Self::Handle) -> ObservedPod<'a>;

    /// More pods are starting than the CPUs can serve, so requests that are not urgent should leave them to the pods.
    fn has_backlog(&self) -> bool {
        false
    }

    /// In a backlog, whether the pod's status is likely to be replaced before anyone needs it.
    fn status_can_wait(&self, _handle: &Self::Handle, _now: Duration) -> bool {
        false
    }

    /// The `containerID` in the status of the container at this index.
    fn container_id(&self, handle: &Self::Handle, pod: &PodSummary, index: usize) -> Option<String>;

    /// `None` if the runtime knows no more than [`Self::observe`] tells.
    fn details(&self, _handle: &Self::Handle, _index: usize) -> Option<ContainerDetails> {
        None
    }

    /// A running container's `resources`, if its details do not hold them. Unlike those, they alone cause no write.
    fn resources(&self, _handle: &Self::Handle, _index: usize) -> Option<Value> {
        None
    }

    /// `None` while there are no statistics, or if they are taken only by [`Self::measure`].
    fn usage(&self, handle: &Self::Handle, pod: &PodSummary) -> Option<Usage>;

    /// The statistics by which a victim is chosen. A measurement is given once, and the next call begins another.
    fn measure(&self, _shortage: Shortage) -> Statistics {
        Statistics::Continuous
    }

    /// The message with which the pod is evicted, if it uses more storage than its own limits allow.
    fn exceeded_limit(&self, _handle: &Self::Handle) -> Option<String> {
        None
    }

    /// The pod is about to be stopped as evicted, so all that it holds is to be freed.
    fn evict(&self, _handle: &Self::Handle) {}

    /// Memory is about to run out though the last victim's processes are gone, so the next eviction cannot wait.
    fn is_running_out(&self) -> bool {
        false
    }

    /// The steady time at which [`Self::refresh`] will next have something to do.
    fn next_deadline(&self, handle: &Self::Handle, pod: &PodSummary) -> Option<Duration>;

    /// Ready once for each batch of changes that the runtime has seen by itself.
    fn poll_changed(&mut self, _context: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}

/// What a container's status holds beyond the life cycle.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ContainerDetails {
    pub waiting_message: Option<String>,
    /// Of the exit that is its state.
    pub exit: Option<ExitDetails>,
    /// Of its last termination.
    pub last_exit: Option<ExitDetails>,
    /// Other fields of the status, such as `imageID`.
    pub fields: Map<String, Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ExitDetails {
    pub container_id: String,
    pub reason: String,
    pub message: String,
}

/// How far the containers are from their allocated size.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ResizeProgress {
    Done,
    Working,
    /// The runtime goes on trying.
    Failed(String),
}

/// Who started a pod's containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    NotStarted,
    /// This runtime did, so the pod is not admitted again after the agent restarts.
    Ours,
    /// Another runtime did, and they may still be running.
    Foreign,
}

pub struct SyncContext<'a> {
    pub now: Moment,
    /// Empty while the Node is not known.
    pub pod_cidrs: &'a [IpNet],
    pub host_ips: &'a [IpAddr],
    pub events: &'a mut Vec<Event>,
}
