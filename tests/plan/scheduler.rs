//! The closed loop: plan, run the emitted fleet, and have the real scheduler place the predicted pods and no more.

use std::collections::BTreeSet;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

use super::plan;
use crate::support::cluster::{Cluster, NODES, condition};
use crate::support::eventually;
use crate::support::process::{Process, Run, nodeling};

const CASES: u64 = 30;
const PROFILES: [&str; 10] =
    ["gke", "eks", "bottlerocket", "aks", "aks-legacy", "openshift", "openshift-auto", "kubeadm", "k3s", "tiered"];
const TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
/// What each case is built to run out of, in turn.
const LIMITS: [&str; 9] = [
    "cpu",
    "memory",
    "pods",
    "nvidia.com/gpu",
    "memory",
    "ephemeral-storage",
    "pod-cidr",
    "host-port",
    "anti-affinity",
];

struct Case {
    /// Of its instance type and its workload.
    name: String,
    flags: String,
    pod: Value,
    daemon_set: Option<Value>,
    replicas: u64,
}

impl Case {
    fn seeded(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (name, profile) = (format!("case-{seed}x"), PROFILES[seed as usize % PROFILES.len()]);
        let cpus = random.choice([2, 4, 6, 16, 48]).unwrap();
        let gibibytes = cpus * random.u64(2..=8);
        let mut flags = format!("--profile {profile} --instance name={name},cpu={cpus},memory={gibibytes}Gi");
        let mut spec = json!({"nodeSelector": {TYPE_LABEL: name}, "containers": [{"name": "main", "image": "none"}]});
        let mut daemon = json!({"metadata": {"labels": {"daemon": name}}, "spec": spec});
        let mut requests =
            json!({"cpu": format!("{}m", random.u64(1..40)), "memory": format!("{}M", random.u64(1..50))});
        match LIMITS[seed as usize % LIMITS.len()] {
            "cpu" => requests["cpu"] = format!("{}m", cpus * random.u64(70..400)).into(),
            "memory" => requests["memory"] = format!("{}Ki", gibibytes * random.u64(70_000..400_000)).into(),
            "pods" => flags += &format!(",pods={}", random.u64(4..12)),
            "nvidia.com/gpu" => {
                flags += &format!(",gpu={}", random.u64(2..9));
                spec["containers"][0]["resources"]["limits"] = json!({"nvidia.com/gpu": random.u64(1..3)});
            }
            "ephemeral-storage" => {
                flags += ",disk=200Gi";
                requests["ephemeral-storage"] = format!("{}G", random.u64(15..60)).into();
            }
            "pod-cidr" => flags += " --node-cidr-mask-size 29",
            "host-port" => spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 8080}]),
            _ => {
                let term =
                    json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": name}}});
                spec["affinity"] =
                    json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
            }
        }
        spec["containers"][0]["resources"]["requests"] = requests;
        if random.bool() {
            let limits = json!({"cpu": "15m", "memory": "20Mi"});
            spec["initContainers"] =
                json!([{"name": "side", "image": "none", "restartPolicy": "Always", "resources": {"limits": limits}}]);
        }
        if random.u8(..4) == 0 {
            flags += " --system-reserved cpu=150m,memory=123Mi --eviction-hard memory.available<3%";
        }
        daemon["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "120m", "memory": "300Mi"}});
        let daemon_set = json!({
            "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name},
            "spec": {"selector": {"matchLabels": {"daemon": name}}, "template": daemon},
        });
        let metadata = json!({"generateName": format!("{name}-"), "labels": {"app": name}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        Self { name, flags, pod, daemon_set: random.bool().then_some(daemon_set), replicas: random.u64(2..12) }
    }

    /// The plan's only option, and its fleet, running.
    fn start(&self, cluster: &Cluster, dir: &Path) -> (Value, Process) {
        let file = dir.join(&self.name);
        let manifests: Vec<&Value> = self.daemon_set.iter().chain([&self.pod]).collect();
        let mut command = plan(&format!("{} -f - --replicas {} -o json", self.flags, self.replicas));
        command.arg("--emit-fleet").arg(&file);
        let option = command.input(json!(manifests).to_string()).outcome().exits(0).json()["options"][0].take();
        let mut fleet = nodeling(["fleet", "--guard-taint=false", "--healthz-port=0", "--kubeconfig"]);
        (option, fleet.arg(cluster.kubeconfig()).arg("--file").arg(file).background())
    }
}

#[test]
fn the_real_scheduler_places_the_predicted_pods_and_not_one_more() {
    let (cluster, dir) = (Cluster::start(nodeling::sandbox::Sandbox::builder()), tempfile::tempdir().unwrap());
    let namespace = cluster.namespace();
    let pods_path = format!("/api/v1/namespaces/{namespace}/pods");
    let pods = |label: &str, case: &Case| cluster.list(&format!("{pods_path}?labelSelector={label}={}", case.name));
    let is_bound = |pod: &Value| pod["spec"]["nodeName"].is_string();
    let figure = |option: &Value, key: &str| option[key].as_u64().unwrap() as usize;

    let cases: Vec<Case> = (0..CASES).map(Case::seeded).collect();
    let running: Vec<(Value, Process)> = cases.iter().map(|case| case.start(&cluster, dir.path())).collect();
    let limits: BTreeSet<&str> = running.iter().map(|(option, _)| option["limitedBy"].as_str().unwrap()).collect();
    assert_eq!(limits, LIMITS.into());

    for (case, (option, _)) in cases.iter().zip(&running) {
        let nodes = eventually(&format!("the nodes of {}", case.name), || {
            let nodes = cluster.list(&format!("{NODES}?labelSelector={TYPE_LABEL}={}", case.name));
            let open = nodes.iter().filter(|node| node["spec"]["taints"].is_null()).count();
            (open == figure(option, "nodes")).then_some(nodes)
        });
        assert_eq!(nodes[0]["status"]["allocatable"]["cpu"], option["allocatable"]["cpu"], "{}", case.flags);
        if let Some(daemon_set) = &case.daemon_set {
            cluster.create(&format!("/apis/apps/v1/namespaces/{namespace}/daemonsets"), daemon_set.clone());
        }
    }
    for (case, (option, _)) in cases.iter().zip(&running) {
        let (nodes, each) = (figure(option, "nodes"), figure(option, "podsPerNode"));
        assert!((nodes - 1) * each < case.replicas as usize && case.replicas as usize <= nodes * each, "{option}");
        let daemons = if case.daemon_set.is_some() { nodes } else { 0 };
        eventually("the DaemonSet's pods", || {
            pods("daemon", case).iter().filter(|pod| is_bound(pod)).count() == daemons
        });
        (0..=nodes * each).for_each(|_| drop(cluster.create(&pods_path, case.pod.clone())));
    }
    for (case, (option, _)) in cases.iter().zip(&running) {
        let predicted = figure(option, "nodes") * figure(option, "podsPerNode");
        // A pod can be refused at first only because the scheduler has yet to hear of a node.
        let placed = eventually(&format!("{predicted} pods of {} with {}", case.name, case.flags), || {
            let (bound, waiting): (Vec<Value>, Vec<Value>) = pods("app", case).into_iter().partition(is_bound);
            let is_settled = waiting.iter().all(|pod| condition(pod, "PodScheduled")["reason"] == "Unschedulable");
            (is_settled && bound.len() >= predicted).then_some(bound.len())
        });
        assert_eq!(placed, predicted, "{} with {}", case.name, case.flags);
    }
}
