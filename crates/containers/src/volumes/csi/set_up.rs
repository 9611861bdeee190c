//! Staging a volume for the node, and publishing it for a pod.

use std::path::PathBuf;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ServiceAccountTokenProjection;
use nodeling_agent::apiserver::Api;
use serde_json::json;

use super::PLUGIN;
use super::client::{Capabilities, NodeClient, is_final, text};
use super::messages::{Capability, PublishRequest, StageRequest, VolumeCapability};
use super::mount_table::MountTable;
use super::objects::{DriverSpec, secrets};
use super::records::{Record, remove_mount_directory};
use crate::csi::{NodeVolume, Progress, VolumeState};
use crate::dependencies::Dependencies;
use crate::files::blocking;
use crate::files::mount_point::is_mount_point;
use crate::pod::WholePod;
use crate::volumes::csi_source::{CsiSource, Map};
use crate::volumes::failure::{Cause, Failure};
use crate::volumes::layout::{PRIVATE, create_directories, create_parents};
use crate::volumes::ownership::{Access, FsGroup};
use crate::volumes::token::TokenCache;
use crate::volumes::worker::VolumeWorker;

const TOKENS_KEY: &str = "csi.storage.k8s.io/serviceAccount.tokens";

/// By audience.
pub type Tokens = Vec<(String, TokenCache)>;

pub struct CsiVolume<'a> {
    pub source: &'a CsiSource,
    /// The PersistentVolume's, or that of an inline volume.
    pub name: &'a str,
    pub claim: Option<&'a str>,
    /// Whether it is published read-only.
    pub read_only: bool,
}

/// One turn at a volume, with what was learnt for it. Its requests give way when the pod stops, but a call to the driver
/// never does, or it could go on beside the call that undoes it.
pub struct Operation<'a> {
    pub worker: &'a VolumeWorker<'a>,
    pub volume: &'a CsiVolume<'a>,
    pub shared: &'a NodeVolume,
    pub pod: Arc<WholePod>,
    pub api: Api,
    pub driver: DriverSpec,
    pub client: NodeClient,
    pub capabilities: Capabilities,
    pub publish_context: Map,
    /// The SELinux label to mount it with.
    pub label: Option<String>,
}

