//! CSI volumes.
//!
//! A volume is staged once for the node, and published for each pod. Each of those calls is preceded by a record on
//! disk, in the kubelet's format, so whatever a call may have done is undone later, by either agent.

mod claim_status;
mod client;
mod expansion;
mod found;
mod messages;
mod mount_table;
mod objects;
mod records;
mod recovery;
mod requests;
mod selinux;
mod set_up;
mod tear_down;
mod usage;
mod worker;

pub use self::records::remove_unless_recorded;
pub use self::recovery::recover;
pub use self::set_up::CsiVolume;
pub use self::tear_down::tear_down;
pub use self::usage::usage;
pub use self::worker::keep_published;

/// What the kubelet's messages begin with.
const PLUGIN: &str = "kubernetes.io/csi";
