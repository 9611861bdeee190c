//! Bringing the agents in line with the pools, at the start and at each reload.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Instant;

use nodeling_agent::agent::Agent;
use nodeling_agent::error::Result;
use nodeling_agent::fleet_file::Pool;
use nodeling_agent::node::{NameConflict, NodeReadiness};
use nodeling_model::signal::Signal;

use super::inventory::NodeInventory;
use super::removal::Removal;
use super::upgrades::Upgrades;
use super::{Fleet, FleetNode, layout, preflight, resource_slices};
use crate::runtime::SimulatedRuntime;

/// What is left to do afterwards.
#[derive(Default)]
pub struct Reconciled {
    /// `None` if nothing changed.
    pub began: Option<Instant>,
    /// Where the watch of Nodes can start without a list.
    pub resource_version: Option<String>,
}

impl Fleet {
    /// Checks everything against one list of Nodes before it changes anything. `earlier` are the pools that run now.
    pub(super) async fn reconcile(
        &self,
        pools: &[Pool],
        earlier: &[Pool],
        removal: &mut Removal,
    ) -> Result<Reconciled> {
        let (began, shard, api) = (Instant::now(), self.options.shard, &self.context.api);
        let running = |name: &str| self.nodes.borrow().get(name).is_some_and(|node| !node.is_adopted);
        let registered = self.registered();
        let inventory = NodeInventory::list(api, pools, shard, running, |node| self.may_adopt(node));
        let mut inventory = inventory.await.map_err(preflight::cannot_list)?;
        preflight::check_cluster(&inventory, self.options.allow_real_cluster)?;
        let configs = layout::node_configs(pools, shard, self.version.get(), &inventory.addresses, self.port)?;
        resource_slices::create_classes(api, pools).await?;
        let changed: HashSet<&str> =
            pools.iter().filter(|pool| !earlier.contains(pool)).map(|it| &*it.prefix).collect();
        let (mut nodes, mut wanted, mut upgrades) = (self.nodes.borrow_mut(), HashSet::new(), Upgrades::default());
        for (mut config, pool) in configs {
            let name = config.machine.name.clone();
            let running = nodes.get(&name).filter(|node| !node.is_adopted).map(|node| &node.agent);
            if let Some(agent) =
                running.filter(|_| registered.contains(&name) && !inventory.running.contains(name.as_str()))
            {
                agent.delete_node();
            }
            // A Node that someone deleted comes back only with a change to its own pool.
            match running
                .filter(|agent| agent.readiness() != NodeReadiness::Deleted || !changed.contains(&*pool.prefix))
            {
                Some(agent) => {
                    upgrades.hold_back(pool, &agent.config(), &mut config);
                    agent.reconfigure(|current| *current = config);
                    agent.set_readings(&Signal::ALL, pool.sample.clone());
                }
                None => {
                    let agent = Agent::new(config, pool.sample.clone(), SimulatedRuntime::new(&self.references));
                    match inventory.own.remove(name.as_str()) {
                        Some(node) => agent.apply_node(node, true),
                        None => agent.delete_node(),
                    }
                    if let Some(deleted) = nodes.insert(name.clone(), self.start(agent)) {
                        deleted.task.abort();
                    }
                }
            }
            removal.cancel(name.as_str());
            wanted.insert(name);
        }
        self.upgrades.replace(upgrades);
        for (name, fleet_node) in nodes.extract_if(|name, node| !node.is_adopted && !wanted.contains(name)) {
            removal.add_running(name.as_str(), fleet_node);
        }
        let addresses =
            nodes.iter().map(|(name, node)| (node.agent.config().machine.addresses.internal[0], name.clone()));
        *self.directory.nodes() = addresses.collect();
        inventory.own.into_values().for_each(|node| removal.add(node));
        // Running agents, and Nodes to adopt, were not taken from this list, so the watch must then start with its own.
        let is_shown_to_all = inventory.running.is_empty() && self.options.adoption.is_none();
        Ok(Reconciled { began: Some(began), resource_version: is_shown_to_all.then_some(inventory.resource_version) })
    }

    fn start(&self, agent: Agent<SimulatedRuntime>) -> FleetNode {
        let agent = Rc::new(agent);
        let (running, context, taken_over) = (agent.clone(), self.context.clone(), self.taken_over.clone());
        let task = tokio::task::spawn_local(async move {
            // A kubelet that takes a Node is noticed by the watch, which lets that one node go.
            if let NameConflict::Agent(_) = running.run(&context).await {
                taken_over.notify_one();
            }
        });
        FleetNode { agent, task, is_adopted: false }
    }
}
