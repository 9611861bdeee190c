//! What a node has said about a pod.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use crate::quantity::Quantity;
use crate::resources::Resources;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: Phase,
    pub conditions: Vec<PodCondition>,
    #[serde(deserialize_with = "crate::timestamp::saturating")]
    pub start_time: Option<Timestamp>,
    #[serde(rename = "podIPs")]
    pub pod_ips: Vec<PodIp>,
    #[serde(rename = "hostIPs")]
    pub host_ips: Vec<PodIp>,
    pub nominated_node_name: String,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
    pub ephemeral_container_statuses: Vec<ContainerStatus>,
    /// With `resources`, what the whole pod holds while it is being resized.
    pub allocated_resources: Resources,
    pub resources: Option<ActuatedResources>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Running,
    Succeeded,
    Failed,
    /// Also the obsolete `Unknown`.
    #[default]
    #[serde(other)]
    Pending,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodCondition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct PodIp {
    pub ip: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    #[serde(rename = "containerID")]
    pub container_id: String,
    #[serde(deserialize_with = "not_negative")]
    pub restart_count: u32,
    pub started: Option<bool>,
    pub ready: bool,
    pub state: ContainerStatusState,
    pub last_state: ContainerStatusState,
    /// With `resources`, what the container holds while it is being resized.
    pub allocated_resources: Resources,
    pub resources: Option<ActuatedResources>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ActuatedResources {
    pub requests: Resources,
    pub limits: Option<Box<ResizableLimits>>,
}

/// A map would take ten times the memory, in every running pod of a cluster.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ResizableLimits {
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
}

/// At most one of the three is set.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ContainerStatusState {
    pub waiting: Option<StateDetails>,
    pub running: Option<StateDetails>,
    pub terminated: Option<StateDetails>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateDetails {
    pub reason: String,
    pub exit_code: i32,
    #[serde(deserialize_with = "crate::timestamp::saturating")]
    pub started_at: Option<Timestamp>,
    #[serde(deserialize_with = "crate::timestamp::saturating")]
    pub finished_at: Option<Timestamp>,
}

/// The API server does not validate a count in a status.
fn not_negative<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    Ok(i32::deserialize(deserializer)?.max(0).unsigned_abs())
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl PodStatus {
    pub fn is_true(&self, condition: &str) -> bool {
        self.condition(condition) == Some(true)
    }

    /// Whether the condition is True, or `None` if the pod lacks it.
    pub fn condition(&self, kind: &str) -> Option<bool> {
        self.conditions.iter().find(|found| found.kind == kind).map(|found| found.status == "True")
    }

    /// Why this readiness gate keeps the pod unready, in the kubelet's words.
    pub fn readiness_gate_failure(&self, gate: &str) -> Option<String> {
        match self.conditions.iter().find(|found| found.kind == gate) {
            None => Some(format!("corresponding condition of pod readiness gate {gate:?} does not exist.")),
            Some(found) if found.status == "True" => None,
            Some(found) => {
                Some(format!("the status of pod readiness gate {gate:?} is not \"True\", but {}", found.status))
            }
        }
    }

    /// The reason and the message of a `PodScheduled` condition that is False.
    pub fn scheduling_failure(&self) -> Option<(&str, &str)> {
        let found = self.conditions.iter().find(|found| found.kind == "PodScheduled" && found.status == "False")?;
        Some((&found.reason, &found.message))
    }

    /// Why the first container that has not started is waiting, such as `ImagePullBackOff`.
    pub fn waiting_reason(&self) -> Option<&str> {
        let reasons = self.all_containers().filter_map(|container| container.state.waiting.as_ref());
        reasons.map(|waiting| waiting.reason.as_str()).find(|reason| !reason.is_empty())
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses.iter().chain(&self.container_statuses).chain(&self.ephemeral_container_statuses)
    }

    pub(super) fn resize_is_infeasible(&self) -> bool {
        self.conditions.iter().any(|found| found.kind == "PodResizePending" && found.reason == "Infeasible")
    }
}
