//! What the runtime held when the agent started.

use std::collections::HashMap;
use std::net::IpAddr;

use crate::config::labels;
use crate::cri;
use crate::log_files::OpenLogs;
use crate::pod::SOURCE_ANNOTATION;
use crate::runs::{self, ContainerRun};

/// By pod UID.
pub type Inventory = HashMap<String, FoundPod>;

#[derive(Clone, Default)]
pub struct FoundPod {
    /// The one that is ready, or else the newest.
    pub sandbox: cri::PodSandbox,
    pub ips: Vec<IpAddr>,
    /// By container name: its last two runs, the newer first.
    pub runs: HashMap<String, Vec<ContainerRun>>,
    /// For a static pod, if a survey has read its mirror.
    pub mirror_spec: Option<serde_json::Value>,
}

impl FoundPod {
    pub fn is_running(&self) -> bool {
        self.sandbox.state() == cri::PodSandboxState::Ready
    }

    /// Whether it came from a file or a URL.
    pub fn is_static(&self) -> bool {
        self.sandbox.annotations.get(SOURCE_ANNOTATION).is_some_and(|source| source != "api")
    }

    /// `NAMESPACE/NAME`.
    pub fn describe(&self) -> String {
        let label = |key| self.sandbox.labels.get(key).map_or("", String::as_str);
        [labels::POD_NAMESPACE, labels::POD_NAME].map(label).join("/")
    }
}

pub async fn read(client: &cri::Client) -> Result<Inventory, cri::Error> {
    let mut pods = Inventory::new();
    let mut sandboxes = client.list_pod_sandboxes(None).await?;
    sandboxes.sort_by_key(|sandbox| (sandbox.state() == cri::PodSandboxState::Ready, sandbox.created_at));
    for sandbox in sandboxes {
        // One without the label was not made for a pod, and is left alone.
        let Some(uid) = sandbox.labels.get(labels::POD_UID).cloned() else { continue };
        pods.insert(uid, FoundPod { sandbox, ..FoundPod::default() });
    }
    for pod in pods.values_mut().filter(|pod| pod.is_running()) {
        pod.ips = sandbox_ips(client, &pod.sandbox.id).await.or_else(empty_if_gone)?;
    }
    let mut containers = client.list_containers(None).await?;
    containers.sort_by_key(|container| std::cmp::Reverse(container.created_at));
    for container in containers {
        let label = |key| container.labels.get(key).map_or("", String::as_str);
        let Some(pod) = pods.get_mut(label(labels::POD_UID)) else { continue };
        let found = pod.runs.entry(label(labels::CONTAINER_NAME).to_owned()).or_default();
        if found.len() < 2
            && let Some(status) = client.container_status(&container.id, false).await.or_else(empty_if_gone)?.status
            && !runs::was_interrupted(&status)
        {
            found.push(ContainerRun::read(&container.pod_sandbox_id, status).await);
        }
    }
    Ok(pods)
}

pub fn open_logs(inventory: &Inventory) -> OpenLogs {
    let runs = inventory.values().flat_map(|pod| pod.runs.values().flatten());
    runs.filter(|run| run.exit.is_none()).map(|run| (run.id.clone(), run.log_path.clone())).collect()
}

/// Empty for a sandbox on the host's network.
pub async fn sandbox_ips(client: &cri::Client, id: &str) -> Result<Vec<IpAddr>, cri::Error> {
    let network =
        client.pod_sandbox_status(id, false).await?.status.and_then(|status| status.network).unwrap_or_default();
    let all = [&network.ip].into_iter().chain(network.additional_ips.iter().map(|address| &address.ip));
    Ok(all.filter_map(|address| address.parse().ok()).collect())
}

fn empty_if_gone<T: Default>(error: cri::Error) -> Result<T, cri::Error> {
    if error.is_not_found() { Ok(T::default()) } else { Err(error) }
}
