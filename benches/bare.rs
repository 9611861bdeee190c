//! The yardstick: a client that makes the calls, and does nothing else.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, LEASES, NODES};

pub const PODS: &str = "/api/v1/namespaces/default/pods";
const AT_ONCE: usize = 32;

#[derive(Deserialize)]
struct Reply {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    uid: String,
    r#continue: String,
}

fn call(cluster: &Cluster, method: &str, path: &str, body: &str) -> String {
    let reply = cluster.request(method, path, "application/json", body).unwrap();
    assert!(reply.status < 300, "{method} {path}: {}", reply.body);
    reply.body
}

fn metadata(reply: &str) -> Metadata {
    serde_json::from_str::<Reply>(reply).unwrap().metadata
}

pub fn for_each(count: usize, work: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < count);
    std::thread::scope(|scope| {
        (0..AT_ONCE).for_each(|_| drop(scope.spawn(|| std::iter::from_fn(take).for_each(&work))))
    });
}

/// Makes `count` copies of the Node `sim-0` and its Lease, as another cluster stores them.
pub fn register(cluster: &Cluster, node: &Value, lease: &Value, count: usize) {
    let owner = node["metadata"]["uid"].as_str().unwrap();
    let [node, lease] = [node, lease].map(|stored| {
        let mut fresh = stored.clone();
        let by_the_server = ["uid", "resourceVersion", "creationTimestamp", "managedFields"];
        fresh["metadata"].as_object_mut().unwrap().retain(|key, _| !by_the_server.contains(&key.as_str()));
        fresh.to_string()
    });
    for_each(count, |index| {
        let name = format!("sim-{index}");
        let made = metadata(&call(cluster, "POST", NODES, &node.replace("sim-0", &name)));
        call(cluster, "POST", LEASES, &lease.replace("sim-0", &name).replace(owner, &made.uid));
    });
}

/// A small web pod, in one of a hundred workloads.
pub fn pod(index: usize) -> Value {
    let container = json!({
        "name": "web",
        "image": "example.com/web:1",
        "ports": [{"containerPort": 8080}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    });
    let metadata = json!({"name": format!("web-{index}"), "labels": {"app": format!("app-{}", index % 100)}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
}

/// Deals pods out to `sim-0` and the following nodes.
pub fn bind_pods(cluster: &Cluster, pods: usize, nodes: usize) {
    for_each(pods, |index| {
        let mut pod = pod(index);
        pod["spec"]["nodeName"] = json!(format!("sim-{}", index % nodes));
        call(cluster, "POST", PODS, &pod.to_string());
    });
}

/// Reads a collection and keeps none of it. A page size of 0 asks for it whole.
pub fn list(cluster: &Cluster, collection: &str, page: usize) {
    let mut token = String::new();
    loop {
        let reply = call(cluster, "GET", &format!("{collection}?limit={page}&continue={token}"), "");
        // The list's own metadata comes first, so its items need not be parsed.
        token = metadata(&format!("{}}}", reply.split_once(",\"items\":").unwrap().0)).r#continue;
        if token.is_empty() {
            return;
        }
    }
}
