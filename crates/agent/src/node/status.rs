//! The Node to create, and status patches that keep what other writers have set.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodeling_model::condition::{Condition, READY};
use nodeling_model::event::{Event, InvolvedObject};
use nodeling_model::names::OS_LABEL;
use nodeling_model::node::{self, Node, NodeAddress, NodeSystemInfo, RuntimeStatus};
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::{HUGE_PAGES_PREFIX, Resources, STORAGE, is_extended};
use serde_json::{Map, Value, json};

use super::adopted;
use super::applied::LastApplied;
use super::config::{NodeConfig, NodeKind};

fn with_timestamps(conditions: &[Condition], node: &Node, now: Timestamp) -> Value {
    let now = now.to_string();
    let date = |condition: &Condition| {
        let unchanged = node.condition(condition.kind).filter(|current| current.status == condition.status);
        let mut entry = json!(condition);
        entry["lastHeartbeatTime"] = json!(now);
        entry["lastTransitionTime"] =
            json!(unchanged.and_then(|current| current.last_transition_time.as_deref()).unwrap_or(&now));
        entry
    };
    conditions.iter().map(date).collect()
}

pub struct StatusUpdate<'a> {
    pub config: &'a NodeConfig,
    pub node: &'a Node,
    pub conditions: &'a [Condition],
    pub runtime: Option<&'a RuntimeStatus>,
    /// What this Node was last told of the runtime.
    pub runtime_reported: Option<&'a RuntimeStatus>,
    /// Nothing has been reported to this Node since the agent started.
    pub first: bool,
}

