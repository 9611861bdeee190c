//! The pods of one node: admission, eviction, driving a runtime, and reporting to the API server.
//!
//! Nothing here does I/O. [`PodManager::sync`] moves the pods on, and [`PodManager::next_write`] separately gives the
//! next request to make, so a slow or absent API server holds up no pod.

mod admission;
mod current_status;
mod eviction;
mod manager;
mod measurement;
mod mirrors;
mod preemption;
mod record;
mod resize;
mod resize_state;
mod runtime;
mod shutdown;
mod static_pods;
mod status_cache;
mod status_manager;
mod status_patch;

pub use self::manager::{NodeContext, PodCounts, PodManager};
pub use self::measurement::{ContainerUsage, Measurement, PodUsage, Shortage, Statistics};
pub use self::mirrors::MirrorWrite;
pub use self::runtime::{ContainerDetails, ExitDetails, Ownership, PodRuntime, ResizeProgress, SyncContext};
pub use self::static_pods::{StaticPod, StaticPodSet};
pub use self::status_manager::{PodWrite, WriteKind, WriteOutcome};
