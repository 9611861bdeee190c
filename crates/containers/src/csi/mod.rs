//! What the node knows of the Container Storage Interface (CSI): which drivers it has, and which volumes it uses.
//!
//! Drivers arrive through `csi_registrar`, and what pods ask of them is in `volumes::csi`.

mod drivers;
mod in_use;
mod volumes;

pub use self::drivers::{Driver, Drivers};
pub use self::in_use::VolumesInUse;
pub use self::volumes::{Meter, NodeVolume, NodeVolumes, Progress, Reading, VolumeId, VolumeState, find_or_add};
