//! Making, placing, expanding and deleting one volume.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, TopologySelectorTerm};
use k8s_openapi::api::storage::v1::StorageClass;
use nodeling_agent::apiserver::{Api, ApiError, Patch, Selector, path};
use nodeling_model::names::{Labels, SANDBOX_PROVISIONER};
use nodeling_model::node::Node;
use nodeling_model::quantity::Quantity;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::topology;
use crate::sandbox::stand_in::{annotation, is_declined};

pub const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
pub const VOLUMES: &str = "/api/v1/persistentvolumes";
pub const PROVISIONED_BY_ANNOTATION: &str = "pv.kubernetes.io/provisioned-by";
const STORAGE_PROVISIONER_ANNOTATION: &str = "volume.kubernetes.io/storage-provisioner";
const SELECTED_NODE_ANNOTATION: &str = "volume.kubernetes.io/selected-node";
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
/// One list of the Nodes serves a burst of claims.
const KEEP_NODES: Duration = Duration::from_secs(2);

/// The directory that holds the volumes of a node with containers. Other nodes' volumes have no storage behind them.
pub struct Storage {
    pub on_host: PathBuf,
    pub on_node: PathBuf,
}

pub enum Job {
    Create(Box<PersistentVolumeClaim>),
    Place { volume: String, node: String },
    Expand { claim: String, volume: String, size: Quantity },
    Delete { name: String, uid: String },
}

impl Job {
    /// The controller manager annotates a claim once it is due and no existing volume fits it, and binds the one that we make.
    pub fn for_claim(claim: PersistentVolumeClaim) -> Option<Self> {
        let (meta, spec) = (&claim.metadata, claim.spec.as_ref()?);
        let Some(volume) = spec.volume_name.clone() else {
            return annotation(meta, STORAGE_PROVISIONER_ANNOTATION).is_some().then(|| Self::Create(claim.into()));
        };
        let sizes = [&spec.resources.as_ref()?.requests, &claim.status.as_ref()?.capacity];
        let [size, capacity] = sizes.map(|it| it.as_ref()?.get("storage")?.0.parse::<Quantity>().ok());
        let claim =
            format!("{}/{}/persistentvolumeclaims/{}", path::NAMESPACES, meta.namespace.as_ref()?, meta.name.as_ref()?);
        (size? > capacity?).then_some(Self::Expand { claim, volume, size: size? })
    }

    pub fn for_volume(volume: PersistentVolume) -> Option<Self> {
        let is_due = is_ours(&volume)
            && volume.status?.phase? == "Released"
            && volume.spec?.persistent_volume_reclaim_policy? == "Delete";
        is_due.then_some(Self::Delete { name: volume.metadata.name?, uid: volume.metadata.uid? })
    }
}

fn is_ours(volume: &PersistentVolume) -> bool {
    annotation(&volume.metadata, PROVISIONED_BY_ANNOTATION) == Some(SANDBOX_PROVISIONER)
}

/// A claim's namespace and name, and its new volume, which has no zone until a pod uses it.
pub type Unplaced = ((String, String), String);

pub struct Provisioner<'a> {
    api: &'a Api,
    storage: Option<&'a Storage>,
    nodes: Option<(Instant, Vec<Labels>)>,
    turn: usize,
}

impl<'a> Provisioner<'a> {
    pub fn new(api: &'a Api, storage: Option<&'a Storage>) -> Self {
        Self { api, storage, nodes: None, turn: 0 }
    }

    pub async fn run(&mut self, job: &Job) -> Result<Option<Unplaced>, ApiError> {
        let api = self.api;
        let patch =
            async |path: String, patch: Value| api.patch::<IgnoredAny>(&path, Patch::Merge, &patch).await.map(drop);
        match job {
            Job::Create(claim) => return self.create(claim).await,
            Job::Place { volume, node } => {
                if let Some(affinity) = topology::beside(&[], api.get::<Node>(&path::node(node)).await?.labels()) {
                    patch(format!("{VOLUMES}/{volume}"), json!({"spec": {"nodeAffinity": affinity}})).await?;
                }
            }
            Job::Expand { claim, volume, size } => {
                if is_ours(&api.get(&format!("{VOLUMES}/{volume}")).await?) {
                    patch(format!("{VOLUMES}/{volume}"), json!({"spec": {"capacity": {"storage": size}}})).await?;
                    patch(format!("{claim}/status"), json!({"status": {"capacity": {"storage": size}}})).await?;
                }
            }
            Job::Delete { name, uid } => {
                self.storage.iter().for_each(|storage| drop(fs::remove_dir_all(storage.on_host.join(name))));
                api.delete(&format!("{VOLUMES}/{name}"), Some(uid)).await?;
            }
        }
        Ok(None)
    }

