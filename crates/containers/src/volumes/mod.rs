//! A pod's volumes.
//!
//! Each has a `worker`, which sets it up from its `source` and keeps it current. A container is given `mounts` of them,
//! and `removal` undoes it all.

mod atomic_writer;
mod block;
mod claim;
mod csi;
mod csi_source;
mod empty_dir;
mod failure;
mod host_path;
mod layout;
mod local;
mod measured;
mod mounts;
mod nfs;
mod ownership;
mod persistent;
mod pod_volumes;
mod projected;
mod removal;
mod source;
mod subpath;
mod survey;
#[cfg(test)]
mod tests;
mod token;
mod worker;

pub use self::csi::{recover as recover_csi, usage as csi_usage};
pub use self::host_path::has_backstep;
pub use self::layout::is_file_name;
pub use self::measured::{MeasuredVolume, measured_volumes};
pub use self::pod_volumes::{PodVolumes, tear_down};
pub use self::source::unsupported;
pub use self::survey::unusable_claims;
pub use self::token::TokenCache;
