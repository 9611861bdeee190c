//! Setting one volume up, and keeping it current.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use nodeling_model::event::Event;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::atomic_writer::is_written;
use super::empty_dir::{EmptyDir, Medium};
use super::failure::{Cause, Failure, Retries};
use super::host_path::HostPath;
use super::layout::{Plugin, PodDirectory, create_directories};
use super::mounts::{MountedVolume, MountedVolumes, nested_mount_points};
use super::ownership::FsGroup;
use super::projected::Tokens;
use super::source::{Projected, Projection, Source, is_used};
use super::token::TokenCache;
use crate::cluster::PodObjects;
use crate::dependencies::Dependencies;
use crate::files::blocking;
use crate::pod::WholePod;

/// How long files that an earlier agent wrote wait to be brought up to date, before containers may start on them.
const TAKE_OVER_PATIENCE: Duration = Duration::from_secs(1);

/// What the work on all of a pod's volumes shares.
pub struct Context {
    pub dependencies: Arc<Dependencies>,
    pub objects: Arc<PodObjects>,
    pub pod: watch::Receiver<Arc<WholePod>>,
    pub directory: PodDirectory,
    pub mounted: watch::Sender<MountedVolumes>,
    /// Two of a pod's volumes can name one claim, and then share a mount.
    pub claims: Mutex<()>,
}

/// Waits give way to `stop`. File work never does, or it could go on beside the tear-down.
pub struct VolumeWorker<'a> {
    pub context: &'a Context,
    pub name: String,
    pub stop: &'a CancellationToken,
}

