//! Node affinity, pod affinity and topology spread, as a pod states them.

use std::fmt;

use serde::Deserialize;

use super::selector::{Operator, Requirement, Selector};
use crate::names::Labels;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: NodeAffinity,
    pub pod_affinity: PodAffinity,
    pub pod_anti_affinity: PodAffinity,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeTerms>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<Weighted<NodeSelectorTerm>>,
}

/// A node must match at least one of the terms.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerms {
    pub node_selector_terms: Vec<NodeSelectorTerm>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    pub(super) match_expressions: Vec<Requirement>,
    /// The only field is `metadata.name`.
    pub(super) match_fields: Vec<Requirement>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Weighted<T> {
    pub weight: i32,
    #[serde(rename = "preference", alias = "podAffinityTerm")]
    pub term: T,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Vec<PodAffinityTerm>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<Weighted<PodAffinityTerm>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodAffinityTerm {
    /// Without one, the term matches no pod.
    pub label_selector: Option<Selector>,
    #[serde(default)]
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<Selector>,
    pub topology_key: String,
    #[serde(default)]
    pub(super) match_label_keys: Vec<String>,
    #[serde(default)]
    pub(super) mismatch_label_keys: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopologySpreadConstraint {
    pub max_skew: u32,
    pub topology_key: String,
    pub when_unsatisfiable: WhenUnsatisfiable,
    label_selector: Option<Selector>,
    #[serde(default)]
    match_label_keys: Vec<String>,
    pub min_domains: Option<u32>,
    /// Honoured unless it says otherwise.
    pub node_affinity_policy: Option<NodeInclusionPolicy>,
    /// Ignored unless it says otherwise.
    pub node_taints_policy: Option<NodeInclusionPolicy>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum NodeInclusionPolicy {
    Honor,
    Ignore,
}

impl NodeSelectorTerm {
    /// The requirements that a node fails, each with the value that the node has instead.
    pub fn unmet<'a>(
        &'a self,
        name: &'a str,
        labels: &'a Labels,
    ) -> impl Iterator<Item = (&'a Requirement, Option<&'a str>)> {
        let on_labels =
            self.match_expressions.iter().map(|wanted| (wanted, labels.get(&wanted.key).map(String::as_str)));
        let on_name = self.match_fields.iter().map(move |wanted| (wanted, Some(name)));
        on_labels.chain(on_name).filter(|(wanted, value)| !wanted.accepts(*value))
    }

    pub fn is_empty(&self) -> bool {
        self.match_expressions.is_empty() && self.match_fields.is_empty()
    }

    /// Unlike a label selector, an empty term matches nothing.
    pub fn matches(&self, name: &str, labels: &Labels) -> bool {
        !self.is_empty() && self.unmet(name, labels).next().is_none()
    }

    /// As the kubelet checks a PersistentVolume's node affinity, which passes over `matchFields`.
    pub fn matches_labels(&self, labels: &Labels) -> bool {
        !self.is_empty() && self.match_expressions.iter().all(|wanted| wanted.matches(labels))
    }
}

impl fmt::Display for NodeSelectorTerm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Selector([self.match_expressions.as_slice(), &self.match_fields].concat()).fmt(out)
    }
}

impl PodAffinity {
    pub fn terms(&self) -> impl Iterator<Item = &PodAffinityTerm> {
        self.required.iter().chain(self.preferred.iter().map(|weighted| &weighted.term))
    }
}

impl PodAffinityTerm {
    /// Whether this term, stated by a pod in the namespace `home`, is about a pod with these labels in `namespace`.
    pub fn matches(&self, home: &str, labels: &Labels, namespace: &str, namespace_labels: &Labels) -> bool {
        let in_scope = match &self.namespace_selector {
            None if self.namespaces.is_empty() => namespace == home,
            selector => {
                self.namespaces.iter().any(|listed| listed == namespace)
                    || selector.as_ref().is_some_and(|selector| selector.matches(namespace_labels))
            }
        };
        in_scope && self.label_selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

impl TopologySpreadConstraint {
    /// The pods that are spread, for a pod with the labels `own`. `None` selects no pod.
    pub fn selector(&self, own: &Labels) -> Option<Selector> {
        let mut selector = self.label_selector.clone()?;
        selector.narrow(&self.match_label_keys, &Operator::In, own);
        Some(selector)
    }
}
