//! What to write next to the Node and its Lease, and how each response changes the state.

use std::time::Duration;

use nodeling_model::event::{Event, InvolvedObject};
use nodeling_model::moment::Moment;
use nodeling_model::node::Node;
use serde_json::Value;

use super::applied::{LastApplied, TaintChange};
use super::config::NodeKind;
use super::lease::{ConflictingLease, Lease, LeaseController, LeaseHolder, LeaseStep};
use super::lease_write::ObjectVersion;
use super::state::{NodeState, ObservedNode, RegisteredNode};
use super::status::StatusUpdate;
use crate::apiserver::ApiError;

/// A fight with another writer, or a flapping signal, costs the API server one write a second at most.
const WRITE_COST: Duration = Duration::from_secs(1);
const WRITE_BURST: Duration = Duration::from_secs(10);
/// A fleet's renewals fall on this grid, so that many share one wake-up and one write to the socket.
const FLEET_GRID_MILLIS: u64 = 20;
/// The API server's default `--request-timeout`.
const SERVER_REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Why an agent stops: something else is running a Node of its name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NameConflict {
    /// With the version that it reports.
    Kubelet(String),
    Agent(ConflictingLease),
    /// The Node was to be adopted, and its Lease shows that a host has run it, however long ago.
    HostsLease,
}

#[derive(Debug)]
pub enum NodeStep {
    Wait(Option<Duration>),
    Create(Value, Vec<Event>),
    Status { uid: String, patch: Value, events: Vec<Event> },
    Taints { uid: String, patch: Value, change: TaintChange },
}

impl NodeState {
    /// A kubelet's Node is never written to. `--take-over` applies only until our first report, so a kubelet that
    /// comes back later wins.
    pub fn conflict(&self) -> Option<NameConflict> {
        let present = self.present()?;
        let version = self.other_kubelet(&present.node)?;
        let may_take_over = self.config.policy.take_over && present.report_due.is_none();
        if may_take_over { None } else { Some(NameConflict::Kubelet(version.to_owned())) }
    }

    pub fn next_node_step(&mut self, now: Moment) -> Result<NodeStep, NameConflict> {
        self.conflict().map_or(Ok(()), Err)?;
        let step = match self.wanted_write(now) {
            NodeStep::Wait(until) => {
                self.is_reconfiguring = false;
                let pressure_changes_at = self.tracker.next_change(&self.config.policy.eviction);
                return Ok(NodeStep::Wait(until.into_iter().chain(pressure_changes_at).min()));
            }
            _ if self.write_budget_full_at > now.steady + WRITE_BURST => {
                return Ok(NodeStep::Wait(Some(self.write_budget_full_at - WRITE_BURST)));
            }
            step => step,
        };
        self.creating = matches!(step, NodeStep::Create(..));
        self.runtime_sent.clone_from(&self.runtime);
        Ok(step)
    }

    fn wanted_write(&mut self, now: Moment) -> NodeStep {
        let (config, conditions) = (&self.config, self.condition_inputs().conditions());
        let present = match &self.observed {
            ObservedNode::Present(present)
                if present.lease.is_claimed() && self.knows_its_pods() && !self.is_silent() =>
            {
                present
            }
            ObservedNode::Missing if config.policy.register => return self.creation(now),
            ObservedNode::Deleted { .. } if config.policy.reregister => return self.creation(now),
            _ => return NodeStep::Wait(None),
        };
        let (node, uid) = (&present.node, present.node.metadata.uid.clone());
        let change = LastApplied::on(node).taint_change(config, node);
        if !change.is_empty() && now.steady >= present.next_taint_attempt {
            return NodeStep::Taints { uid, patch: change.patch(node), change };
        }
        let (runtime, first) = (self.runtime.as_deref(), present.report_due.is_none());
        let runtime_reported = present.runtime_reported.as_deref();
        let report = StatusUpdate { config, node, conditions: &conditions, runtime, runtime_reported, first };
        let due = present.report_due.map_or(self.is_host(), |due| now.steady >= due)
            || present.runtime_reported != self.runtime;
        if let Some(patch) = report.patch(due, now.wall_seconds()) {
            return NodeStep::Status { uid, patch, events: self.with_start(report.events(), report.first) };
        }
        let taints_due = if change.is_empty() { None } else { Some(present.next_taint_attempt) };
        let first_due = self.report_after(now.steady);
        let report_due = self.present_with_uid(&uid).map(|present| *present.report_due.get_or_insert(first_due));
        NodeStep::Wait(report_due.into_iter().chain(taints_due).min())
    }

    fn creation(&self, now: Moment) -> NodeStep {
        let (config, conditions) = (&self.config, self.condition_inputs().conditions());
        let (node, runtime) = (&Node::default(), self.runtime.as_deref());
        let report =
            StatusUpdate { config, node, conditions: &conditions, runtime, runtime_reported: None, first: true };
        NodeStep::Create(report.new_node(now.wall_seconds()), self.with_start(report.events(), true))
    }

    fn with_start(&self, events: Vec<Event>, first: bool) -> Vec<Event> {
        let starting = first.then(|| Event::normal(InvolvedObject::Node, "Starting", "Starting nodeling.").routine());
        starting.into_iter().chain(events).collect()
    }

    /// A fleet's nodes start together, so each shifts its first report by up to half the period.
    fn report_after(&self, now: Duration) -> Duration {
        let first = self.present().is_none_or(|present| present.report_due.is_none());
        let stretch = if first && !self.is_host() { 0.5 + fastrand::f64() } else { 1.0 };
        now + self.config.policy.periods.status_report.mul_f64(stretch)
    }

