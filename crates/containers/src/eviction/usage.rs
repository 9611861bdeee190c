//! Each pod's use of one signal's resource, as the kubelet counts it for an eviction.

use nodeling_agent::pods::{ContainerUsage, PodUsage};
use nodeling_agent::settings::ContainerSettings;
use nodeling_model::lifecycle::SandboxState;
use nodeling_model::resources::{MEMORY, STORAGE, amount_of};
use nodeling_model::signal::Signal;

use crate::cgroups::name::cgroup_parent;
use crate::pod::WholePod;
use crate::registry::PodView;
use crate::stats::{CgroupReader, ContainerDisk, DiskUsage, PodDisk};

/// Whether it may hold anything.
pub fn has_begun_and_not_stopped(view: &PodView) -> bool {
    !matches!(view.state.borrow().sandbox_state, SandboxState::NotCreated | SandboxState::Stopped)
}

/// The name and the cgroup of each running container.
pub fn container_cgroups(reader: &CgroupReader, settings: &ContainerSettings, view: &PodView) -> Vec<(String, String)> {
    let (pod, state) = (view.pod.borrow().clone(), view.state.borrow().clone());
    let parent = cgroup_parent(settings, &pod.trimmed);
    let found = pod.containers().zip(&state.containers).filter_map(|(spec, record)| {
        Some((spec.name.clone(), reader.container_cgroup(&parent, &record.running()?.id)?))
    });
    found.collect()
}

pub fn memory(reader: &CgroupReader, settings: &ContainerSettings, view: &PodView) -> Option<PodUsage> {
    let (pod, cgroups) = (view.pod.borrow().clone(), container_cgroups(reader, settings, view));
    let each: Vec<_> =
        cgroups.iter().filter_map(|(name, cgroup)| Some((&**name, reader.working_set(cgroup)?))).collect();
    let amount = if settings.cgroups_per_qos {
        reader.working_set(&cgroup_parent(settings, &pod.trimmed))?
    } else {
        each.iter().map(|(_, amount)| amount).sum()
    };
    Some(PodUsage {
        amount,
        pod_level_request: pod.trimmed.spec.resources.requests.get(MEMORY).copied(),
        containers: with_requests(&pod, MEMORY, each),
    })
}

pub fn processes(reader: &CgroupReader, settings: &ContainerSettings, view: &PodView) -> Option<PodUsage> {
    let cgroups = container_cgroups(reader, settings, view);
    let amount = cgroups.iter().filter_map(|(_, cgroup)| reader.process_count(cgroup)).sum();
    Some(PodUsage { amount, ..PodUsage::default() })
}

/// Where images have a filesystem of their own, it holds the writable layers, and the node's holds the rest.
pub fn storage(pod: &WholePod, disk: &PodDisk, signal: Signal, dedicated_imagefs: bool) -> PodUsage {
    let layers = disk.containers.iter().map(|container| container.layer).sum();
    let logs = disk.containers.iter().map(|container| container.logs);
    let volumes = disk.volumes.iter().filter(|volume| volume.is_ephemeral).map(|volume| volume.used);
    let rest = logs.chain(volumes).sum();
    let DiskUsage { bytes, inodes } = match signal {
        _ if !dedicated_imagefs => [layers, rest].into_iter().sum(),
        Signal::NodeFs | Signal::NodeFsInodes => rest,
        _ => layers,
    };
    let each = disk.containers.iter().map(|ContainerDisk { name, layer, logs, .. }| (&**name, (*layer + *logs).bytes));
    PodUsage {
        amount: if signal.is_bytes() { bytes } else { inodes },
        pod_level_request: None,
        containers: with_requests(pod, STORAGE, each),
    }
}

/// Leaves out ephemeral containers, which can request nothing.
fn with_requests<'a>(
    pod: &WholePod,
    resource: &str,
    amounts: impl IntoIterator<Item = (&'a str, u64)>,
) -> Vec<ContainerUsage> {
    let usage = |(name, amount): (&str, u64)| {
        let spec = pod.trimmed.spec.all_containers().find(|spec| spec.name == name)?;
        Some(ContainerUsage { name: name.to_owned(), amount, request: amount_of(&spec.resources.requests, resource) })
    };
    amounts.into_iter().filter_map(usage).collect()
}
