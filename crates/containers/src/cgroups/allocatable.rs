//! Holding the pods together, and the host's daemons, to their parts of the node.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use nodeling_agent::host::PidReader;
use nodeling_agent::node::NodeConfig;
use nodeling_agent::settings::ContainerSettings;
use nodeling_model::allocatable::{Allocation, Sizing};
use nodeling_model::event::{Event, InvolvedObject};
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::{CPU, MEMORY, PID, Resources, amount_of};
use nodeling_model::text::printable;
use tokio::sync::watch;

use super::limits::{Limit, Limits};
use super::name::CgroupName;
use super::reserved;
use super::tree::Cgroups;
use crate::files;
use crate::retry::Retry;

/// What the limits are worked out from. A reload or a hot-plug brings a new one.
#[derive(Clone)]
pub struct NodeSize {
    allocation: Arc<Allocation>,
    sizing: Sizing,
    cpus: BTreeSet<u32>,
}

impl NodeSize {
    pub fn of(config: &NodeConfig) -> Self {
        let (sizing, cpus) = (config.policy.sizing.clone(), config.machine.hardware.cpus.clone());
        Self { allocation: config.allocation.clone(), sizing, cpus }
    }
}

/// One cgroup's part of the node, with the messages of the kubelet's Events.
struct Part {
    name: CgroupName,
    limits: Limits,
    success: String,
    failure: String,
}

/// The hard eviction threshold stays within the pods' limit, so that eviction comes before the kernel's OOM killer.
fn parts(settings: &ContainerSettings, node: &NodeSize, pid_capacity: Option<u64>) -> Vec<Part> {
    // Asking for all CPUs makes systemd keep the cpuset controller, without which a kubelet would restart every pod.
    let limits_of = |amounts: &Resources| Limits { cpus: Some(node.cpus.clone()), ..Limits::of_amounts(amounts) };
    let mut parts = Vec::new();
    if settings.cgroups_per_qos {
        let is_enforced = settings.enforcement.levels.iter().any(|level| level == "pods");
        let left = |capacity: Quantity, reserved| if is_enforced { capacity.less(reserved) } else { capacity };
        let mut amounts = Resources::new();
        for name in [CPU, MEMORY] {
            let terms = node.allocation.of(name);
            amounts.insert(name.to_owned(), left(terms.capacity, terms.system_reserved + terms.kube_reserved));
        }
        let reserved_pids = amount_of(&node.sizing.system_reserved, PID) + amount_of(&node.sizing.kube_reserved, PID);
        amounts.extend(pid_capacity.map(|count| (PID.to_owned(), left(Quantity::count(count), reserved_pids))));
        let name = CgroupName::kubepods(&settings.cgroup_root);
        let failure = format!("Failed to update Node Allocatable Limits {}", name.as_go_quotes_it());
        let success = "Updated Node Allocatable limit across pods".to_owned();
        parts.push(Part { name, limits: limits_of(&amounts), success, failure });
    }
    for cgroup in reserved::enforced(settings, &node.sizing) {
        let mut amounts = cgroup.amounts.clone();
        amounts.retain(|name, _| name == CPU || !cgroup.is_compressible);
        let title = if cgroup.kind == "kube" { "Kube" } else { "System" };
        let compressible = if cgroup.is_compressible { " Compressible" } else { "" };
        parts.push(Part {
            limits: Limits { huge_pages: Some(BTreeMap::new()), ..limits_of(&amounts) },
            success: format!("Updated limits on {} reserved cgroup {}", cgroup.kind, cgroup.written),
            failure: format!("Failed to enforce {title} Reserved{compressible} Cgroup Limits on {:?}", cgroup.written),
            name: cgroup.name,
        });
    }
    parts
}

/// What has been done to one part's cgroup.
#[derive(Default)]
struct Progress {
    /// The latest limits that were wanted.
    wanted: Option<Limits>,
    /// Those, with the earlier ones that are to be lifted. `None` once they are set.
    pending: Option<Limits>,
    has_reported_failure: bool,
}

/// Sets each new size's limits, and keeps trying those that fail.
pub async fn enforce_allocatable(cgroups: Arc<Cgroups>, mut sizes: watch::Receiver<Option<NodeSize>>) {
    let dependencies = &cgroups.dependencies;
    let (mut progress, mut retry) = (Vec::<Progress>::new(), Retry::default());
    loop {
        let size = sizes.borrow_and_update().clone();
        if let Some(size) = size {
            let pids = files::blocking(|| Ok(PidReader::under(Path::new("/")).read().ok())).await.ok().flatten();
            let parts = parts(&dependencies.settings, &size, pids.map(|level| level.capacity));
            progress.resize_with(parts.len(), Progress::default);
            for (part, progress) in parts.into_iter().zip(&mut progress) {
                advance(&cgroups, part, progress).await;
            }
        }
        let has_failed = progress.iter().any(|part| part.pending.is_some());
        tokio::select! {
            changed = sizes.changed() => match changed {
                Ok(()) => retry = Retry::default(),
                Err(_) => return,
            },
            () = retry.pause(), if has_failed => {}
        }
    }
}

