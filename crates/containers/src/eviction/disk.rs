//! A shortage of disk: freeing what no pod uses, and then measuring the pods.

use std::convert::Infallible;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use nodeling_agent::agent::Agent;
use nodeling_agent::clock;
use nodeling_agent::host::{Disk, Host};
use nodeling_agent::pods::PodRuntime;
use nodeling_model::lifecycle::SandboxState;
use nodeling_model::signal::{Sample, Signal};
use nodeling_model::text::printable;

use super::exchange::Exchange;
use super::usage;
use crate::dependencies::Dependencies;
use crate::shared::Shared;
use crate::{files, garbage, image_gc, stats};

/// containerd measures writable layers every 10 s.
const LAYERS_PATIENCE: Duration = Duration::from_secs(12);
const LAYERS_POLL: Duration = Duration::from_secs(1);
/// containerd frees a removed container's layer in the background.
const SETTLE: Duration = Duration::from_secs(3);

/// The directory at which imagefs is measured: the one that is `given`, or else the runtime's. `None` for the root directory.
pub async fn find_image_filesystem(
    dependencies: &Dependencies,
    exchange: &Exchange,
    given: Option<PathBuf>,
) -> Option<PathBuf> {
    let found = match dedicated_directory(dependencies, given.clone()).await {
        Ok(found) => found,
        Err(_) if given.is_some() => given.clone(),
        Err(error) => {
            let error = printable(&error.to_string()).to_string();
            tracing::warn!(
                "cannot find the container runtime's images ({error}), so imagefs is measured at the root directory; set --imagefs-dir"
            );
            None
        }
    };
    exchange.dedicated_imagefs.store(found.is_some(), Ordering::Relaxed);
    given.or(found)
}

/// `None` if it is on the root directory's filesystem.
async fn dedicated_directory(dependencies: &Dependencies, given: Option<PathBuf>) -> io::Result<Option<PathBuf>> {
    let images = match given {
        Some(given) => given,
        None => {
            let response = dependencies.cri.image_fs_info().await.map_err(io::Error::other)?;
            let named = response.image_filesystems.into_iter().find_map(|usage| usage.fs_id);
            named.ok_or_else(|| io::Error::other("it names no filesystem"))?.mountpoint.into()
        }
    };
    let root = dependencies.paths.root.clone();
    files::blocking(move || Ok(if device(&images)? == device(&root)? { None } else { Some(images) })).await
}

fn device(path: &Path) -> io::Result<u64> {
    let found = path.metadata().map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    Ok(found.dev())
}

/// Answers the agent's requests about the filesystems.
pub async fn serve_disk<R: PodRuntime>(
    shared: &Shared,
    exchange: &Exchange,
    host: &Host,
    agent: &Agent<R>,
) -> Infallible {
    let dedicated_imagefs = exchange.dedicated_imagefs.load(Ordering::Relaxed);
    let mut last = None;
    loop {
        let shortage = exchange.disk_request().await;
        if last.replace(shortage) == Some(shortage) {
            tokio::time::sleep(SETTLE).await;
        }
        if !dedicated_imagefs || !matches!(shortage.signal, Signal::NodeFs | Signal::NodeFsInodes) {
            remove_dead_containers(shared).await;
            image_gc::remove_unused(shared).await;
            agent.set_readings(&[], read(host, shortage.signal).await);
            let _ = tokio::time::timeout(LAYERS_PATIENCE, layers_measured_since(shared, shortage.since)).await;
        }
        let mut pods = shared.pods.all();
        pods.retain(usage::has_begun_and_not_stopped);
        let disks = stats::disk_usage(shared, &pods, Duration::ZERO).await;
        let measurement = pods.iter().zip(&disks).map(|(view, disk)| {
            let pod = view.pod.borrow();
            (pod.metadata().uid.clone(), usage::storage(&pod, disk, shortage.signal, dedicated_imagefs))
        });
        let measurement = measurement.collect();
        // If enough has been freed, the threshold is no longer met when the agent wakes.
        agent.set_readings(&[], read(host, shortage.signal).await);
        exchange.respond(shortage, measurement, clock::steady());
        shared.dependencies.recorder.wake_agent();
    }
}

async fn read(host: &Host, signal: Signal) -> Sample {
    let disk = if host.signals_of(Disk::Node).contains(&signal) { Disk::Node } else { Disk::Image };
    let host = host.clone();
    files::blocking(move || Ok(host.disk(disk))).await.unwrap_or_default()
}

/// An earlier figure would miss the pod that has just filled the disk, and have another evicted in its place.
async fn layers_measured_since(shared: &Shared, steady: Duration) {
    let now = clock::now();
    let since = now.wall.as_nanosecond() - now.steady.saturating_sub(steady).as_nanos().cast_signed();
    while let Ok(containers) = shared.dependencies.cri.list_container_stats().await {
        let mut layers = containers.iter().filter_map(|container| container.writable_layer.as_ref());
        if layers.all(|layer| i128::from(layer.timestamp) >= since) {
            return;
        }
        tokio::time::sleep(LAYERS_POLL).await;
    }
}

/// Those of finished pods, with their logs. A running pod's are removed as it goes.
async fn remove_dead_containers(shared: &Shared) {
    for view in shared.pods.all() {
        // A static pod that has gone since the list was taken may be back with the same UID, and starting.
        if view.state.has_changed().is_err() || view.state.borrow().sandbox_state != SandboxState::Stopped {
            continue;
        }
        let pod = view.pod.borrow().clone();
        let claim = shared.owners.claim(&pod.metadata().uid);
        if let Ok(_removing) = claim.try_lock()
            && let Err(error) = garbage::prune(&shared.dependencies, &pod.metadata().uid, |_| false).await
        {
            tracing::debug!("cannot remove the dead containers of {}: {error}", pod.describe());
        }
    }
}
