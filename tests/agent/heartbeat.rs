use nix::sys::signal::Signal;
use nodeling::sandbox::{Component, Sandbox};
use serde_json::json;

use super::*;
use crate::support::agent::Agent;
use crate::support::cluster::{LEASES, NODES, has_taint};
use crate::support::eventually;

#[test]
fn an_idle_node_renews_its_lease_and_writes_nothing_else() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed().args([QUICK_LEASE, "--node-status-update-frequency=1s"]);
    let _process = agent.start();
    let node = cluster.node(&agent.name);
    cluster.patch(&format!("{LEASES}/{}", agent.name), json!({"metadata": {"labels": {"theirs": "kept"}}}));
    let leases: Vec<_> = (0..8).map(|_| cluster.wait_for_renewal(&agent.name)).collect();
    assert!(leases.is_sorted_by(|a, b| a["spec"]["renewTime"].as_str() < b["spec"]["renewTime"].as_str()));
    let lease = &leases[7];
    assert_eq!(
        (&lease["spec"]["holderIdentity"], &lease["spec"]["leaseDurationSeconds"]),
        (&json!(agent.name), &json!(1))
    );
    assert_eq!(lease["metadata"]["ownerReferences"][0]["uid"], node["metadata"]["uid"]);
    assert_eq!(lease["metadata"]["labels"]["theirs"], "kept");
    assert_eq!(cluster.node(&agent.name), node);
}

#[test]
fn the_node_turns_unknown_without_it_and_ready_with_it() {
    let quick = ["--node-monitor-grace-period=6s", "--node-monitor-period=500ms"];
    let cluster = Cluster::start(
        quick.into_iter().fold(Sandbox::builder(), |all, flag| all.arg(Component::ControllerManager, flag)),
    );
    let agent = Agent::new(&cluster).replayed().args([QUICK_LEASE]);
    let mut process = agent.start();
    process.stop(Signal::SIGTERM).exits(0);
    assert_eq!(cluster.wait_for_condition(&agent.name, "Ready", "Unknown")["reason"], "NodeStatusUnknown");
    eventually("the taint", || has_taint(&cluster.node(&agent.name), "node.kubernetes.io/unreachable"));
    let _process = agent.start();
    cluster.wait_for_condition(&agent.name, "MemoryPressure", "False");
    eventually("the taint to go", || !has_taint(&cluster.node(&agent.name), "node.kubernetes.io/unreachable"));
}

#[test]
fn unknown_is_corrected_without_waiting_for_a_period() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed().args(["--node-status-update-frequency=1h"]);
    let _process = agent.start();
    let unknown = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    cluster.patch(&status_path(&agent.name), json!({"status": {"conditions": [unknown]}}));
    assert_ne!(
        cluster.wait_for_condition(&agent.name, "Ready", "True")["lastTransitionTime"],
        unknown["lastTransitionTime"]
    );
}

#[test]
fn a_deleted_lease_comes_back_with_its_owner() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed().args([QUICK_LEASE]);
    let _process = agent.start();
    cluster.delete(&format!("{LEASES}/{}", agent.name));
    let lease = cluster.wait_for_renewal(&agent.name);
    assert_eq!(lease["metadata"]["ownerReferences"][0]["uid"], cluster.node(&agent.name)["metadata"]["uid"]);
}

#[test]
fn a_deleted_node_gets_no_lease_and_one_made_anew_is_adopted() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed().args([QUICK_LEASE, "--guard-taint=false"]);
    let clock = Agent::new(cluster).replayed().args([QUICK_LEASE]);
    let (process, _clock) = (agent.start(), clock.start());
    cluster.delete(&node_path(&agent.name));
    process.wait_for_log("was deleted");
    assert_eq!(agent.get("/readyz").0, 503);
    assert_eq!(agent.get("/healthz").0, 200);
    cluster.delete(&format!("{LEASES}/{}", agent.name));
    (0..6).for_each(|_| drop(cluster.wait_for_renewal(&clock.name)));
    assert!(cluster.lease(&agent.name).is_null() && cluster.node(&agent.name).is_null());
    assert_eq!(process.log().matches("was deleted").count(), 1);

    let node = cluster.create(NODES, json!({"metadata": {"name": agent.name}}));
    eventually("readiness", || agent.is_ready());
    assert_eq!(cluster.lease(&agent.name)["metadata"]["ownerReferences"][0]["uid"], node["metadata"]["uid"]);
}

#[test]
fn with_reregister_a_deleted_node_comes_back() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed().args(["--reregister"]);
    let _process = agent.start();
    let first = cluster.node(&agent.name)["metadata"]["uid"].clone();
    cluster.delete(&node_path(&agent.name));
    eventually("a Lease for a new Node", || {
        let owner = &cluster.lease(&agent.name)["metadata"]["ownerReferences"][0]["uid"];
        *owner != first && *owner == cluster.node(&agent.name)["metadata"]["uid"]
    });
    assert!(has_taint(&cluster.node(&agent.name), GUARD));
}
