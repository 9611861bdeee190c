//! Real containers, through the Container Runtime Interface (CRI).
//!
//! The agent decides what a pod needs next, and [`CriRuntime`] carries that out on a thread of its own. So no call to the
//! runtime, pull or mount can delay the heartbeat.

mod api;
pub mod cgroups;
mod checkpoints;
pub mod cluster;
pub mod config;
pub mod cri;
pub mod dependencies;
pub mod downward;
mod eviction;
pub mod expansion;
#[cfg(test)]
mod fault_tests;
pub mod files;
mod garbage;
pub mod hooks;
pub mod host;
mod housekeeping;
pub mod image_gc;
pub mod images;
mod inventory;
mod log_files;
pub mod logs;
mod owners;
pub mod pod;
mod pod_state;
pub mod probes;
pub mod recorder;
pub mod registry;
mod retry;
mod runs;
mod runtime;
pub mod runtime_status;
#[cfg(test)]
mod scripted_runtime;
mod service;
mod shared;
mod static_pods;
pub mod stats;
mod usage;
pub mod volumes;
mod worker;

pub use self::runtime::{CriPod, CriRuntime};
pub use self::service::Containers;
