//! Pods' files on the host.

pub mod mount_point;
mod paths;
mod pool;
mod remove;

pub use self::paths::Paths;
pub use self::pool::blocking;
pub use self::remove::remove_tree;
