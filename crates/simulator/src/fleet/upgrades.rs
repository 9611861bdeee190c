//! Moving a pool's running nodes to another version, a batch at a time.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use nodeling_agent::clock;
use nodeling_agent::fleet_file::Pool;
use nodeling_agent::node::NodeConfig;
use nodeling_model::allocatable::Allocation;
use nodeling_model::names::NodeName;

use super::Fleet;

#[derive(Default)]
pub struct Upgrades {
    /// By pool, how many nodes have been given their turn.
    counts: HashMap<String, usize>,
    /// The steady time of each node's turn, and its allocation in the new version.
    waiting: Vec<(Duration, NodeName, Arc<Allocation>)>,
}

impl Upgrades {
    /// Keeps the `current` version in `wanted`, unless the node is in the first batch.
    pub fn hold_back(&mut self, pool: &Pool, current: &NodeConfig, wanted: &mut NodeConfig) {
        if current.version == wanted.version {
            return;
        }
        let count = self.counts.entry(pool.prefix.clone()).or_default();
        let batch = std::mem::replace(count, *count + 1) / pool.upgrade.batch;
        if batch > 0 {
            let turn = clock::steady().saturating_add(pool.upgrade.interval.saturating_mul(batch as u32));
            self.waiting.push((turn, wanted.machine.name.clone(), wanted.allocation.clone()));
            wanted.set_version(current.version);
        }
    }
}

impl Fleet {
    pub(super) async fn upgrade_nodes(&self) -> Infallible {
        loop {
            let next = self.upgrades.borrow().waiting.iter().map(|(turn, ..)| *turn).min();
            clock::sleep_until(next).await;
            let now = clock::steady();
            for (_, name, allocation) in self.upgrades.borrow_mut().waiting.extract_if(.., |(turn, ..)| *turn <= now) {
                self.with_agent(name.as_str(), |agent| {
                    agent.reconfigure(|config| (config.version, config.allocation) = (allocation.version, allocation));
                });
            }
        }
    }
}
