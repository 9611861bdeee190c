//! Pods' files on the host.

pub mod filesystem;
pub mod mount_point;
mod paths;
mod pool;
mod remove;
pub mod walk;

pub use self::paths::Paths;
pub use self::pool::blocking;
pub use self::remove::remove_tree;
