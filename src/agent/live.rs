//! A Node as the API server holds it, trimmed to what an agent acts on.

use std::net::IpAddr;

use serde::Deserialize;

use crate::model::names::Labels;
use crate::model::node::{NodeAddress, NodeInfo, is_nodeling_version};
use crate::model::resources::Resources;
use crate::model::taint::Taint;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct LiveNode {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: Labels,
    pub annotations: Labels,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub conditions: Vec<LiveCondition>,
    pub addresses: Vec<NodeAddress>,
    pub node_info: NodeInfo,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LiveCondition {
    #[serde(rename = "type")]
    pub kind: Box<str>,
    pub status: Box<str>,
    pub reason: Box<str>,
    pub message: Box<str>,
    pub last_transition_time: Option<Box<str>>,
}

impl LiveNode {
    pub fn condition(&self, kind: &str) -> Option<&LiveCondition> {
        self.status.conditions.iter().find(|condition| *condition.kind == *kind)
    }

    pub fn internal_address(&self) -> Option<IpAddr> {
        self.status.addresses.iter().find(|address| address.kind == NodeAddress::INTERNAL)?.address.parse().ok()
    }

    /// The version of the program that last ran this Node, unless that was nodeling or nothing.
    pub fn foreign_version(&self) -> Option<&str> {
        Some(self.status.node_info.kubelet_version.as_str())
            .filter(|version| !version.is_empty() && !is_nodeling_version(version))
    }

    /// A watch and the answer to a write race each other, so either may bring the older copy.
    pub fn is_older_than(&self, other: &Self) -> bool {
        match (self.metadata.resource_version.parse::<u64>(), other.metadata.resource_version.parse::<u64>()) {
            (Ok(own), Ok(others)) => own < others,
            _ => false,
        }
    }
}
