//! The work on one pod.
//!
//! Each action becomes a task on the containers' thread. The agent decides from a copy of the state that may be out of
//! date, so an action that no longer fits is dropped. A call that changes the runtime is never abandoned, and whatever
//! follows a failed one first looks at what it left: so no container is ever doubled.

mod cgroup;
mod details;
mod devices;
mod monitor;
mod recovery;
mod resize;
mod sandbox;
mod sizes;
mod start;
mod stop;

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use nodeling_model::event::Event;
use nodeling_model::lifecycle::{PodAction, SandboxState};
use nodeling_model::pod::PodStatus;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub use self::details::container_details;
pub use self::sandbox::unsupported;
pub use self::sizes::recover_with_sizes;
use crate::cluster::PodObjects;
use crate::dependencies::Dependencies;
use crate::owners::Claim;
use crate::pod::WholePod;
use crate::pod_state::PodState;
use crate::registry::PodView;
use crate::shared::Shared;
use crate::volumes::PodVolumes;

pub struct PodWorker {
    shared: Arc<Shared>,
    claim: Claim,
    pod: watch::Sender<Arc<WholePod>>,
    state: watch::Sender<PodState>,
    /// Held for each attempt to create or stop a sandbox, or to start a container. It is fair, so containers start in
    /// order, and a `postStart` hook holds up the next.
    turn: tokio::sync::Mutex<()>,
    /// From here on, nothing more is started.
    stopping: CancellationToken,
    /// `None` before the pod begins and after it has stopped, so that a finished pod holds no watch.
    inputs: Mutex<Option<(Arc<PodInputs>, JoinHandle<()>)>>,
    /// False until something watches over what was found running.
    resumed: AtomicBool,
    /// Its containers and logs go as soon as it has stopped.
    evicted: AtomicBool,
    device_admission: Mutex<devices::Admission>,
}

/// What a pod's containers are made from.
struct PodInputs {
    objects: Arc<PodObjects>,
    volumes: PodVolumes,
    released: CancellationToken,
}

impl PodWorker {
    pub fn new(shared: Arc<Shared>, pod: WholePod, state: PodState) -> Arc<Self> {
        let worker = Arc::new(Self {
            claim: shared.owners.claim(&pod.metadata().uid),
            resumed: AtomicBool::new(state.sandbox.is_none()),
            shared,
            pod: watch::Sender::new(Arc::new(pod)),
            state: watch::Sender::new(state),
            turn: Default::default(),
            stopping: CancellationToken::new(),
            inputs: Mutex::default(),
            evicted: AtomicBool::new(false),
            device_admission: Mutex::default(),
        });
        worker.shared.pods.add(worker.view());
        worker
    }

    pub fn view(&self) -> PodView {
        PodView { pod: self.pod.subscribe(), state: self.changes() }
    }

    pub fn mark_evicted(&self) {
        self.evicted.store(true, Ordering::Relaxed);
    }

