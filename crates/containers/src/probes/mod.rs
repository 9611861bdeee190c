//! Start-up, liveness and readiness probes.

mod counts;
mod dial;
mod exec;
mod grpc;
pub(crate) mod http;
mod outcome;
mod prober;
#[cfg(test)]
mod tests;
mod url;
mod worker;

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Probe;
use tokio_util::sync::CancellationToken;

pub use self::counts::{BUCKET_MILLIS, Count, ProbeCounts};
use self::prober::Prober;
pub use self::worker::Kind;
use self::worker::{Start, Worker};
use crate::dependencies::Dependencies;
use crate::pod::WholePod;

/// The kubelet release whose requests ours are like, as in `User-Agent: kube-probe/1.34`.
const RELEASE: &str = "1.34";

/// A running container, as probes and hooks reach it.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub pod: &'a WholePod,
    pub index: usize,
    /// Without the runtime's prefix.
    pub container_id: &'a str,
    pub pod_ip: Option<IpAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Health {
    pub started: bool,
    pub ready: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Report {
    Changed(Health),
    FailedStartup,
    FailedLiveness,
}

/// Probes one run of a container until it is dropped, and returns once no probe is left to make. `health` is where it
/// stands now, which after a restart of the agent is what its status says. From `stopping` on, only readiness is probed.
pub async fn run(
    dependencies: &Dependencies,
    target: Target<'_>,
    counts: &ProbeCounts,
    started_at: Timestamp,
    mut health: Health,
    stopping: &CancellationToken,
    report: &(dyn Fn(Report) + Sync),
) {
    let container = target.pod.container(target.index);
    let start = Start::ago(Duration::try_from(Timestamp::now().duration_since(started_at)).unwrap_or_default());
    let prober = Prober { dependencies, target, counts };
    let worker = |kind, probe: &Option<Probe>| probe.as_ref().map(|probe| Worker::new(kind, probe, start));

    if !health.started
        && let Some(mut startup) = worker(Kind::Startup, &container.startup_probe)
    {
        match stopping.run_until_cancelled(startup.next_change(&prober, None)).await {
            None => return,
            Some(false) => return report(Report::FailedStartup),
            Some(true) => {
                health = Health { started: true, ready: container.readiness_probe.is_none() };
                report(Report::Changed(health));
            }
        }
    }
    let liveness = async {
        if let Some(mut liveness) = worker(Kind::Liveness, &container.liveness_probe)
            && stopping.run_until_cancelled(liveness.next_change(&prober, Some(true))).await.is_some()
        {
            report(Report::FailedLiveness);
        }
    };
    let readiness = async {
        if let Some(mut readiness) = worker(Kind::Readiness, &container.readiness_probe) {
            let mut ready = health.ready;
            loop {
                ready = readiness.next_change(&prober, Some(ready)).await;
                report(Report::Changed(Health { started: true, ready }));
            }
        }
    };
    tokio::join!(liveness, readiness);
}
