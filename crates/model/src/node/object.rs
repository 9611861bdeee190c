//! A Node as the API server holds it, trimmed to the fields that nodeling reads.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use super::system_info::{NodeSystemInfo, is_nodeling_version};
use crate::machine::Machine;
use crate::names::Labels;
use crate::resources::Resources;
use crate::taint::Taint;

/// Holds the UID of a Node that a fleet has adopted, so that a copy of that Node does not pass for it.
pub const ADOPTED_ANNOTATION: &str = "nodeling/adopted";
const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";
/// The names under which node agents appear in `managedFields`.
const AGENT_MANAGERS: [&str; 3] = ["kubelet", "k3s", "nodeling"];

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: NodeMeta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeMeta {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: Labels,
    pub annotations: Arc<Labels>,
    /// In place of [`ADOPTED_ANNOTATION`], once that has been taken out.
    #[serde(skip)]
    has_adopted_mark: bool,
    #[serde(deserialize_with = "crate::timestamp::saturating")]
    creation_timestamp: Option<Timestamp>,
    #[serde(rename = "managedFields", deserialize_with = "last_write_by_an_agent")]
    agent_wrote_at: Option<Timestamp>,
}

fn last_write_by_an_agent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Entry {
        manager: String,
        #[serde(deserialize_with = "crate::timestamp::saturating")]
        time: Option<Timestamp>,
    }
    let entries = Option::<Vec<Entry>>::deserialize(deserializer)?.unwrap_or_default();
    Ok(entries.iter().filter(|entry| AGENT_MANAGERS.contains(&&*entry.manager)).filter_map(|entry| entry.time).max())
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    #[serde(rename = "podCIDR")]
    pod_cidr: Box<str>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub capacity: Arc<Resources>,
    pub allocatable: Arc<Resources>,
    pub conditions: Arc<Vec<NodeCondition>>,
    pub addresses: Vec<NodeAddress>,
    pub node_info: NodeSystemInfo,
    pub declared_features: Box<[Box<str>]>,
    daemon_endpoints: NodeDaemonEndpoints,
}

/// A condition as the Node holds it, whoever wrote it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeCondition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Box<str>>,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, Deserialize)]
pub struct NodeAddress {
    #[serde(rename = "type")]
    pub kind: String,
    pub address: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeDaemonEndpoints {
    kubelet_endpoint: DaemonEndpoint,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DaemonEndpoint {
    port: i32,
}

impl NodeAddress {
    pub const INTERNAL: &str = "InternalIP";

    pub fn new(kind: &str, address: impl ToString) -> Self {
        Self { kind: kind.to_owned(), address: address.to_string() }
    }
}

impl Node {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn labels(&self) -> &Labels {
        &self.metadata.labels
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    pub fn instance_type(&self) -> Option<&str> {
        self.label(INSTANCE_TYPE_LABEL)
    }

    pub fn is_control_plane(&self) -> bool {
        self.label(CONTROL_PLANE_LABEL).is_some()
    }

    pub fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.status.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn internal_address(&self) -> Option<IpAddr> {
        self.status.addresses.iter().find(|address| address.kind == NodeAddress::INTERNAL)?.address.parse().ok()
    }

    /// One for each address family. A saved Node may have only the older, single field.
    pub fn pod_cidrs(&self) -> Vec<IpNet> {
        if self.spec.pod_cidrs.is_empty() {
            return self.spec.pod_cidr.parse().into_iter().collect();
        }
        self.spec.pod_cidrs.iter().filter_map(|range| range.parse().ok()).collect()
    }

    /// Of a dual-stack pair, the range that runs out first.
    pub fn smallest_pod_cidr(&self) -> Option<IpNet> {
        self.pod_cidrs().into_iter().min_by_key(|range| range.max_prefix_len() - range.prefix_len())
    }

    pub fn kubelet_port(&self) -> i32 {
        self.status.daemon_endpoints.kubelet_endpoint.port
    }

    pub fn has_kubelet_port(&self) -> bool {
        self.kubelet_port() > 0
    }

    /// The version of the program that last ran this Node, unless that was nodeling or nothing.
    pub fn foreign_version(&self) -> Option<&str> {
        let version = self.status.node_info.kubelet_version.as_str();
        (!version.is_empty() && !is_nodeling_version(version)).then_some(version)
    }

    /// The version of the kubelet that last ran this Node. nodeling counts as one where it ran real containers.
    pub fn kubelet_version(&self) -> Option<&str> {
        let info = &self.status.node_info;
        if info.is_of_nodeling_with_containers() { Some(&info.kubelet_version) } else { self.foreign_version() }
    }

    /// Whether a node agent has written to this very object. A copy of another Node has that one's entries, which are older.
    pub fn was_written_by_an_agent(&self) -> bool {
        self.metadata.agent_wrote_at.is_some() && self.metadata.agent_wrote_at >= self.metadata.creation_timestamp
    }

    /// Whether a fleet has adopted this very object, and no kubelet has run it since.
    pub fn is_adopted(&self) -> bool {
        let NodeMeta { annotations, uid, has_adopted_mark, .. } = &self.metadata;
        (*has_adopted_mark || annotations.get(ADOPTED_ANNOTATION) == Some(uid)) && self.kubelet_version().is_none()
    }

    /// Removes the one annotation that differs between Nodes that are otherwise alike, and remembers what it said.
    pub fn take_adopted_mark(&mut self) {
        if self.metadata.annotations.get(ADOPTED_ANNOTATION) == Some(&self.metadata.uid) {
            Arc::make_mut(&mut self.metadata.annotations).remove(ADOPTED_ANNOTATION);
            self.metadata.has_adopted_mark = true;
        }
    }

    /// Whether the status is from this machine. One mark is enough, since some hosts get new IDs or addresses at each boot.
    pub fn is_on(&self, machine: &Machine) -> bool {
        let (info, system) = (&self.status.node_info, &machine.system);
        let ids = [(&info.machine_id, &system.machine_id), (&info.system_uuid, &system.system_uuid)];
        ids.iter().all(|(stored, _)| stored.is_empty())
            || ids.iter().any(|(stored, own)| !stored.is_empty() && stored == own)
            || self.internal_address().is_some_and(|address| machine.addresses.internal.contains(&address))
    }

    /// A watch event and the response to a write can arrive in either order, so either may hold the older copy.
    pub fn is_older_than(&self, other: &Self) -> bool {
        match (self.metadata.resource_version.parse::<u64>(), other.metadata.resource_version.parse::<u64>()) {
            (Ok(own), Ok(others)) => own < others,
            _ => false,
        }
    }
}
