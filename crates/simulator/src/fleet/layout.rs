//! From pools to nodes, each with a name, a zone, IDs and an address of its own.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::{IpNet, Ipv4AddrRange, Ipv4Net};
use nodeling_agent::error::{Error, Result};
use nodeling_agent::fleet_file::Pool;
use nodeling_agent::node::{NodeConfig, NodeKind, fallback_pod_cidr};
use nodeling_model::digest::{id_of, number_of, uuid_of};
use nodeling_model::machine::{Addresses, Machine, SystemInfo};
use nodeling_model::names::ZONE_LABEL;
use nodeling_model::node::KubernetesVersion;
use nodeling_model::policy::NodePolicy;

use super::Shard;

/// Loopback, so that whatever dials a node reaches no stranger, and clear of the addresses that hosts use there.
pub const DEFAULT_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 16, 0, 0), 12);

/// The nodes of one shard. `in_use` has the address of each Node in the cluster.
///
/// Every shard works out the addresses of all, and so they agree without talking.
pub fn node_configs<'a>(
    pools: &'a [Pool],
    shard: Shard,
    version: KubernetesVersion,
    in_use: &HashMap<String, IpAddr>,
    port: u16,
) -> Result<Vec<(NodeConfig, &'a Pool)>> {
    let mut taken: HashSet<IpAddr> = in_use.values().copied().collect();
    let mut nodes = Vec::new();
    for pool in pools {
        let range = pool.address_range.unwrap_or(DEFAULT_RANGE.into());
        let mut free = candidates(pool);
        let (policies, allocation) = (by_zone(pool), Arc::new(pool.allocation_in(version)));
        for (index, policy) in (0..pool.count).zip(policies.iter().cycle()) {
            let kept = in_use.get(&pool.name(index)).copied().filter(|address| range.contains(address));
            let address = kept.or_else(|| free.find(|address| taken.insert(*address))).ok_or_else(|| {
                let (prefix, count) = (&pool.prefix, pool.count);
                Error::input(format!(
                    "{range} has no room for the {count} nodes of the pool {prefix}; widen address-range"
                ))
            })?;
            if shard.holds(index) {
                let config = NodeConfig {
                    kind: NodeKind::Simulated,
                    machine: machine(pool, index, address)?,
                    policy: policy.clone(),
                    allocation: allocation.clone(),
                    version: pool.release.unwrap_or(version),
                    fallback_pod_cidr: Some(fallback_pod_cidr(low_bits(address))),
                    kubelet_port: Some(port),
                };
                nodes.push((config, pool));
            }
        }
    }
    Ok(nodes)
}

/// Each pool, and each adopted Node, starts at a place of its own, so that fleets started together do not collide.
pub fn default_candidates(offset: u32) -> impl Iterator<Item = IpAddr> {
    let start = DEFAULT_RANGE.network() | (Ipv4Addr::from(offset) & DEFAULT_RANGE.hostmask());
    let addresses = Ipv4AddrRange::new(start, DEFAULT_RANGE.broadcast()).chain(DEFAULT_RANGE.hosts());
    addresses.filter(|address| address.octets()[3] != 0).map(IpAddr::from)
}

fn candidates(pool: &Pool) -> Box<dyn Iterator<Item = IpAddr>> {
    match pool.address_range {
        Some(range @ IpNet::V4(_)) => Box::new(range.hosts()),
        Some(range @ IpNet::V6(_)) => Box::new(range.hosts().skip(1)),
        None => Box::new(default_candidates(number_of(&pool.prefix) << 8)),
    }
}

pub fn low_bits(address: IpAddr) -> u32 {
    match address {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => address.to_bits() as u32,
    }
}

fn by_zone(pool: &Pool) -> Vec<Arc<NodePolicy>> {
    let in_zone = |zone: &String| {
        let mut policy = pool.policy.clone();
        policy.labels.insert(ZONE_LABEL.to_owned(), zone.clone());
        Arc::new(policy)
    };
    if pool.zones.is_empty() { vec![Arc::new(pool.policy.clone())] } else { pool.zones.iter().map(in_zone).collect() }
}

pub fn with_ids(system: SystemInfo, name: &str) -> SystemInfo {
    SystemInfo {
        machine_id: id_of(&format!("machine {name}")),
        system_uuid: uuid_of(&format!("system {name}")),
        boot_id: uuid_of(&format!("boot {name}")),
        ..system
    }
}

fn machine(pool: &Pool, index: usize, address: IpAddr) -> Result<Machine> {
    let name = pool.name(index);
    Ok(Machine {
        name: name.parse().map_err(Error::input)?,
        hardware: pool.hardware.clone(),
        system: with_ids(pool.system.clone(), &name),
        addresses: Addresses { internal: vec![address], configured: true, ..Addresses::default() },
        provider_id: pool.provider_id(index),
    })
}

#[cfg(test)]
mod tests {
    use nodeling_agent::fleet_file::PoolBuilder;

    use super::*;

    fn pool(prefix: &str, count: &str, range: Option<&str>) -> Pool {
        let mut draft = PoolBuilder::default();
        draft.set_prefix(prefix).and(draft.set_count(count)).unwrap();
        range.into_iter().for_each(|range| draft.set_address_range(range).unwrap());
        draft.finish(&[], "test").unwrap()
    }

    fn addresses(pools: &[Pool], shard: &str, in_use: &HashMap<String, IpAddr>) -> Result<HashMap<String, IpAddr>> {
        let nodes = node_configs(pools, shard.parse().unwrap(), KubernetesVersion::default(), in_use, 1)?;
        Ok(nodes
            .into_iter()
            .map(|(config, _)| (config.machine.name.to_string(), config.machine.addresses.internal[0]))
            .collect())
    }

    #[test]
    fn shards_agree_on_addresses_whichever_starts_first() {
        let pools =
            [pool("a", "600", None), pool("b", "9", Some("192.0.2.0/27")), pool("c", "9", Some("192.0.2.0/27"))];
        let whole = addresses(&pools, "0/1", &HashMap::new()).unwrap();
        assert_eq!(whole.values().collect::<HashSet<_>>().len(), 618);
        assert!(whole["a-599"].is_loopback());
        let mut both = addresses(&pools, "1/2", &HashMap::new()).unwrap();
        both.extend(addresses(&pools, "0/2", &both).unwrap());
        assert_eq!(both, whole);
    }

    #[test]
    fn other_nodes_addresses_are_left_to_them() {
        let in_use = HashMap::from([("real".to_owned(), "192.0.2.1".parse().unwrap())]);
        let given = addresses(&[pool("a", "1", Some("192.0.2.0/30"))], "0/1", &in_use).unwrap();
        assert_eq!(given["a-0"].to_string(), "192.0.2.2");
        assert!(addresses(&[pool("a", "2", Some("192.0.2.0/30"))], "0/1", &in_use).is_err());
    }
}
