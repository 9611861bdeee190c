//! What an agent knows of its Node and its host, and how each observation changes that.

use std::sync::Arc;
use std::time::Duration;

use nodeling_model::event::{Event, InvolvedObject};
use nodeling_model::node::{Node, RuntimeStatus};
use nodeling_model::policy::RuntimeKind;
use nodeling_model::pressure::{self, PressureState, PressureTracker};
use nodeling_model::signal::{Pressure, Sample, Usage};

use super::conditions::ConditionInputs;
use super::config::{NodeConfig, NodeKind};
use super::fault::{self, SimulatedFault, SimulatedFaults};
use super::lease::LeaseController;
use super::sharing::share_parts;

pub enum ObservedNode {
    /// The first list has not finished yet.
    Unknown,
    /// It has never existed while we ran.
    Missing,
    Deleted {
        uid: String,
    },
    Present(Box<RegisteredNode>),
}

/// What belongs to one Node object, and starts afresh if the Node is created again.
pub struct RegisteredNode {
    pub node: Node,
    pub lease: LeaseController,
    /// When the next periodic report is due. `None` until our status is on this Node.
    pub report_due: Option<Duration>,
    /// No change of taints is tried before this time.
    pub next_taint_attempt: Duration,
    /// What this Node holds of the runtime. It is not read back, since every Node's list of images would then be kept.
    pub runtime_reported: Option<Arc<RuntimeStatus>>,
}

impl RegisteredNode {
    pub fn new(node: Node) -> Box<Self> {
        let (lease, next_taint_attempt) = (LeaseController::default(), Duration::ZERO);
        Box::new(Self { node, lease, report_due: None, next_taint_attempt, runtime_reported: None })
    }
}

pub struct NodeState {
    pub config: NodeConfig,
    pub host: Sample,
    pub tracker: PressureTracker,
    pub pod_usage: Usage,
    /// The pods are simulated, so the host's readings do not include their usage.
    pub usage_is_simulated: bool,
    pub pods_listed: bool,
    /// Only a real runtime has a status.
    pub runtime: Option<Arc<RuntimeStatus>>,
    /// What the write in flight says of the runtime.
    pub runtime_sent: Option<Arc<RuntimeStatus>>,
    pub observed: ObservedNode,
    /// Our own creation is in flight, so a Node that appears may be ours.
    pub creating: bool,
    /// When a creation last failed in a way that leaves open whether the server will carry it out.
    pub creation_lost_at: Option<Duration>,
    pub shutting_down: bool,
    /// The config has changed, and writing that to the Node has neither succeeded nor failed yet.
    pub is_reconfiguring: bool,
    /// Writes to the Node are rate-limited. The full burst is available again at this time.
    pub write_budget_full_at: Duration,
    /// Waiting for the loop to record them.
    pub events: Vec<Event>,
}

impl NodeState {
    pub fn new(config: NodeConfig, host: Sample, now: Duration) -> Self {
        let mut state = Self {
            pod_usage: Usage::default(),
            usage_is_simulated: true,
            config,
            host,
            tracker: PressureTracker::default(),
            pods_listed: false,
            runtime: None,
            runtime_sent: None,
            observed: ObservedNode::Unknown,
            creating: false,
            creation_lost_at: None,
            shutting_down: false,
            is_reconfiguring: false,
            write_budget_full_at: Duration::ZERO,
            events: Vec::new(),
        };
        state.update_pressure(now);
        state
    }

    pub fn present(&self) -> Option<&RegisteredNode> {
        match &self.observed {
            ObservedNode::Present(present) => Some(present),
            _ => None,
        }
    }

    /// The present Node, if it is still the one that a request was made for.
    pub fn present_with_uid(&mut self, uid: &str) -> Option<&mut RegisteredNode> {
        match &mut self.observed {
            ObservedNode::Present(present) if present.node.metadata.uid == uid => Some(present),
            _ => None,
        }
    }

    pub fn is_host(&self) -> bool {
        self.config.kind == NodeKind::Host
    }