async fn advance(cgroups: &Cgroups, part: Part, progress: &mut Progress) {
    let dependencies = &cgroups.dependencies;
    if progress.wanted.as_ref() != Some(&part.limits) {
        let earlier = progress.pending.take().or(progress.wanted.take()).unwrap_or_default();
        let pending = part.limits.replacing(&earlier, dependencies.host.cgroups.is_v2());
        *progress = Progress { wanted: Some(part.limits), pending: Some(pending), has_reported_failure: false };
    }
    let Some(limits) = progress.pending.clone() else { return };
    match apply(cgroups, &part.name, limits).await {
        Ok(()) => {
            progress.pending = None;
            dependencies.recorder.record(Event::normal(InvolvedObject::Node, "NodeAllocatableEnforced", part.success));
        }
        Err(error) if !progress.has_reported_failure => {
            progress.has_reported_failure = true;
            let message = format!("{}: {error}", part.failure);
            tracing::warn!("{}; nodeling will keep trying", printable(&message));
            let event = Event::warning(InvolvedObject::Node, "FailedNodeAllocatableEnforcement", message);
            dependencies.recorder.record(event);
        }
        Err(_) => {}
    }
}

async fn apply(cgroups: &Cgroups, name: &CgroupName, limits: Limits) -> io::Result<()> {
    let (driver, classes) = (&cgroups.driver, cgroups.classes());
    if *name == classes[0] {
        cgroups.create_classes().await?;
        for class in &classes {
            driver.inherit_cpus(class).await?;
        }
    } else {
        driver.inherit_cpus(name).await?;
    }
    // Cgroup v1 refuses a limit below what is in use. On v2 the kernel would choose whom to kill, ahead of eviction.
    if let Some(Limit::At(limit)) = limits.memory
        && driver.unreclaimable_on_v2(name).await?.is_some_and(|in_use| in_use > limit)
    {
        driver.set(name, Limits { memory: None, ..limits }).await?;
        return Err(io::Error::other(format!("more memory is in use than the new limit of {limit} bytes")));
    }
    driver.set(name, limits).await
}

#[cfg(test)]
mod tests {
    use nodeling_model::machine::Hardware;

    use super::*;

    fn limits(levels: &[&str]) -> Vec<(u64, Option<Limit>, Option<Limit>)> {
        let amounts = |cpu, memory, pids| {
            let amounts =
                [(CPU, Quantity::millis(cpu)), (MEMORY, Quantity::bytes(memory)), (PID, Quantity::count(pids))];
            amounts.into_iter().map(|(name, amount)| (name.to_owned(), amount)).collect()
        };
        let sizing = Sizing {
            system_reserved: amounts(500, 1000, 10),
            kube_reserved: amounts(250, 2000, 0),
            ..Sizing::default()
        };
        let hardware = Hardware { cpus: [0, 1].into(), memory: 10_000, huge_pages: [(1000, 1)].into(), storage: None };
        let allocation = Arc::new(Allocation::unchecked(&hardware, &sizing, &Default::default(), Default::default()));
        let mut settings = ContainerSettings::default();
        settings.enforcement.levels = levels.iter().map(|level| (*level).to_owned()).collect();
        settings.enforcement.system_reserved_cgroup = Some("/system".to_owned());
        settings.enforcement.kube_reserved_cgroup = Some("/kube".to_owned());
        let parts = parts(&settings, &NodeSize { allocation, sizing, cpus: hardware.cpus }, Some(100));
        parts.into_iter().map(|Part { limits, .. }| (limits.cpu_shares.unwrap(), limits.memory, limits.pids)).collect()
    }

    #[test]
    fn each_level_limits_its_own_cgroup() {
        let at = |amount| Some(Limit::At(amount));
        let (whole_node, pods) = ((2048, at(10_000), at(100)), (1280, at(7000), at(90)));
        assert_eq!(limits(&[]), [whole_node]);
        assert_eq!(limits(&["pods"]), [pods]);
        assert_eq!(
            limits(&["pods", "system-reserved", "kube-reserved"]),
            [pods, (512, at(1000), at(10)), (256, at(2000), None)]
        );
        assert_eq!(limits(&["system-reserved-compressible"]), [whole_node, (512, None, None)]);
    }
}
