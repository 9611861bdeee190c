//! One copy of what many nodes have alike, which is over a third of a fleet's memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use nodeling_model::names::Labels;
use nodeling_model::node::{Node, NodeCondition};
use nodeling_model::resources::Resources;

/// Enough for the pools and zones whose Nodes arrive together.
const REMEMBERED: usize = 32;

/// The last distinct values that it was shown.
pub struct Interner<T>(VecDeque<Arc<T>>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: PartialEq> Interner<T> {
    pub fn share(&mut self, value: &mut Arc<T>) {
        match self.0.iter().find(|known| *known == value) {
            Some(known) => *value = known.clone(),
            None => {
                self.0.truncate(REMEMBERED - 1);
                self.0.push_front(value.clone());
            }
        }
    }
}

#[derive(Default)]
struct Parts {
    annotations: Interner<Labels>,
    resources: Interner<Resources>,
    conditions: Interner<Vec<NodeCondition>>,
}

thread_local! {
    /// A fleet's agents all run on one thread.
    static PARTS: RefCell<Parts> = RefCell::default();
}

pub fn share_parts(node: &mut Node) {
    node.take_adopted_mark();
    PARTS.with_borrow_mut(|parts| {
        parts.annotations.share(&mut node.metadata.annotations);
        parts.resources.share(&mut node.status.capacity);
        parts.resources.share(&mut node.status.allocatable);
        parts.conditions.share(&mut node.status.conditions);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adopted_nodes_share_what_is_equal_and_stay_adopted() {
        let [a, b, c] = [("a", 1), ("b", 1), ("c", 2)].map(|(uid, cpu)| {
            let metadata = serde_json::json!({"uid": uid, "annotations": {"nodeling/adopted": uid, "other": ""}});
            let node = serde_json::json!({"metadata": metadata, "status": {"capacity": {"cpu": cpu}}});
            let mut node = serde_json::from_value(node).unwrap();
            share_parts(&mut node);
            node
        });
        assert!(Arc::ptr_eq(&a.metadata.annotations, &c.metadata.annotations) && c.is_adopted());
        assert!(Arc::ptr_eq(&a.status.capacity, &b.status.capacity) && a.status.capacity != c.status.capacity);
    }
}
