//! One list of the cluster's Nodes, sorted into ours and other people's.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use nodeling_agent::apiserver::{Api, ApiError, Listed, Selector, path};
use nodeling_agent::fleet_file::{POOL_LABEL, Pool};
use nodeling_model::node::{KubernetesVersion, Node, is_nodeling_version};

use super::Shard;

#[derive(Default)]
pub struct NodeInventory {
    pub resource_version: String,
    /// The Nodes of these pools and this shard that have no agent here, including any beyond a pool's present count.
    pub own: BTreeMap<String, Node>,
    /// The names of the Nodes that already have an agent here.
    pub running: HashSet<String>,
    /// Other people's Nodes under names that we want.
    pub conflicting: Vec<String>,
    pub kubelets: Vec<String>,
    pub addresses: HashMap<String, IpAddr>,
}

/// The prefix and number in a pool's node name.
pub fn split(name: &str) -> Option<(&str, usize)> {
    let (prefix, digits) = name.rsplit_once('-')?;
    digits.parse().ok().filter(|index: &usize| index.to_string() == digits).map(|index| (prefix, index))
}

/// The name, the label and the version must all match: a label alone can be copied, and stays on a Node that a kubelet has since taken.
pub fn is_fleet_node(node: &Node) -> bool {
    let pool = node.metadata.labels.get(POOL_LABEL);
    split(&node.metadata.name).is_some_and(|(prefix, _)| pool.is_some_and(|pool| pool == prefix))
        && is_nodeling_version(&node.status.node_info.kubelet_version)
        && node.kubelet_version().is_none()
        && !node.is_adopted()
}

impl NodeInventory {
    pub async fn list(
        api: &Api,
        pools: &[Pool],
        shard: Shard,
        is_running: impl Fn(&str) -> bool,
        may_adopt: impl Fn(&Node) -> bool,
    ) -> Result<Self, ApiError> {
        let counts: HashMap<&str, usize> = pools.iter().map(|pool| (pool.prefix.as_str(), pool.count)).collect();
        let mut inventory = Self::default();
        let sort = |node: Node| {
            let name = node.metadata.name.clone();
            inventory.addresses.extend(node.internal_address().map(|address| (name.clone(), address)));
            // Other simulators report versions such as "fake".
            if node.kubelet_version().is_some_and(|version| version.parse::<KubernetesVersion>().is_ok())
                && !may_adopt(&node)
            {
                inventory.kubelets.push(name.clone());
            }
            let Some((index, count)) = split(&name).and_then(|(prefix, index)| Some((index, *counts.get(prefix)?)))
            else {
                return;
            };
            match is_fleet_node(&node) {
                false if index < count => inventory.conflicting.push(name),
                true if is_running(&name) => drop(inventory.running.insert(name)),
                true if shard.holds(index) => drop(inventory.own.insert(name, node)),
                _ => {}
            }
        };
        let Listed { resource_version, unreadable } = api.list(path::NODES, &Selector::default(), sort).await?;
        for skipped in unreadable {
            tracing::warn!("cannot read a Node, so it is left alone: {skipped}");
            let name = skipped.object.name;
            if is_running(&name) {
                inventory.running.insert(name);
            } else if split(&name).is_some_and(|(prefix, index)| counts.get(prefix).is_some_and(|count| index < *count))
            {
                inventory.conflicting.push(name);
            }
        }
        Ok(Self { resource_version, ..inventory })
    }
}
