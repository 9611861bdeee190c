//! Which nodes can reach a new volume.

use k8s_openapi::api::core::v1::TopologySelectorTerm;
use nodeling_model::names::{Labels, ZONE_LABEL};
use serde_json::{Value, json};

fn expressions(term: &TopologySelectorTerm) -> impl Iterator<Item = (&str, &[String])> {
    term.match_label_expressions.iter().flatten().map(|it| (it.key.as_str(), it.values.as_slice()))
}

fn affinity(terms: Vec<Vec<(&str, &[String])>>) -> Option<Value> {
    let requirement = |(key, values)| json!({"key": key, "operator": "In", "values": values});
    let term = |all: Vec<_>| json!({"matchExpressions": all.into_iter().map(requirement).collect::<Value>()});
    let terms: Vec<Value> = terms.into_iter().filter(|all| !all.is_empty()).map(term).collect();
    (!terms.is_empty()).then(|| json!({"required": {"nodeSelectorTerms": terms}}))
}

pub fn allows(allowed: &[TopologySelectorTerm], node: &Labels) -> bool {
    let holds = |(key, values): (&str, &[String])| node.get(key).is_some_and(|value| values.contains(value));
    allowed.is_empty() || allowed.iter().any(|term| expressions(term).all(holds))
}

/// Anywhere that the class allows.
pub fn within(allowed: &[TopologySelectorTerm]) -> Option<Value> {
    affinity(allowed.iter().map(|term| expressions(term).collect()).collect())
}

/// In this node's zone, and with its values for the keys that the class names.
pub fn beside(allowed: &[TopologySelectorTerm], node: &Labels) -> Option<Value> {
    let is_topology = |key: &str| key == ZONE_LABEL || allowed.iter().flat_map(expressions).any(|(it, _)| it == key);
    let own = node.iter().filter(|(key, _)| is_topology(key));
    affinity(vec![own.map(|(key, value)| (key.as_str(), std::slice::from_ref(value))).collect()])
}
