//! The kubelet's tree of cgroups: where a pod's containers go in it, and what each level may use.

mod allocatable;
mod cgroupfs;
mod checks;
mod driver;
mod limits;
pub mod name;
mod remove;
mod reserved;
pub mod resources;
mod systemd;
mod tree;

pub use self::allocatable::{NodeSize, enforce_allocatable};
pub use self::checks::check;
pub use self::limits::{Limit, Limits};
pub use self::tree::Cgroups;
pub use crate::host::Hierarchy;
