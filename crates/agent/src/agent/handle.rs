//! What the owner of an agent can tell it and ask it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nodeling_model::condition::Condition;
use nodeling_model::event::{Event, InvolvedObject};
use nodeling_model::node::{Node, RuntimeStatus};
use nodeling_model::policy::NodePolicy;
use nodeling_model::signal::{Pressure, Sample, Signal};
use tokio::sync::Notify;

use super::state::AgentState;
use crate::clock;
use crate::node::{NodeConfig, NodeReadiness, NodeState};
use crate::pods::{PodCounts, PodManager, PodRuntime, StaticPod, StaticPodSet};
use crate::server::Counts;
use crate::settings::ShutdownGracePeriod;

pub struct Agent<R: PodRuntime> {
    state: Mutex<AgentState<R>>,
    pub(super) wake: Wakers,
}

/// One for each loop.
#[derive(Default)]
pub(super) struct Wakers {
    pub lease: Notify,
    pub node_status: Notify,
    pub pods: Notify,
    pub pod_status: Notify,
}

impl<R: PodRuntime> Agent<R> {
    /// Takes a first sample, so that its first write already tells of any pressure.
    pub fn new(config: NodeConfig, host: Sample, runtime: R) -> Self {
        let usage_is_simulated = runtime.usage_is_simulated();
        let pods = PodManager::new(runtime, config.policy.runtime);
        let mut node = NodeState::new(config, host, clock::steady());
        node.usage_is_simulated = usage_is_simulated;
        Self { state: Mutex::new(AgentState { node, pods }), wake: Wakers::default() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, AgentState<R>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The pods' loop wakes their status loop in turn, if there is anything to write.
    pub(super) fn wake_all(&self) {
        for waker in [&self.wake.lease, &self.wake.node_status, &self.wake.pods] {
            waker.notify_one();
        }
    }

    /// Replaces these signals' readings. One that `readings` lacks is no longer looked at. Any thread may call it.
    pub fn set_readings(&self, signals: &[Signal], readings: Sample) {
        let node = &mut self.state().node;
        node.host.retain(|signal, _| !signals.contains(signal));
        node.host.extend(readings);
        if node.update_pressure(clock::steady()) {
            self.wake_all();
        }
    }

    /// The host's readings as the thresholds see them.
    pub fn node_signals(&self, readings: &Sample) -> Sample {
        nodeling_model::pressure::node_signals(readings, &self.state().node.config.allocation)
    }

    pub fn reconfigure(&self, change: impl FnOnce(&mut NodeConfig)) {
        let node = &mut self.state().node;
        let mut config = node.config.clone();
        change(&mut config);
        if config != node.config {
            node.reconfigure(config, clock::steady());
            self.wake_all();
        }
    }

    pub fn set_runtime_status(&self, status: RuntimeStatus) {
        self.state().node.runtime = Some(Arc::new(status));
        self.wake.node_status.notify_one();
    }

    /// `listed` is true for a copy from a list, and false for one from a watch.
    pub fn apply_node(&self, node: Node, listed: bool) {
        self.state().node.observe_node(node, listed);
        self.wake_all();
    }

    /// The Node was deleted, or a list did not hold it.
    pub fn delete_node(&self) {
        self.state().node.observe_deletion();
        self.wake_all();
    }

    pub fn apply_pod(&self, pod: &R::Spec) {
        let mut state = self.state();
        let version = state.node.config.version;
        state.pods.apply(pod, version, clock::now());
        self.wake.pods.notify_one();
    }

    pub fn delete_pod(&self, uid: &str) {
        self.state().pods.delete(uid);
        self.wake.pods.notify_one();
    }

    pub fn begin_pod_list(&self) {
        self.state().pods.begin_list();
    }

    /// `was_listed` tells the UIDs that the list held.
    pub fn end_pod_list(&self, was_listed: impl Fn(&str) -> bool) {
        let mut state = self.state();
        state.pods.end_list(was_listed);
        state.node.pods_listed = true;
        state.update_pressure(clock::steady());
        self.wake_all();
    }

    /// Files are a source of pods too, and the only one if `is_standalone`. Call it before any pods are listed.
    pub fn expect_static_pods(&self, is_standalone: bool) {
        self.state().pods.expect_static_pods(is_standalone);
    }

    pub fn set_static_pods<P: Into<R::Spec>>(&self, set: StaticPodSet<P>) {
        let wanted = set.wanted.into_iter().map(|pod| StaticPod { spec: pod.spec.into(), manifest: pod.manifest });
        let left_over = set.left_over.into_iter().map(Into::into).collect();
        let set = StaticPodSet { wanted: wanted.collect(), left_over, is_complete: set.is_complete };
        self.state().pods.set_static_pods(set, clock::now());
        self.wake.pods.notify_one();
    }

    /// The machine is going down, so the Node is to be not Ready at once.
    pub fn shut_down(&self) {
        self.state().node.shutting_down = true;
        self.wake_all();
    }

    /// Like [`Self::shut_down`], and the pods are stopped too. Any thread may call it.
    pub fn begin_shutdown(&self, periods: &[ShutdownGracePeriod]) {
        self.set_shutdown(true, periods, "Shutdown manager detected shutdown event");
    }

    /// The pods that were stopped stay so.
    pub fn cancel_shutdown(&self) {
        self.set_shutdown(false, &[], "Shutdown manager detected shutdown cancellation");
    }

    fn set_shutdown(&self, shutting_down: bool, periods: &[ShutdownGracePeriod], message: &str) {
        let mut state = self.state();
        state.node.shutting_down = shutting_down;
        state.node.events.push(Event::normal(InvolvedObject::Node, "Shutdown", message));
        state.pods.shut_down(periods);
        self.wake_all();
    }

    pub fn is_stopping_pods(&self) -> bool {
        self.state().pods.is_shutting_down()
    }

    /// Whether the API server holds all that there is to tell of a shutdown.
    pub fn has_reported_shutdown(&self) -> bool {
        self.readiness() != NodeReadiness::Ready && !self.state().pods.owes_final_status()
    }

    pub fn config(&self) -> NodeConfig {
        self.state().node.config.clone()
    }

    pub fn policy(&self) -> Arc<NodePolicy> {
        self.state().node.config.policy.clone()
    }

    /// The UID of its Node, while there is one.
    pub fn uid(&self) -> Option<String> {
        Some(self.state().node.present()?.node.metadata.uid.clone())
    }

    pub fn readiness(&self) -> NodeReadiness {
        self.state().node.readiness(clock::steady())
    }

    /// Whether it has yet to register, or to write a change of its config.
    pub fn is_settling(&self) -> bool {
        self.readiness() == NodeReadiness::Registering || self.state().node.is_reconfiguring
    }

    pub fn has_unconfirmed_creation(&self) -> bool {
        self.state().node.has_unconfirmed_creation(clock::steady())
    }

    pub fn is_stalled(&self) -> bool {
        self.state().node.present().is_some_and(|present| present.lease.is_stalled(clock::steady()))
    }

    pub fn lease_age(&self) -> Option<Duration> {
        self.state().node.lease_age(clock::steady())
    }

    pub fn sample(&self) -> Sample {
        self.state().node.sample()
    }

    pub fn conditions(&self) -> Vec<Condition> {
        self.state().node.condition_inputs().conditions()
    }

    pub fn pressures(&self) -> Vec<Pressure> {
        self.state().node.condition_inputs().pressures()
    }

    /// As it is now, whatever the API server holds. Any thread may call it.
    pub fn pod_status(&self, uid: &str) -> Option<serde_json::Value> {
        let state = self.state();
        state.pods.current_status(uid, &state.node.config.machine.addresses.internal, clock::now())
    }

    pub fn has_pods(&self) -> bool {
        self.state().pods.counts() != PodCounts::default()
    }

    /// Adds its pods to the counts by phase.
    pub fn count_pods(&self, counts: &mut Counts) {
        let own = self.state().pods.counts();
        let phases =
            [("Pending", own.pending), ("Running", own.running), ("Succeeded", own.succeeded), ("Failed", own.failed)];
        for (phase, count) in phases {
            *counts.entry(phase).or_default() += count;
        }
    }
}
