//! One pod's CSI volume: the steps of setting it up, and what is repeated while the pod runs.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use nodeling_agent::apiserver::Api;
use tokio::time::{Instant, sleep, sleep_until};

use super::client::NodeClient;
use super::expansion::Moment;
use super::found::node_volumes;
use super::objects::{DriverSpec, publish_context};
use super::set_up::{CsiVolume, Operation, Tokens};
use super::{PLUGIN, selinux};
use crate::csi::{Meter, NodeVolume, Progress, VolumeId};
use crate::volumes::csi_source::{CsiSource, Map};
use crate::volumes::failure::{Cause, Failure, Retries};
use crate::volumes::layout::is_file_name;
use crate::volumes::mounts::MountedVolume;
use crate::volumes::worker::VolumeWorker;

/// The kubelet's default `syncFrequency`. A node may not watch a PersistentVolume, so it has to ask whether it has grown.
const REFRESH: Duration = Duration::from_secs(60);
/// While a volume waits to be attached, a CSIDriver may appear that says that it need not be.
const DRIVER_RECHECK: Duration = Duration::from_secs(10);

// The kubelet's names for the steps, with a filesystem and in block mode.
const ATTACH: [&str; 2] = ["MountVolume.WaitForAttach", "MapVolume.WaitForAttach"];
const STAGE: [&str; 2] = ["MountVolume.MountDevice", "MapVolume.SetUpDevice"];
const PUBLISH: [&str; 2] = ["MountVolume.SetUp", "MapVolume.MapPodDevice"];

struct CsiWorker<'a> {
    worker: &'a VolumeWorker<'a>,
    volume: CsiVolume<'a>,
    shared: Arc<NodeVolume>,
    /// What the containers are given, but for what only publishing tells.
    mounted: MountedVolume,
    is_set_up: bool,
    republishes: bool,
    tokens: Tokens,
}

/// Goes on until the pod stops. It fails only if it cannot begin.
pub fn keep_published<'a>(
    worker: &'a VolumeWorker<'a>,
    volume: CsiVolume<'a>,
    mounted: MountedVolume,
) -> BoxFuture<'a, Result<(), Failure>> {
    Box::pin(async move {
        let CsiVolume { source, name, .. } = volume;
        if !is_file_name(&source.driver) {
            let why = format!("the driver {:?} cannot be the name of a directory", source.driver);
            return Err(Cause::Watched.failure(why).in_step("SetUp", name));
        }
        let id = VolumeId {
            driver: source.driver.clone(),
            handle: source.volume_handle.clone(),
            block: source.block.then(|| name.to_owned()),
            inline: source.inline,
        };
        let volumes = node_volumes(&worker.context.dependencies).await;
        let volumes = volumes.map_err(|error| Failure::from(error).in_step("SetUp", name))?;
        let shared = volumes.add_user(id, &worker.pod().metadata().uid, name);
        CsiWorker { worker, volume, shared, mounted, is_set_up: false, republishes: false, tokens: Tokens::new() }
            .run()
            .await;
        Ok(())
    })
}

impl VolumeWorker<'_> {
    pub async fn keep_inline_published(&self, source: &CsiSource) -> Result<(), Failure> {
        let volume = CsiVolume { source, name: &self.name, claim: None, read_only: source.read_only };
        keep_published(self, volume, self.managed(PathBuf::new(), source.read_only)).await
    }
}

