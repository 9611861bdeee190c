//! Whose name it is.

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;
use crate::support::agent::Agent;
use crate::support::cluster::NODES;
use crate::support::process::Run;

fn as_a_kubelet() -> Value {
    json!({"nodeInfo": {"kubeletVersion": "v1.29.3"}})
}

#[test]
fn a_kubelets_node_is_refused_untouched_unless_taken_over() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed().args(["--guard-taint=false"]);
    let node = cluster.create(NODES, json!({"metadata": {"name": agent.name}, "status": as_a_kubelet()}));
    agent.command().arg("--check").outcome().exits(3).says("belongs to a kubelet (v1.29.3)");
    agent.command().outcome().exits(3).says("--take-over");
    assert_eq!(cluster.node(&agent.name), node);
    assert!(cluster.lease(&agent.name).is_null() && event_reasons(cluster, &agent.name).is_empty());

    let agent = agent.args(["--take-over"]);
    let mut process = agent.start();
    cluster.patch(&status_path(&agent.name), json!({"status": as_a_kubelet()}));
    process.wait().exits(3).says("belongs to a kubelet");
}

#[test]
fn another_host_is_refused_and_its_own_restart_is_not() {
    let cluster = quiet();
    let first = Agent::new(cluster).replayed().args(["--node-lease-duration=1h"]);
    let mut process = first.start();
    let before = (cluster.node(&first.name), cluster.lease(&first.name));
    let second = Agent::named(cluster, &first.name).replayed().args(["--node-labels=second=yes"]);
    second.command().arg("--check").outcome().exits(3).says("another agent is heartbeating");
    second.command().outcome().exits(3).says("another agent is heartbeating");
    first.command().arg("--healthz-port=0").outcome().exits(3).says("already running");
    first.command().arg("--check").outcome().exits(0);
    assert_eq!((cluster.node(&first.name), cluster.lease(&first.name)), before);
    process.stop(Signal::SIGKILL);
    first.start();
}

#[test]
fn the_agent_that_is_taken_over_from_stops() {
    let cluster = quiet();
    let first = Agent::new(cluster).replayed().args([QUICK_LEASE]);
    let mut process = first.start();
    let second = Agent::named(cluster, &first.name).replayed().args(["--take-over"]);
    let _successor = second.start();
    process.wait().exits(3).says("another agent is heartbeating");
    assert!(second.is_ready());
}

#[test]
fn check_finds_credentials_for_another_name_and_writes_nothing() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed();
    assert!(agent.command().arg("--check").outcome().exits(0).stdout.contains(&agent.name));
    agent.command().args(["--check", "--hostname-override=someone-else"]).outcome().exits(2).says("is for the node");
    let stranger = cluster.user_kubeconfig("stranger", "strangers").unwrap();
    agent.command().args(["--check", "--kubeconfig"]).arg(stranger).outcome().exits(2).says("cannot act as");
    assert!(cluster.node(&agent.name).is_null() && !agent.state_dir().exists());
}
