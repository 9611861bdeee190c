//! A pod's life cycle as pure functions, shared by every runtime.
//!
//! A runtime reports an [`ObservedPod`]. [`compute_pod_actions`] says what it should do next, and [`pod_status`] what
//! the API server should be told.

mod actions;
mod observed;
mod restart;
mod status;
mod summary;
#[cfg(test)]
mod tests;

pub use self::actions::{PodAction, PodActions, compute_pod_actions};
pub use self::observed::{ContainerState, Defect, ObservedContainer, ObservedPod, SandboxState, Termination};
pub use self::status::{ComputedCondition, ComputedContainer, ComputedStatus, ReportedState, pod_status};
pub use self::summary::{ContainerRef, ContainerType, PodSummary};
