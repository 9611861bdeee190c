//! The kubelet's tree of cgroups: where a pod's containers go in it, and what each level may use.

mod allocatable;
mod cgroupfs;
mod checks;
mod driver;
mod kill;
mod limits;
pub(crate) mod name;
mod remove;
mod reserved;
pub(crate) mod resources;
mod systemd;
mod tree;

pub(crate) use self::allocatable::{NodeSize, enforce_allocatable};
pub(crate) use self::checks::check;
pub(crate) use self::kill::kill_all;
pub(crate) use self::limits::Limits;
pub(crate) use self::tree::Cgroups;
pub use crate::host::Hierarchy;