    pub fn faults(&self) -> SimulatedFaults<'_> {
        self.present().map(|present| faults_of(self.config.kind, &present.node)).unwrap_or_default()
    }

    pub fn is_silent(&self) -> bool {
        self.faults().has(SimulatedFault::Silence)
    }

    /// Simulated pods count towards pressure, so a status written without them might clear it wrongly.
    pub fn knows_its_pods(&self) -> bool {
        self.pods_listed || self.config.policy.runtime != RuntimeKind::Simulated
    }

    /// The Node, once it holds our status and no kubelet's.
    pub fn claimed_node(&self) -> Option<&Node> {
        let present = self.present()?;
        (present.report_due.is_some() && self.other_kubelet(&present.node).is_none()).then_some(&present.node)
    }

    /// The version of the kubelet whose Node this is, unless that is this host's own `--runtime cri`.
    pub fn other_kubelet<'a>(&self, node: &'a Node) -> Option<&'a str> {
        if self.config.policy.runtime == RuntimeKind::Cri && node.is_on(&self.config.machine) {
            return node.foreign_version();
        }
        node.kubelet_version()
    }

    pub fn condition_inputs(&self) -> ConditionInputs<'_> {
        ConditionInputs {
            policy: &self.config.policy,
            tracker: &self.tracker,
            node: self.present().map(|present| &present.node),
            faults: self.faults(),
            shutting_down: self.shutting_down,
            missing_address: self.config.machine.addresses.missing(),
            runtime: self.runtime.as_deref(),
        }
    }

    pub fn sample(&self) -> Sample {
        // Real pods' share of memory is read from their cgroup, like any other signal.
        if self.config.policy.runtime == RuntimeKind::Cri {
            return pressure::node_signals(&self.host, &self.config.allocation);
        }
        let mut sample = pressure::with_pods(&self.host, &self.config.allocation, self.pod_usage);
        if self.usage_is_simulated {
            pressure::subtract_simulated_usage(&mut sample, self.pod_usage);
        }
        sample
    }

    /// Judges the signals again. True if the conditions or the need to evict changed.
    pub fn update_pressure(&mut self, now: Duration) -> bool {
        let before = Pressure::ALL.map(|pressure| self.tracker.verdict(pressure).clone());
        let changed = self.tracker.observe(&self.config.policy.eviction, &self.sample(), now);
        if !changed || !self.is_host() {
            return changed;
        }
        for (pressure, before) in Pressure::ALL.into_iter().zip(before) {
            match self.tracker.verdict(pressure) {
                verdict if *verdict == before => {}
                PressureState::Healthy => tracing::info!("{} has cleared", pressure.condition()),
                PressureState::UnderPressure(cause) => tracing::warn!("{}: {cause}", pressure.condition()),
                PressureState::Unreadable(cause) => tracing::warn!("{} is unknown: {cause}", pressure.condition()),
            }
        }
        changed
    }

    pub fn reconfigure(&mut self, config: NodeConfig, now: Duration) {
        if let ObservedNode::Present(present) = &mut self.observed {
            if config.policy.taints != self.config.policy.taints || config.policy.guard != self.config.policy.guard {
                present.next_taint_attempt = Duration::ZERO;
            }
            if config.policy.periods != self.config.policy.periods {
                present.lease.renew_now();
                present.report_due = present.report_due.map(|due| due.min(now + config.policy.periods.status_report));
            }
        }
        (self.config, self.is_reconfiguring) = (config, true);
        self.update_pressure(now);
    }

    /// Takes in a copy of the Node. One that was `listed` is believed even if older, as after a restore of etcd.
    pub fn observe_node(&mut self, mut node: Node, listed: bool) {
        if !self.is_host() {
            share_parts(&mut node);
        }
        let (kind, name) = (self.config.kind, self.config.machine.name.clone());
        let Some(present) = self.present_with_uid(&node.metadata.uid) else {
            if self.is_host()
                && !self.creating
                && matches!(self.observed, ObservedNode::Missing | ObservedNode::Deleted { .. })
            {
                tracing::info!("the Node {name} has appeared");
            }
            let mut present = RegisteredNode::new(node);
            if kind == NodeKind::Adopted && !present.node.is_adopted() {
                present.lease = LeaseController::presumed_missing();
            }
            self.observed = ObservedNode::Present(present);
            return;
        };
        if !listed && node.is_older_than(&present.node) {
            return;
        }
        let before = std::mem::replace(&mut present.node, node);
        let cordon = (before.spec.unschedulable != present.node.spec.unschedulable).then(|| {
            let reason = if before.spec.unschedulable { "NodeSchedulable" } else { "NodeNotSchedulable" };
            Event::normal(InvolvedObject::Node, reason, format!("Node {name} status is now: {reason}"))
        });
        let faults = faults_of(kind, &present.node);
        let unknown_name = if faults == faults_of(kind, &before) { None } else { faults.unknown_name() };
        if let Some(unknown_name) = &unknown_name {
            tracing::warn!("{name}: {unknown_name}");
        }
        self.events.extend(
            cordon
                .into_iter()
                .chain(unknown_name.map(|text| Event::warning(InvolvedObject::Node, "UnknownFault", text))),
        );
    }

    pub fn observe_deletion(&mut self) {
        let (name, policy) = (&self.config.machine.name, &self.config.policy);
        match &self.observed {
            ObservedNode::Unknown => {
                if !policy.register {
                    tracing::info!("waiting for someone to create the Node {name}, as --register-node=false asks");
                }
                self.observed = ObservedNode::Missing;
            }
            ObservedNode::Present(present) => {
                if self.is_host() && policy.reregister {
                    tracing::warn!("the Node {name} was deleted; registering it again");
                } else if self.is_host() {
                    tracing::warn!(
                        "the Node {name} was deleted; create it again, restart nodeling, or use --reregister"
                    );
                }
                self.observed = ObservedNode::Deleted { uid: present.node.metadata.uid.clone() };
            }
            ObservedNode::Missing | ObservedNode::Deleted { .. } => {}
        }
    }
}

/// A real host ignores the annotation, so that nobody can make it report what is not so.
fn faults_of(kind: NodeKind, node: &Node) -> SimulatedFaults<'_> {
    match (kind, node.metadata.annotations.get(fault::ANNOTATION)) {
        (NodeKind::Simulated | NodeKind::Adopted, Some(names)) => SimulatedFaults(names),
        _ => SimulatedFaults::default(),
    }
}
