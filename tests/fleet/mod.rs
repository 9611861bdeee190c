//! `nodeling fleet` against real control planes.

mod adoption;
mod behaviour;
mod blocking;
mod faults;
mod life;
mod outages;
mod port;
mod refusals;
mod shards;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::cluster::{Cluster, NODES};
use crate::support::eventually;
use crate::support::process::{Process, Run, nodeling};

fn fleet_as(cluster: &Cluster, kubeconfig: &Path, args: &[&str]) -> Command {
    let mut command = nodeling(["fleet", "--healthz-port=0", "--kubeconfig"]);
    cluster.tie(command.arg(kubeconfig).args(args));
    command
}

fn fleet(cluster: &Cluster, args: &[&str]) -> Command {
    fleet_as(cluster, cluster.kubeconfig(), args)
}

#[track_caller]
fn wait_for_summaries(process: &mut Process, count: usize) {
    eventually("the fleet's summary", || {
        assert!(process.is_running(), "the fleet has stopped");
        process.stdout().matches(" Ready in ").count() >= count
    });
}

#[track_caller]
fn start(mut command: Command) -> Process {
    let mut process = command.background();
    wait_for_summaries(&mut process, 1);
    process
}

fn pool(cluster: &Cluster, prefix: &str) -> Vec<Value> {
    cluster.list(&format!("{NODES}?labelSelector=nodeling/pool={prefix}"))
}

fn texts(nodes: &[Value], pointer: &str) -> Vec<String> {
    nodes.iter().map(|node| node.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned()).collect()
}
