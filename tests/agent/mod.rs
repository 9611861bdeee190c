//! `nodeling run` against real control planes, with a node's rights.

mod as_kubelet;
mod containers;
mod heartbeat;
mod ownership;
mod pressure;
mod registration;
mod reload;

use std::sync::OnceLock;

use serde_json::Value;

use crate::support::cluster::Cluster;

const QUICK_LEASE: &str = "--node-lease-duration=1s";
const GUARD: &str = "nodeling/no-runtime";

/// No controller writes here, so a changed resource version is the agent's doing. It may hold kubelets' Nodes.
fn quiet() -> &'static Cluster {
    static QUIET: OnceLock<Cluster> = OnceLock::new();
    QUIET.get_or_init(Cluster::bare)
}

fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

fn status_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}/status")
}

fn event_reasons(cluster: &Cluster, node: &str) -> Vec<String> {
    let events = cluster.list(&format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.uid={node}"));
    events.iter().map(|event| event["reason"].as_str().unwrap().to_owned()).collect()
}

/// As `key=value:Effect`, without the one that the API server puts on every new Node.
fn taints(node: &Value) -> Vec<String> {
    let all = node["spec"]["taints"].as_array().into_iter().flatten();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    all.filter(|taint| taint["key"] != "node.kubernetes.io/not-ready")
        .map(|taint| format!("{}={}:{}", text(&taint["key"]), text(&taint["value"]), text(&taint["effect"])))
        .collect()
}
