//! All of one pod's volumes, as its worker sees them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Container, VolumeMount};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::layout::PodDirectory;
use super::mounts::{MountedVolume, runtime_mount, subpath_of};
use super::source::{Source, is_used};
use super::worker::{Context, VolumeWorker};
use super::{csi, nfs, removal, subpath};
use crate::cluster::PodObjects;
use crate::dependencies::Dependencies;
use crate::files::blocking;
use crate::pod::WholePod;
use crate::{cri, runtime_status};

pub struct PodVolumes(Context);

impl PodVolumes {
    pub fn new(dependencies: Arc<Dependencies>, objects: Arc<PodObjects>, pod: watch::Receiver<Arc<WholePod>>) -> Self {
        let directory = PodDirectory(dependencies.paths.pod(&pod.borrow().metadata().uid));
        Self(Context {
            dependencies,
            objects,
            pod,
            directory,
            mounted: watch::Sender::default(),
            claims: Mutex::new(()),
        })
    }

    /// Sets every volume up, or takes it over as it is, and then keeps it current. Failures are Events, and are retried.
    /// After `stop` it returns as soon as no file work is under way.
    pub async fn run(&self, stop: &CancellationToken) {
        let pod = self.0.pod.borrow().clone();
        let workers = join_all(pod.spec.volumes.iter().flatten().enumerate().map(|(place, volume)| {
            VolumeWorker { context: &self.0, name: volume.name.clone(), stop }.run(Source::of(&pod, place, volume))
        }));
        drop(pod);
        workers.await;
    }

    /// Returns once every volume that a container uses is set up.
    pub async fn ready(&self) {
        let pod = self.0.pod.borrow().clone();
        let used = || pod.spec.volumes.iter().flatten().filter(|volume| is_used(&pod, &volume.name));
        let _ = self.0.mounted.subscribe().wait_for(|mounted| used().all(|it| mounted.contains_key(&it.name))).await;
    }

    /// The groups that PersistentVolumes add to those that the pod names.
    pub fn supplemental_groups(&self, pod: &WholePod) -> Vec<i64> {
        let named = pod.spec.security_context.as_ref().and_then(|context| context.supplemental_groups.as_deref());
        let mut groups: Vec<i64> = self.0.mounted.borrow().values().filter_map(|volume| volume.group).collect();
        groups.retain(|group| !named.unwrap_or_default().contains(group));
        groups.sort_unstable();
        groups.dedup();
        groups
    }

    /// A container's mounts. `env` is for `subPathExpr`. An error is the message of `CreateContainerConfigError`.
    pub async fn mounts(
        &self,
        pod: &WholePod,
        index: usize,
        env: &[(String, String)],
    ) -> Result<Vec<cri::Mount>, String> {
        let container = pod.container(index);
        let wanted = container.volume_mounts.as_deref().unwrap_or_default();
        let is_recursive = |mount: &VolumeMount| mount.recursive_read_only.as_ref().is_some_and(|it| it != "Disabled");
        let recursive = wanted.iter().any(is_recursive) && Box::pin(self.supports_recursive_read_only(pod)).await?;
        let mut mounts = Vec::new();
        for (place, mount) in wanted.iter().enumerate() {
            let (name, container) = (&mount.name, &container.name);
            let volume = self.0.mounted.borrow().get(name).filter(|volume| !volume.is_device).cloned();
            let mut volume =
                volume.ok_or_else(|| format!("cannot find volume {name:?} to mount into container {container:?}"))?;
            let subpath = subpath_of(mount, env)?;
            if !subpath.is_empty() {
                let target = self.0.directory.subpath(&volume.name, container, place);
                bind_subpath(&volume, subpath, &target).await.map_err(|(step, error)| {
                    // The cause could tell the pod's owner about the host's files.
                    tracing::warn!("pod {}: cannot {step} for volume {name}: {:?}", pod.describe(), error.to_string());
                    format!("failed to {step} for volumeMount {name:?} of container {container:?}")
                })?;
                volume.path = target;
            }
            mounts.push(runtime_mount(mount, &volume, recursive)?);
        }
        Ok(mounts)
    }

    /// A container's `volumeDevices`. An error is the message of `CreateContainerConfigError`.
    pub fn devices(&self, container: &Container) -> Result<Vec<cri::Device>, String> {
        let (mounted, mut devices) = (self.0.mounted.borrow(), Vec::new());
        for device in container.volume_devices.iter().flatten() {
            let (name, path) = (&device.name, &device.device_path);
            if !path.starts_with('/') {
                return Err(format!("error DevicePath `{path}` must be an absolute path"));
            }
            let Some(volume) = mounted.get(name).filter(|volume| volume.is_device) else {
                return Err(format!("cannot find volume {name:?} to pass into container {:?}", container.name));
            };
            devices.push(cri::Device {
                container_path: path.clone(),
                host_path: volume.path.to_string_lossy().into_owned(),
                permissions: if volume.read_only { "r" } else { "mrw" }.to_owned(),
            });
        }
        Ok(devices)
    }

    async fn supports_recursive_read_only(&self, pod: &WholePod) -> Result<bool, String> {
        let dependencies = &self.0.dependencies;
        let name = dependencies.cluster.runtime_handler(pod).await.map_err(|error| error.to_string())?;
        let handlers = runtime_status::read(dependencies).await?.handlers;
        Ok(handlers.iter().any(|handler| handler.name == name && handler.recursive_read_only_mounts))
    }
}

/// An error comes with the kubelet's words for the step that failed.
async fn bind_subpath(volume: &MountedVolume, subpath: String, target: &Path) -> Result<(), (&'static str, io::Error)> {
    const PREPARE: &str = "prepare subPath";
    let (volume, target) = (volume.path.clone(), target.to_owned());
    let work = move || {
        subpath::create(&volume, subpath.as_ref()).map_err(|error| ("create subPath directory", error))?;
        subpath::bind(&volume, subpath.as_ref(), &target).map_err(|error| (PREPARE, error))
    };
    blocking(move || Ok(work())).await.map_err(|error| (PREPARE, error))?
}

/// Unmounts and removes whatever volumes and subPaths are in a pod's directory. It needs no spec, so it serves orphans too.
pub async fn tear_down(dependencies: &Arc<Dependencies>, uid: &str) -> io::Result<()> {
    let directory = PodDirectory(dependencies.paths.pod(uid));
    let shares = directory.clone();
    let outcome = blocking(move || removal::remove_volumes(&directory)).await;
    let of_shares = nfs::tear_down(&shares).await;
    // A subPath that is still mounted would keep a CSI volume's filesystem in use.
    outcome?;
    Box::pin(csi::tear_down(dependencies, uid)).await.and(of_shares)
}
