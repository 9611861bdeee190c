//! A default StorageClass, and a provisioner that gives claims their volumes.

mod provisioner;
mod topology;

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use nodeling_agent::apiserver::{Api, ApiError, Selector, ThrottledErrorLog, WatchEvent, path};
use nodeling_model::names::SANDBOX_PROVISIONER;
use nodeling_model::pod::{Pod, VolumeSource};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::{Notify, mpsc};

use self::provisioner::{CLASSES, Job, Provisioner, VOLUMES};
pub use self::provisioner::{PROVISIONED_BY_ANNOTATION, Storage};
use super::stand_in::with_retries;

pub const DEFAULT_CLASS_ANNOTATION: &str = "storageclass.kubernetes.io/is-default-class";

/// A replayed cluster keeps its own default, and its own class of this name.
pub async fn create_default_class(api: &Api, is_default: bool) -> Result<(), ApiError> {
    let class = json!({
        "metadata": {"name": "standard", "annotations": {DEFAULT_CLASS_ANNOTATION: is_default.to_string()}},
        "provisioner": SANDBOX_PROVISIONER,
        "allowVolumeExpansion": true,
    });
    api.create::<IgnoredAny>(CLASSES, &class)
        .await
        .map(drop)
        .or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
}

pub async fn provision(api: &Api, storage: Option<&Storage>) -> Infallible {
    let ((queue, mut jobs), all) = (mpsc::unbounded_channel(), Selector::default());
    let push = |job: Option<Job>| job.into_iter().for_each(|job| drop(queue.send(job)));
    // By namespace and claim, the volumes that are to stay in the zone of their first pod.
    let (unplaced, has_unplaced) = (RefCell::new(HashMap::<(String, String), String>::new()), Notify::new());
    let on_claim = |event: WatchEvent<PersistentVolumeClaim>| match event {
        WatchEvent::Apply(claim) => push(Job::for_claim(claim)),
        WatchEvent::Delete(claim) => drop(unplaced.borrow_mut().remove(&(claim.namespace, claim.name))),
        _ => {}
    };
    let on_volume = |event: WatchEvent<PersistentVolume>| {
        if let WatchEvent::Apply(volume) = event {
            push(Job::for_volume(volume));
        }
    };
    let on_pod = |event: WatchEvent<Pod>| {
        let WatchEvent::Apply(Pod { metadata, spec, .. }) = event else { return };
        for volume in spec.volumes {
            if let VolumeSource::Claim(claim) = volume.source {
                let volume = unplaced.borrow_mut().remove(&(metadata.namespace.clone(), claim));
                push(volume.map(|volume| Job::Place { volume, node: spec.node_name.clone() }));
            }
        }
    };
    // A cluster without claims pays for no second watch of pods.
    let pods = async {
        has_unplaced.notified().await;
        api.list_watch(
            path::PODS,
            &Selector::fields("spec.nodeName!="),
            None,
            ThrottledErrorLog::new("watch pods"),
            on_pod,
        )
        .await
    };
    let work = async {
        let mut provisioner = Provisioner::new(api, storage);
        while let Some(job) = jobs.recv().await {
            if let Some(Some((claim, volume))) = with_retries(async || provisioner.run(&job).await).await {
                unplaced.borrow_mut().insert(claim, volume);
                has_unplaced.notify_one();
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        never = api.list_watch("/api/v1/persistentvolumeclaims", &all, None, ThrottledErrorLog::new("watch claims"), on_claim) => never,
        never = api.list_watch(VOLUMES, &all, None, ThrottledErrorLog::new("watch volumes"), on_volume) => never,
        never = pods => never,
        never = work => never,
    }
}
