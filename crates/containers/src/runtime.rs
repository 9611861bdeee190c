//! The agent's side of the runtime.

use std::time::Duration;

use nodeling_agent::apiserver::Api;
use nodeling_agent::error::Result;
use nodeling_agent::pods::{Ownership, PodRuntime, SyncContext};
use nodeling_agent::settings::ContainerSettings;
use nodeling_model::lifecycle::{ObservedPod, PodAction, PodSummary};
use nodeling_model::moment::Moment;
use nodeling_model::node::RuntimeStatus;
use nodeling_model::signal::Usage;
use tokio::sync::watch;

use crate::pod::WholePod;

/// The containers' thread, connected to the runtime.
#[derive(Clone)]
pub struct Containers;

pub struct CriRuntime;

impl Containers {
    /// Starts the thread and reads what the runtime holds. It changes nothing, there or on disk.
    pub async fn connect(_settings: ContainerSettings) -> Result<Self> {
        todo!()
    }

    /// `NAMESPACE/NAME` of each pod that the runtime held at the start.
    pub fn pods_found(&self) -> Vec<String> {
        todo!()
    }

    pub fn status(&self) -> watch::Receiver<RuntimeStatus> {
        todo!()
    }

    pub fn set_api(&self, _api: Api) {
        todo!()
    }

    /// Begins to look after the pods. Call it once.
    pub fn start(&self) -> CriRuntime {
        todo!()
    }
}

impl PodRuntime for CriRuntime {
    type Spec = WholePod;
    type Handle = ();
    fn usage_is_simulated(&self) -> bool {
        false
    }
    fn add(&mut self, _: &WholePod, _: &PodSummary, _: Moment) {}
    fn update(&mut self, _: &mut (), _: &WholePod) {}
    fn remove(&mut self, _: ()) {}
    fn ownership(&self, _: &()) -> Ownership {
        todo!()
    }
    fn refresh(&mut self, _: &mut (), _: &PodSummary, _: &mut SyncContext<'_>) -> bool {
        todo!()
    }
    fn apply(&mut self, _: &mut (), _: &PodSummary, _: PodAction, _: &mut SyncContext<'_>) -> bool {
        todo!()
    }
    fn observe<'a>(&self, _: &'a ()) -> ObservedPod<'a> {
        todo!()
    }
    fn container_id(&self, _: &(), _: &PodSummary, _: usize) -> Option<String> {
        todo!()
    }
    fn usage(&self, _: &(), _: &PodSummary) -> Option<Usage> {
        todo!()
    }
    fn next_deadline(&self, _: &(), _: &PodSummary) -> Option<Duration> {
        todo!()
    }
}
