//! Making one probe, whatever its handler, and telling of it in an Event.

use std::time::Duration;

use k8s_openapi::api::core::v1::{HTTPGetAction, Probe, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::time::{Instant, timeout};

use super::dial::Address;
use super::http::{Purpose, Request};
use super::outcome::Outcome;
use super::worker::{Kind, Probing, seconds};
use super::{ProbeCounts, Target, exec, grpc};
use crate::dependencies::Dependencies;
use crate::expansion::expand;

/// Of a probe that cannot be made.
const ATTEMPTS: usize = 3;

pub struct Prober<'a> {
    pub dependencies: &'a Dependencies,
    pub target: Target<'a>,
    pub counts: &'a ProbeCounts,
}

impl Probing for Prober<'_> {
    async fn probe(&self, kind: Kind) -> Outcome {
        let container = self.target.pod.container(self.target.index);
        let probe = match kind {
            Kind::Startup => &container.startup_probe,
            Kind::Liveness => &container.liveness_probe,
            Kind::Readiness => &container.readiness_probe,
        };
        let (mut outcome, began) = (Outcome::Success, Instant::now());
        for probe in probe.iter().cycle().take(ATTEMPTS) {
            // Boxed, so that a worker holds the memory of a probe only while it makes one.
            outcome = Box::pin(self.attempt(probe)).await.unwrap_or_else(Outcome::unknown);
            if outcome.passed().is_some() {
                break;
            }
        }
        if outcome.passed() == Some(true) {
            self.counts.succeeded(self.target.index, kind, began.elapsed());
        }
        outcome
    }

    fn record(&self, kind: Kind, outcome: &Outcome) {
        // Here, since the failures of early probes do not count.
        if outcome.passed() == Some(false) {
            self.counts.failed(self.target.index, kind);
        }
        let (reason, text) = match outcome {
            Outcome::Success => return,
            Outcome::Warning(output) => ("ProbeWarning", format!("warning: {output}")),
            Outcome::Failure(output) => ("Unhealthy", format!("failed: {output}")),
            Outcome::Error { state, message } => {
                ("Unhealthy", format!("errored and resulted in {state} state: {message}"))
            }
        };
        let Target { pod, index, .. } = self.target;
        self.dependencies.recorder.record(pod.warning(index, reason, format!("{kind:?} probe {text}")));
    }
}

impl Prober<'_> {
    /// An error is why the probe cannot be made as it is written.
    async fn attempt(&self, probe: &Probe) -> Result<Outcome, String> {
        let container = self.target.pod.container(self.target.index);
        let limit = seconds(probe.timeout_seconds, 1);
        if let Some(action) = &probe.exec {
            // As in the kubelet, a variable's text is taken as written, and one from `valueFrom` is empty.
            let variables = container.env.iter().flatten();
            let variables: Vec<_> =
                variables.map(|it| (it.name.clone(), it.value.clone().unwrap_or_default())).collect();
            let command = action.command.iter().flatten().map(|word| expand(word, &variables)).collect();
            Ok(exec::probe(&self.dependencies.cri, self.target.container_id, command, limit).await)
        } else if let Some(action) = &probe.http_get {
            self.http(action, limit).await
        } else if let Some(action) = &probe.tcp_socket {
            self.tcp(action, limit).await
        } else if let Some(action) = &probe.grpc {
            let address = Address::of(self.target, None, &IntOrString::Int(action.port))?;
            Ok(grpc::probe(&address, action.service.as_deref().unwrap_or_default(), limit).await)
        } else {
            Err(format!("missing probe handler for {}:{}", self.target.pod.describe(), container.name))
        }
    }

    async fn http(&self, action: &HTTPGetAction, limit: Duration) -> Result<Outcome, String> {
        let request = Request::new(self.target, action, Purpose::Probe)?;
        let response = match request.send(Some(Instant::now() + limit)).await {
            Ok(response) => response,
            Err(error) if error.is_ours => return Err(error.message),
            Err(error) => return Ok(Outcome::Failure(error.message)),
        };
        Ok(match (response.status, response.body) {
            (_, Err(message)) => Outcome::Error { state: "failure", message },
            (200..300, _) => Outcome::Success,
            (300..400, Ok(body)) => Outcome::Warning(format!(
                "Probe terminated redirects, Response body: {}",
                String::from_utf8_lossy(&body)
            )),
            (status, _) => Outcome::Failure(format!("HTTP probe failed with statuscode: {status}")),
        })
    }

    /// Closes in the ordinary way: a server that has read nothing yet would log a reset as a fault.
    async fn tcp(&self, action: &TCPSocketAction, limit: Duration) -> Result<Outcome, String> {
        let address = Address::of(self.target, action.host.as_deref(), &action.port)?;
        match timeout(limit, address.dial()).await {
            Ok(Ok(_)) => Ok(Outcome::Success),
            Ok(Err(error)) if error.is_ours => Err(error.message),
            Ok(Err(error)) => Ok(Outcome::Failure(error.message)),
            Err(_) => Ok(Outcome::Failure(format!("dial tcp {address}: i/o timeout"))),
        }
    }
}
