//! Real containers, through the Container Runtime Interface (CRI).
//!
//! The agent decides what a pod needs next, and [`CriRuntime`] carries that out on a thread of its own. So no call to the
//! runtime, pull or mount can delay the heartbeat.

mod api;
pub mod cgroups;
mod checkpoints;
pub mod cluster;
mod config;
mod cri;
mod csi;
mod csi_registrar;
mod dependencies;
mod devices;
mod downward;
mod eviction;
mod expansion;
#[cfg(test)]
mod fault_tests;
mod files;
mod garbage;
mod grpc_server;
mod hooks;
mod host;
mod housekeeping;
mod image_gc;
mod images;
mod inventory;
mod log_files;
mod logs;
mod owners;
mod plugins;
pub mod pod;
mod pod_resources;
mod pod_state;
mod probes;
mod program;
mod recorder;
mod registry;
mod retry;
mod runs;
mod runtime;
mod runtime_status;
#[cfg(test)]
mod scripted_runtime;
mod service;
mod shared;
mod start_queue;
mod static_pods;
mod stats;
mod take_over;
mod usage;
mod volumes;
mod worker;

pub use self::runtime::{CriPod, CriRuntime};
pub use self::service::Containers;
pub use self::take_over::{Survey, kubelet_has_run, remove_manager_states};
