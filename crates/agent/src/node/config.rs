//! What a node is to be.

use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net};
use nodeling_model::allocatable::Allocation;
use nodeling_model::machine::{Hardware, Machine};
use nodeling_model::node::KubernetesVersion;
use nodeling_model::policy::NodePolicy;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    /// This host's own node, which logs what happens to it.
    Host,
    /// One of a fleet: it simulates faults on request, spreads its writes and skips routine Events.
    Simulated,
    /// Likewise, on a Node that someone else made, whose size, labels and taints stay theirs.
    Adopted,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NodeConfig {
    pub kind: NodeKind,
    pub machine: Machine,
    pub policy: Arc<NodePolicy>,
    pub allocation: Arc<Allocation>,
    pub version: KubernetesVersion,
    /// For simulated pods while the cluster has allocated no pod CIDR. It is never written to the Node.
    pub fallback_pod_cidr: Option<IpNet>,
    /// For `status.daemonEndpoints`, which is left alone if there is none.
    pub kubelet_port: Option<u16>,
}

impl NodeConfig {
    /// Changes the hardware, and works out allocatable again.
    pub fn resize(&mut self, change: impl FnOnce(&mut Hardware)) {
        change(&mut self.machine.hardware);
        let policy = &self.policy;
        self.allocation = Arc::new(Allocation::unchecked(
            &self.machine.hardware,
            &policy.sizing,
            &policy.eviction.hard,
            self.version,
        ));
    }

    /// Follows another release, whose allocatable may differ.
    pub fn set_version(&mut self, version: KubernetesVersion) {
        self.version = version;
        self.resize(|_| ());
    }
}

/// One of a million ranges in 240.0.0.0/4, which no network routes.
pub fn fallback_pod_cidr(number: u32) -> IpNet {
    Ipv4Net::new_assert(Ipv4Addr::from(0xf000_0000 | (number << 8)), 24).into()
}

#[cfg(test)]
impl NodeConfig {
    /// The node `a`, with one CPU and 1 GiB.
    pub fn for_test(kind: NodeKind, policy: NodePolicy) -> Self {
        let hardware = Hardware { cpus: [0].into(), memory: 1 << 30, ..Hardware::default() };
        let allocation =
            Arc::new(Allocation::unchecked(&hardware, &policy.sizing, &policy.eviction.hard, Default::default()));
        let (name, system, addresses) = ("a".parse().unwrap(), Default::default(), Default::default());
        let machine = Machine { name, hardware, system, addresses, provider_id: None };
        let (version, fallback_pod_cidr) = (KubernetesVersion::default(), Some(fallback_pod_cidr(0)));
        Self { kind, machine, policy: Arc::new(policy), allocation, version, fallback_pod_cidr, kubelet_port: None }
    }
}
