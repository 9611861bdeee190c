//! Starting an agent for each Node that `--adopt` selects, and letting go of it again.

use std::collections::HashSet;
use std::net::IpAddr;
use std::rc::Rc;

use nodeling_agent::agent::Agent;
use nodeling_agent::node::NameConflict;
use nodeling_model::digest::number_of;
use nodeling_model::names::NodeName;
use nodeling_model::node::Node;
use nodeling_model::signal::Signal;
use nodeling_model::text::printable;

use super::adoptable::has_no_agent;
use super::layout::{DEFAULT_RANGE, default_candidates};
use super::{Fleet, FleetNode};
use crate::runtime::SimulatedRuntime;

/// The UIDs of the selected Nodes that are never to be adopted.
pub type Refused = HashSet<String>;

impl Fleet {
    pub(super) fn may_adopt(&self, node: &Node) -> bool {
        self.options.adoption.as_ref().is_some_and(|adoption| adoption.matches(node)) && has_no_agent(node)
    }

    /// Takes in a Node that is not one of the pools'.
    pub(super) fn consider(&self, node: Node, listed: bool) {
        let Some(adoption) = &self.options.adoption else { return };
        let is_selected = adoption.selects(&node, self.options.shard);
        if is_selected && !has_no_agent(&node) && self.refused.borrow_mut().insert(node.metadata.uid.clone()) {
            warn_of_refusal(node.name());
        }
        let is_wanted = is_selected && !self.refused.borrow().contains(&node.metadata.uid);
        let running = self.nodes.borrow().get(node.name()).map(|running| running.agent.clone());
        let running = running.filter(|agent| is_wanted && agent.uid().as_ref() == Some(&node.metadata.uid));
        if running.is_none() {
            self.let_go(node.name());
        }
        if !is_wanted {
            return;
        }
        let name = match node.name().parse::<NodeName>() {
            Ok(name) => name,
            Err(why) => {
                self.refused.borrow_mut().insert(node.metadata.uid);
                return tracing::warn!("a Node is not adopted: {why}");
            }
        };
        let own = running.as_ref().map(|agent| agent.config().machine.addresses.internal[0]);
        let Some(address) = own.or_else(|| self.address_for(&node)) else { return };
        let (config, sample) = adoption.config(name.clone(), &node, address, self.version.get(), self.port);
        if let Some(agent) = running {
            agent.reconfigure(|current| *current = config);
            agent.set_readings(&Signal::ALL, sample);
            return agent.apply_node(node, listed);
        }
        let (agent, uid) =
            (Agent::new(config, sample, SimulatedRuntime::new(&self.references)), node.metadata.uid.clone());
        agent.apply_node(node, true);
        self.pods.catch_up(name.as_str(), &agent);
        self.directory.nodes().insert(address, name.clone());
        self.nodes.borrow_mut().insert(name, self.start_adopted(agent, uid));
    }

    /// The address that it states may be a real machine's, so it is kept only if a fleet gave it.
    fn address_for(&self, node: &Node) -> Option<IpAddr> {
        let is_ours = |address: &IpAddr| matches!(address, IpAddr::V4(address) if DEFAULT_RANGE.contains(address));
        let earlier = node.internal_address().filter(|address| node.is_adopted() && is_ours(address));
        let taken = self.directory.nodes();
        earlier
            .into_iter()
            .chain(default_candidates(number_of(node.name())))
            .find(|address| !taken.contains_key(address))
    }

    fn start_adopted(&self, agent: Agent<SimulatedRuntime>, uid: String) -> FleetNode {
        let agent = Rc::new(agent);
        let (running, context, refusals) = (agent.clone(), self.context.clone(), self.refusals.clone());
        let task = tokio::task::spawn_local(async move {
            loop {
                match running.run(&context).await {
                    // Another simulator has it, until its Lease runs out.
                    NameConflict::Agent(lease) => tokio::time::sleep(lease.remaining).await,
                    _ => return drop(refusals.send((running.config().machine.name, uid))),
                }
            }
        });
        FleetNode { agent, task, is_adopted: true }
    }

    /// The agent found that this Node is a host's.
    pub(super) fn refuse(&self, name: &NodeName, uid: String) {
        if self.nodes.borrow().get(name).is_some_and(|running| running.agent.uid().as_ref() == Some(&uid)) {
            self.let_go(name.as_str());
        }
        if self.refused.borrow_mut().insert(uid) {
            warn_of_refusal(name.as_str());
        }
    }

    /// Stops the node's agent, and leaves its Node as it is.
    pub(super) fn let_go(&self, name: &str) {
        let Some(FleetNode { agent, task, .. }) = self.nodes.borrow_mut().remove(name) else { return };
        task.abort();
        self.directory.nodes().remove(&agent.config().machine.addresses.internal[0]);
        if agent.has_pods() {
            self.pods.miss(name);
        }
    }
}

fn warn_of_refusal(name: &str) {
    tracing::warn!("the Node {} is not adopted, since a kubelet or another nodeling has run it", printable(name));
}