impl VolumeWorker<'_> {
    /// Returns when there is nothing more to do, or after `stop`.
    pub async fn run(self, source: Result<Source, String>) {
        // An ephemeral container can be the first to use a volume.
        let mut pod = self.context.pod.clone();
        let used = async { pod.wait_for(|pod| is_used(pod, &self.name)).await.is_ok() };
        if self.stop.run_until_cancelled(used).await != Some(true) {
            return;
        }
        let mut retries = Retries::default();
        loop {
            // Boxed, so that a pod's volumes hold the memory of an attempt only during one.
            let Err(failure) = Box::pin(self.attempt(&source)).await else {
                return;
            };
            let retry_at = self.report(&mut retries, &failure);
            if self.unless_stopped(sleep_until(retry_at)).await.is_err() {
                return;
            }
        }
    }

    async fn attempt(&self, source: &Result<Source, String>) -> Result<(), Failure> {
        // The large arms are boxed, or each projected volume would hold their memory for as long as its pod runs.
        let outcome = match source {
            Err(unsupported) => Err(Cause::Watched.failure(unsupported)),
            Ok(Source::Claim(claim)) => return Box::pin(self.set_up_claim(claim)).await,
            Ok(Source::Csi(source)) => return Box::pin(self.keep_inline_published(source)).await,
            Ok(Source::Projected(source)) => self.keep_current(source).await,
            Ok(Source::HostPath(source)) => set_up_host_path(source, &self.name).await.map(|it| self.publish(it)),
            Ok(Source::Nfs { share, read_only }) => {
                Box::pin(share.set_up(&self.context.directory, &self.name, *read_only, self.stop))
                    .await
                    .map(|it| self.publish(it))
            }
            Ok(Source::EmptyDir(source)) => {
                match Medium::of(source, &self.pod(), &self.context.dependencies.node().allocatable) {
                    Ok(medium) => self.set_up_empty_dir(medium).await.map(|volume| self.publish(volume)),
                    Err(why) => Err(Cause::Watched.failure(why)),
                }
            }
        };
        outcome.map_err(|failure| failure.in_step("SetUp", &self.name))
    }

    pub fn pod(&self) -> Arc<WholePod> {
        self.context.pod.borrow().clone()
    }

    pub fn publish(&self, volume: MountedVolume) {
        self.context.mounted.send_if_modified(|mounted| mounted.insert(self.name.clone(), volume).is_none());
    }

    pub fn warn(&self, reason: &str, message: &str) {
        self.context.dependencies.recorder.record(Event::warning(self.pod().involved_object(), reason, message));
    }

    /// Returns when to try again.
    pub fn report(&self, retries: &mut Retries, failure: &Failure) -> Instant {
        let (report, retry_at) = retries.after(failure, Instant::now());
        if report && !self.stop.is_cancelled() {
            self.warn(failure.reason(), &failure.message);
        }
        retry_at
    }

    pub async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Result<T, Failure> {
        self.stop.run_until_cancelled(wait).await.ok_or_else(|| Cause::Watched.failure("the pod has stopped"))
    }

    fn empty_dir(&self, plugin: Plugin, medium: Medium) -> EmptyDir {
        EmptyDir::new(&self.context.directory, plugin, &self.name, medium, FsGroup::of(&self.pod()))
    }

    pub fn managed(&self, path: PathBuf, read_only: bool) -> MountedVolume {
        MountedVolume { name: self.name.clone(), path, read_only, relabel: true, ..MountedVolume::default() }
    }

    async fn set_up_empty_dir(&self, medium: Medium) -> Result<MountedVolume, Failure> {
        let directory = self.empty_dir(Plugin::EmptyDir, medium);
        let path = blocking(move || directory.set_up().map(|()| directory.path)).await?;
        Ok(self.managed(path, false))
    }

    /// Goes on until `stop`. It fails only if it cannot tell what the volume holds already.
    async fn keep_current(&self, source: &Projected) -> Result<(), Failure> {
        let Context { dependencies, objects, pod, .. } = self.context;
        let medium = match source.plugin {
            Plugin::ConfigMap => Medium::Disk,
            _ => Medium::memory(None, &self.pod(), &dependencies.node().allocatable),
        };
        let directory = self.empty_dir(source.plugin, medium);
        let publish = || self.publish(self.managed(directory.path.clone(), true));
        let found = take_over(source, directory.clone()).await?;
        let mut is_taken_over = found.is_some();
        let mut files = Files { tokens: found.unwrap_or_default(), hasher: RandomState::new(), written: None };
        let (mut objects, mut pod, mut node) = (objects.changes(), pod.clone(), dependencies.node.subscribe());
        let shows_fields = source.projections.iter().any(|it| matches!(it, Projection::DownwardApi(_)));
        let mut retries = Retries::default();
        loop {
            objects.mark_unchanged();
            pod.mark_unchanged();
            node.mark_unchanged();
            let outcome = {
                let mut update = Box::pin(self.update(source, &directory, &mut files));
                if std::mem::take(&mut is_taken_over) {
                    let in_time = timeout(TAKE_OVER_PATIENCE, &mut update).await;
                    publish();
                    if let Ok(outcome) = in_time { outcome } else { update.await }
                } else {
                    update.await
                }
            };
            let due = match outcome {
                Ok(()) => {
                    publish();
                    retries = Retries::default();
                    files.tokens.values().filter_map(TokenCache::renew_at).min()
                }
                Err(failure) => Some(self.report(&mut retries, &failure.in_step("SetUp", &self.name))),
            };
            let timer = pin!(sleep_until(due.unwrap_or_else(Instant::now)));
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return Ok(()),
                Ok(()) = objects.changed() => {}
                // An ephemeral container can bring a nested mount point to any volume.
                Ok(()) = pod.changed() => {}
                Ok(()) = node.changed(), if shows_fields => {}
                () = timer, if due.is_some() => {}
            }
        }
    }

    async fn update(&self, source: &Projected, directory: &EmptyDir, files: &mut Files) -> Result<(), Failure> {
        let (Context { dependencies, objects, .. }, pod) = (self.context, self.pod());
        let payload = self.unless_stopped(source.payload(dependencies, objects, &pod, &mut files.tokens)).await??;
        let nested = nested_mount_points(&pod, &self.name);
        let digest = files.hasher.hash_one((&payload, &nested));
        if files.written != Some(digest) {
            files.written = None;
            let directory = directory.clone();
            blocking(move || {
                directory.set_up()?;
                nested.iter().try_for_each(|path| create_directories(&directory.path.join(path), 0o755))?;
                payload.write(&directory.path, directory.group)
            })
            .await?;
            files.written = Some(digest);
        }
        Ok(())
    }
}

/// What is remembered of a volume's files.
struct Files {
    tokens: Tokens,
    hasher: RandomState,
    /// A digest of what was last written, so that most changes to the pod cost no file work.
    written: Option<u64>,
}

/// The tokens in a volume that an earlier agent set up, or `None` if none did.
async fn take_over(source: &Projected, directory: EmptyDir) -> io::Result<Option<Tokens>> {
    let files = source.token_files(&directory.path);
    let found = blocking(move || {
        let read = |(place, file)| Some((place, fs::read_to_string(file).ok()?));
        let is_whole = directory.is_set_up()? && is_written(&directory.path);
        Ok(is_whole.then(|| files.into_iter().filter_map(read).collect::<Vec<(usize, String)>>()))
    });
    let held = |(place, text)| (place, TokenCache::holding(text, Timestamp::now()));
    Ok(found.await?.map(|texts| texts.into_iter().map(held).collect()))
}

pub async fn set_up_host_path(source: &HostPath, name: &str) -> Result<MountedVolume, Failure> {
    let source = source.clone();
    let path = blocking(move || source.set_up().map(|()| source.path.into())).await?;
    Ok(MountedVolume { name: name.to_owned(), path, ..MountedVolume::default() })
}
