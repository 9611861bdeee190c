//! `/pods` and `/runningpods/`.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use nodeling_agent::kubelet_api::Body;
use serde_json::{Value, json};

use crate::config::labels::{CONTAINER_NAME, POD_NAME, POD_NAMESPACE, POD_UID};
use crate::cri::{self, ContainerState, PodSandboxState};
use crate::pod::WholePod;
use crate::shared::Shared;

/// The status of the pod with this UID, which only the agent can work out.
pub type StatusOf = Arc<dyn Fn(&str) -> Option<Value> + Send + Sync>;

pub fn assigned(shared: &Shared, status_of: StatusOf) -> Body {
    pod_list(shared.pods.all().into_iter().map(move |view| {
        let pod = view.pod.borrow().clone();
        let status = status_of(&pod.metadata().uid).unwrap_or_else(|| json!({}));
        // Not through a `Value`, which would put a second serializer for the whole spec in the program.
        let spec = serde_json::to_string(&pod.spec).unwrap_or_else(|_| "{}".to_owned());
        format!(r#"{{"metadata":{},"spec":{spec},"status":{status}}}"#, metadata(&pod))
    }))
}

fn metadata(pod: &WholePod) -> Value {
    let known = pod.metadata();
    let owners: Value = known.owner_references.iter().map(|it| json!({"kind": it.kind, "name": it.name})).collect();
    let mut metadata = json!({
        "name": known.name, "namespace": known.namespace, "uid": known.uid, "generation": known.generation,
        "labels": known.labels, "annotations": pod.annotations, "ownerReferences": owners,
        "creationTimestamp": known.creation_timestamp, "deletionTimestamp": known.deletion_timestamp,
        "deletionGracePeriodSeconds": known.deletion_grace_period_seconds,
    });
    if let Some(fields) = metadata.as_object_mut() {
        fields.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    }
    metadata
}

/// As the runtime lists them, whether or not they are assigned to the node.
pub async fn running(cri: &cri::Client) -> Result<Body, cri::Error> {
    let (sandboxes, containers) = tokio::try_join!(cri.list_pod_sandboxes(None), cri.list_containers(None))?;
    let owner = |labels: &BTreeMap<String, String>| {
        let [uid, namespace, name] = [POD_UID, POD_NAMESPACE, POD_NAME].map(|key| labels.get(key).cloned());
        Some([uid?, namespace?, name?])
    };
    let ready = sandboxes.iter().filter(|sandbox| sandbox.state() == PodSandboxState::Ready);
    let mut pods: BTreeMap<_, Vec<Value>> = ready.filter_map(|it| Some((owner(&it.labels)?, Vec::new()))).collect();
    for container in containers.iter().filter(|container| container.state() == ContainerState::Running) {
        let Some(owner) = owner(&container.labels) else { continue };
        let (name, image) = (container.labels.get(CONTAINER_NAME), container.image.as_ref().map(|it| &it.image));
        pods.entry(owner).or_default().push(json!({"name": name, "image": image, "resources": {}}));
    }
    Ok(pod_list(pods.into_iter().map(|([uid, namespace, name], containers)| {
        let metadata = json!({"name": name, "namespace": namespace, "uid": uid});
        json!({"metadata": metadata, "spec": {"containers": containers}, "status": {}}).to_string()
    })))
}

/// Each pod is written out when the client is ready for it.
fn pod_list(pods: impl Iterator<Item = String> + Send + 'static) -> Body {
    let head = r#"{"kind":"PodList","apiVersion":"v1","metadata":{},"items":["#.to_owned();
    let items = pods.enumerate().map(|(index, pod)| if index == 0 { pod } else { format!(",{pod}") });
    stream::iter([head].into_iter().chain(items).chain(["]}\n".to_owned()])).map(Bytes::from).boxed()
}
