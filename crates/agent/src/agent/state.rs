//! Everything that one agent knows, and what its Node and its pods tell each other.

use std::time::Duration;

use nodeling_model::event::Event;
use nodeling_model::fit::NodeInfo;
use nodeling_model::moment::Moment;
use nodeling_model::node::Node;

use crate::node::NodeState;
use crate::pods::{MirrorWrite, NodeContext, PodManager, PodRuntime, PodWrite};

pub struct AgentState<R: PodRuntime> {
    pub node: NodeState,
    pub pods: PodManager<R>,
}

pub struct PodSync {
    /// The steady time of the next sync, unless something changes sooner.
    pub next: Option<Duration>,
    pub pressure_changed: bool,
    pub may_need_write: bool,
    pub events: Vec<Event>,
}

impl<R: PodRuntime> AgentState<R> {
    /// Judges the signals with the pods' present usage. True if the conditions or the need to evict changed.
    pub fn update_pressure(&mut self, now: Duration) -> bool {
        self.node.pod_usage = self.pods.usage();
        self.node.update_pressure(now)
    }

    pub fn sync_pods(&mut self, now: Moment) -> PodSync {
        if self.node.is_silent() {
            return PodSync { next: None, pressure_changed: false, may_need_write: false, events: Vec::new() };
        }
        let mut pressure_changed = self.update_pressure(now.steady);
        let (config, claimed) = (&self.node.config, self.node.claimed_node());
        self.pods.set_node(config, claimed);
        let pressures = self.node.condition_inputs().pressures();
        let mut pod_cidrs = claimed.map(Node::pod_cidrs).unwrap_or_default();
        if claimed.is_some() && pod_cidrs.is_empty() {
            pod_cidrs.extend(config.fallback_pod_cidr);
        }
        let context = NodeContext {
            info: claimed.map(|node| NodeInfo {
                name: config.machine.name.as_str(),
                labels: node.labels(),
                taints: &node.spec.taints,
                allocatable: &node.status.allocatable,
                pressures: &pressures,
            }),
            pod_cidrs: &pod_cidrs,
            host_ips: &config.machine.addresses.internal,
            thresholds_met: &self.node.tracker.thresholds_met(),
            max_pod_grace: config.policy.eviction.max_pod_grace,
            shutting_down: self.node.shutting_down,
        };
        let next = self.pods.sync(&context, now);
        let events = if claimed.is_some() { self.pods.take_events() } else { Vec::new() };
        pressure_changed |= self.update_pressure(now.steady);
        // A soft threshold's grace period must end in an eviction even while the Node's loop waits for the API server.
        let grace_ends = self.node.tracker.next_change(&self.node.config.policy.eviction);
        let next = next.into_iter().chain(grace_ends).min();
        PodSync { next, pressure_changed, may_need_write: self.pods.may_need_write(), events }
    }

    /// Pods are written to only on behalf of a Node that is ours.
    pub fn next_pod_write(&mut self, now: Moment) -> Option<PodWrite> {
        if self.node.is_silent() || self.node.claimed_node().is_none() {
            return None;
        }
        self.pods.next_write(&self.node.config.machine.addresses.internal, now)
    }

    pub fn next_mirror_write(&mut self, now: Duration) -> Option<MirrorWrite> {
        self.pods.next_mirror_write(self.node.claimed_node()?, now)
    }
}
