//! Where the scheduler puts pods, and what moves them.

use nix::sys::signal::Signal;
use nodeling::sandbox::{Component, Sandbox};
use serde_json::{Value, json};

use super::{Yard, requesting};
use crate::support::cluster::Cluster;
use crate::support::eventually;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[test]
fn labels_steer_selectors_and_affinity() {
    let yard = Yard::new();
    let (gpu, plain) = (yard.node(&["--node-labels=hardware=local_gpu"]), yard.node(&[]));
    let affinity = |operator: &str| {
        let term = json!({"matchExpressions": [{"key": "hardware", "operator": operator, "values": ["local_gpu"]}]});
        json!({"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}})
    };
    yard.add_pod("selects", json!({"spec": {"nodeSelector": {"hardware": "local_gpu"}}}));
    yard.add_pod("finds-none", json!({"spec": {"nodeSelector": {"hardware": "tpu"}}}));
    yard.add_pod("seeks", affinity("In"));
    yard.add_pod("avoids", affinity("NotIn"));
    assert_eq!(["selects", "seeks", "avoids"].map(|pod| yard.runs(pod)), [&*gpu.name, &gpu.name, &plain.name]);
    yard.is_unschedulable("finds-none", "node affinity/selector");
}

#[test]
fn anti_affinity_spreads_replicas() {
    let yard = Yard::new();
    let (first, second) = (yard.node(&[]), yard.node(&[]));
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}});
    let apart = json!({"spec": {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}});
    yard.add_workload("deployments", "web", json!({"replicas": 3}), apart);
    yard.wait_for_nodes("web", &[&first, &second]);
    eventually("the third replica to be refused", || {
        Value::from(yard.cluster.list(&yard.path("pods"))).to_string().contains("anti-affinity rules")
    });
    let third = yard.node(&[]);
    yard.wait_for_nodes("web", &[&first, &second, &third]);
}

#[test]
fn no_schedule_needs_a_toleration_and_no_execute_removes_a_running_pod() {
    let yard = Yard::new();
    let node = yard.node(&["--register-with-taints=size=large:NoSchedule"]);
    let size = json!({"key": "size", "value": "large", "effect": "NoSchedule"});
    yard.add_pod("plain", json!({}));
    yard.add_pod("tolerant", json!({"spec": {"tolerations": [size]}}));
    yard.add_pod("hardy", json!({"spec": {"tolerations": [size, {"key": "repair", "operator": "Exists"}]}}));
    yard.add_pod("placed", json!({"spec": {"nodeName": node.name}}));
    assert!(["tolerant", "hardy", "placed"].iter().all(|pod| yard.runs(pod) == node.name));
    yard.is_unschedulable("plain", "untolerated taint");

    yard.cluster.kubectl(["taint", "node", &node.name, "repair=now:NoExecute"]).exits(0);
    yard.is_gone("tolerant");
    yard.is_gone("placed");
    assert_eq!(yard.nodes_of("hardy"), [node.name]);
}

#[test]
fn cordon_drain_and_uncordon() {
    let yard = Yard::new();
    let first = yard.node(&[]);
    yard.add_workload("deployments", "web", json!({"replicas": 2}), json!({}));
    yard.wait_for_nodes("web", &[&first, &first]);
    let second = yard.node(&[]);
    let kubectl = |words: &[&str]| drop(yard.cluster.kubectl(words).exits(0));

    kubectl(&["drain", &first.name, "--timeout=120s"]);
    yard.wait_for_nodes("web", &[&second, &second]);
    yard.add_pod("waits", json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": first.name}}}));
    yard.add_pod("placed", json!({"spec": {"nodeName": first.name}}));
    yard.is_unschedulable("waits", "unschedulable");
    assert_eq!(yard.runs("placed"), first.name);
    kubectl(&["uncordon", &first.name]);
    assert_eq!(yard.runs("waits"), first.name);
}

#[test]
fn a_node_fills_exactly_to_allocatable() {
    let yard = Yard::new();
    let node = yard.node(&["--kube-reserved=cpu=130m,memory=1234567891"]);
    let allocatable = &yard.cluster.node(&node.name)["status"]["allocatable"];
    yard.add_pod(
        "all",
        json!({"spec": requesting(json!({"cpu": allocatable["cpu"], "memory": allocatable["memory"]}))}),
    );
    yard.runs("all");
    for (resource, least) in [("cpu", "1m"), ("memory", "1")] {
        let mut pod = json!({"spec": requesting(json!({resource: least}))});
        yard.add_pod(resource, pod.clone());
        yard.is_unschedulable(resource, &format!("Insufficient {resource}"));
        pod["spec"]["nodeName"] = node.name.as_str().into();
        yard.add_pod(&format!("forced-{resource}"), pod);
        assert_eq!(yard.fails(&format!("forced-{resource}")), format!("OutOf{resource}"));
    }
    assert!(yard.event("forced-cpu", "OutOfcpu").ends_with("requested: 1, used: 7870, capacity: 7870"));
    yard.cluster.delete(&yard.path("pods/all"));
    assert_eq!([yard.runs("cpu"), yard.runs("memory")], [&*node.name, &node.name]);
}

#[test]
fn pods_move_off_a_dead_node_and_are_finalised_when_it_returns() {
    let mut builder = Sandbox::builder();
    for flag in ["--node-monitor-grace-period=5s", "--node-monitor-period=500ms", "--node-eviction-rate=10"] {
        builder = builder.arg(Component::ControllerManager, flag);
    }
    let cluster = Cluster::start(builder);
    let yard = Yard::within(&cluster);
    let mut doomed = yard.node(&["--node-lease-duration=4s"]);
    let tolerating = |seconds: u32| {
        let toleration = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
        json!({"spec": {"tolerations": [toleration]}})
    };
    yard.add_workload("deployments", "web", json!({"replicas": 2}), tolerating(0));
    yard.add_pod("patient", tolerating(3600));
    yard.wait_for_nodes("web", &[&doomed, &doomed]);
    yard.runs("patient");
    let survivor = yard.node(&["--node-lease-duration=4s"]);

    doomed.process.stop(Signal::SIGKILL);
    yard.wait_for_nodes("web", &[&survivor, &survivor]);
    yard.wait_for_nodes("patient", &[]);
    doomed.process = doomed.agent.start();
    yard.wait_for_nodes("patient", &[&doomed]);
    eventually("the pods left behind to go", || cluster.list(&yard.path("pods")).len() == 3);
}
