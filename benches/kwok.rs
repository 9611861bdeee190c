//! `fleet --adopt` beside kwok: the same Nodes and pods, each on a new control plane of the same kind.
//!
//! `KWOK` names kwok's program. Its stages are read from the checkout that holds it, or else from `KWOK_SOURCE`.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::bare;
use crate::measure::{Scores, cores, cpu_seconds, idle, resident, servers, timed};
use crate::support::cluster::{Cluster, LEASES, NODES, condition};
use crate::support::process::{Run, clean, nodeling};

const NODE_COUNT: usize = 5000;
const POD_COUNT: usize = 10_000;
const SETTLE_SECONDS: u64 = 15;
const WINDOW_SECONDS: u64 = 40;
const HOPELESS_SECONDS: u64 = 900;

/// Those that kwokctl uses when Leases are on.
const STAGES: [&str; 5] = [
    "node/fast/node-initialize.yaml",
    "node/heartbeat-with-lease/node-heartbeat-with-lease.yaml",
    "pod/fast/pod-ready.yaml",
    "pod/fast/pod-complete.yaml",
    "pod/fast/pod-delete.yaml",
];

/// Each with the most that it may be of kwok's.
const FIGURES: [(&str, f64); 11] = [
    ("seconds until the nodes are Ready", 1.0),
    ("own CPU seconds until then", 0.5),
    ("MiB with the nodes", 0.25),
    ("own cores with the nodes", 0.5),
    ("the API server's cores with the nodes", 1.0),
    ("the API server's CPU seconds until the nodes are Ready", 1.0),
    ("seconds until the pods are Running", 1.0),
    ("own CPU seconds for the pods", 0.5),
    ("MiB with the pods", 0.25),
    ("own cores with the pods", 0.5),
    ("the API server's cores with the pods", 1.0),
];

fn wait_until(done: impl Fn() -> bool) {
    let is_done = (0..HOPELESS_SECONDS).any(|_| {
        idle(1);
        done()
    });
    assert!(is_done, "this machine is too slow for so large a cluster");
}

/// By the API server's own count of requests, since a list of thousands would slow whichever takes longer.
fn successful(cluster: &Cluster, labels: &[&str]) -> usize {
    let metrics = cluster.request("GET", "/metrics", "", "").unwrap().body;
    let is_counted = |line: &&str| {
        line.starts_with("apiserver_request_total{code=\"20") && labels.iter().all(|it| line.contains(it))
    };
    metrics
        .lines()
        .filter(is_counted)
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as usize)
        .sum()
}

fn measure(mut command: Command) -> [f64; FIGURES.len()] {
    let cluster = Cluster::bare();
    let resources = json!({"cpu": "32", "memory": "256Gi", "pods": "110"});
    bare::for_each(NODE_COUNT, |index| {
        let metadata = json!({"name": format!("sim-{index}"), "labels": {"type": "kwok"}});
        cluster
            .create(NODES, json!({"metadata": metadata, "status": {"capacity": resources, "allocatable": resources}}));
    });
    let [_, server] = servers(&cluster);
    let has_written = |resource: &str, count| {
        successful(&cluster, &[&format!(",resource=\"{resource}\""), "subresource=\"status\""]) >= count
    };
    let (server_before, process) =
        (cpu_seconds(server), cluster.tie(command.arg("--kubeconfig").arg(cluster.kubeconfig())).background());
    let (pid, ready) = (process.pid(), timed(|| wait_until(|| has_written("nodes", NODE_COUNT))));
    let (starting, server_starting) = (cpu_seconds(pid), cpu_seconds(server) - server_before);
    // kwok writes some statuses twice, so its clock stops a little early, in its favour.
    wait_until(|| cluster.list(NODES).iter().all(|node| condition(node, "Ready")["status"] == "True"));
    let hold = || {
        idle(SETTLE_SECONDS);
        let renewals = || successful(&cluster, &["resource=\"leases\"", "verb=\"PUT\""]);
        let (before, [own, server]) = (renewals(), cores([pid, server], || idle(WINDOW_SECONDS)));
        println!("  {:.0} Lease renewals a second", (renewals() - before) as f64 / WINDOW_SECONDS as f64);
        [resident(pid), own, server]
    };
    let with_nodes = hold();
    assert_eq!(cluster.list(LEASES).len(), NODE_COUNT);
    let before = cpu_seconds(pid);
    let running = timed(|| {
        bare::bind_pods(&cluster, POD_COUNT, NODE_COUNT);
        wait_until(|| has_written("pods", POD_COUNT));
    });
    let for_pods = cpu_seconds(pid) - before;
    wait_until(|| cluster.list(&format!("{}?fieldSelector=status.phase!=Running&limit=1", bare::PODS)).is_empty());
    [&[ready, starting][..], &with_nodes, &[server_starting, running, for_pods], &hold()].concat().try_into().unwrap()
}

pub fn run(scores: &mut Scores) {
    let Some(program) = std::env::var_os("KWOK").map(PathBuf::from).filter(|path| path.is_file()) else {
        return scores.missing("kwok: build cmd/kwok of kubernetes-sigs/kwok, and set KWOK to its path");
    };
    let sources = program.ancestors().map(PathBuf::from).chain(std::env::var_os("KWOK_SOURCE").map(PathBuf::from));
    let Some(stages) = sources.map(|source| source.join("kustomize/stage")).find(|stages| stages.is_dir()) else {
        return scores.missing("kwok's stages: set KWOK_SOURCE to its checkout");
    };
    let mut kwok = clean(&program);
    kwok.args(["--manage-nodes-with-label-selector=type=kwok", "--node-lease-duration-seconds=40"]);
    kwok.args(["--node-ip=127.0.0.1", "--cidr=10.128.0.0/10"]);
    kwok.args(STAGES.map(|stage| format!("--config={}", stages.join(stage).display())));
    println!("kwok:");
    let theirs = measure(kwok);
    println!("nodeling:");
    let ours = measure(nodeling(["fleet", "--adopt=type=kwok", "--healthz-port=0"]));
    for (((what, target), ours), theirs) in FIGURES.into_iter().zip(ours).zip(theirs) {
        scores.at_most(&format!("{what}, {ours:.3} over kwok's {theirs:.3}"), ours / theirs, target);
    }
}
