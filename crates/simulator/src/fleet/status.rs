//! What a fleet says of itself to its endpoints.

use std::collections::BTreeMap;

use nodeling_agent::fleet_file::POOL_LABEL;
use nodeling_agent::node::NodeReadiness;
use nodeling_agent::server::{Counts, FleetMetrics, MetricsSnapshot, StatusSource};
use nodeling_model::signal::Pressure;
use nodeling_model::text::counted;
use serde_json::{Value, json};

use super::{Fleet, FleetNode};

const STATES: [&str; 5] = ["registering", "ready", "not_ready", "silent", "deleted"];

fn state_of(readiness: &NodeReadiness) -> &'static str {
    let [registering, ready, not_ready, silent, deleted] = STATES;
    match readiness {
        NodeReadiness::Registering => registering,
        NodeReadiness::Ready => ready,
        NodeReadiness::NotReady(_) => not_ready,
        NodeReadiness::Silent => silent,
        NodeReadiness::Deleted => deleted,
    }
}

impl FleetNode {
    fn has_expired_lease(&self) -> bool {
        let agent = &self.agent;
        agent.lease_age().is_some_and(|age| age > agent.policy().periods.lease_duration)
            && agent.readiness() != NodeReadiness::Silent
    }
}

impl StatusSource for Fleet {
    /// To answer at all shows that the event loop, and every agent on it, is running.
    fn health(&self) -> Result<(), String> {
        Ok(())
    }

    /// A fault that was asked for is the fleet at work, so only registration and the Leases count.
    fn readiness(&self) -> Result<(), String> {
        if !self.started.get() {
            return Err("checking the cluster".to_owned());
        }
        if let registering @ 1.. = self.count(|readiness| *readiness == NodeReadiness::Registering) {
            return Err(format!("{} not registered yet", counted(registering, "node")));
        }
        match self.nodes.borrow().values().filter(|fleet_node| fleet_node.has_expired_lease()).count() {
            0 => Ok(()),
            expired => Err(format!("{} with an expired Lease", counted(expired, "node"))),
        }
    }

    fn config(&self) -> Value {
        let mut pools = BTreeMap::new();
        for fleet_node in self.nodes.borrow().values().filter(|fleet_node| !fleet_node.is_adopted) {
            let config = fleet_node.agent.config();
            let prefix = config.policy.labels.get(POOL_LABEL).cloned().unwrap_or_default();
            pools.entry(prefix).or_insert((0, config.allocation)).0 += 1;
        }
        let pools = pools.into_iter().map(|(prefix, (nodes, sum))| {
            json!({"namePrefix": prefix, "nodes": nodes, "capacity": sum.capacity(), "allocatable": sum.allocatable()})
        });
        json!({"pools": pools.collect::<Value>()})
    }

    fn last_reload_successful(&self) -> Option<bool> {
        Some(self.last_reload_successful.get())
    }

    fn metrics(&self) -> MetricsSnapshot {
        let mut view = FleetMetrics {
            nodes: STATES.map(|state| (state, 0)).into(),
            pressured: Pressure::ALL.map(|pressure| (pressure, 0)).into(),
            pods: Counts::new(),
            oldest_lease: None,
        };
        for agent in self.nodes.borrow().values().map(|fleet_node| &fleet_node.agent) {
            let readiness = agent.readiness();
            *view.nodes.entry(state_of(&readiness)).or_default() += 1;
            for pressure in agent.pressures() {
                *view.pressured.entry(pressure).or_default() += 1;
            }
            agent.count_pods(&mut view.pods);
            if readiness != NodeReadiness::Silent {
                view.oldest_lease = view.oldest_lease.max(agent.lease_age());
            }
        }
        MetricsSnapshot::Fleet(view)
    }
}
