//! The node's part of expanding a volume, which follows the resizer's.

use nodeling_agent::apiserver::{Patch, path};
use nodeling_agent::clock;
use nodeling_model::event::{Event, InvolvedObject};
use nodeling_model::quantity::Quantity;
use serde_json::Value;
use tonic::Code;

use super::claim_status::{ClaimStatus, Plan, storage};
use super::client::text;
use super::messages::{Capability, CapacityRange, ExpandRequest};
use super::objects::secrets;
use super::set_up::Operation;
use crate::csi::VolumeState;
use crate::files::blocking;
use crate::volumes::failure::{Cause, Failure, api_message};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// Before the pod's containers start.
    Mount,
    Online,
}

impl Operation<'_> {
    pub fn can_expand(&self) -> bool {
        self.volume.claim.is_some() && self.capabilities.has(Capability::Expand)
    }

    pub async fn expand_if_due(&self, state: &mut VolumeState, moment: Moment) -> Result<(), Failure> {
        let is_online = moment == Moment::Online;
        if !self.can_expand() || (is_online && (self.volume.read_only || state.expands_only_offline)) {
            return Ok(());
        }
        let found = self.get(&format!("/api/v1/persistentvolumes/{}", path::escape(self.volume.name)), "PV").await;
        let capacity = match found {
            // An outage of the API server is no failure to expand.
            Err(_) if is_online => return Ok(()),
            found => storage(&found?["spec"]["capacity"]),
        };
        if is_online && state.size.is_some_and(|size| size >= capacity) {
            return Ok(());
        }
        let claim = ClaimStatus(self.get(&self.claim_path(), "PVC").await?);
        let on_node = *state.size.get_or_insert(claim.capacity());
        if (if is_online { on_node } else { claim.capacity() }) >= capacity {
            return Ok(());
        }
        if self.volume.read_only {
            self.announce(&claim, true, "failed", "requested read-only file system");
            return Ok(());
        }
        match claim.plan(capacity) {
            Plan::Wait => {}
            Plan::Skip(size) => state.size = Some(size),
            Plan::Expand(size) => self.expand(state, claim, size).await?,
        }
        Ok(())
    }

    async fn expand(&self, state: &mut VolumeState, mut claim: ClaimStatus, size: Quantity) -> Result<(), Failure> {
        let (source, paths) = (self.volume.source, &self.dependencies().paths);
        let updates_claim = !claim.has(size);
        let records_steps = updates_claim && claim.records_steps();
        if records_steps {
            claim = self.patch(claim.in_progress()).await?;
        }
        let secrets = self.ask(secrets(&self.api, &source.node_expand_secret_ref, "NodeExpandSecretRef")).await?;
        let mut target = self.target();
        if source.block {
            target = blocking(move || target.canonicalize()).await?;
        }
        let request = ExpandRequest {
            volume_id: source.volume_handle.clone(),
            volume_path: text(&target),
            capacity_range: Some(CapacityRange { required_bytes: size.whole().try_into().unwrap_or(i64::MAX) }),
            staging_target_path: text(&self.shared.id.staging(paths)),
            volume_capability: Some(source.capability(&self.capabilities, None, None)),
            secrets,
        };
        let Err(error) = self.client.expand(&request).await else {
            self.announce(&claim, false, "succeeded", &self.dependencies().node().name);
            if updates_claim {
                self.patch(claim.finished(size)).await?;
            }
            state.size = Some(size);
            return Ok(());
        };
        let is_infeasible = matches!(error.code(), Code::InvalidArgument | Code::OutOfRange | Code::NotFound);
        let colon = if is_infeasible { "" } else { ": " };
        let why = format!("Expander.NodeExpand failed to expand the volume {colon}{error}");
        if records_steps {
            // The claim's owner has asked for another size since, which the resizer tries only once this one is given up.
            let is_abandoned = std::mem::replace(&mut state.has_failed_to_expand, true) && claim.request() != size;
            // The next attempt reports it again.
            let _ = self.patch(claim.failed(&why, is_infeasible || is_abandoned, clock::now().wall)).await;
        }
        if error.code() == Code::FailedPrecondition {
            state.expands_only_offline = true;
            return Ok(());
        }
        Err(Cause::Watched.failure(why))
    }

    fn claim_path(&self) -> String {
        let (namespace, name) = (&self.pod.metadata().namespace, self.volume.claim.unwrap_or_default());
        format!("{}/{}/persistentvolumeclaims/{}", path::NAMESPACES, path::escape(namespace), path::escape(name))
    }

    async fn get(&self, path: &str, kind: &str) -> Result<Value, Failure> {
        let failed = |error| format!("mountVolume.NodeExpandVolume get {kind} failed : {}", api_message(error));
        self.ask(async { self.api.get(path).await.map_err(failed) }).await
    }

    async fn patch(&self, patch: Value) -> Result<ClaimStatus, Failure> {
        let patched = self.api.patch(&format!("{}/status", self.claim_path()), Patch::Strategic, &patch).await;
        patched.map(ClaimStatus).map_err(|error| {
            let why = api_message(error);
            Cause::ApiServer.failure(format!("mountVolume.NodeExpandVolume update pvc status failed: {why}"))
        })
    }

    /// To both the pod and the claim.
    fn announce(&self, claim: &ClaimStatus, warning: bool, outcome: &str, detail: &str) {
        let reason = if warning { "FileSystemResizeFailed" } else { "FileSystemResizeSuccessful" };
        let message = format!("MountVolume.NodeExpandVolume {outcome} for volume {:?} {detail}", self.volume.name);
        let [namespace, name, uid] =
            ["namespace", "name", "uid"].map(|key| claim.0["metadata"][key].as_str().unwrap_or_default().to_owned());
        for object in [self.pod.involved_object(), InvolvedObject::Claim { namespace, name, uid }] {
            self.dependencies().recorder.record(Event { warning, ..Event::normal(object, reason, &message) });
        }
    }
}