impl CsiWorker<'_> {
    async fn run(mut self) {
        let (worker, mut retries) = (self.worker, Retries::default());
        let (mut pod, mut drivers) = (worker.context.pod.clone(), worker.context.dependencies.csi_drivers.changes());
        loop {
            pod.mark_unchanged();
            drivers.mark_unchanged();
            // Boxed, so that a volume holds the memory of a turn only during one.
            let due = match Box::pin(self.take_turn()).await {
                Ok(repeats) => {
                    retries = Retries::default();
                    repeats.then(|| Instant::now() + REFRESH.mul_f64(1.0 + fastrand::f64() / 2.0))
                }
                Err(failure) => Some(worker.report(&mut retries, &failure)),
            };
            let timer = pin!(sleep_until(due.unwrap_or_else(Instant::now)));
            tokio::select! {
                biased;
                () = worker.stop.cancelled() => return,
                Ok(()) = pod.changed(), if self.is_set_up => {}
                Ok(()) = drivers.changed() => {}
                () = timer, if due.is_some() => {}
            }
        }
    }

    fn failed(&self, steps: [&str; 2], failure: Failure) -> Failure {
        let step = steps[usize::from(self.volume.source.block)];
        failure.in_operation(&format!("{step} failed"), self.volume.name)
    }

    /// Returns whether there is something to repeat each minute.
    async fn take_turn(&mut self) -> Result<bool, Failure> {
        let (mut tokens, mut republishes) = (std::mem::take(&mut self.tokens), self.republishes);
        let outcome = match self.worker.unless_stopped(self.prepare()).await? {
            // The volume is there, and nothing is known to be due.
            Err(_) if self.is_set_up && !republishes => Ok(true),
            Err(failure) => Err(failure),
            Ok(operation) => {
                republishes = operation.republishes();
                self.operate(&operation, &mut tokens).await
            }
        };
        (self.tokens, self.republishes) = (tokens, republishes);
        self.is_set_up |= outcome.is_ok();
        outcome
    }

    /// Waits until the volume is attached, and learns what the driver wants and can do.
    async fn prepare(&self) -> Result<Operation<'_>, Failure> {
        let (dependencies, source) = (&*self.worker.context.dependencies, self.volume.source);
        let away = |steps, why: String| self.failed(steps, Cause::ApiServer.failure(why));
        let api = dependencies.cluster.api().map_err(|error| away(PUBLISH, error.to_string()))?;
        let driver = self.driver_once_attached(&api).await.map_err(|why| away(PUBLISH, why))?;
        let publish_context = if driver.attaches() && !source.inline && (!self.is_set_up || driver.requires_republish) {
            publish_context(&api, source, &dependencies.node().name).await.map_err(|why| away(ATTACH, why))?
        } else {
            Map::new()
        };
        let (steps, doing) = match source {
            CsiSource { inline: true, .. } => (PUBLISH, "mounter.SetUpAt failed to get CSI client"),
            CsiSource { block: true, .. } => (STAGE, "blockMapper.SetUpDevice failed to get CSI client"),
            _ => (STAGE, "attacher.MountDevice failed to create newCsiDriverClient"),
        };
        let unanswered = |why: String| self.failed(steps, Cause::Watched.failure(why));
        let client = NodeClient::of(dependencies, &source.driver).await;
        let client = client.map_err(|why| unanswered(format!("{PLUGIN}: {doing}: {why}")))?;
        let capabilities = client.capabilities().await.map_err(|error| unanswered(error.to_string()))?;
        let pod = self.worker.pod();
        let takes_label = dependencies.host.selinux && driver.se_linux_mount && source.is_for_one_pod();
        let label = takes_label.then(|| selinux::file_label(&pod, &self.worker.name)).flatten();
        let (worker, volume, shared) = (self.worker, &self.volume, &*self.shared);
        Ok(Operation { worker, volume, shared, pod, api, driver, client, capabilities, publish_context, label })
    }

    /// The Node must list the volume as in use before it is touched, or the controller could detach it meanwhile.
    async fn driver_once_attached(&self, api: &Api) -> Result<DriverSpec, String> {
        let (in_use, name) = (&self.worker.context.dependencies.volumes_in_use, self.shared.id.unique_name());
        loop {
            let driver = DriverSpec::get(api, &self.volume.source.driver).await?;
            if self.is_set_up || self.volume.source.inline {
                return Ok(driver);
            }
            if !driver.attaches() {
                in_use.release(&name);
                return Ok(driver);
            }
            in_use.mark(&name);
            tokio::select! {
                () = in_use.attached(&name) => return Ok(driver),
                () = sleep(DRIVER_RECHECK) => {}
            }
        }
    }

    async fn operate(&self, operation: &Operation<'_>, tokens: &mut Tokens) -> Result<bool, Failure> {
        let mut state = self.worker.unless_stopped(self.shared.state.lock()).await?;
        let republishes = operation.republishes();
        if self.is_set_up {
            if republishes {
                operation.publish(tokens).await.map_err(|failure| self.failed(PUBLISH, failure))?;
            }
            let expanded = operation.expand_if_due(&mut state, Moment::Online).await;
            expanded.map_err(|failure| self.failed(["NodeExpandVolume.NodeExpandVolume"; 2], failure))?;
        } else {
            self.check_not_taken(&operation.pod.metadata().uid)?;
            operation.stage(&mut state).await.map_err(|failure| self.failed(STAGE, failure))?;
            let (mounted, measured) = self.publish(operation, tokens).await?;
            operation.expand_if_due(&mut state, Moment::Mount).await.map_err(|failure| {
                let step = if mounted.is_device { "MapVolume.MarkVolumeAsMounted" } else { "MountVolume.Setup" };
                failure.in_operation(&format!("{step} failed while expanding volume"), self.volume.name)
            })?;
            let meter = Arc::new(Meter::new(self.worker.name.clone(), self.volume.claim.map(str::to_owned), measured));
            self.shared.with_user(&operation.pod.metadata().uid, self.volume.name, |user| user.meters.push(meter));
            self.worker.publish(mounted);
        }
        Ok(republishes || (operation.can_expand() && !self.volume.read_only))
    }

    fn check_not_taken(&self, uid: &str) -> Result<(), Failure> {
        let is_taken = self.shared.users().iter().any(|user| user.uid != uid && user.published != Progress::No);
        if !is_taken || !self.volume.source.is_for_one_pod() {
            return Ok(());
        }
        let why = "volume uses the ReadWriteOncePod access mode and is already in use by another pod";
        Err(self.failed([PUBLISH[0], STAGE[1]], Cause::ApiServer.failure(why)))
    }

    /// Returns what the containers get, and the path at which the driver measures it.
    async fn publish(
        &self,
        operation: &Operation<'_>,
        tokens: &mut Tokens,
    ) -> Result<(MountedVolume, PathBuf), Failure> {
        let (target, in_publish) = (operation.target(), |failure| self.failed(PUBLISH, failure));
        if let Some(map) = self.shared.id.device_map(&operation.dependencies().paths, &operation.pod.metadata().uid) {
            operation.publish(tokens).await.map_err(in_publish)?;
            let measured = map.mount.clone();
            return Ok((self.worker.map_device(map, target, self.mounted.clone()).await?, measured));
        }
        let mount = async {
            let was_in_use = operation.is_in_use().await?;
            operation.publish(tokens).await?;
            if !was_in_use {
                operation.apply_fs_group().await?;
            }
            operation.needs_relabel().await
        };
        let relabel = mount.await.map_err(in_publish)?;
        Ok((MountedVolume { path: target.clone(), relabel, ..self.mounted.clone() }, target))
    }
}
