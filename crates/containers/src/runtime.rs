//! The agent's side of the runtime. It hands actions to each pod's worker, and answers from what that last saw.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use nodeling_agent::clock;
use nodeling_agent::node::NodeConfig;
use nodeling_agent::pods::{
    ContainerDetails, Ownership, PodRuntime, ResizeProgress, Shortage, Statistics, SyncContext,
};
use nodeling_model::allocatable::Allocation;
use nodeling_model::event::Event;
use nodeling_model::lifecycle::{ObservedContainer, ObservedPod, PodAction, PodSummary};
use nodeling_model::moment::Moment;
use nodeling_model::node::Node;
use nodeling_model::pod::Pod;
use nodeling_model::resize::ContainerResources;
use nodeling_model::signal::Usage;
use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;

use crate::cgroups::{NodeSize, enforce_allocatable};
use crate::dependencies::ClaimedNode;
use crate::eviction::{Exchange, LimitWatch};
use crate::inventory::Inventory;
use crate::pod::WholePod;
use crate::pod_state::PodState;
use crate::shared::Shared;
use crate::worker::{PodWorker, container_details, recover_with_sizes};
use crate::{config, housekeeping};

/// In a backlog, the longest that a starting pod's status waits: in all, and once the pod has an address to report.
const STATUS_DELAY: Duration = Duration::from_secs(10);
const ADDRESS_DELAY: Duration = Duration::from_secs(1);

pub struct CriRuntime {
    shared: Arc<Shared>,
    /// The pods that ran at the start, until their specs come. `None` once every source has listed its pods.
    inventory: Option<Inventory>,
    /// Stands in for the housekeeping until then.
    relisting: AbortHandle,
    /// What the node's facts were last worked out from.
    allocation: Option<Arc<Allocation>>,
    size: watch::Sender<Option<NodeSize>>,
    /// Begins each container's ID in a status.
    id_prefix: String,
    evictions: Arc<Exchange>,
    /// The kubelet's `localStorageCapacityIsolation`.
    enforces_storage_limits: bool,
    _keep_thread: Arc<oneshot::Sender<()>>,
}

pub struct CriPod {
    worker: Arc<PodWorker>,
    changes: watch::Receiver<PodState>,
    ownership: Ownership,
    /// From the first sync after its admission, its size changes only when the agent allocates another.
    is_allocated: bool,
    /// A copy, so that one sync and one status see one moment.
    state: PodState,
    ips: Vec<IpAddr>,
    containers: Vec<ObservedContainer>,
    /// `None` until the pod is admitted.
    limits: Option<LimitWatch>,
    /// The steady time from which its status no longer waits for a backlog.
    status_due: Duration,
}

impl CriRuntime {
    pub(crate) fn new(
        shared: Arc<Shared>,
        inventory: Inventory,
        evictions: Arc<Exchange>,
        keep_thread: Arc<oneshot::Sender<()>>,
    ) -> Self {
        let id_prefix = format!("{}://", shared.status.borrow().name);
        let size = watch::Sender::new(None);
        shared.tasks.spawn(enforce_allocatable(shared.cgroups.clone(), size.subscribe()));
        shared.tasks.spawn(shared.cgroups.clone().weigh_burstable());
        if inventory.is_empty() {
            shared.cgroups.all_pods_adopted();
        }
        let relisting = shared.tasks.spawn(housekeeping::only_relist(shared.clone())).abort_handle();
        Self {
            shared,
            inventory: Some(inventory),
            relisting,
            allocation: None,
            size,
            id_prefix,
            evictions,
            enforces_storage_limits: false,
            _keep_thread: keep_thread,
        }
    }

    fn keep_sizes_of(&self, keeps: impl Fn(&str) -> bool) {
        let shared = self.shared.clone();
        shared.checkpoints.retain(keeps);
        self.shared.tasks.spawn(async move { shared.checkpoints.save().await });
    }
}

impl CriPod {
    fn copy_state(&mut self) {
        self.state = self.changes.borrow_and_update().clone();
        self.containers = self.state.observed_containers();
    }
}

impl PodRuntime for CriRuntime {
    type Spec = WholePod;
    type Handle = CriPod;

    fn usage_is_simulated(&self) -> bool {
        false
    }

