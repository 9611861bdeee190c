//! What a pod asks for.

use serde::{Deserialize, Serialize};

use super::affinity::{Affinity, NodeSelectorTerm, TopologySpreadConstraint};
use super::toleration::Toleration;
use super::volume::{ClaimTemplate, Volume, VolumeSource, claims_and_disks};
use crate::names::Labels;
use crate::resources::Resources;
use crate::taint::Taint;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    /// Empty until the pod is bound.
    pub node_name: String,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub ephemeral_containers: Vec<Container>,
    pub resources: ResourceRequirements,
    pub overhead: Resources,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
    pub tolerations: Vec<Toleration>,
    pub host_network: bool,
    pub host_users: Option<bool>,
    pub os: Option<Named>,
    pub priority: Option<i32>,
    pub priority_class_name: String,
    pub preemption_policy: String,
    pub restart_policy: RestartPolicy,
    pub readiness_gates: Vec<ReadinessGate>,
    pub active_deadline_seconds: Option<u64>,
    pub termination_grace_period_seconds: Option<i64>,
    pub scheduler_name: String,
    pub scheduling_gates: Vec<Named>,
    pub runtime_class_name: String,
    pub resource_claims: Vec<PodResourceClaim>,
    #[serde(deserialize_with = "claims_and_disks")]
    pub volumes: Vec<Volume>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub resources: ResourceRequirements,
    pub ports: Vec<ContainerPort>,
    pub restart_policy: Option<RestartPolicy>,
    pub restart_policy_rules: Vec<RestartRule>,
    resize_policy: Box<[ResizePolicy]>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResizePolicy {
    resource_name: Box<str>,
    restart_policy: Box<str>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct RestartRule {
    pub action: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResourceRequirements {
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub limits: Resources,
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub requests: Resources,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    pub container_port: u16,
    /// Zero for none.
    pub host_port: u16,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    /// Empty means TCP.
    pub protocol: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadinessGate {
    pub condition_type: String,
}

/// Names either a claim or a template.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodResourceClaim {
    pub name: String,
    pub resource_claim_name: String,
    pub resource_claim_template_name: String,
}

impl Container {
    /// An init container that keeps running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == Some(RestartPolicy::Always)
    }

    pub fn restarts_on_resize(&self, resource: &str) -> bool {
        self.resize_policy.iter().any(|it| *it.resource_name == *resource && *it.restart_policy == *"RestartContainer")
    }
}

impl PodSpec {
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    /// The sidecars and regular containers, which run for as long as the pod does.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().filter(|container| container.is_sidecar()).chain(&self.containers)
    }

    /// The entries of `nodeSelector` that a node lacks.
    pub fn unmet_selector<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = (&'a String, &'a String)> {
        self.node_selector.iter().filter(|(key, value)| labels.get(*key) != Some(value))
    }

    /// The terms of required node affinity, if a node meets none of them.
    pub fn unmet_affinity(&self, name: &str, labels: &Labels) -> Option<&[NodeSelectorTerm]> {
        let terms = &self.affinity.node_affinity.required.as_ref()?.node_selector_terms;
        if terms.iter().any(|term| term.matches(name, labels)) { None } else { Some(terms) }
    }

    /// Whether `nodeSelector` and required node affinity both allow a node.
    pub fn selects(&self, name: &str, labels: &Labels) -> bool {
        self.unmet_selector(labels).next().is_none() && self.unmet_affinity(name, labels).is_none()
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// How many of its volumes are claimed or attached, and so tie it to some nodes.
    pub fn claims(&self) -> usize {
        self.volumes.len()
    }

    /// Adds a volume for each of a StatefulSet's claim templates. It replaces a volume of the same name.
    pub fn add_claim_templates(&mut self, templates: Vec<ClaimTemplate>, set: &str, first_ordinal: u32) {
        self.volumes.retain(|volume| templates.iter().all(|template| template.metadata.name != volume.name));
        self.volumes.extend(templates.into_iter().map(|template| Volume {
            name: template.metadata.name.clone(),
            source: VolumeSource::StatefulSet { template: Box::new(template), set: set.into(), first_ordinal },
        }));
    }
}
