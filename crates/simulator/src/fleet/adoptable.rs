//! Which Nodes `--adopt` takes, and what each of them is then to be.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use nodeling_agent::capture::idle_sample;
use nodeling_agent::fleet_file::Pool;
use nodeling_agent::node::{Interner, NodeConfig, NodeKind, fallback_pod_cidr};
use nodeling_model::allocatable::{Allocation, Terms};
use nodeling_model::digest::number_of;
use nodeling_model::machine::{Addresses, Hardware, Machine, SystemInfo};
use nodeling_model::names::{ARCH_LABEL, HOSTNAME_LABEL, Labels, NodeName};
use nodeling_model::node::{KubernetesVersion, Node};
use nodeling_model::pod::LabelSelector;
use nodeling_model::policy::NodePolicy;
use nodeling_model::resources::{CPU, MEMORY, PODS, STORAGE};
use nodeling_model::signal::Sample;

use super::Shard;
use super::inventory::is_fleet_node;
use super::layout::{low_bits, with_ids};

pub struct Adoption {
    /// A Node must match one of them.
    selectors: Vec<LabelSelector>,
    /// Supplies what a Node does not state.
    defaults: Pool,
    policy: Arc<NodePolicy>,
    /// For each hostname label that is not its Node's name, the first Node that had it.
    hostnames: RefCell<HashMap<String, NodeName>>,
    allocations: RefCell<Interner<Allocation>>,
}

/// A kubelet's version is no sign of one, since autoscalers copy real Nodes. The Lease is looked at later.
pub fn has_no_agent(node: &Node) -> bool {
    node.is_adopted() || !(node.was_written_by_an_agent() || is_fleet_node(node))
}

impl Adoption {
    pub fn new(selectors: Vec<LabelSelector>, defaults: Pool) -> Self {
        let policy = NodePolicy {
            labels: Labels::new(),
            guard: false,
            register: false,
            reregister: false,
            ..defaults.policy.clone()
        };
        Self {
            selectors,
            defaults,
            policy: policy.into(),
            hostnames: RefCell::default(),
            allocations: RefCell::default(),
        }
    }

    pub(super) fn matches(&self, node: &Node) -> bool {
        self.selectors.iter().any(|selector| selector.matches(node.labels()))
    }

    pub(super) fn selects(&self, node: &Node, shard: Shard) -> bool {
        self.matches(node) && shard.holds(number_of(node.name()) as usize)
    }

    pub(super) fn config(
        &self,
        name: NodeName,
        node: &Node,
        address: IpAddr,
        server: KubernetesVersion,
        port: u16,
    ) -> (NodeConfig, Sample) {
        let (info, defaults) = (&node.status.node_info, &self.defaults);
        let version = info.kubelet_version.parse().unwrap_or(server);
        let mut allocation = Arc::new(self.allocation(node, version));
        self.allocations.borrow_mut().share(&mut allocation);
        let storage = Some(allocation.of(STORAGE).capacity.whole()).filter(|bytes| *bytes > 0);
        let hardware = Hardware { memory: allocation.of(MEMORY).capacity.whole(), storage, ..Hardware::default() };
        let or = |stated: &str, default: &str| if stated.is_empty() { default } else { stated }.to_owned();
        let system = SystemInfo {
            kernel_version: or(&info.kernel_version, &defaults.system.kernel_version),
            os_image: or(&info.os_image, &defaults.system.os_image),
            architecture: or(node.label(ARCH_LABEL).unwrap_or(&info.architecture), &defaults.system.architecture),
            ..SystemInfo::default()
        };
        let (sample, system) = (idle_sample(&hardware), with_ids(system, name.as_str()));
        let policy = self.policy(&name, node);
        let addresses = Addresses { internal: vec![address], configured: true, ..Addresses::default() };
        let config = NodeConfig {
            kind: NodeKind::Adopted,
            machine: Machine { name, hardware, system, addresses, provider_id: None },
            policy,
            allocation,
            version,
            fallback_pod_cidr: Some(fallback_pod_cidr(low_bits(address))),
            kubelet_port: Some(port),
        };
        (config, sample)
    }

    /// Copies of one template share its hostname label, and would be one host to every anti-affinity rule.
    fn policy(&self, name: &NodeName, node: &Node) -> Arc<NodePolicy> {
        match node.label(HOSTNAME_LABEL).filter(|hostname| *hostname != name.as_str()) {
            Some(hostname)
                if self.hostnames.borrow_mut().entry(hostname.to_owned()).or_insert_with(|| name.clone()) != name =>
            {
                Arc::new(NodePolicy {
                    labels: [(HOSTNAME_LABEL.to_owned(), name.to_string())].into(),
                    ..(*self.policy).clone()
                })
            }
            _ => self.policy.clone(),
        }
    }

    /// What a Node withholds is taken for the eviction threshold as far as that goes, and then for a reservation.
    fn allocation(&self, node: &Node, version: KubernetesVersion) -> Allocation {
        let (capacity, allocatable) = (&*node.status.capacity, &*node.status.allocatable);
        let needed = [CPU, MEMORY, PODS].map(|name| (name.to_owned(), self.defaults.allocation.of(name).capacity));
        let all = needed.into_iter().chain(allocatable.clone()).chain(capacity.clone());
        let terms = all.map(|(name, capacity)| {
            let withheld = capacity.less(allocatable.get(&name).copied().unwrap_or(capacity));
            let eviction = withheld.min(self.defaults.allocation.of(&name).eviction);
            (name, Terms { capacity, kube_reserved: withheld.less(eviction), eviction, ..Terms::default() })
        });
        Allocation { terms: terms.collect(), version }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_agents_write_to_this_very_node_keeps_it_from_adoption() {
        let is_free = |manager: &str, minute: u8, version: &str, adopted: &str| {
            let metadata = json!({
                "name": "a", "uid": "own", "creationTimestamp": "2027-01-01T00:05:00Z", "annotations": {"nodeling/adopted": adopted},
                "managedFields": [{"manager": manager, "time": format!("2027-01-01T00:0{minute}:00Z")}],
            });
            let status = json!({"nodeInfo": {"kubeletVersion": version}});
            has_no_agent(&serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap())
        };
        assert!(is_free("cluster-autoscaler", 5, "v1.33.1", "") && is_free("kubelet", 4, "v1.33.1", ""));
        assert!(!is_free("kubelet", 5, "v1.33.1", "") && !is_free("nodeling", 6, "v1.34.0+nodeling.0.1.0", "copied"));
        assert!(is_free("nodeling", 6, "v1.34.0+nodeling.0.1.0", "own") && !is_free("kubelet", 7, "v1.33.1", "own"));
    }
}
