//! One Node: its registration, its Lease and its status.
//!
//! Nothing here does I/O. `NodeState` takes observations and the time, and returns the next request to make.

mod adopted;
mod applied;
mod conditions;
mod config;
mod controller;
mod fault;
mod lease;
mod lease_write;
mod readiness;
mod sharing;
mod state;
mod status;
#[cfg(test)]
mod tests;

pub use self::config::{NodeConfig, NodeKind, fallback_pod_cidr};
pub use self::controller::NameConflict;
pub(crate) use self::controller::NodeStep;
pub use self::lease::FLEET_INSTANCE_PREFIX;
pub(crate) use self::lease::{Lease, LeaseStep};
pub(crate) use self::lease_write::{API_VERSION as LEASE_API_VERSION, LeaseWrite, ObjectVersion, WrittenLease};
pub use self::readiness::NodeReadiness;
pub use self::sharing::Interner;
pub(crate) use self::state::NodeState;
