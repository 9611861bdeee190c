use nix::sys::signal::Signal;
use serde_json::json;

use super::*;
use crate::support::cluster::{condition, has_taint};
use crate::support::unique;

fn annotate(cluster: &Cluster, node: &str, fault: Option<&str>) {
    cluster.patch(&format!("{NODES}/{node}"), json!({"metadata": {"annotations": {"nodeling/fault": fault}}}));
}

#[test]
fn each_fault_shows_and_heals() {
    let (cluster, prefix) = (Cluster::shared(), unique("faulty"));
    let mut process = start(fleet(cluster, &["--nodes=6", "--name-prefix", &prefix]));
    let faults = [
        ("memory-pressure", "MemoryPressure", ["True", "False"]),
        ("disk-pressure", "DiskPressure", ["True", "False"]),
        ("pid-pressure", "PIDPressure", ["True", "False"]),
        ("network-unavailable", "NetworkUnavailable", ["True", "False"]),
        ("not-ready", "Ready", ["False", "True"]),
    ];
    for (step, on) in [true, false].into_iter().enumerate() {
        for (index, (fault, kind, statuses)) in faults.into_iter().enumerate() {
            let name = format!("{prefix}-{index}");
            annotate(cluster, &name, on.then_some(fault));
            cluster.wait_for_condition(&name, kind, statuses[step]);
            eventually(fault, || has_taint(&cluster.node(&name), &format!("node.kubernetes.io/{fault}")) == on);
        }
    }
    annotate(cluster, &format!("{prefix}-5"), Some("memory-presure"));
    process.wait_for_log("did you mean memory-pressure?");
    process.stop(Signal::SIGINT).exits(0);
}

#[test]
fn a_silent_node_writes_nothing_until_it_is_healed() {
    let (cluster, prefix) = (Cluster::shared(), unique("silent"));
    let mut process = start(fleet(cluster, &["--nodes=2", "--name-prefix", &prefix, "--node-lease-duration=1s"]));
    let (silent, other) = (format!("{prefix}-0"), format!("{prefix}-1"));
    annotate(cluster, &silent, Some("silence"));
    // One watch carries both, so the first has been seen once the second has.
    annotate(cluster, &other, Some("pid-pressure"));
    cluster.wait_for_condition(&other, "PIDPressure", "True");
    let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    cluster.patch(&format!("{NODES}/{silent}/status"), unknown);
    (0..2).for_each(|_| drop(cluster.wait_for_renewal(&other)));
    let lease = cluster.lease(&silent);
    (0..4).for_each(|_| drop(cluster.wait_for_renewal(&other)));
    assert_eq!(cluster.lease(&silent), lease);
    assert_eq!(condition(&cluster.node(&silent), "Ready")["status"], "Unknown");

    annotate(cluster, &silent, None);
    cluster.wait_for_condition(&silent, "Ready", "True");
    cluster.wait_for_renewal(&silent);
    process.stop(Signal::SIGINT).exits(0);
}

#[test]
fn a_greedy_pod_causes_memory_pressure_and_is_evicted() {
    let (cluster, prefix) = (Cluster::shared(), unique("earned"));
    let args =
        ["--nodes=1", "--name-prefix", &prefix, "--capacity=memory=4Gi", "--eviction-pressure-transition-period=3s"];
    let mut process = start(fleet(cluster, &args));
    let (node, pods) = (format!("{prefix}-0"), format!("/api/v1/namespaces/{}/pods", cluster.namespace()));
    for (name, usage) in [("modest", "1Gi"), ("greedy", "3Gi")] {
        let metadata = json!({"name": name, "annotations": {"nodeling/memory-usage": usage}});
        let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "none"}]});
        cluster.create(&pods, json!({"metadata": metadata, "spec": spec}));
        eventually("the pod to start", || cluster.get(&format!("{pods}/{name}"))["status"]["phase"] != "Pending");
    }
    let events = format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.uid={node}");
    eventually("the pressure's Event", || {
        texts(&cluster.list(&events), "/reason").contains(&"NodeHasInsufficientMemory".to_owned())
    });
    eventually("the eviction", || cluster.get(&format!("{pods}/greedy"))["status"]["reason"] == "Evicted");
    cluster.wait_for_condition(&node, "MemoryPressure", "False");
    assert_eq!(cluster.get(&format!("{pods}/modest"))["status"]["phase"], "Running");
    process.stop(Signal::SIGINT).exits(0);
}
