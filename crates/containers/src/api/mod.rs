//! What the kubelet's API serves of real pods. It runs on the API's thread, and only reads what the workers know.

mod pods;
mod sessions;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use http::Uri;
use nodeling_agent::kubelet_api::{Backend, Body, Failure, PodRef, Report, Session};
use tokio::sync::Semaphore;

pub use self::pods::StatusOf;
use crate::shared::Shared;
use crate::{logs, stats};

/// More at once would only load the runtime, which the probes need too.
const MAX_READINGS: usize = 4;

pub struct CriBackend {
    shared: Arc<Shared>,
    status_of: StatusOf,
    readings: Semaphore,
}

impl CriBackend {
    pub fn new(shared: Arc<Shared>, status_of: StatusOf) -> Self {
        Self { shared, status_of, readings: Semaphore::new(MAX_READINGS) }
    }
}

impl Backend for CriBackend {
    fn report(&self, report: Report) -> BoxFuture<'_, Result<Body, Failure>> {
        let shared = &self.shared;
        let read = async move {
            let _turn = if matches!(report, Report::Pods | Report::ProbeMetrics | Report::KubeletMetrics) {
                None
            } else {
                self.readings.acquire().await.ok()
            };
            let statistics = match report {
                Report::Pods => return Ok(pods::assigned(shared, self.status_of.clone())),
                Report::RunningPods => return pods::running(&shared.dependencies.cri).await.map_err(Failure::internal),
                Report::Summary { only_cpu_and_memory } => stats::summary(shared, only_cpu_and_memory).await,
                Report::ResourceMetrics => stats::resource_metrics(shared).await,
                Report::CadvisorMetrics => stats::cadvisor_metrics(shared).await,
                Report::ProbeMetrics => Ok(stats::probe_metrics(&shared.pods.all())),
                Report::KubeletMetrics => Ok(stats::kubelet_metrics(shared).await),
            };
            Ok(stream::iter(statistics.map_err(Failure::internal)?).boxed())
        };
        read.boxed()
    }

    fn logs<'a>(&'a self, pod: &'a PodRef, container: &'a str, query: &'a str) -> BoxFuture<'a, Result<Body, Failure>> {
        let open = async move {
            let opened = logs::open(&self.shared, &pod.namespace, &pod.name, container, query).await;
            let mut pieces = opened.map_err(|(status, message)| Failure { status, message })?;
            Ok(stream::poll_fn(move |task| pieces.poll_recv(task)).boxed())
        };
        open.boxed()
    }

    fn prepare<'a>(&'a self, pod: &'a PodRef, session: Session) -> BoxFuture<'a, Result<Uri, Failure>> {
        sessions::prepare(&self.shared, pod, session).boxed()
    }
}