impl StatusUpdate<'_> {
    /// A whole Node, status included, so that one write makes it Ready.
    pub fn new_node(&self, now: Timestamp) -> Value {
        let config = self.config;
        let mut object = node::describe(&config.machine, &config.policy, &config.allocation);
        object["metadata"]["annotations"][node::APPLIED_ANNOTATION] = json!(LastApplied::wanted(config).to_text());
        object["status"]["addresses"] = json!(self.own_addresses());
        object["status"]["nodeInfo"] = json!(self.node_info());
        for (name, [all, healthy]) in self.devices() {
            object["status"]["capacity"][name] = json!(all);
            object["status"]["allocatable"][name] = json!(healthy);
        }
        self.complete(&mut object["status"], now);
        object
    }

    fn node_info(&self) -> NodeSystemInfo {
        let mut info = NodeSystemInfo::new(&self.config.machine, self.config.policy.runtime, self.config.version);
        if let (NodeKind::Adopted, Some(os)) = (self.config.kind, self.node.label(OS_LABEL)) {
            os.clone_into(&mut info.operating_system);
        }
        if let Some(runtime) = self.runtime {
            info.container_runtime_version = runtime.versioned_name();
        }
        info
    }

    /// Adds what every write holds.
    fn complete(&self, status: &mut Value, now: Timestamp) {
        status["conditions"] = with_timestamps(self.conditions, self.node, now);
        if let Some(port) = self.config.kubelet_port {
            status["daemonEndpoints"] = json!({"kubeletEndpoint": {"Port": port}});
        }
        for (name, value) in self.runtime.into_iter().flat_map(RuntimeStatus::node_fields) {
            status[name] = value;
        }
    }

    /// A strategic merge patch for `nodes/NAME/status`. `None` if nothing differs and no report is `due`.
    pub fn patch(&self, due: bool, now: Timestamp) -> Option<Value> {
        let applied = LastApplied::on(self.node);
        let (labels, annotations) = match self.config.kind {
            NodeKind::Adopted => adopted::edits(self.config, self.node),
            _ => applied.edits(self.config, self.node, self.first),
        };
        let (capacity, allocatable) = self.resources(&applied);
        let metadata = without_empty([("labels", json!(labels)), ("annotations", json!(annotations))]);
        let mut status = without_empty([("capacity", json!(capacity)), ("allocatable", json!(allocatable))]);
        if let Some(addresses) = self.addresses() {
            // Addresses merge by type, which would fold a dual-stack pair into one.
            let whole = addresses.iter().map(|address| json!(address)).chain([json!({"$patch": "replace"})]);
            status.insert("addresses".to_owned(), whole.collect());
        }
        let info = self.node_info();
        if info != self.node.status.node_info {
            status.insert("nodeInfo".to_owned(), json!(info));
        }
        let holds = |wanted: &Condition| {
            self.node.condition(wanted.kind).is_some_and(|current| {
                (current.status.as_str(), current.reason.as_str(), &current.message)
                    == (wanted.status, wanted.reason, &wanted.message)
            })
        };
        let has_port = self.config.kubelet_port.is_none_or(|port| self.node.kubelet_port() == i32::from(port));
        if !due && has_port && metadata.is_empty() && status.is_empty() && self.conditions.iter().all(holds) {
            return None;
        }
        let mut patch = json!({"metadata": metadata, "status": status});
        patch["metadata"]["uid"] = json!(self.node.metadata.uid);
        if [node::APPLIED_ANNOTATION, node::ADOPTED_ANNOTATION].iter().any(|key| annotations.contains_key(*key)) {
            patch["metadata"]["resourceVersion"] = json!(self.node.metadata.resource_version);
        }
        self.complete(&mut patch["status"], now);
        Some(patch)
    }

    /// Other writers' capacity is copied into allocatable, as the kubelet does.
    fn resources(&self, applied: &LastApplied) -> (ResourceEdits, ResourceEdits) {
        let current = &self.node.status;
        if self.config.kind == NodeKind::Adopted {
            let [capacity, allocatable] = adopted::resources(self.config, self.node);
            return (difference(&current.capacity, capacity), difference(&current.allocatable, allocatable));
        }
        let was_ours = |name: &String| {
            name.starts_with(HUGE_PAGES_PREFIX)
                || applied.resources.contains(name)
                || (name == STORAGE && !self.config.policy.sizing.report_storage)
        };
        let mut capacity = (*current.capacity).clone();
        capacity.retain(|name, _| !was_ours(name));
        let mut allocatable = (*current.allocatable).clone();
        allocatable.retain(|name, _| !was_ours(name) && !is_extended(name));
        // Storage that cannot be measured now keeps its last figures.
        allocatable
            .extend(capacity.iter().filter(|(name, _)| *name != STORAGE).map(|(name, sum)| (name.clone(), *sum)));
        capacity.extend(self.config.allocation.capacity());
        allocatable.extend(self.config.allocation.allocatable());
        for (name, [all, healthy]) in self.devices() {
            capacity.insert(name.clone(), all);
            allocatable.insert(name.clone(), healthy);
        }
        (difference(&current.capacity, capacity), difference(&current.allocatable, allocatable))
    }

    /// The capacity and allocatable of device plugins' resources. One whose plugin has gone for good is zeroed once, and
    /// is then free for a setting or another writer.
    fn devices(&self) -> impl Iterator<Item = (&String, [Quantity; 2])> {
        self.runtime.into_iter().flat_map(|runtime| &runtime.devices).filter_map(|(name, count)| {
            let is_free = self.runtime_reported.is_some_and(|reported| reported.devices.get(name) == Some(&None))
                || self.config.policy.sizing.extended.contains_key(name);
            let counts = count.map(|count| [count.all, count.healthy]).or((!is_free).then_some([0, 0]))?;
            Some((name, counts.map(|count| Quantity::count(count.into()))))
        })
    }

    fn addresses(&self) -> Option<Vec<NodeAddress>> {
        let current = &self.node.status.addresses;
        let set_by_cloud = self.config.policy.external_cloud && !current.is_empty();
        // Like the kubelet, leave the last run's addresses in place while ours is not up.
        if set_by_cloud || self.config.machine.addresses.missing().is_some() {
            return None;
        }
        Some(self.own_addresses()).filter(|wanted| wanted != current)
    }

    /// An API server dials a node's host name if it has one, and a simulated node's could lead to anyone.
    fn own_addresses(&self) -> Vec<NodeAddress> {
        let mut addresses = node::addresses(&self.config.machine, &self.config.policy);
        addresses.retain(|address| self.config.kind == NodeKind::Host || address.kind == NodeAddress::INTERNAL);
        addresses
    }

    /// The kubelet's Events for what this report changes.
    pub fn events(&self) -> Vec<Event> {
        let name = &self.config.machine.name;
        let mut events = Vec::new();
        let (before, boot) = (&self.node.status.node_info.boot_id, &self.config.machine.system.boot_id);
        if !before.is_empty() && !boot.is_empty() && before != boot && self.config.kind != NodeKind::Adopted {
            let message = format!("Node {name} has been rebooted, boot id: {boot}");
            events.push(Event::warning(InvolvedObject::Node, "Rebooted", message));
        }
        for condition in self.conditions {
            let before = self.node.condition(condition.kind);
            let reason = match (condition.kind, condition.reason.strip_prefix("Kubelet")) {
                _ if before.is_some_and(|current| current.status == condition.status) => continue,
                // The kubelet's Node begins as not Ready, with no Event.
                (READY, _) if before.is_none() && !condition.is_true() && self.runtime.is_some() => continue,
                (_, Some(state)) => format!("Node{state}"),
                _ => continue,
            };
            let event = Event::normal(InvolvedObject::Node, &reason, format!("Node {name} status is now: {reason}"));
            let healthy = condition.is_true() == (condition.kind == READY);
            let starting = before.is_none_or(|current| current.status == "Unknown");
            events.push(if healthy && starting { event.routine() } else { event });
        }
        events
    }
}

type ResourceEdits = BTreeMap<String, Option<Quantity>>;

fn difference(current: &Resources, wanted: Resources) -> ResourceEdits {
    let mut edits: ResourceEdits =
        current.keys().filter(|name| !wanted.contains_key(*name)).map(|name| (name.clone(), None)).collect();
    let changed = wanted.into_iter().filter(|(name, amount)| current.get(name) != Some(&amount.as_stored()));
    edits.extend(changed.map(|(name, amount)| (name, Some(amount))));
    edits
}

fn without_empty(parts: [(&str, Value); 2]) -> Map<String, Value> {
    let filled = parts.into_iter().filter(|(_, part)| part.as_object().is_some_and(|entries| !entries.is_empty()));
    filled.map(|(key, part)| (key.to_owned(), part)).collect()
}
