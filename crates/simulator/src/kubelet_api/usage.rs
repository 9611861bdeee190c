//! What a simulated pod uses now, by its annotations and the rules.

use jiff::Timestamp;
use nodeling_agent::apiserver::{Api, ApiError, Selector};
use nodeling_agent::kubelet_api::Failure;
use nodeling_model::lifecycle::PodSummary;
use nodeling_model::pod::{Pod, PodMeta};
use nodeling_model::resources::{CPU, amount_of};

use crate::rules::Rules;
use crate::runtime::Behaviour;

/// One page. metrics-server drops a container that uses no memory at all.
pub const LEAST_MEMORY: u64 = 4096;

pub struct PodUsage {
    pub metadata: PodMeta,
    pub node: String,
    pub started: Timestamp,
    pub storage: u64,
    /// Only those that are running.
    pub containers: Vec<ContainerUsage>,
}

pub struct ContainerUsage {
    pub name: String,
    pub id: String,
    pub started: Timestamp,
    pub millicores: u64,
    pub memory: u64,
}

impl PodUsage {
    /// `None` if no container is running.
    pub fn of(mut pod: Pod, rules: &Rules, now: Timestamp) -> Option<Self> {
        rules.apply(&mut pod);
        let (behaviour, started) = (Behaviour::of(&pod).0, pod.status.start_time?);
        let summary = PodSummary::of(&pod, Default::default());
        let specs = pod.spec.all_containers().chain(&pod.spec.ephemeral_containers);
        let containers = specs.enumerate().filter_map(|(index, spec)| {
            let status = pod.status.all_containers().find(|status| status.name == spec.name)?;
            let activity = behaviour.activity(&summary.containers, index, started, now);
            let limit = Some(amount_of(&spec.resources.limits, CPU).whole_millis()).filter(|limit| *limit > 0);
            Some(ContainerUsage {
                name: spec.name.clone(),
                id: status.container_id.clone(),
                started: status.state.running.as_ref()?.started_at?,
                millicores: activity.millicores.min(limit.unwrap_or(u64::MAX)),
                memory: activity.memory.max(LEAST_MEMORY),
            })
        });
        let containers: Vec<_> = containers.collect();
        let (metadata, node, storage) = (pod.metadata, pod.spec.node_name, behaviour.usage.storage);
        (!containers.is_empty()).then_some(Self { metadata, node, started, storage, containers })
    }

    pub async fn list(
        api: &Api,
        path: &str,
        selector: &Selector,
        rules: &Rules,
        now: Timestamp,
        mut each: impl FnMut(Self),
    ) -> Result<(), Failure> {
        let listed = api.list(path, selector, |pod| Self::of(pod, rules, now).into_iter().for_each(&mut each)).await;
        // The fleet's watch names a pod that cannot be read, and does not run it.
        listed.map(drop).map_err(passed_on)
    }

    /// Millicores and bytes.
    pub fn total(&self) -> [u64; 2] {
        self.containers.iter().fold([0; 2], |sum, container| add(sum, [container.millicores, container.memory]))
    }
}

pub fn add(sum: [u64; 2], more: [u64; 2]) -> [u64; 2] {
    [0, 1].map(|index| sum[index].saturating_add(more[index]))
}

/// The client's own mistakes keep their status.
pub fn passed_on(error: ApiError) -> Failure {
    match &error {
        ApiError::Status { code: 400 | 404, message, .. } => Failure::new(error.code().unwrap_or_default(), message),
        _ => Failure::internal(error),
    }
}