    pub fn created(&mut self, node: Node, now: Duration) {
        let uid = node.metadata.uid.clone();
        match &self.observed {
            // The watch was quicker than the response, and has already shown this Node gone or replaced.
            ObservedNode::Deleted { uid: gone } if *gone == uid => return,
            ObservedNode::Present(present) if present.node.metadata.uid != uid => return,
            _ => {}
        }
        self.observe_node(node.clone(), false);
        if let Some(present) = self.present_with_uid(&uid) {
            present.lease = LeaseController::for_new_node();
        }
        self.reported(node, now);
    }

    pub fn creation_ended(&mut self, error: Option<&ApiError>, now: Duration) {
        self.creating = false;
        if error.is_some_and(|error| error.is_transient() && !error.is_throttled()) {
            self.creation_lost_at = Some(now);
        }
    }

    /// Whether a request that we have already sent may still create the Node.
    pub fn has_unconfirmed_creation(&self, now: Duration) -> bool {
        self.creating || self.creation_lost_at.is_some_and(|lost| now < lost + SERVER_REQUEST_TIMEOUT)
    }

    pub fn reported(&mut self, node: Node, now: Duration) {
        let (due, host, name) = (self.report_after(now), self.is_host(), self.config.machine.name.clone());
        let runtime = self.runtime_sent.take();
        if let Some(present) = self.present_with_uid(&node.metadata.uid) {
            present.runtime_reported = runtime;
            if present.report_due.replace(due).is_none() && host {
                tracing::info!("registered as the Node {name}");
            }
        }
        self.patched(node, now);
    }

    pub fn patched(&mut self, node: Node, now: Duration) {
        self.write_budget_full_at = self.write_budget_full_at.max(now) + WRITE_COST;
        if self.present_with_uid(&node.metadata.uid).is_some() {
            self.observe_node(node, false);
        }
    }

    /// After a 403 the change is not tried again until the settings change. No failure here holds up the status.
    pub fn taints_failed(&mut self, uid: &str, change: &TaintChange, error: &ApiError, retry: Duration) {
        if error.is_forbidden() {
            let command = change.command(self.config.machine.name.as_str());
            tracing::warn!("a node may not change its own taints; have an administrator run: {command}");
        }
        if let Some(present) = self.present_with_uid(uid) {
            present.next_taint_attempt = if error.is_forbidden() { Duration::MAX } else { retry };
        }
    }

    /// The next step, and the UID of the Node that it is for. `None` while there is no Node to heartbeat for.
    pub fn next_lease_step(&mut self, instance: &str, now: Moment) -> Option<(String, LeaseStep)> {
        if self.creating || self.conflict().is_some() || self.is_silent() {
            return None;
        }
        let (lease, holder) = self.lease(instance)?;
        Some((holder.node_uid.to_owned(), lease.next(&holder, now)))
    }

    /// The UID of the Node, if its Lease waits for the Node's first status.
    pub fn deferred_lease(&self) -> Option<String> {
        self.present().filter(|present| present.lease.is_deferred).map(|present| present.node.metadata.uid.clone())
    }

    fn lease<'a>(&'a mut self, instance: &'a str) -> Option<(&'a mut LeaseController, LeaseHolder<'a>)> {
        let track_fields = self.is_host();
        let ObservedNode::Present(present) = &mut self.observed else { return None };
        let RegisteredNode { node, lease, .. } = &mut **present;
        let (name, duration) = (self.config.machine.name.as_str(), self.config.policy.periods.lease_duration);
        Some((lease, LeaseHolder { name, node_uid: &node.metadata.uid, instance, duration, track_fields }))
    }

    pub fn lease_read(
        &mut self,
        uid: &str,
        instance: &str,
        stored: Option<Lease>,
        server: Moment,
    ) -> Result<(), NameConflict> {
        let take_over = match (self.config.kind, self.present()) {
            (NodeKind::Adopted, Some(_)) if stored.as_ref().is_some_and(|lease| lease.is_a_hosts(uid)) => {
                return Err(NameConflict::HostsLease);
            }
            (NodeKind::Adopted, present) => present.is_some_and(|present| present.node.is_adopted()),
            _ => self.config.policy.take_over,
        };
        match self.lease(instance).filter(|(_, holder)| holder.node_uid == uid) {
            Some((lease, holder)) => lease.read(stored, &holder, take_over, server.wall).map_err(NameConflict::Agent),
            None => Ok(()),
        }
    }

    pub fn lease_written(&mut self, uid: &str, stamp: ObjectVersion, began: Duration, is_saturated: bool) {
        let (kind, interval) = (self.config.kind, self.config.policy.periods.lease_duration / 4);
        let Some(present) = self.present_with_uid(uid) else { return };
        let pause = match (kind, present.lease.renewed()) {
            (NodeKind::Host, _) => interval.mul_f64(1.0 + 0.04 * fastrand::f64()),
            // Renewals go first, so at their full rate they could leave a slow server no time for anything else.
            _ if is_saturated => interval.mul_f64(1.3 + 0.3 * fastrand::f64()),
            // Spreads out the nodes that started together.
            (_, None) => interval.mul_f64(1.0 + 0.5 * fastrand::f64()),
            (_, Some(_)) => {
                let due = began + interval.mul_f64(0.98 + 0.04 * fastrand::f64());
                Duration::from_millis((due.as_millis() as u64).next_multiple_of(FLEET_GRID_MILLIS))
                    .saturating_sub(began)
            }
        };
        present.lease.written(stamp, began, pause);
    }
}