    fn set_node(&mut self, config: &NodeConfig, node: Option<&Node>) {
        let resized = self.allocation.as_ref().is_none_or(|known| !Arc::ptr_eq(known, &config.allocation));
        let (host_ips, pod_cidrs) = (&config.machine.addresses.internal, node.map(Node::pod_cidrs));
        self.shared.dependencies.node.send_if_modified(|facts| {
            if !resized && facts.host_ips == *host_ips && pod_cidrs.as_ref().is_none_or(|it| *it == facts.pod_cidrs) {
                return false;
            }
            let facts = Arc::make_mut(facts);
            (facts.name, facts.host_ips) = (config.machine.name.to_string(), host_ips.clone());
            (facts.capacity, facts.allocatable) = (config.allocation.capacity(), config.allocation.allocatable());
            if let Some(pod_cidrs) = pod_cidrs {
                facts.pod_cidrs = pod_cidrs;
            }
            true
        });
        self.shared.dependencies.claimed_node.send_if_modified(|claimed| {
            let uid = node.map(|node| &node.metadata.uid);
            let has_changed = claimed.as_ref().map(|claimed| &claimed.uid) != uid;
            if has_changed {
                *claimed = uid.map(|uid| ClaimedNode { name: config.machine.name.to_string(), uid: uid.clone() });
            }
            has_changed
        });
        if resized {
            self.size.send_replace(Some(NodeSize::of(config)));
        }
        self.allocation = Some(config.allocation.clone());
        self.enforces_storage_limits = config.policy.sizing.report_storage;
    }

    fn pods_listed(&mut self) {
        if let Some(orphans) = self.inventory.take() {
            self.shared.cgroups.all_pods_adopted();
            self.relisting.abort();
            self.shared.tasks.spawn(housekeeping::run(self.shared.clone()));
            let pods = self.shared.pods.all();
            let is_listed = |uid: &str| pods.iter().any(|view| view.pod.borrow().metadata().uid == uid);
            self.keep_sizes_of(is_listed);
            self.shared.devices.pods_listed(&is_listed, &|uid| orphans.contains_key(uid));
        }
    }

    fn take_events(&mut self) -> Vec<Event> {
        self.shared.dependencies.recorder.take_events()
    }

    fn add(&mut self, spec: &WholePod, _: &PodSummary, now: Moment) -> CriPod {
        let found = self.inventory.as_mut().and_then(|inventory| inventory.remove(&spec.metadata().uid));
        let ownership = if found.is_some() { Ownership::Ours } else { Ownership::NotStarted };
        let (pod, state) = recover_with_sizes(&self.shared.checkpoints, spec, found, &self.id_prefix, now);
        if state.ready_sandbox().is_some() {
            self.shared.cgroups.adopt_pod(&pod.trimmed);
        }
        self.shared.devices.adopt(&pod, &|index| state.containers[index].running().is_some());
        let worker = PodWorker::new(self.shared.clone(), pod, state);
        let (changes, state) = (worker.changes(), PodState::default());
        let mut handle = CriPod {
            worker,
            changes,
            ownership,
            is_allocated: false,
            state,
            ips: Vec::new(),
            containers: Vec::new(),
            limits: None,
            status_due: now.steady + STATUS_DELAY,
        };
        handle.copy_state();
        handle.ips = handle.worker.pod_ips(&handle.state);
        handle
    }

    fn update(&mut self, handle: &mut CriPod, spec: &WholePod) {
        handle.worker.update(&spec.with_resources(&self.allocated(handle).unwrap_or_default()));
        // A status may be written before the next sync, and needs an entry for each container.
        if handle.containers.len() < spec.containers().count() {
            handle.copy_state();
        }
    }

    fn take_in_mirror(&mut self, handle: &mut CriPod, mirror: &Pod) {
        handle.worker.recover_health(&mirror.status, &self.id_prefix);
        // A status may be written before the next sync.
        handle.copy_state();
    }

    fn remove(&mut self, handle: CriPod) {
        let pod = handle.worker.pod();
        self.keep_sizes_of(|uid| uid != pod.metadata().uid);
        handle.worker.give_up_devices();
        self.shared.tasks.spawn(handle.worker.remove());
    }

    fn ownership(&self, handle: &CriPod) -> Ownership {
        handle.ownership
    }

