//! What the port's thread needs to know of the nodes, which their owner keeps up to date.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nodeling_model::names::NodeName;

use crate::rules::Rules;

#[derive(Default)]
pub struct Directory {
    nodes: Mutex<HashMap<IpAddr, NodeName>>,
    rules: Mutex<Arc<Rules>>,
}

impl Directory {
    pub fn nodes(&self) -> MutexGuard<'_, HashMap<IpAddr, NodeName>> {
        self.nodes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn node_at(&self, address: IpAddr) -> Option<NodeName> {
        self.nodes().get(&address).cloned()
    }

    pub(super) fn names(&self) -> HashSet<NodeName> {
        self.nodes().values().cloned().collect()
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_rules(&self, rules: Arc<Rules>) {
        *self.rules.lock().unwrap_or_else(PoisonError::into_inner) = rules;
    }
}
