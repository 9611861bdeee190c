//! `audit --cluster` and `explain` on a large cluster, beside the time that listing it takes.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::bare;
use crate::fleet::Fleet;
use crate::measure::{Scores, idle, median, timed};
use crate::support::cluster::{Cluster, NODES};
use crate::support::process::{Run, nodeling};

const NODE_COUNT: usize = 5000;
const POD_COUNT: usize = 50_000;
const ROUNDS: usize = 5;
/// As kubectl asks.
const PAGE: usize = 500;

pub fn run(scores: &mut Scores) {
    let cluster = Cluster::bare();
    Fleet::start(&cluster, NODE_COUNT).process.stop(Signal::SIGKILL);
    let audit = ["audit", "--cluster", "--no-configz", "--fail-on=never", "-o=json"];
    compare(scores, &cluster, &audit, &[NODES]);

    bare::bind_pods(&cluster, POD_COUNT, NODE_COUNT);
    // With rules that look at every other pod.
    let (mut pod, peers) = (bare::pod(POD_COUNT), json!({"matchLabels": {"app": "app-0"}}));
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": peers}]);
    pod["spec"]["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    pod["spec"]["topologySpreadConstraints"] = json!([{
        "maxSkew": 1,
        "topologyKey": "topology.kubernetes.io/zone",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": peers,
    }]);
    // No controller is there to take the not-ready taint off.
    pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    cluster.create(bare::PODS, pod);
    compare(scores, &cluster, &["explain", &format!("web-{POD_COUNT}"), "-o=json"], &[NODES, "/api/v1/pods"]);
}

fn compare(scores: &mut Scores, cluster: &Cluster, args: &[&str], collections: &[&str]) {
    idle(5);
    let list = |page| timed(|| collections.iter().for_each(|collection| bare::list(cluster, collection, page)));
    let answer = || {
        let mut command = nodeling(args);
        command.arg("--kubeconfig").arg(cluster.kubeconfig());
        command
    };
    assert_eq!(answer().outcome().exits(0).json()["nodes"].as_array().unwrap().len(), NODE_COUNT);
    let rounds: Vec<[f64; 3]> = (0..ROUNDS)
        .map(|_| [timed(|| assert!(answer().output().unwrap().status.success())), list(PAGE), list(0)])
        .collect();
    let [ours, paged, whole] = [0, 1, 2].map(|column| median(rounds.iter().map(|round| round[column]).collect()));
    println!("{}: {ours:.2} s; listing takes {paged:.2} s in pages and {whole:.2} s whole", args[0]);
    scores.at_most(&format!("{}, over the quicker listing", args[0]), ours / paged.min(whole), 2.0);
}