impl Operation<'_> {
    pub fn dependencies(&self) -> &Dependencies {
        &self.worker.context.dependencies
    }

    pub fn target(&self) -> PathBuf {
        self.shared.id.target(&self.dependencies().paths, &self.pod.metadata().uid, self.volume.name)
    }

    pub async fn ask<T>(&self, request: impl Future<Output = Result<T, String>>) -> Result<T, Failure> {
        self.worker.unless_stopped(request).await?.map_err(|why| Cause::ApiServer.failure(why))
    }

    pub fn republishes(&self) -> bool {
        self.driver.requires_republish && !self.volume.source.block
    }

    fn stages(&self) -> bool {
        !self.volume.source.inline && self.capabilities.has(Capability::StageUnstage)
    }

    fn capability(&self) -> Option<VolumeCapability> {
        let group = FsGroup::of(&self.pod).map(|group| group.id);
        Some(self.volume.source.capability(&self.capabilities, group, self.label.as_deref()))
    }

    fn short_record(&self) -> Record {
        let id = &self.shared.id;
        Record {
            driver_name: id.driver.clone(),
            volume_handle: id.handle.clone(),
            se_linux_mount_context: self.label.clone(),
            ..Record::default()
        }
    }

    fn full_record(&self) -> Record {
        let (source, node) = (self.volume.source, &self.dependencies().node().name);
        Record {
            attachment_id: Some(source.attachment_name(node)),
            node_name: Some(node.clone()),
            spec_vol_id: Some(self.volume.name.to_owned()),
            volume_lifecycle_mode: (!source.block).then(|| source.lifecycle_mode().to_owned()),
            ..self.short_record()
        }
    }

    pub async fn stage(&self, state: &mut VolumeState) -> Result<(), Failure> {
        let (source, id, paths) = (self.volume.source, &self.shared.id, &self.dependencies().paths);
        let (directory, staging) = (id.directory(paths), id.staging(paths));
        // In block mode this is the only record, so it is needed even without staging.
        if source.block {
            let (record, directory) = (self.full_record(), directory.clone());
            blocking(move || record.save(&directory)).await?;
        }
        if !self.stages() || state.staged == Progress::Done {
            return Ok(());
        }
        let request = StageRequest {
            volume_id: id.handle.clone(),
            publish_context: self.publish_context.clone(),
            staging_target_path: text(&staging),
            volume_capability: self.capability(),
            secrets: self.ask(secrets(&self.api, &source.node_stage_secret_ref, "NodeStageSecretRef")).await?,
            volume_context: source.volume_attributes.clone(),
        };
        let record = self.short_record();
        blocking(move || {
            record.save(&directory)?;
            // A mount that is there may be dead, and is then the driver's to mend.
            if is_mount_point(&staging).unwrap_or(true) { Ok(()) } else { create_directories(&staging, PRIVATE) }
        })
        .await?;
        state.staged = state.staged.attempted();
        let Err(error) = self.client.stage(&request).await else {
            state.staged = Progress::Done;
            return Ok(());
        };
        if is_final(&error) && state.staged.refused() == Progress::No && !self.shared.is_published() {
            let (id, paths) = (id.clone(), paths.clone());
            // What the driver has left in spite of its error is for it to undo.
            if blocking(move || id.remove_files(&paths)).await.is_ok() {
                state.staged = Progress::No;
            }
        }
        Err(Cause::Watched.failure(error))
    }

    pub async fn publish(&self, tokens: &mut Tokens) -> Result<(), Failure> {
        let (source, id, target) = (self.volume.source, &self.shared.id, self.target());
        let mut volume_context = source.context_for(&self.pod, &self.driver);
        let secrets = self.ask(secrets(&self.api, &source.node_publish_secret_ref, "NodePublishSecretRef")).await?;
        if !source.block {
            self.driver.check_lifecycle_mode(source).map_err(|why| Cause::ApiServer.failure(why))?;
            if !self.driver.token_requests.is_empty() {
                volume_context.insert(TOKENS_KEY.to_owned(), self.ask(self.tokens(tokens)).await?);
            }
        }
        // The kubelet names a block volume's staging path even to a driver that does not stage.
        let staging = (self.stages() || source.block).then(|| text(&id.staging(&self.dependencies().paths)));
        let request = PublishRequest {
            volume_id: id.handle.clone(),
            publish_context: self.publish_context.clone(),
            staging_target_path: staging.unwrap_or_default(),
            target_path: text(&target),
            volume_capability: self.capability(),
            readonly: self.volume.read_only,
            secrets,
            volume_context,
        };
        let (record, path) = ((!source.block).then(|| self.full_record()), target.clone());
        blocking(move || match record.zip(path.parent()) {
            Some((record, directory)) => record.save(directory),
            None => create_parents(&path, PRIVATE),
        })
        .await?;
        let progress = self.progress(Progress::attempted);
        let Err(error) = self.client.publish(&request).await else {
            self.progress(|_| Progress::Done);
            return Ok(());
        };
        if is_final(&error)
            && progress.refused() == Progress::No
            && (source.block || blocking(move || remove_mount_directory(&target)).await.is_ok())
        {
            self.progress(Progress::refused);
        }
        Err(Cause::Watched.failure(error))
    }

    fn progress(&self, next: fn(Progress) -> Progress) -> Progress {
        self.shared.with_user(&self.pod.metadata().uid, self.volume.name, |user| {
            user.published = next(user.published);
            user.published
        })
    }

    async fn tokens(&self, caches: &mut Tokens) -> Result<String, String> {
        let mut tokens = json!({});
        for request in &self.driver.token_requests {
            let place = caches.iter().position(|(audience, _)| *audience == request.audience).unwrap_or_else(|| {
                caches.push((request.audience.clone(), TokenCache::default()));
                caches.len() - 1
            });
            let (audience, cache) = &mut caches[place];
            let projection = ServiceAccountTokenProjection {
                audience: Some(audience.clone()),
                expiration_seconds: request.expiration_seconds,
                path: String::new(),
            };
            let token = cache.get(Ok(self.api.clone()), &self.pod, &projection).await.map_err(|failure| {
                format!("{PLUGIN}: mounter.SetUpAt failed to get service account token attributes: {}", failure.message)
            })?;
            tokens[audience.as_str()] = json!({"token": token, "expirationTimestamp": cache.expiration_timestamp()});
        }
        Ok(tokens.to_string())
    }

    /// Whether containers have run on the mount that is there. Its files have then been given to the `fsGroup`, and their
    /// modes are the pod's own by now.
    pub async fn is_in_use(&self) -> Result<bool, Failure> {
        let (target, containers) = (self.target(), self.worker.context.directory.0.join("containers"));
        Ok(blocking(move || Ok(containers.exists() && is_mount_point(&target).unwrap_or(false))).await?)
    }

    pub async fn apply_fs_group(&self) -> Result<(), Failure> {
        let (source, target) = (self.volume.source, self.target());
        let applies = !self.volume.read_only && source.takes_fs_group(&self.driver, &self.capabilities);
        let Some(group) = FsGroup::of(&self.pod).filter(|_| applies) else {
            return Ok(());
        };
        blocking(move || group.apply_by_policy(&target, Access::ReadWrite)).await.map_err(|error| {
            Cause::Watched.failure(format!("applyFSGroup failed for vol {}: {error}", source.volume_handle))
        })
    }

    /// Whether the runtime is to give its files the container's SELinux label.
    pub async fn needs_relabel(&self) -> Result<bool, Failure> {
        if !self.dependencies().host.selinux || self.label.is_some() || self.volume.read_only {
            return Ok(false);
        }
        let target = self.target();
        Ok(blocking(move || Ok(MountTable::read()?.has_labels(&target))).await?)
    }
}
