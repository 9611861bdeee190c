//! What an agent is handed to write with. A fleet's agents share one.

use std::convert::Infallible;
use std::time::Duration;

use crate::cluster::{Api, ApiError, Backoff, Complaint, Lanes, Recorder};
use crate::monitor::Heartbeats;

pub struct Wiring {
    pub api: Api,
    pub lanes: Lanes,
    /// Tells this process's Leases, and those of its own restarts, from a second copy's.
    pub(super) instance: String,
    pub(super) heartbeats: Heartbeats,
    pub(super) recorder: Recorder,
    pub(super) lease_trouble: Complaint,
    pub(super) node_trouble: Complaint,
    pub(super) pod_trouble: Complaint,
}

impl Wiring {
    pub fn new(api: Api, instance: String, heartbeats: Heartbeats) -> Self {
        Self {
            api,
            lanes: Lanes::default(),
            instance,
            heartbeats,
            recorder: Recorder::default(),
            lease_trouble: Complaint::new("renew the Lease"),
            node_trouble: Complaint::new("write the Node"),
            pod_trouble: Complaint::new("update a pod"),
        }
    }

    pub async fn write_events(&self) -> Infallible {
        self.recorder.write(&self.api, &self.lanes).await
    }

    /// Reports a failure, and returns the pause before the next attempt.
    pub(super) fn failed(&self, complaint: &Complaint, backoff: &mut Backoff, error: &ApiError) -> Duration {
        let pause = backoff.after(error);
        // One conflict is the ordinary way to learn of another's write.
        if !error.is_conflict() || backoff.is_repeated() {
            complaint.failed(error);
        }
        self.lanes.note(error, pause);
        pause
    }
}
