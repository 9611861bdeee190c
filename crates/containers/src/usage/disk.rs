//! What pods use of the disk: writable layers from the runtime, and logs and volumes by walking them.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nodeling_agent::clock;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::shares;
use crate::dependencies::Dependencies;
use crate::files::filesystem::Filesystem;
use crate::files::walk::{self, DiskUsage};
use crate::files::{Paths, blocking};
use crate::pod::WholePod;
use crate::registry::PodView;
use crate::volumes::{MeasuredVolume, csi_usage, measured_volumes};

/// How long a result is reused. That of a slow walk is kept for longer, so that walks take a small share of a CPU.
const MIN_REUSE: Duration = Duration::from_secs(10);
const MAX_REUSE: Duration = Duration::from_secs(60);
const REUSE_PER_WALK_TIME: u32 = 20;
/// After this long the last result is used, and the walk goes on. So one pod's files hold up no other's figures.
const PATIENCE: Duration = Duration::from_secs(2);
/// For when there is no last result, or it is too old for the caller.
const LONG_PATIENCE: Duration = Duration::from_secs(20);
const RUNTIME_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PodDisk {
    /// As under the kubelet, only those that run.
    pub containers: Vec<ContainerDisk>,
    pub volumes: Vec<VolumeDisk>,
    /// Its `/etc/hosts`.
    pub other: DiskUsage,
    /// When its files were walked. `None` until they have been.
    pub time: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ContainerDisk {
    pub name: String,
    pub layer: DiskUsage,
    pub logs: DiskUsage,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct VolumeDisk {
    pub name: String,
    /// For a claim or a share, that of its whole filesystem.
    pub used: DiskUsage,
    /// Whether it counts as the pod's ephemeral storage.
    pub is_ephemeral: bool,
    pub claim: Option<String>,
    pub filesystem: Filesystem,
}

/// What drivers say of the pod's CSI volumes. They are asked before this is awaited.
pub fn csi_volumes(dependencies: &Arc<Dependencies>, view: &PodView) -> impl Future<Output = Vec<VolumeDisk>> + use<> {
    let answers = csi_usage(dependencies, &view.pod.borrow().metadata().uid);
    async move {
        let volumes = answers.await.into_iter().map(|(meter, filesystem)| VolumeDisk {
            name: meter.name.clone(),
            used: filesystem.used,
            is_ephemeral: false,
            claim: meter.claim.clone(),
            filesystem,
        });
        volumes.collect()
    }
}

impl PodDisk {
    /// What an `ephemeral-storage` limit applies to.
    pub fn ephemeral(&self) -> DiskUsage {
        let containers = self.containers.iter().map(|container| container.layer + container.logs);
        let volumes = self.volumes.iter().filter(|volume| volume.is_ephemeral).map(|volume| volume.used);
        containers.chain(volumes).sum::<DiskUsage>() + self.other
    }
}

#[derive(Default)]
pub struct Disks(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// By container ID.
    layers: HashMap<String, DiskUsage>,
    layers_read_at: Option<Instant>,
    /// By pod UID.
    pods: HashMap<String, PodFiles>,
}

struct PodFiles {
    pod: PodView,
    /// Closed once its walk has ended.
    latest: watch::Receiver<Option<Walked>>,
    /// Of its latest walk.
    began: Instant,
}

#[derive(Clone)]
struct Walked {
    /// With every container, and no layers.
    disk: PodDisk,
    began: Instant,
    reuse: Duration,
}

impl Disks {
    /// In the order of `pods`.
    pub async fn usage(&self, dependencies: &Dependencies, pods: &[PodView], max_age: Duration) -> Vec<PodDisk> {
        let mut known = self.0.lock().await;
        known.pods.retain(|_, files| files.pod.state.has_changed().is_ok());
        if !pods.is_empty() {
            known.refresh_layers(dependencies, max_age).await;
        }
        let mut disks = Vec::with_capacity(pods.len());
        for view in pods {
            let mut disk = known.files(&dependencies.paths, view, max_age).await;
            let (pod, state) = (view.pod.borrow(), view.state.borrow());
            let running = pod.containers().zip(&state.containers).filter_map(|(spec, record)| {
                let layer = known.layers.get(&record.running()?.id).copied().unwrap_or_default();
                let logs = disk.containers.iter().find(|it| it.name == spec.name).map(|it| it.logs).unwrap_or_default();
                Some(ContainerDisk { name: spec.name.clone(), layer, logs })
            });
            disk.containers = running.collect();
            disks.push(disk);
        }
        disks
    }

    /// The same figures for one pod's volumes, with no call to the runtime.
    pub async fn volumes(&self, dependencies: &Dependencies, pod: &PodView) -> Vec<VolumeDisk> {
        let mut known = self.0.lock().await;
        known.pods.retain(|_, files| files.pod.state.has_changed().is_ok());
        known.files(&dependencies.paths, pod, Duration::MAX).await.volumes
    }
}

impl Known {
    async fn refresh_layers(&mut self, dependencies: &Dependencies, max_age: Duration) {
        if self.layers_read_at.is_some_and(|time| time.elapsed() < MIN_REUSE.min(max_age)) {
            return;
        }
        let asked_at = Instant::now();
        match timeout(RUNTIME_PATIENCE, dependencies.cri.list_container_stats()).await {
            Ok(Ok(containers)) => {
                let layers = containers.into_iter().filter_map(|container| {
                    let layer = container.writable_layer?;
                    let inodes = layer.inodes_used.map_or(0, |inodes| inodes.value);
                    Some((container.attributes?.id, DiskUsage { bytes: layer.used_bytes?.value, inodes }))
                });
                self.layers = layers.collect();
            }
            Ok(Err(error)) => tracing::warn!("the sizes of containers' layers are out of date: {error}"),
            Err(_) => tracing::warn!("the sizes of containers' layers are out of date: the runtime does not answer"),
        }
        self.layers_read_at = Some(asked_at);
    }

    async fn files(&mut self, paths: &Paths, view: &PodView, max_age: Duration) -> PodDisk {
        let files = self.pods.entry(view.pod.borrow().metadata().uid.clone());
        let files = files.or_insert_with(|| PodFiles {
            pod: view.clone(),
            latest: watch::channel(None).1,
            began: Instant::now(),
        });
        let age = files.latest.borrow().as_ref().map(|walked| (walked.began.elapsed(), walked.reuse));
        let patience = match age {
            Some((age, reuse)) if age < reuse.min(max_age) => return files.disk(),
            Some((age, _)) if age < max_age => PATIENCE,
            _ => LONG_PATIENCE,
        };
        if files.latest.has_changed().is_err() {
            files.start_walk(paths);
        }
        let ended = async { while files.latest.changed().await.is_ok() {} };
        if timeout_at(files.began + patience, ended).await.is_err() {
            let pod = view.pod.borrow().describe();
            tracing::warn!("the disk use of pod {pod} is out of date: its files are slow to measure");
        }
        files.disk()
    }
}

impl PodFiles {
    fn disk(&self) -> PodDisk {
        self.latest.borrow().as_ref().map(|walked| walked.disk.clone()).unwrap_or_default()
    }

    fn start_walk(&mut self, paths: &Paths) {
        let (result, latest) = watch::channel(self.latest.borrow().clone());
        (self.latest, self.began) = (latest, Instant::now());
        let (paths, pod) = (paths.clone(), self.pod.pod.borrow().clone());
        tokio::spawn(blocking(move || {
            let began = Instant::now();
            let disk = measure(&paths, &pod);
            let reuse = began.elapsed().saturating_mul(REUSE_PER_WALK_TIME).clamp(MIN_REUSE, MAX_REUSE);
            result.send_replace(Some(Walked { disk, began, reuse }));
            Ok(())
        }));
    }
}

/// Leaves the layers at zero. It blocks.
pub(super) fn measure(paths: &Paths, pod: &WholePod) -> PodDisk {
    let usage = |path: &Path, walk: fn(&Path) -> io::Result<DiskUsage>| match walk(path) {
        Ok(usage) => Some(usage),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => {
            tracing::warn!("cannot measure {path:?}: {error}");
            None
        }
    };
    let (directory, logs) = (paths.pod(&pod.metadata().uid), paths.logs_of(pod.metadata()));
    let containers = pod.containers().map(|container| ContainerDisk {
        name: container.name.clone(),
        layer: DiskUsage::default(),
        logs: usage(&logs.join(&container.name), walk::contents).unwrap_or_default(),
    });
    let volumes = measured_volumes(pod, &directory).into_iter().filter_map(|volume| {
        let MeasuredVolume { name, path, claim, is_ephemeral, is_share } = volume;
        let filesystem = if is_share { shares::filesystem(&path) } else { Filesystem::holding(&path) }?;
        let used = if claim.is_some() || is_share { filesystem.used } else { usage(&path, walk::tree)? };
        Some(VolumeDisk { name, used, is_ephemeral, claim, filesystem })
    });
    PodDisk {
        time: Some(clock::now().wall),
        containers: containers.collect(),
        volumes: volumes.collect(),
        other: usage(&directory.join("etc-hosts"), walk::tree).unwrap_or_default(),
    }
}
