//! What eviction asks a runtime about its pods' use of a resource, and the answer.

use std::collections::BTreeMap;
use std::time::Duration;

use nodeling_model::quantity::Quantity;
use nodeling_model::signal::Signal;

/// A threshold that calls for an eviction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shortage {
    pub signal: Signal,
    pub threshold: u64,
    /// The steady time since which it has done so without a break.
    pub since: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Statistics {
    /// The runtime's `usage` is always up to date.
    Continuous,
    /// The runtime wakes the agent once they are ready.
    Pending,
    /// Taken a moment ago, after the runtime had freed what it could and had the signal read again.
    Measured(Measurement),
}

/// By UID. A pod that could not be measured is missing.
pub type Measurement = BTreeMap<String, PodUsage>;

/// In the signal's unit: bytes, inodes or processes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodUsage {
    pub amount: u64,
    /// What `spec.resources` requests.
    pub pod_level_request: Option<Quantity>,
    pub containers: Vec<ContainerUsage>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContainerUsage {
    pub name: String,
    pub amount: u64,
    pub request: Quantity,
}