    /// Its status is as it was when something else last changed.
    pub fn pod(&self) -> Arc<WholePod> {
        self.pod.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<PodState> {
        self.state.subscribe()
    }

    pub fn update(&self, later: &WholePod) {
        let Some(pod) = self.pod().updated_to(later) else { return };
        let pod = Arc::new(pod);
        self.pod.send_replace(pod.clone());
        self.change(|state| state.compare_with(&pod));
    }

    pub fn recover_health(&self, status: &PodStatus, id_prefix: &str) {
        let pod = self.pod();
        self.change(|state| state.recover_health(&pod, status, id_prefix));
    }

    /// At most one address of each family, with the node's own family first.
    pub fn pod_ips(&self, state: &PodState) -> Vec<IpAddr> {
        let host_ips = &self.dependencies().node().host_ips;
        if self.pod.borrow().trimmed.spec.host_network && !host_ips.is_empty() {
            return host_ips.clone();
        }
        let first_is_v6 = host_ips.first().is_some_and(IpAddr::is_ipv6);
        let of_family = |v6| state.ips.iter().copied().find(|address| address.is_ipv6() == v6);
        [first_is_v6, !first_is_v6].into_iter().filter_map(of_family).collect()
    }

    /// Takes up the watch over what was found running. Only the first call does anything.
    pub fn resume(self: &Arc<Self>) {
        if !self.resumed.swap(true, Ordering::Relaxed) {
            self.spawn(self.clone().monitor_what_was_found());
        }
    }

    pub fn apply(self: &Arc<Self>, action: PodAction) {
        match action {
            PodAction::CreateSandbox => {
                let mut replaces_another = false;
                let is_due = self.change_if(|state| {
                    replaces_another = state.sandbox_state == SandboxState::Dead && state.sandbox.is_some();
                    let is_due = matches!(state.sandbox_state, SandboxState::NotCreated | SandboxState::Dead);
                    if is_due {
                        state.sandbox_state = SandboxState::Creating;
                    }
                    is_due
                });
                if is_due {
                    self.spawn(self.clone().create_sandbox(replaces_another));
                }
            }
            PodAction::StartContainer { index, restart_count, crash_count } => {
                let mut sandbox = None;
                self.change_if(|state| {
                    if state.containers[index].is_next_run(restart_count) && !self.stopping.is_cancelled() {
                        sandbox = state.ready_sandbox().cloned();
                        state.containers[index].starting = sandbox.is_some();
                    }
                    // Nothing that the agent sees has changed.
                    false
                });
                if let Some(sandbox) = sandbox {
                    self.spawn(self.clone().start_container(start::NextRun {
                        sandbox,
                        index,
                        restart_count,
                        crash_count,
                    }));
                }
            }
            PodAction::StopContainer { index, kill_at } => {
                self.stopping.cancel();
                self.change(|state| state.kill_at = Some(kill_at));
                self.ask_to_stop(index, kill_at, None);
            }
            PodAction::StopDefectiveContainer { index } => self.stop_for_defect(index),
            PodAction::StopSandbox => {
                self.stopping.cancel();
                let is_due = |state: &mut PodState| {
                    state.sandbox_state != SandboxState::Stopped
                        && !std::mem::replace(&mut state.stopping_sandbox, true)
                };
                if self.change_if(is_due) {
                    self.spawn(self.clone().stop_sandbox());
                }
            }
        }
    }

    fn dependencies(&self) -> &Arc<Dependencies> {
        &self.shared.dependencies
    }

    fn uid(&self) -> String {
        self.pod.borrow().metadata().uid.clone()
    }

    /// Boxed, so that the executor's code is compiled once.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.shared.tasks.spawn(futures_util::FutureExt::boxed(work))
    }

    fn record(&self, event: Event) {
        self.dependencies().recorder.record(event);
    }

    fn change(&self, change: impl FnOnce(&mut PodState)) {
        self.change_if(|state| {
            change(state);
            true
        });
    }

    fn change_if(&self, change: impl FnOnce(&mut PodState) -> bool) -> bool {
        let changed = self.state.send_if_modified(change);
        if changed {
            self.dependencies().recorder.wake_agent();
        }
        changed
    }

    async fn until(&self, holds: impl Fn(&PodState) -> bool) {
        let _ = self.state.subscribe().wait_for(holds).await;
    }

    /// The first call starts watching the pod's objects and setting up its volumes.
    fn inputs(&self) -> Arc<PodInputs> {
        let mut inputs = self.inputs.lock().unwrap_or_else(PoisonError::into_inner);
        let (inputs, _) = inputs.get_or_insert_with(|| {
            let dependencies = self.dependencies();
            let objects = Arc::new(dependencies.cluster.objects_of(&self.pod()));
            let volumes = PodVolumes::new(dependencies.clone(), objects.clone(), self.pod.subscribe());
            let inputs = Arc::new(PodInputs { objects, volumes, released: CancellationToken::new() });
            let kept = inputs.clone();
            (inputs, self.spawn(async move { kept.volumes.run(&kept.released).await }))
        });
        inputs.clone()
    }

    /// Returns once nothing writes to the pod's volumes.
    async fn release_inputs(&self) {
        let taken = self.inputs.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some((inputs, volumes)) = taken {
            inputs.released.cancel();
            let _ = volumes.await;
        }
    }
}
