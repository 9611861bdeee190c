//! Where a pod's containers go among the cgroups, and what they may use there.

pub mod name;
pub mod remove;
pub mod resources;

pub use crate::host::Hierarchy;