    fn rejection(&self, handle: &CriPod) -> Option<(&'static str, String)> {
        config::rejection(&self.shared.dependencies, &self.shared.status.borrow(), &handle.worker.pod())
    }

    fn allocate_devices(&self, handle: &CriPod) -> Poll<Result<Vec<String>, String>> {
        handle.worker.allocate_devices()
    }

    fn abandon(&self, handle: &CriPod) {
        handle.worker.abandon();
    }

    fn allocated(&self, handle: &CriPod) -> Option<ContainerResources> {
        let pod = handle.worker.pod();
        let is_allocated = handle.is_allocated || self.shared.checkpoints.allocated.get(&pod.metadata().uid).is_some();
        is_allocated.then(|| ContainerResources::of(&pod.trimmed.spec))
    }

    fn allocate(&mut self, handle: &mut CriPod, resources: &ContainerResources) {
        handle.worker.allocate(resources);
    }

    fn resize_progress(&self, handle: &CriPod) -> ResizeProgress {
        handle.state.resize_progress()
    }

    fn refresh(&mut self, handle: &mut CriPod, pod: &PodSummary, context: &mut SyncContext<'_>) -> bool {
        if !std::mem::replace(&mut handle.is_allocated, true) {
            self.shared.checkpoints.allocated.set(&pod.uid, ContainerResources::of(&handle.worker.pod().trimmed.spec));
        }
        // Not in `add`, which comes before the node's facts are known.
        handle.worker.resume();
        if self.enforces_storage_limits && handle.limits.is_none() {
            handle.limits = Some(LimitWatch::start(&self.shared, &self.evictions, handle.worker.view()));
        }
        let changed = handle.changes.has_changed().unwrap_or(false);
        if changed {
            handle.copy_state();
        }
        if handle.state.sandbox.is_some() {
            handle.status_due = handle.status_due.min(context.now.steady + ADDRESS_DELAY);
        }
        let ips = handle.worker.pod_ips(&handle.state);
        changed | (std::mem::replace(&mut handle.ips, ips) != handle.ips)
    }

    fn apply(&mut self, handle: &mut CriPod, _: &PodSummary, action: PodAction, _: &mut SyncContext<'_>) -> bool {
        handle.worker.apply(action);
        // The next `refresh` takes in what the action has begun.
        handle.changes.has_changed().unwrap_or(false)
    }

    fn observe<'a>(&self, handle: &'a CriPod) -> ObservedPod<'a> {
        ObservedPod { sandbox: handle.state.sandbox_state, ips: &handle.ips, containers: &handle.containers }
    }

    fn has_backlog(&self) -> bool {
        self.shared.starts.is_backed_up()
    }

    fn status_can_wait(&self, handle: &CriPod, now: Duration) -> bool {
        handle.ownership == Ownership::NotStarted && now < handle.status_due && handle.state.is_only_starting()
    }

    fn container_id(&self, handle: &CriPod, _: &PodSummary, index: usize) -> Option<String> {
        Some(format!("{}{}", self.id_prefix, handle.state.containers.get(index)?.current.as_ref()?.id))
    }

    fn details(&self, handle: &CriPod, index: usize) -> Option<ContainerDetails> {
        let (record, status) = (handle.state.containers.get(index)?, self.shared.status.borrow());
        Some(container_details(&handle.worker.pod(), index, record, &self.id_prefix, &status.handlers))
    }

    fn usage(&self, _: &CriPod, _: &PodSummary) -> Option<Usage> {
        None
    }

    fn measure(&self, shortage: Shortage) -> Statistics {
        self.evictions.measure(shortage, clock::steady())
    }

    fn exceeded_limit(&self, handle: &CriPod) -> Option<String> {
        if self.enforces_storage_limits { handle.limits.as_ref()?.exceeded() } else { None }
    }

    fn evict(&self, handle: &CriPod) {
        handle.worker.mark_evicted();
        self.evictions.add_victim(handle.worker.view());
    }

    fn is_running_out(&self) -> bool {
        self.evictions.is_running_out()
    }

    fn next_deadline(&self, _: &CriPod, _: &PodSummary) -> Option<Duration> {
        None
    }

    fn poll_changed(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.shared.dependencies.recorder.poll_changed(context)
    }
}
