//! One watch of Nodes and one of pods, whose events go to each node's agent.

use std::collections::HashSet;
use std::convert::Infallible;

use nodeling_agent::agent::Agent;
use nodeling_agent::apiserver::{Selector, ThrottledErrorLog, WatchEvent, path};
use nodeling_model::names::NodeName;
use nodeling_model::node::Node;
use nodeling_model::pod::Pod;

use super::Fleet;
use super::inventory::is_fleet_node;
use crate::runtime::SimulatedRuntime;

impl Fleet {
    pub(super) fn with_agent(&self, name: &str, action: impl FnOnce(&Agent<SimulatedRuntime>)) {
        if let Some(fleet_node) = self.nodes.borrow().get(name) {
            action(&fleet_node.agent);
        }
    }

    /// The nodes whose Node exists now. If a list that starts now lacks one of these, it was deleted. A node that registers
    /// during the list may be missing from it too, and must not be taken for deleted.
    pub(super) fn registered(&self) -> HashSet<NodeName> {
        let nodes = self.nodes.borrow();
        nodes.iter().filter(|(_, fleet_node)| fleet_node.agent.uid().is_some()).map(|(name, _)| name.clone()).collect()
    }

    fn is_pools(&self, name: &str) -> bool {
        self.nodes.borrow().get(name).is_some_and(|fleet_node| !fleet_node.is_adopted)
    }

    fn node_deleted(&self, name: &str) {
        if self.is_pools(name) { self.with_agent(name, Agent::delete_node) } else { self.let_go(name) }
    }

    pub(super) async fn watch_nodes(&self, from: Option<String>) -> Infallible {
        let mut unlisted: Option<HashSet<NodeName>> = None;
        let handler = |event: WatchEvent<Node>| match event {
            WatchEvent::Init => unlisted = Some(self.registered()),
            WatchEvent::Apply(node) => {
                let name = node.metadata.name.clone();
                if let Some(unlisted) = &mut unlisted {
                    unlisted.remove(name.as_str());
                }
                if self.is_pools(&name) {
                    if is_fleet_node(&node) {
                        return self.with_agent(&name, |agent| agent.apply_node(node, unlisted.is_some()));
                    }
                    tracing::warn!("the Node {name} is no longer this fleet's, so it is left alone");
                    self.let_go(&name);
                }
                self.consider(node, unlisted.is_some());
            }
            WatchEvent::Unreadable(node) => {
                if let Some(unlisted) = &mut unlisted {
                    unlisted.remove(node.name.as_str());
                }
            }
            WatchEvent::InitDone => {
                unlisted.take().iter().flatten().for_each(|name| self.node_deleted(name.as_str()));
                self.has_listed_nodes.set(true);
            }
            WatchEvent::Delete(node) => {
                self.refused.borrow_mut().remove(&node.uid);
                self.node_deleted(&node.name);
            }
        };
        self.context
            .api
            .list_watch(path::NODES, &Selector::default(), from, ThrottledErrorLog::new("watch Nodes"), handler)
            .await
    }

    pub(super) async fn watch_pods(&self) -> Infallible {
        let errors = ThrottledErrorLog::new("watch pods");
        loop {
            self.pods.begin_list();
            tokio::select! {
                never = self.list_and_watch_pods(&errors) => match never {},
                () = self.pods.list_needed() => {}
            }
        }
    }

    async fn list_and_watch_pods(&self, errors: &ThrottledErrorLog) -> Infallible {
        let (rules, mut listed) = (self.directory.rules(), None::<HashSet<String>>);
        let handler = |event: WatchEvent<Pod>| match event {
            WatchEvent::Init => {
                listed = Some(HashSet::new());
                self.pods.begin_list();
                self.nodes.borrow().values().for_each(|node| node.agent.begin_pod_list());
            }
            WatchEvent::Apply(mut pod) => match self.nodes.borrow().get(pod.spec.node_name.as_str()) {
                Some(fleet_node) => {
                    if let Some(listed) = &mut listed {
                        listed.insert(pod.metadata.uid.clone());
                    }
                    rules.apply(&mut pod);
                    fleet_node.agent.apply_pod(&pod);
                }
                None if self.options.adoption.is_some() => self.pods.miss(&pod.spec.node_name),
                None => {}
            },
            WatchEvent::Unreadable(pod) => {
                if let Some(listed) = &mut listed {
                    listed.insert(pod.uid);
                }
            }
            WatchEvent::InitDone => {
                let listed = listed.take().unwrap_or_default();
                for fleet_node in self.nodes.borrow().values() {
                    fleet_node.agent.end_pod_list(|uid| listed.contains(uid));
                }
                self.pods.end_list();
            }
            WatchEvent::Delete(pod) => self.with_agent(&pod.node_name, |agent| agent.delete_pod(&pod.uid)),
        };
        self.context.api.list_watch(path::PODS, &Selector::fields("spec.nodeName!="), None, errors, handler).await
    }
}
