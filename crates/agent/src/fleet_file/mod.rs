//! A fleet as pools of identical nodes, from a file or from flags.

mod devices;
mod draft;
mod file;

use std::collections::BTreeSet;
use std::time::Duration;

use ipnet::IpNet;
use nodeling_model::allocatable::Allocation;
use nodeling_model::machine::{Hardware, SystemInfo};
use nodeling_model::node::KubernetesVersion;
use nodeling_model::policy::NodePolicy;
use nodeling_model::signal::Sample;

pub use self::devices::Devices;
pub use self::draft::PoolBuilder;
pub use self::file::read;
use crate::document::Tree;
use crate::error::{Error, Result};
use crate::settings::Key;

/// Marks a Node as a fleet's. Its value is the pool's name prefix.
pub const POOL_LABEL: &str = "nodeling/pool";
/// Twenty times what Kubernetes supports.
pub const MOST_NODES: usize = 100_000;

/// The settings of `run` that a pool takes too, under the same names.
pub const POOL_KEYS: &[Key] = &[
    Key::GuardTaint,
    Key::Reregister,
    Key::SystemReserved,
    Key::KubeReserved,
    Key::ReservedCpus,
    Key::MaxPods,
    Key::PodsPerCore,
    Key::ExtendedResources,
    Key::Profile,
    Key::Instance,
    Key::EvictionHard,
    Key::EvictionSoft,
    Key::EvictionSoftGracePeriod,
    Key::EvictionMinimumReclaim,
    Key::EvictionTransitionPeriod,
    Key::EvictionMaxPodGracePeriod,
    Key::LeaseDuration,
    Key::StatusReportFrequency,
    Key::HostCapture,
];

#[derive(Debug, Clone, Default)]
pub struct FleetFile {
    pub pools: Vec<Pool>,
    /// Each `[[rule]]` table. What a rule may say is up to the simulated runtime.
    pub rules: Vec<Tree>,
}

/// How running nodes move to another version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Upgrade {
    /// How many at a time.
    pub batch: usize,
    pub interval: Duration,
}

impl Default for Upgrade {
    fn default() -> Self {
        Self { batch: MOST_NODES, interval: Duration::from_secs(30) }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Pool {
    pub prefix: String,
    pub count: usize,
    pub hardware: Hardware,
    /// Without the IDs, which are each node's own.
    pub system: SystemInfo,
    /// The signals before any pod runs.
    pub sample: Sample,
    pub policy: NodePolicy,
    pub allocation: Allocation,
    pub zones: Vec<String>,
    /// The release that its nodes report and follow. `None` means the API server's version.
    pub release: Option<KubernetesVersion>,
    pub upgrade: Upgrade,
    pub devices: Vec<Devices>,
    provider_id: Option<String>,
    pub address_range: Option<IpNet>,
}

impl Pool {
    pub fn name(&self, index: usize) -> String {
        format!("{}-{index}", self.prefix)
    }

    /// In a cluster whose API server has this version.
    pub fn allocation_in(&self, server: KubernetesVersion) -> Allocation {
        let (sizing, hard) = (&self.policy.sizing, &self.policy.eviction.hard);
        Allocation::unchecked(&self.hardware, sizing, hard, self.release.unwrap_or(server))
    }

    pub fn provider_id(&self, index: usize) -> Option<String> {
        let zone = self.zones.get(index % self.zones.len().max(1)).map_or("", String::as_str);
        let template = self.provider_id.as_ref()?;
        Some(
            template
                .replace("{name}", &self.name(index))
                .replace("{index}", &index.to_string())
                .replace("{zone}", zone),
        )
    }
}

/// Checks that prefixes are unique and that the total is within the limit. `origin` names where they came from.
fn check_pools(pools: &[Pool], origin: &str) -> Result<()> {
    let mut prefixes = BTreeSet::new();
    if let Some(pool) = pools.iter().find(|pool| !prefixes.insert(&pool.prefix)) {
        let name = pool.name(0);
        return Err(Error::input(format!("{origin}: two pools would both make {name}; give each its own name-prefix")));
    }
    match pools.iter().map(|pool| pool.count).sum::<usize>() {
        total if total > MOST_NODES => {
            Err(Error::input(format!("{origin}: {total} nodes are over the limit of {MOST_NODES}; lower the counts")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests;
