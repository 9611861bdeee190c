//! Real containers, through the Container Runtime Interface (CRI).
//!
//! The agent decides what a pod needs next, and [`CriRuntime`] carries that out on a thread of its own. So no call to the
//! runtime, pull or mount can delay the heartbeat.

pub mod cluster;
pub mod config;
pub mod cri;
pub mod dependencies;
pub mod files;
pub mod hooks;
pub mod images;
pub mod pod;
pub mod probes;
pub mod recorder;
mod runtime;
pub mod runtime_status;
pub mod volumes;

pub use self::runtime::{Containers, CriRuntime};