    async fn create(&mut self, claim: &PersistentVolumeClaim) -> Result<Option<Unplaced>, ApiError> {
        let (meta, spec) = (&claim.metadata, claim.spec.clone().unwrap_or_default());
        let class_name = annotation(meta, CLASS_ANNOTATION).or(spec.storage_class_name.as_deref()).unwrap_or_default();
        let class: StorageClass = self.api.get(&format!("{CLASSES}/{}", path::escape(class_name))).await?;
        let is_own_class = class.provisioner == SANDBOX_PROVISIONER;
        // Where containers run, so can the real provisioner.
        if !is_own_class && (self.storage.is_some() || is_declined(&class.metadata)) {
            return Ok(None);
        }
        let allowed = class.allowed_topologies.unwrap_or_default();
        let is_shared = spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteMany");
        let (affinity, is_unplaced) = match annotation(meta, SELECTED_NODE_ANNOTATION) {
            _ if is_shared => (topology::within(&allowed), false),
            Some(node) => (topology::beside(&allowed, self.api.get::<Node>(&path::node(node)).await?.labels()), false),
            None if is_own_class && allowed.is_empty() => (None, self.storage.is_none()),
            None => (self.next_zone(&allowed).await?.or_else(|| topology::within(&allowed)), false),
        };
        let name = format!("pvc-{}", meta.uid.as_deref().unwrap_or_default());
        if let Some(dir) = self.storage.map(|storage| storage.on_host.join(&name)) {
            // fsGroup does not apply to a host path, and the pod may run as any user. A failure shows as the pod's.
            let _ = fs::create_dir_all(&dir).and_then(|()| fs::set_permissions(&dir, Permissions::from_mode(0o777)));
        }
        let volume = json!({
            "metadata": {"name": name, "annotations": {PROVISIONED_BY_ANNOTATION: SANDBOX_PROVISIONER}},
            "spec": {
                "claimRef": {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid},
                "capacity": {"storage": spec.resources.and_then(|it| it.requests?.remove("storage"))},
                "accessModes": spec.access_modes,
                "volumeMode": spec.volume_mode,
                "storageClassName": class_name,
                "persistentVolumeReclaimPolicy": class.reclaim_policy,
                "nodeAffinity": affinity,
                "hostPath": {"path": self.storage.map_or_else(|| "/nonexistent".into(), |it| it.on_node.join(&name))},
            },
        });
        self.api.create::<IgnoredAny>(VOLUMES, &volume).await?;
        Ok(meta.namespace.clone().zip(meta.name.clone()).filter(|_| is_unplaced).map(|claim| (claim, name)))
    }

    /// Each of the allowed zones that has a node, in turn.
    async fn next_zone(&mut self, allowed: &[TopologySelectorTerm]) -> Result<Option<Value>, ApiError> {
        if self.nodes.as_ref().is_none_or(|(listed, _)| listed.elapsed() > KEEP_NODES) {
            let mut nodes = Vec::new();
            let _ =
                self.api.list(path::NODES, &Selector::default(), |node: Node| nodes.push(node.metadata.labels)).await?;
            self.nodes = Some((Instant::now(), nodes));
        }
        let nodes = self.nodes.iter().flat_map(|(_, nodes)| nodes).filter(|node| topology::allows(allowed, node));
        let zones: BTreeMap<_, _> =
            nodes.filter_map(|node| topology::beside(allowed, node)).map(|it| (it.to_string(), it)).collect();
        self.turn += 1;
        let index = self.turn % zones.len().max(1);
        Ok(zones.into_values().nth(index))
    }
}
