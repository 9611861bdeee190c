//! Reads Nodes, kubelets' `/configz` and pods' requests from the API server.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use nodeling_agent::apiserver::{Api, ApiError, Selector, Unreadable, path};
use nodeling_agent::document::{Document, Tree};
use nodeling_agent::error::{Error, Result};
use nodeling_model::duration;
use nodeling_model::node::Node;
use nodeling_model::pod::Pod;
use nodeling_model::quantity::Quantity;
use nodeling_model::release::KubernetesVersion;
use nodeling_model::resources::{PODS, Resources, add_to};
use nodeling_model::text::{counted, quoted};
use serde_json::value::RawValue;

use crate::audit::platform::Platform;

const CONFIGZ_CONCURRENCY: usize = 16;
const CONFIGZ_REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const CONFIGZ_TOTAL_TIMEOUT: Duration = Duration::from_secs(60);
/// After this many failures with no success, the other kubelets are assumed to be unreachable too.
const CONFIGZ_MAX_FAILURES: usize = 2 * CONFIGZ_CONCURRENCY;

pub async fn nodes(api: &Api, labels: Option<&str>, notes: &mut Vec<String>) -> Result<Vec<Node>> {
    let selector = Selector { labels: labels.unwrap_or_default().to_owned(), ..Selector::default() };
    let shown = quoted(&selector.labels);
    let mut nodes = Vec::new();
    let listed =
        api.list(path::NODES, &selector, |node| nodes.push(node)).await.map_err(|error| match error.code() {
            Some(http::StatusCode::BAD_REQUEST) if labels.is_some() => {
                Error::input(format!("--selector {shown}: {error}"))
            }
            _ => Error::runtime(format!("cannot list the nodes at {}: {error}", api.server())),
        })?;
    notes.extend(Unreadable::note(&listed.unreadable, "node"));
    if nodes.is_empty() && listed.unreadable.is_empty() && labels.is_some() {
        return Err(Error::input(format!("no node matches {shown}; see kubectl get nodes --show-labels")));
    }
    Ok(nodes)
}

/// Only a real kubelet that is heartbeating can serve `/configz`. A request for any other node would time out.
fn serves_configz(node: &Node) -> bool {
    let is_alive = node.condition("Ready").is_some_and(|ready| ready.status != "Unknown");
    is_alive && node.kubelet_version().is_some() && node.has_kubelet_port()
}

/// Reads each kubelet's `/configz` into `configs`, by node name. Returns a note if any request failed.
pub async fn kubelet_configs(api: &Api, nodes: &[Node], configs: &mut HashMap<String, Tree>) -> Option<String> {
    let api = api.within(CONFIGZ_REQUEST_TIMEOUT);
    let names: Vec<&String> = nodes
        .iter()
        .filter(|node| Platform::of(node) == Platform::Linux && serves_configz(node))
        .map(|node| &node.metadata.name)
        .collect();
    let mut responses =
        stream::iter(&names).map(async |name| (*name, configz(&api, name).await)).buffer_unordered(CONFIGZ_CONCURRENCY);
    let mut first_failure = None;
    let collect = async {
        let mut failures = 0;
        while let Some((name, response)) = responses.next().await {
            match response {
                Ok(fields) => drop(configs.insert(name.clone(), fields)),
                Err(error) => {
                    let hint = if error.is_forbidden() { "; this needs permission to get nodes/proxy" } else { "" };
                    first_failure.get_or_insert(format!("{name}: {error}{hint}"));
                    failures += 1;
                }
            }
            if failures >= CONFIGZ_MAX_FAILURES && configs.is_empty() {
                break;
            }
        }
    };
    let timed_out = tokio::time::timeout(CONFIGZ_TOTAL_TIMEOUT, collect).await.is_err();
    let why =
        if timed_out { format!("timed out after {}", duration::format(CONFIGZ_TOTAL_TIMEOUT)) } else { first_failure? };
    Some(format!("/configz was not read from {} ({why}).", counted(names.len() - configs.len(), "kubelet")))
}

async fn configz(api: &Api, name: &str) -> Result<Tree, ApiError> {
    let body: Box<RawValue> = api.get_with_retries(&format!("{}/proxy/configz", path::node(name))).await?;
    let trees = Document::from_bytes("/configz", body.get()).and_then(|document| document.trees()).unwrap_or_default();
    let fields = trees.first().and_then(|tree| tree.get("kubeletconfig")).filter(|fields| fields.is_map());
    fields.cloned().ok_or_else(|| ApiError::Decode("it holds no kubeletconfig".to_owned()))
}

/// The sum of the requests of the pods on each node, by node name.
pub async fn pod_requests(
    api: &Api,
    versions: &HashMap<String, KubernetesVersion>,
    notes: &mut Vec<String>,
) -> Result<HashMap<String, Resources>, ApiError> {
    let mut by_node: HashMap<String, Resources> = HashMap::new();
    let active = Selector::fields("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed");
    let add = |pod: Pod| {
        let mut requests = pod.requests(versions.get(&pod.spec.node_name).copied().unwrap_or_default());
        requests.insert(PODS.to_owned(), Quantity::count(1));
        add_to(by_node.entry(pod.spec.node_name).or_default(), &requests);
    };
    notes.extend(Unreadable::note(&api.list(path::PODS, &active, add).await?.unreadable, "pod"));
    Ok(by_node)
}
