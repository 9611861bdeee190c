//! Setting up the PersistentVolume behind one of a pod's claims.

use std::path::PathBuf;

use nodeling_model::event::Event;

use super::block::DeviceMap;
use super::claim::{Binding, Claim, PersistentSource};
use super::csi::{self, CsiVolume};
use super::failure::{Cause, Failure};
use super::layout::Plugin;
use super::local::LocalVolume;
use super::mounts::MountedVolume;
use super::ownership::FsGroup;
use super::source::is_used;
use super::worker::{Context, VolumeWorker, set_up_host_path};
use crate::files::blocking;

impl VolumeWorker<'_> {
    pub async fn set_up_claim(&self, claim: &Claim) -> Result<(), Failure> {
        let Binding { volume_name: name, source, group } = self.binding(claim).await?;
        let read_only = claim.read_only;
        let volume = match source {
            PersistentSource::HostPath(source) => {
                set_up_host_path(&source, &name).await.map_err(|failure| failure.in_step("SetUp", &name))?
            }
            PersistentSource::Nfs(share) => {
                let _alone = self.unless_stopped(self.context.claims.lock()).await?;
                let volume = share.set_up(&self.context.directory, &name, read_only, self.stop).await;
                volume.map_err(|failure| failure.in_step("SetUp", &name))?
            }
            PersistentSource::Csi(source) => {
                let mounted = MountedVolume { name: name.clone(), read_only, group, ..MountedVolume::default() };
                let read_only = read_only && !self.is_written_by_pod(claim);
                let volume = CsiVolume { source: &source, name: &name, claim: Some(&claim.name), read_only };
                return csi::keep_published(self, volume, mounted).await;
            }
            PersistentSource::LocalDevice { path } => {
                let map = DeviceMap::local(&self.context.directory, &name);
                let _alone = self.unless_stopped(self.context.claims.lock()).await?;
                self.map_device(map, path.into(), MountedVolume { name, ..MountedVolume::default() }).await?
            }
            PersistentSource::Local { path, options } => {
                let (directory, group) = (self.context.directory.clone(), FsGroup::of(&self.pod()));
                let target = directory.volume(Plugin::Local, &name);
                let volume =
                    MountedVolume { name: name.clone(), relabel: !read_only, ..self.managed(target, read_only) };
                let set_up = move || {
                    Ok(LocalVolume { name: &name, path: &path, mount_options: &options, read_only, group }
                        .set_up(&directory))
                };
                let _alone = self.unless_stopped(self.context.claims.lock()).await?;
                if let Some(warning) = blocking(set_up).await?? {
                    self.warn("AlreadyMountedVolume", &warning);
                }
                volume
            }
        };
        self.publish(MountedVolume { read_only, group, ..volume });
        Ok(())
    }

    /// Two of a pod's volumes can name one claim, which is then published once.
    fn is_written_by_pod(&self, claim: &Claim) -> bool {
        let pod = self.pod();
        let mut sources = pod.spec.volumes.iter().flatten().filter_map(|it| it.persistent_volume_claim.as_ref());
        sources.any(|source| source.claim_name == claim.name && source.read_only != Some(true))
    }

    pub async fn map_device(
        &self,
        map: DeviceMap,
        device: PathBuf,
        volume: MountedVolume,
    ) -> Result<MountedVolume, Failure> {
        let map = blocking(move || map.create(&device).map(|()| map)).await;
        let map =
            map.map_err(|error| Failure::from(error).in_operation("MapVolume.MapBlockVolume failed", &volume.name))?;
        for (kind, path) in [("globalMapPath", &map.mount), ("volumeMapPath", &map.link)] {
            let (name, directory) = (&volume.name, path.parent().unwrap_or(path));
            let message = format!("MapVolume.MapPodDevice succeeded for volume {name:?} {kind} {directory:?}");
            let event = Event::normal(self.pod().involved_object(), "SuccessfulMountVolume", message);
            self.context.dependencies.recorder.record(event);
        }
        Ok(MountedVolume { path: map.link, is_device: true, ..volume })
    }

    async fn binding(&self, claim: &Claim) -> Result<Binding, Failure> {
        let Context { dependencies, directory, .. } = self.context;
        let file = directory.bindings().join(&self.name);
        let (known, file) = blocking(move || Ok((Binding::load(&file), file))).await?;
        if let Some(binding) = known {
            return Ok(binding);
        }
        let ask = async {
            let api = dependencies.cluster.api().map_err(|error| self.unprocessed(&error.to_string()))?;
            let volume = claim.persistent_volume(&api, self.pod().metadata(), &self.name).await;
            volume.map_err(|why| self.unprocessed(&why))?.binding(&api, &dependencies.node().name).await
        };
        let binding = self.unless_stopped(ask).await??;
        let saved = blocking(move || binding.save(&file).map(|()| binding)).await;
        saved.map_err(|error| Failure::from(error).in_step("SetUp", &self.name))
    }

    /// The kubelet's Event for a claim that leads to no volume.
    fn unprocessed(&self, why: &str) -> Failure {
        let (pod, mounted) = (self.pod(), self.context.mounted.borrow());
        let names = pod.spec.volumes.iter().flatten().map(|volume| volume.name.as_str());
        let mut unmounted: Vec<_> = names.filter(|name| is_used(&pod, name) && !mounted.contains_key(*name)).collect();
        unmounted.sort_unstable();
        Cause::ApiServer.failure(format!(
            "Unable to attach or mount volumes: unmounted volumes=[{}], unattached volumes=[], \
             failed to process volumes=[{}]: {why}",
            unmounted.join(" "),
            self.name
        ))
    }
}
