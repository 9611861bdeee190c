//! A node's configuration after its files and flags are merged.

use std::collections::BTreeMap;

use nodeling_agent::settings::{Key, KubeletOnly};
use nodeling_model::allocatable::Sizing;
use nodeling_model::eviction::Eviction;
use nodeling_model::profile::Profile;
use nodeling_model::release::{Feature, KubernetesVersion};

use super::given::Given;
use crate::audit::edit::{Entries, MemoryReservation};
use crate::audit::finding::Problem;
use crate::audit::syntax::FixTargets;

/// An invalid value is replaced by its obvious correction, so that the other rules can still run.
#[derive(Debug, Clone)]
pub struct EffectiveConfig {
    pub version: KubernetesVersion,
    pub sizing: Sizing,
    pub eviction: Eviction,
    pub kubelet: KubeletOnly,
    /// Every flag and field as it was written.
    pub given: Given,
    /// The profile, if every reservation comes from it.
    pub profile: Option<Profile>,
    /// Only the Node was read: the reservations are capacity minus allocatable, and other settings are defaults.
    pub is_inferred: bool,
    /// Some config files could not be read.
    pub is_incomplete: bool,
    /// This configures nodeling rather than a kubelet.
    pub is_nodeling: bool,
    /// False for a nodeling without `--runtime cri`, which starts no containers and makes no cgroups.
    pub runs_containers: bool,
    /// The kubelet has no config file, and therefore no default thresholds.
    pub lacks_file: bool,
    /// The static memory manager is on, so `reservedMemory` must add up to the memory that is withheld.
    pub has_static_memory_manager: bool,
    pub reserved_memory: Vec<MemoryReservation>,
    /// Invalid values, unknown keys and the like.
    pub problems: Vec<Problem>,
    pub fix_targets: FixTargets,
    pub(super) maps: BTreeMap<Key, Entries>,
}

impl EffectiveConfig {
    /// A reservation or eviction map as it was written, including thresholds that are turned off.
    pub fn entries(&self, key: Key) -> Entries {
        self.maps.get(&key).cloned().unwrap_or_default()
    }

    pub fn refuses_cgroup_v1(&self) -> bool {
        self.runs_containers && self.kubelet.fail_cgroup_v1.unwrap_or(self.version.has(Feature::FailCgroupV1))
    }

    /// Whether `enforceNodeAllocatable` names `pods`, `system-reserved` or `kube-reserved`.
    pub fn enforces(&self, level: &str) -> bool {
        self.kubelet.enforce_node_allocatable.iter().any(|word| word.trim_end_matches("-compressible") == level)
    }
}
