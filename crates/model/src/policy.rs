//! How a node is to behave: what settings resolve to, and what the nodes of a pool share.

use std::time::Duration;

use super::allocatable::Sizing;
use super::eviction::Eviction;
use super::names::Labels;
use super::taint::Taint;

/// What becomes of the pods bound to a node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RuntimeKind {
    /// They stay Pending.
    #[default]
    None,
    /// They are reported as a kubelet would report them, and no container runs.
    Simulated,
    /// They run, in a container runtime such as containerd.
    Cri,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SyncPeriods {
    /// The Lease is renewed at a quarter of this.
    pub lease_duration: Duration,
    /// How often the machine's hardware is read again and the status is worked out afresh.
    pub status_update: Duration,
    /// How often an unchanged status is written.
    pub status_report: Duration,
}

impl Default for SyncPeriods {
    fn default() -> Self {
        Self {
            lease_duration: Duration::from_secs(40),
            status_update: Duration::from_secs(10),
            status_report: Duration::from_secs(300),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct NodePolicy {
    /// Only the configured labels. The kubelet's default labels and the guard's are added at registration.
    pub labels: Labels,
    pub annotations: Labels,
    /// Only the configured taints. The guard's and the cloud provider's are added at registration.
    pub taints: Vec<Taint>,
    /// Keeps pods and load balancers away from a node that runs no containers.
    pub guard: bool,
    pub external_cloud: bool,
    pub register: bool,
    pub reregister: bool,
    pub take_over: bool,
    pub runtime: RuntimeKind,
    pub sizing: Sizing,
    pub eviction: Eviction,
    pub periods: SyncPeriods,
}

impl Default for NodePolicy {
    fn default() -> Self {
        Self {
            labels: Labels::new(),
            annotations: Labels::new(),
            taints: Vec::new(),
            guard: true,
            external_cloud: false,
            register: true,
            reregister: false,
            take_over: false,
            runtime: RuntimeKind::default(),
            sizing: Sizing::default(),
            eviction: Eviction::default(),
            periods: SyncPeriods::default(),
        }
    }
}
