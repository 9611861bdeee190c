//! What is written to a Node that someone else made: only what it lacks.

use nodeling_model::node::{ADOPTED_ANNOTATION, Node, default_labels};
use nodeling_model::resources::Resources;

use super::applied::Edits;
use super::config::NodeConfig;

/// The edits to labels and to annotations. A default label that the policy names is corrected too.
pub fn edits(config: &NodeConfig, node: &Node) -> (Edits, Edits) {
    let is_due = |(key, value): &(&str, &str)| {
        node.label(key).is_none_or(|stated| stated != *value && config.policy.labels.contains_key(*key))
    };
    let missing = default_labels(&config.machine).into_iter().filter(is_due);
    let mark = (!node.is_adopted()).then(|| (ADOPTED_ANNOTATION.to_owned(), Some(node.metadata.uid.clone())));
    (missing.map(|(key, value)| (key.to_owned(), Some(value.to_owned()))).collect(), mark.into_iter().collect())
}

/// Its capacity and its allocatable.
pub fn resources(config: &NodeConfig, node: &Node) -> [Resources; 2] {
    let (own, stated) = (&config.allocation, &node.status);
    [(own.capacity(), &stated.capacity), (own.allocatable(), &stated.allocatable)]
        .map(|(own, stated)| own.into_iter().chain(Resources::clone(stated)).collect())
}
