//! Unpublishing a pod's volumes, and unstaging each after its last pod.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use nodeling_model::text::printable;

use super::client::NodeClient;
use super::found::node_volumes;
use super::messages::Capability;
use super::mount_table::MountTable;
use super::records::remove_mount_directory;
use crate::csi::{NodeVolume, Progress};
use crate::dependencies::Dependencies;
use crate::files::blocking;

/// The kubelet's back-off.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(122);

/// As under the kubelet, the pod does not wait for its volumes to be unstaged. Its subPaths must be unmounted already.
pub async fn tear_down(dependencies: &Arc<Dependencies>, uid: &str) -> io::Result<()> {
    let mut used = Vec::new();
    for volume in node_volumes(dependencies).await?.all().iter() {
        for user in volume.users().iter_mut().filter(|user| user.uid == uid) {
            user.meters.clear();
            used.push((volume.clone(), user.name.clone(), user.published));
        }
    }
    let outcomes = join_all(used.iter().map(|(volume, name, published)| async move {
        // A pod that never had the volume does not wait for another's call.
        if *published != Progress::No {
            unpublish(dependencies, volume, uid, name).await.map_err(|error| {
                io::Error::other(format!("UnmountVolume.TearDown failed for volume {name:?} : {error}"))
            })?;
        }
        volume.users().retain(|user| user.uid != uid || user.name != *name);
        unstage_unless_used(dependencies, volume);
        io::Result::Ok(())
    }));
    outcomes.await.into_iter().collect()
}

async fn unpublish(dependencies: &Dependencies, volume: &NodeVolume, uid: &str, name: &str) -> io::Result<()> {
    let (id, paths) = (&volume.id, &dependencies.paths);
    let client = NodeClient::of(dependencies, &id.driver).await.map_err(io::Error::other)?;
    let _operation = volume.state.lock().await;
    if let Some(map) = id.device_map(paths, uid) {
        blocking(move || map.remove()).await?;
    }
    let target = id.target(paths, uid, name);
    client.unpublish(&id.handle, &target).await.map_err(io::Error::other)?;
    if id.block.is_none() {
        blocking(move || remove_mount_directory(&target)).await?;
    }
    Ok(())
}

/// Goes on in the background until the volume is unstaged, or a pod wants it again.
pub fn unstage_unless_used(dependencies: &Arc<Dependencies>, volume: &Arc<NodeVolume>) {
    if !volume.users().is_empty() {
        return;
    }
    let (dependencies, volume) = (dependencies.clone(), volume.clone());
    let work = async move {
        let (mut drivers, mut pause) = (dependencies.csi_drivers.changes(), FIRST_PAUSE);
        while let Err(error) = unstage(&dependencies, &volume).await {
            tracing::warn!("{}", printable(&format!("cannot yet unstage {}: {error}", volume.id.unique_name())));
            let _ = tokio::time::timeout(pause, drivers.changed()).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    };
    tokio::spawn(work.boxed());
}

async fn unstage(dependencies: &Dependencies, volume: &Arc<NodeVolume>) -> io::Result<()> {
    let (id, paths) = (&volume.id, &dependencies.paths);
    let mut state = volume.state.lock().await;
    let is_known = dependencies.csi_volumes.all().iter().any(|known| Arc::ptr_eq(known, volume));
    if !is_known || !volume.users().is_empty() {
        return Ok(());
    }
    if state.staged != Progress::No {
        let client = NodeClient::of(dependencies, &id.driver).await.map_err(io::Error::other)?;
        let (staging, pods) = (id.staging(paths), paths.pods());
        // A pod whose record is lost may have it still.
        let references = blocking(move || Ok(MountTable::read()?.references(&staging, &pods))).await?;
        if let Some(reference) = references.first() {
            return Err(io::Error::other(format!("it is still mounted at {reference}")));
        }
        if client.capabilities().await.map_err(io::Error::other)?.has(Capability::StageUnstage) {
            state.staged = Progress::Formerly;
            client.unstage(&id.handle, &id.staging(paths)).await.map_err(io::Error::other)?;
        }
    }
    if !id.inline {
        let (id, paths) = (id.clone(), paths.clone());
        blocking(move || id.remove_files(&paths)).await?;
    }
    *state = Default::default();

    let mut volumes = dependencies.csi_volumes.all();
    volumes.retain(|known| !Arc::ptr_eq(known, volume) || !volume.users().is_empty());
    if !volumes.iter().any(|known| (&known.id.driver, &known.id.handle) == (&id.driver, &id.handle)) {
        dependencies.volumes_in_use.release(&id.unique_name());
    }
    Ok(())
}
