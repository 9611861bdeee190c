//! The bodies of the statistics routes, and the figures that eviction and resizing decide by.

mod cadvisor;
mod kubelet;
mod probes;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io;
use std::time::Duration;

pub use nodeling_agent::stats::Body;
use nodeling_agent::stats::summary::{FsStats, RuntimeStats, Time};
use nodeling_agent::{clock, stats};

pub use self::kubelet::render as kubelet_metrics;
pub use self::probes::render as probe_metrics;
use self::summary::{Scope, Storage};
use crate::files::blocking;
use crate::files::filesystem::Filesystem;
pub use crate::files::walk::DiskUsage;
use crate::registry::PodView;
use crate::shared::Shared;
pub use crate::usage::cgroup::CgroupReader;
pub use crate::usage::disk::{ContainerDisk, PodDisk};

const RUNTIME_PATIENCE: Duration = Duration::from_secs(10);

/// `/stats/summary`.
pub async fn summary(shared: &Shared, only_cpu_and_memory: bool) -> io::Result<Body> {
    let scope = if only_cpu_and_memory { Scope::CpuAndMemory } else { Scope::All(storage(shared).await?.into()) };
    let reading = shared.usage.readings.with_rates(&shared.dependencies, &shared.pods).await?;
    let node = summary::node(&reading, &scope, &shared.dependencies.node().name, shared.usage.since);
    Ok(stats::summary::render(&node, summary::pods(reading, scope)))
}

/// `/metrics/resource`.
pub async fn resource_metrics(shared: &Shared) -> io::Result<Body> {
    let reading = shared.usage.readings.brief(&shared.dependencies, &shared.pods).await?;
    let node = summary::node(&reading, &Scope::CpuAndMemory, &shared.dependencies.node().name, shared.usage.since);
    Ok(stats::resource_metrics(node, summary::pods(reading, Scope::CpuAndMemory)))
}

/// `/metrics/cadvisor`.
pub async fn cadvisor_metrics(shared: &Shared) -> io::Result<Body> {
    Ok(cadvisor::render(shared.usage.readings.full(&shared.dependencies, &shared.pods).await?))
}

/// In the order of `pods`. What cannot be measured counts as nothing, and is logged.
///
/// Results are reused for 10 s, or for up to a minute where a walk is slow, but not for longer than `max_age`.
pub async fn disk_usage(shared: &Shared, pods: &[PodView], max_age: Duration) -> Vec<PodDisk> {
    shared.usage.disks.usage(&shared.dependencies, pods, max_age).await
}

/// With what CSI drivers say of their volumes. Eviction has no use for that, and must not wait for a driver.
async fn disk_usage_with_csi(shared: &Shared, pods: &[PodView]) -> Vec<PodDisk> {
    let ask = |view: &PodView| crate::usage::disk::csi_volumes(&shared.dependencies, view);
    let answers: Vec<_> = pods.iter().map(ask).collect();
    let mut disks = disk_usage(shared, pods, Duration::MAX).await;
    for (disk, answer) in disks.iter_mut().zip(answers) {
        disk.volumes.extend(answer.await);
    }
    disks
}

async fn storage(shared: &Shared) -> io::Result<Storage> {
    let failed = |why: String| io::Error::other(format!("failed to get imageFs stats: {why}"));
    let info = tokio::time::timeout(RUNTIME_PATIENCE, shared.dependencies.cri.image_fs_info()).await;
    let info = info.map_err(|_| failed("the container runtime does not answer".into()))?;
    let images = info.map_err(|error| failed(error.to_string()))?.image_filesystems.into_iter().next();
    let images = images.ok_or_else(|| failed("the container runtime names no filesystem".into()))?;
    let path = images.fs_id.unwrap_or_default().mountpoint;
    let image_fs = blocking(move || Ok(Filesystem::holding(path.as_ref()))).await?;
    let of_images = FsStats {
        used_bytes: images.used_bytes.map(|bytes| bytes.value),
        inodes_used: images.inodes_used.map(|inodes| inodes.value),
        ..summary::fs_stats(Time(clock::now().wall), image_fs, DiskUsage::default())
    };

    let mut pods = shared.pods.all();
    pods.retain(|view| view.state.borrow().ready_sandbox().is_some());
    let disks = disk_usage_with_csi(shared, &pods).await;
    let uids = pods.iter().map(|view| view.pod.borrow().metadata().uid.clone());
    let pods: HashMap<String, PodDisk> = uids.zip(disks).collect();
    Ok(Storage { runtime: RuntimeStats { image_fs: of_images.clone(), container_fs: of_images }, image_fs, pods })
}
