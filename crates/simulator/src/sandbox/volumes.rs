//! A default StorageClass, and a provisioner that gives each of its claims a volume.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use nodeling_agent::apiserver::{Api, ApiError, Backoff, Selector, ThrottledErrorLog, WatchEvent};
use nodeling_model::names::SANDBOX_PROVISIONER as PROVISIONER;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;

const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
const CLAIMS: &str = "/api/v1/persistentvolumeclaims";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const STORAGE_PROVISIONER_ANNOTATION: &str = "volume.kubernetes.io/storage-provisioner";
const PROVISIONED_BY_ANNOTATION: &str = "pv.kubernetes.io/provisioned-by";

/// The directory that holds the volumes of a node with containers. Other nodes' volumes have no storage behind them.
pub struct Storage {
    pub on_host: PathBuf,
    pub on_node: PathBuf,
}

enum Job {
    Create { name: String, volume: Value },
    Delete { name: String, uid: String },
}

pub async fn create_default_class(api: &Api) -> Result<(), ApiError> {
    let class = json!({
        "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": PROVISIONER,
    });
    api.create::<IgnoredAny>(CLASSES, &class).await.map(drop)
}

pub async fn provision(api: &Api, storage: Option<&Storage>) -> Infallible {
    let (queue, mut jobs) = mpsc::unbounded_channel();
    let all = Selector::default();
    let claims = api.list_watch(CLAIMS, &all, None, ThrottledErrorLog::new("watch claims"), |event| {
        if let WatchEvent::Apply(claim) = event
            && let Some(job) = job_for_claim(claim, storage)
        {
            let _ = queue.send(job);
        }
    });
    let volumes = api.list_watch(VOLUMES, &all, None, ThrottledErrorLog::new("watch volumes"), |event| {
        if let WatchEvent::Apply(volume) = event
            && let Some(job) = job_for_volume(volume)
        {
            let _ = queue.send(job);
        }
    });
    let work = async {
        while let Some(job) = jobs.recv().await {
            if let Some(storage) = storage {
                prepare_directory(storage, &job);
            }
            run_job(api, &job).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        never = claims => never,
        never = volumes => never,
        never = work => never,
    }
}

/// The controller manager annotates a claim once no existing volume fits it, and binds the one that we make.
fn job_for_claim(claim: PersistentVolumeClaim, storage: Option<&Storage>) -> Option<Job> {
    let (meta, spec) = (claim.metadata, claim.spec?);
    if meta.annotations?.get(STORAGE_PROVISIONER_ANNOTATION)? != PROVISIONER || spec.volume_name.is_some() {
        return None;
    }
    let uid = meta.uid?;
    let name = format!("pvc-{uid}");
    let path = storage.map_or_else(|| "/nonexistent".into(), |storage| storage.on_node.join(&name));
    let volume = json!({
        "metadata": {"name": name, "annotations": {PROVISIONED_BY_ANNOTATION: PROVISIONER}},
        "spec": {
            "claimRef": {"namespace": meta.namespace, "name": meta.name, "uid": uid},
            "capacity": {"storage": spec.resources?.requests?.get("storage")},
            "accessModes": spec.access_modes,
            "volumeMode": spec.volume_mode,
            "storageClassName": spec.storage_class_name,
            "persistentVolumeReclaimPolicy": "Delete",
            "hostPath": {"path": path},
        },
    });
    Some(Job::Create { name, volume })
}

fn job_for_volume(volume: PersistentVolume) -> Option<Job> {
    let meta = volume.metadata;
    let released = volume.status?.phase? == "Released";
    let reclaim_policy = volume.spec?.persistent_volume_reclaim_policy?;
    if !released || reclaim_policy != "Delete" || meta.annotations?.get(PROVISIONED_BY_ANNOTATION)? != PROVISIONER {
        return None;
    }
    Some(Job::Delete { name: meta.name?, uid: meta.uid? })
}

/// A failure shows as the pod's, when it cannot use the directory.
fn prepare_directory(storage: &Storage, job: &Job) {
    let _ = match job {
        Job::Create { name, .. } => {
            let dir = storage.on_host.join(name);
            // fsGroup does not apply to a host path, and the pod may run as any user.
            fs::create_dir_all(&dir).and_then(|()| fs::set_permissions(&dir, Permissions::from_mode(0o777)))
        }
        Job::Delete { name, .. } => fs::remove_dir_all(storage.on_host.join(name)),
    };
}

/// Retries only transient errors. Any other means that the job is already done, or that a policy forbids it.
async fn run_job(api: &Api, job: &Job) {
    let mut backoff = Backoff::default();
    loop {
        let outcome = match job {
            Job::Create { volume, .. } => api.create::<IgnoredAny>(VOLUMES, volume).await.map(drop),
            Job::Delete { name, uid } => api.delete(&format!("{VOLUMES}/{name}"), Some(uid)).await,
        };
        match outcome {
            Err(error) if error.is_transient() => tokio::time::sleep(backoff.after(&error)).await,
            _ => return,
        }
    }
}
