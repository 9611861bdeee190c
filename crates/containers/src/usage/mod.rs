//! Reading what the node and its pods use. Nothing here runs until it is asked.

pub mod cgroup;
pub mod cgroup_details;
pub mod disk;
mod kernel_file;
pub mod network;
pub mod reading;
pub mod readings;
mod shares;
#[cfg(test)]
mod tests;

/// The latest results, which requests share.
pub struct Usage {
    pub readings: readings::Readings,
    pub disks: disk::Disks,
    /// When the agent started.
    pub since: jiff::Timestamp,
}

impl Default for Usage {
    fn default() -> Self {
        Self { readings: Default::default(), disks: Default::default(), since: nodeling_agent::clock::now().wall }
    }
}
