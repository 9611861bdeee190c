//! The device manager: what device plugins offer, and which container has which device.

mod allocation;
mod checkpoint;
mod ledger;
mod manager;
mod messages;
mod plugin;
mod registration;
mod run_options;
#[cfg(test)]
mod tests;

pub use self::allocation::Claimant;
pub use self::ledger::NO_NUMA_NODE;
pub use self::manager::DeviceManager;
pub use self::messages::{NumaNode, TopologyInfo};
pub use self::run_options::RunOptions;
