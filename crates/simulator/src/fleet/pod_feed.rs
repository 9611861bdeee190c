//! Whether the one watch of pods has passed over pods of a Node that is adopted later.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use nodeling_agent::agent::Agent;
use tokio::sync::Notify;

use crate::runtime::SimulatedRuntime;

#[derive(Default)]
pub struct PodFeed {
    is_listed: Cell<bool>,
    /// The names of the nodes with pods that no agent was given.
    missed: RefCell<HashSet<String>>,
    needs_list: Cell<bool>,
    changed: Notify,
}

impl PodFeed {
    pub fn begin_list(&self) {
        self.is_listed.set(false);
        self.needs_list.set(false);
        self.missed.borrow_mut().clear();
    }

    pub fn end_list(&self) {
        self.is_listed.set(true);
        self.changed.notify_one();
    }

    pub fn is_listed(&self) -> bool {
        self.is_listed.get()
    }

    pub fn miss(&self, node: &str) {
        self.missed.borrow_mut().insert(node.to_owned());
    }

    /// Most Nodes are adopted before they have pods, and cost no list.
    pub fn catch_up(&self, node: &str, agent: &Agent<SimulatedRuntime>) {
        if self.missed.borrow().contains(node) {
            self.needs_list.set(true);
            self.changed.notify_one();
        } else if self.is_listed.get() {
            agent.end_pod_list(|_| true);
        }
    }

    /// Never in the middle of a list, or a stream of adoptions would let none finish.
    pub async fn list_needed(&self) {
        while !(self.needs_list.get() && self.is_listed.get()) {
            self.changed.notified().await;
        }
    }
}
