//! The static pods that the runtime held when the agent started.

use jiff::Timestamp;
use nodeling_model::names::{Labels, is_dns_subdomain};
use serde_json::{Value, json};

use super::manifest::{FILE_SOURCE, static_pod};
use crate::config::labels;
use crate::cri;
use crate::inventory::Inventory;
use crate::pod::{SEEN_ANNOTATION, SOURCE_ANNOTATION, WholePod};

#[derive(Debug, Clone, Default)]
pub struct FoundStaticPod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub is_running: bool,
    /// When the agent that started it had read its file.
    pub seen: Option<Timestamp>,
    /// As much of its spec as the runtime tells.
    pub spec: Value,
    /// The names of its containers.
    pub containers: Vec<String>,
    pub labels: Labels,
    pub annotations: Labels,
    pub mirror_spec: Option<Value>,
}

/// Those that are running come last.
pub fn static_pods_in(inventory: &Inventory) -> Vec<FoundStaticPod> {
    let mut pods = Vec::new();
    for (uid, pod) in inventory {
        let cri::PodSandbox { labels, annotations, .. } = &pod.sandbox;
        // The UID becomes the name of a file.
        if annotations.get(SOURCE_ANNOTATION).is_none_or(|source| source != FILE_SOURCE) || !is_dns_subdomain(uid) {
            continue;
        }
        let containers = pod.runs.iter().filter_map(|(name, runs)| Some((name, &runs.first()?.image)));
        let containers: Vec<_> = containers.map(|(name, image)| json!({"name": name, "image": image})).collect();
        pods.push(FoundStaticPod {
            namespace: labels.get(labels::POD_NAMESPACE).cloned().unwrap_or_default(),
            name: labels.get(labels::POD_NAME).cloned().unwrap_or_default(),
            uid: uid.clone(),
            is_running: pod.is_running(),
            seen: annotations.get(SEEN_ANNOTATION).and_then(|seen| seen.parse().ok()),
            spec: json!({"containers": containers, "hostNetwork": pod.ips.is_empty()}),
            containers: pod.runs.keys().cloned().collect(),
            labels: labels.clone(),
            annotations: annotations.clone(),
            mirror_spec: pod.mirror_spec.clone(),
        });
    }
    pods.sort_by_key(|pod| pod.is_running);
    pods
}

impl FoundStaticPod {
    /// Enough of a pod to stop it.
    pub fn outline(&self) -> Option<WholePod> {
        let metadata = json!({"namespace": self.namespace, "name": self.name, "uid": self.uid});
        static_pod(&json!({"metadata": metadata, "spec": self.spec}).to_string()).ok()
    }
}
