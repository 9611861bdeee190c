//! What an agent makes its requests with. A fleet's agents share one.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use crate::apiserver::{Api, ApiError, Backoff, EventRecorder, RequestLimiter, ThrottledErrorLog};
use crate::server::HeartbeatMetrics;

pub struct AgentContext {
    pub api: Api,
    pub limiter: RequestLimiter,
    /// Written on each Lease, to tell this agent and its restarts from a second copy.
    pub(super) instance: String,
    pub(super) heartbeats: HeartbeatMetrics,
    pub(super) recorder: Arc<EventRecorder>,
    pub(super) lease_errors: ThrottledErrorLog,
    pub(super) node_errors: ThrottledErrorLog,
    pub(super) pod_errors: ThrottledErrorLog,
    pub(super) mirror_errors: ThrottledErrorLog,
}

impl AgentContext {
    pub fn new(api: Api, instance: String, heartbeats: HeartbeatMetrics) -> Self {
        Self {
            api,
            limiter: RequestLimiter::default(),
            instance,
            heartbeats,
            recorder: Arc::default(),
            lease_errors: ThrottledErrorLog::new("renew the Lease"),
            node_errors: ThrottledErrorLog::new("write the Node"),
            pod_errors: ThrottledErrorLog::new("update a pod"),
            mirror_errors: ThrottledErrorLog::new("write a mirror pod"),
        }
    }

    /// For an owner whose pods began, and recorded Events, before there was a connection.
    pub fn with_recorder(self, recorder: Arc<EventRecorder>) -> Self {
        Self { recorder, ..self }
    }

    pub async fn write_events(&self) -> Infallible {
        self.recorder.write(&self.api, &self.limiter).await
    }

    /// Reports a failure, and returns the pause before the next attempt.
    pub(super) fn failed(&self, errors: &ThrottledErrorLog, backoff: &mut Backoff, error: &ApiError) -> Duration {
        let pause = backoff.after(error);
        // One conflict is the ordinary way to learn of another's write.
        if !error.is_conflict() || backoff.is_repeated() {
            errors.failed(error);
        }
        self.limiter.note_failure(error, pause);
        pause
    }
}
