//! The node's half of the Container Storage Interface (CSI): which drivers it has, and which volumes it uses.
//!
//! What pods ask of the drivers is in `volumes`.

mod drivers;
mod in_use;
mod node_info;
mod registrar;

pub use self::drivers::{Driver, Drivers};
pub use self::in_use::VolumesInUse;
pub use self::registrar::Registrar;
