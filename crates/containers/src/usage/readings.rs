//! When to take a reading, so that requests which come together share one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nodeling_agent::stats::summary::PodReference;
use nodeling_model::pod::{PodMeta, QosClass};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::cgroup::CgroupReader;
use super::reading::{MIN_RATE_WINDOW, Plan, PlannedHost, PlannedPod, Reading};
use crate::cgroups::name::{CgroupName, cgroup_parent};
use crate::dependencies::Dependencies;
use crate::files::blocking;
use crate::registry::{PodView, Registry};
use crate::runs::ContainerRun;

/// An average over a longer time says little about the present.
const MAX_RATE_WINDOW: Duration = Duration::from_secs(90);
const RUNTIME_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Readings {
    brief: Arc<Mutex<Option<Taken>>>,
    full: Arc<Mutex<Option<Taken>>>,
}

struct Taken {
    reading: Arc<Reading>,
    at: Instant,
    /// Whether another came shortly before it.
    has_rates: bool,
}

impl Readings {
    /// Only CPU time and memory. It does not need the runtime.
    pub async fn brief(&self, dependencies: &Dependencies, pods: &Registry) -> io::Result<Arc<Reading>> {
        Ok(latest(&self.brief, dependencies, pods, false).await?.0)
    }

    pub async fn full(&self, dependencies: &Dependencies, pods: &Registry) -> io::Result<Arc<Reading>> {
        Ok(latest(&self.full, dependencies, pods, true).await?.0)
    }

    /// A full reading with recent rates of CPU use. If there was none lately, that takes two.
    pub async fn with_rates(&self, dependencies: &Dependencies, pods: &Registry) -> io::Result<Arc<Reading>> {
        if let (reading, true) = latest(&self.full, dependencies, pods, true).await? {
            return Ok(reading);
        }
        sleep(MIN_RATE_WINDOW).await;
        self.full(dependencies, pods).await
    }
}

async fn latest(
    slot: &Arc<Mutex<Option<Taken>>>,
    dependencies: &Dependencies,
    pods: &Registry,
    is_full: bool,
) -> io::Result<(Arc<Reading>, bool)> {
    // The lock goes with the work, so a client that hangs up cannot start a second reading beside it.
    let mut slot = slot.clone().lock_owned().await;
    if let Some(taken) = slot.as_ref().filter(|taken| taken.at.elapsed() < MIN_RATE_WINDOW) {
        return Ok((taken.reading.clone(), taken.has_rates));
    }
    let previous = slot.as_ref().map(|taken| taken.reading.clone());
    let has_rates = slot.as_ref().is_some_and(|taken| taken.at.elapsed() < MAX_RATE_WINDOW);
    let plan = plan(dependencies, pods, is_full, previous.as_deref()).await;
    blocking(move || {
        let reading = Arc::new(plan.read(previous.as_deref()));
        *slot = Some(Taken { reading: reading.clone(), at: Instant::now(), has_rates });
        Ok((reading, has_rates))
    })
    .await
}

async fn plan(dependencies: &Dependencies, pods: &Registry, is_full: bool, previous: Option<&Reading>) -> Plan {
    let mut plan = Plan { reader: CgroupReader::new(dependencies), pods: Vec::new(), host: None };
    let deadline = Instant::now() + RUNTIME_PATIENCE;
    for view in pods.all() {
        let Some((mut pod, sandbox_id)) = planned_pod(dependencies, &view) else { continue };
        if is_full {
            let mut known = previous.iter().flat_map(|reading| &reading.pods).filter_map(|pod| pod.sandbox.as_ref());
            pod.sandbox = known.find(|sandbox| sandbox.run.id == sandbox_id).map(|sandbox| sandbox.run.clone());
            if pod.sandbox.is_none() && Instant::now() < deadline {
                pod.sandbox = timeout_at(deadline, sandbox(dependencies, sandbox_id)).await.ok().flatten();
            }
        }
        plan.pods.push(pod);
    }
    if is_full {
        let settings = &dependencies.settings;
        let path = |class| CgroupName::of_class(&settings.cgroup_root, class).path(settings.cgroup_driver);
        plan.host = Some(PlannedHost {
            kubepods: CgroupName::kubepods(&settings.cgroup_root).path(settings.cgroup_driver),
            qos_classes: [QosClass::Burstable, QosClass::BestEffort].map(path),
            root_dir: dependencies.paths.root.clone(),
        });
    }
    plan
}

/// With its sandbox's ID. `None` if it has none that runs.
fn planned_pod(dependencies: &Dependencies, view: &PodView) -> Option<(PlannedPod, String)> {
    let (pod, state) = (view.pod.borrow(), view.state.borrow());
    let sandbox_id = state.ready_sandbox()?.id.clone();
    let PodMeta { name, namespace, uid, .. } = pod.metadata();
    let containers = pod.containers().zip(&state.containers);
    let planned = PlannedPod {
        reference: PodReference { name: name.clone(), namespace: namespace.clone(), uid: uid.clone() },
        cgroup: cgroup_parent(&dependencies.settings, &pod.trimmed),
        sandbox: None,
        containers: containers.filter_map(|(spec, it)| Some((spec.name.clone(), it.running()?.clone()))).collect(),
    };
    Some((planned, sandbox_id))
}

async fn sandbox(dependencies: &Dependencies, id: String) -> Option<Arc<ContainerRun>> {
    #[derive(Default, Deserialize)]
    struct Info {
        image: String,
    }
    let response = dependencies.cri.pod_sandbox_status(&id, true).await.ok()?;
    let Info { image } = response.info.get("info").and_then(|info| serde_json::from_str(info).ok()).unwrap_or_default();
    let started_at = Timestamp::from_nanosecond(response.status?.created_at.into()).ok()?;
    Some(Arc::new(ContainerRun { id, image, started_at, ..ContainerRun::default() }))
}
