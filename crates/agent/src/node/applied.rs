//! Applying a change of settings to a Node, and only the change.
//!
//! The Node carries a record of the settings last applied to it. Only what differs from that record is written, so
//! other writers' changes to the rest stay. The record changes in the same write as what it describes, and that write
//! fails if the Node has changed since it was read. Otherwise something could be set and never recorded, and so stay
//! for good.

use std::collections::BTreeMap;

use nodeling_model::names::{ARCH_LABEL, Labels, OS_LABEL};
use nodeling_model::node::{self, APPLIED_ANNOTATION, DEFAULT_ANNOTATION, GUARD_LABEL, Node};
use nodeling_model::taint::Taint;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::config::{NodeConfig, NodeKind};

/// Keys to set, and with `None` to remove.
pub type Edits = BTreeMap<String, Option<String>>;

/// Stored on Nodes: fields may be added, and never changed.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastApplied {
    #[serde(skip_serializing_if = "Labels::is_empty")]
    labels: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    annotations: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    taints: Vec<String>,
    /// The names of the extended resources.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
}

impl LastApplied {
    pub fn on(node: &Node) -> Self {
        node.metadata
            .annotations
            .get(APPLIED_ANNOTATION)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    pub fn wanted(config: &NodeConfig) -> Self {
        Self {
            labels: node::labels(&config.policy),
            annotations: node::annotations(&config.machine, &config.policy),
            taints: node::taints(&config.policy).iter().map(Taint::to_string).collect(),
            resources: config.policy.sizing.extended.keys().cloned().collect(),
        }
    }

    pub fn to_text(&self) -> String {
        json!(self).to_string()
    }

    /// The edits to labels and to annotations, including this record. `first` restores missing defaults too.
    pub fn edits(&self, config: &NodeConfig, node: &Node, first: bool) -> (Edits, Edits) {
        let mut wanted = Self::wanted(config);
        let current = &node.metadata;
        let mut labels = changes(&self.labels, &wanted.labels, &current.labels);
        for (key, default) in node::default_labels(&config.machine) {
            let dropped = labels.get(key) == Some(&None);
            if dropped || key == OS_LABEL || key == ARCH_LABEL || (first && !current.labels.contains_key(key)) {
                labels.insert(key.to_owned(), Some(wanted.labels.get(key).map_or(default, String::as_str).to_owned()));
            }
        }
        if config.policy.guard && !current.labels.contains_key(GUARD_LABEL) {
            labels.insert(GUARD_LABEL.to_owned(), wanted.labels.get(GUARD_LABEL).cloned());
        }
        let mut annotations = changes(&self.annotations, &wanted.annotations, &current.annotations);
        if first && !current.annotations.contains_key(DEFAULT_ANNOTATION.0) {
            annotations.entry(DEFAULT_ANNOTATION.0.to_owned()).or_insert_with(|| Some(DEFAULT_ANNOTATION.1.to_owned()));
        }
        if !self.taint_change(config, node).is_empty() {
            wanted.taints.clone_from(&self.taints);
        }
        annotations.insert(APPLIED_ANNOTATION.to_owned(), Some(wanted.to_text()));
        labels.retain(|key, value| current.labels.get(key) != value.as_ref());
        annotations.retain(|key, value| current.annotations.get(key) != value.as_ref());
        (labels, annotations)
    }

    pub fn taint_change(&self, config: &NodeConfig, node: &Node) -> TaintChange {
        if config.kind == NodeKind::Adopted {
            return TaintChange::default();
        }
        let wanted = node::taints(&config.policy);
        let current = &node.spec.taints;
        let recorded = |taint: &Taint| self.taints.contains(&taint.to_string());
        let needs_adding = |taint: &Taint| match config.policy.guard && *taint == node::guard_taint() {
            true => lacks_guard(node),
            false => !recorded(taint) && !current.contains(taint),
        };
        TaintChange {
            add: wanted.iter().filter(|taint| needs_adding(taint)).cloned().collect(),
            remove: current.iter().filter(|taint| recorded(taint) && !wanted.contains(taint)).cloned().collect(),
            wanted,
        }
    }
}

pub fn lacks_guard(node: &Node) -> bool {
    let guard = node::guard_taint();
    !node.spec.taints.iter().any(|taint| taint.collides_with(&guard))
}

fn changes(before: &Labels, after: &Labels, current: &Labels) -> Edits {
    let set = after.iter().filter(|(key, value)| before.get(*key) != Some(value));
    let dropped = before.iter().filter(|(key, value)| !after.contains_key(*key) && current.get(*key) == Some(value));
    set.map(|(key, value)| (key.clone(), Some(value.clone())))
        .chain(dropped.map(|(key, _)| (key.clone(), None)))
        .collect()
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaintChange {
    add: Vec<Taint>,
    remove: Vec<Taint>,
    /// All the configured taints, for the record.
    wanted: Vec<Taint>,
}

impl TaintChange {
    pub fn is_empty(&self) -> bool {
        self.add.is_empty() && self.remove.is_empty()
    }

    fn replaces(&self, taint: &Taint) -> bool {
        self.add.iter().any(|new| new.collides_with(taint))
    }

    /// A JSON patch, which leaves the other taints' timestamps alone and fails if the Node has changed.
    pub fn patch(&self, node: &Node) -> Value {
        let version = &node.metadata.resource_version;
        let mut steps = vec![json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version})];
        if node.spec.taints.is_empty() {
            steps.push(json!({"op": "add", "path": "/spec/taints", "value": []}));
        }
        for (index, taint) in node.spec.taints.iter().enumerate().rev() {
            if self.remove.contains(taint) || self.replaces(taint) {
                steps.push(json!({"op": "remove", "path": format!("/spec/taints/{index}")}));
            }
        }
        steps.extend(self.add.iter().map(|taint| json!({"op": "add", "path": "/spec/taints/-", "value": taint})));
        if node.metadata.annotations.is_empty() {
            steps.push(json!({"op": "add", "path": "/metadata/annotations", "value": {}}));
        }
        let record =
            LastApplied { taints: self.wanted.iter().map(Taint::to_string).collect(), ..LastApplied::on(node) };
        let path = format!("/metadata/annotations/{}", APPLIED_ANNOTATION.replace('/', "~1"));
        steps.push(json!({"op": "add", "path": path, "value": record.to_text()}));
        Value::Array(steps)
    }

    /// The same change, for an administrator to make.
    pub fn command(&self, node: &str) -> String {
        let removed = self.remove.iter().filter(|taint| !self.replaces(taint));
        let words = removed.map(|taint| format!("{}:{}-", taint.key(), taint.effect().name()));
        let words: Vec<String> = self.add.iter().map(Taint::to_string).chain(words).collect();
        format!(
            "kubectl taint node {node} {}{}",
            words.join(" "),
            if self.add.is_empty() { "" } else { " --overwrite" }
        )
    }
}
