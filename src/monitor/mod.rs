//! Health and metrics endpoints. Nothing is computed until someone asks.

mod heartbeats;
mod metrics;
mod server;

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

pub use heartbeats::Heartbeats;
pub use server::Server;

use crate::model::allocatable::Allocation;
use crate::model::eviction::Eviction;
use crate::model::signal::{Pressure, Sample};

/// What is being monitored. These run on the heartbeat's thread, so none may block.
pub trait Subject {
    /// An error means that a restart could help.
    fn health(&self) -> Result<(), String>;
    fn readiness(&self) -> Result<(), String>;
    /// The whole body of `/configz`.
    fn config(&self) -> serde_json::Value;
    fn view(&self) -> View;
}

pub enum View {
    Node(Box<NodeView>),
    Fleet(FleetView),
}

/// How many there are of each kind.
pub type Counts = BTreeMap<&'static str, usize>;

pub struct NodeView {
    pub allocation: Allocation,
    pub sample: Sample,
    pub eviction: Eviction,
    /// Each condition's type, and whether it is True.
    pub conditions: Vec<(&'static str, bool)>,
    /// By phase.
    pub pods: Counts,
    pub certificate_expiry: Option<Timestamp>,
}

pub struct FleetView {
    /// By state.
    pub nodes: Counts,
    pub pressured: BTreeMap<Pressure, usize>,
    /// By phase.
    pub pods: Counts,
    pub oldest_lease: Option<Duration>,
}
