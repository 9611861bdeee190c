//! Workloads come up, finish and go.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{Yard, is_ready};
use crate::support::cluster::condition;
use crate::support::eventually;

fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

#[test]
fn workloads_roll_out_and_a_service_gets_their_addresses() {
    let yard = Yard::new();
    let (cluster, node) = (yard.cluster, yard.node(&[]));
    let helpers =
        json!([{"name": "setup", "image": "none"}, {"name": "proxy", "image": "none", "restartPolicy": "Always"}]);
    yard.add_workload("deployments", "web", json!({"replicas": 3}), json!({"spec": {"initContainers": helpers}}));
    yard.add_workload("daemonsets", "logs", json!({}), json!({}));
    yard.add_workload("statefulsets", "db", json!({"replicas": 2, "serviceName": "db"}), json!({}));
    cluster.create(
        &yard.path("services"),
        json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}}),
    );
    yard.wait_for_nodes("logs", &[&node]);
    yard.wait_for_nodes("db", &[&node, &node]);
    cluster.kubectl(["-n", &yard.namespace, "set", "image", "deployment/web", "app=newer"]).exits(0);
    cluster.kubectl(["-n", &yard.namespace, "rollout", "status", "deployment/web", "--timeout=120s"]).exits(0);

    let pods =
        eventually("the old pods to go", || Some(cluster.list(&yard.path("pods"))).filter(|pods| pods.len() == 6));
    let address = |text: &Value| text.as_str().unwrap().parse::<IpAddr>().unwrap();
    let addresses: BTreeSet<IpAddr> = pods.iter().map(|pod| address(&pod["status"]["podIP"])).collect();
    let range: IpNet = cluster.node(&node.name)["spec"]["podCIDR"].as_str().unwrap().parse().unwrap();
    assert!(addresses.len() == 6 && addresses.iter().all(|address| range.contains(address)), "{addresses:?}");

    let web = pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == "web");
    let web: BTreeSet<IpAddr> = web.map(|pod| address(&pod["status"]["podIP"])).collect();
    eventually("the Service's endpoints", || {
        let slices = cluster.list(&format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", yard.namespace));
        let endpoints = slices.iter().flat_map(|slice| slice["endpoints"].as_array().into_iter().flatten());
        let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true);
        ready.map(|endpoint| address(&endpoint["addresses"][0])).collect::<BTreeSet<_>>() == web
    });
    let table =
        cluster.kubectl(["-n", &yard.namespace, "get", "pods", "-l", "app=web", "--no-headers"]).exits(0).stdout;
    assert!(table.lines().all(|row| row.split_whitespace().skip(1).take(3).eq(["2/2", "Running", "0"])), "{table}");
}

#[test]
fn jobs_complete_or_fail_as_annotated() {
    let yard = Yard::new();
    let _node = yard.node(&[]);
    let job = |name: &str, policy: &str, annotations: Value| {
        let template = json!({"metadata": {"annotations": annotations}, "spec": {"restartPolicy": policy}});
        yard.add_workload("jobs", name, json!({"backoffLimit": 0, "completions": 2, "parallelism": 2}), template)
    };
    let failing = json!({"nodeling/exit-code": "7", "nodeling/run-time": "100ms"});
    let jobs = [
        (job("plain", "Never", json!({})), "Complete"),
        (job("broken", "Never", failing.clone()), "Failed"),
        (job("retrying", "OnFailure", failing), "Failed"),
    ];
    for (path, outcome) in jobs {
        eventually(&format!("{path} to be {outcome}"), || {
            condition(&yard.cluster.get(&path), outcome)["status"] == "True"
        });
    }
    let broken = Value::from(yard.cluster.list(&yard.path("pods?labelSelector=app%3Dbroken")));
    assert!(broken.to_string().contains(r#""exitCode":7"#), "{broken}");
}

#[test]
fn annotations_and_gates_steer_a_living_pod() {
    let yard = Yard::new();
    let _node = yard.node(&[]);
    let waiting_for = |reason: &'static str| {
        move |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == reason
    };
    yard.add_pod("slow", annotated(json!({"nodeling/start-delay": "1h", "nodeling/memory-usage": "lots"})));
    yard.add_pod("crashing", annotated(json!({"nodeling/run-time": "0s", "nodeling/exit-code": "1"})));
    yard.add_pod("gated", json!({"spec": {"readinessGates": [{"conditionType": "example.com/balancer"}]}}));

    yard.wait_for("slow", "creating", waiting_for("ContainerCreating"));
    assert!(yard.event("slow", "InvalidAnnotation").contains("nodeling/memory-usage is ignored: \"lots\""));
    yard.cluster.patch(&yard.path("pods/slow"), annotated(json!({"nodeling/start-delay": null})));
    yard.runs("slow");
    assert_eq!(yard.event("slow", "Started"), "Started container app");
    yard.wait_for("crashing", "backing off", waiting_for("CrashLoopBackOff"));

    assert!(!is_ready(&yard.wait_for("gated", "Running", |pod| pod["status"]["phase"] == "Running")));
    let open = json!({"status": {"conditions": [{"type": "example.com/balancer", "status": "True"}]}}).to_string();
    yard.cluster
        .request("PATCH", &yard.path("pods/gated/status"), "application/strategic-merge-patch+json", &open)
        .unwrap();
    assert_eq!(condition(&yard.wait_for("gated", "ready", is_ready), "Ready")["reason"], Value::Null);

    yard.cluster.delete(&yard.path("pods"));
    eventually("every pod to go", || yard.cluster.list(&yard.path("pods")).is_empty());
}

#[test]
fn a_restart_disturbs_no_pod() {
    let yard = Yard::new();
    let mut node = yard.node(&[]);
    for name in ["kept", "deleted"] {
        yard.add_pod(name, json!({}));
        yard.runs(name);
    }
    let before = yard.pod("kept");
    node.process.stop(Signal::SIGKILL);
    yard.cluster.delete(&yard.path("pods/deleted"));
    yard.add_pod("new", json!({"spec": {"nodeName": node.name}}));
    node.process = node.agent.start();
    yard.is_gone("deleted");
    yard.runs("new");
    assert_eq!(yard.pod("kept"), before);
    assert_ne!(yard.pod("new")["status"]["podIP"], before["status"]["podIP"]);
}

#[test]
fn without_a_runtime_a_pod_stays_pending_and_another_runtimes_is_left_alone() {
    let yard = Yard::new();
    let node = yard.node(&["--runtime=none"]);
    for name in ["real", "stray"] {
        yard.add_pod(name, json!({"spec": {"nodeName": node.name}}));
    }
    let container = json!({"name": "app", "image": "none", "imageID": "", "containerID": "containerd://1", "ready": true, "restartCount": 0});
    yard.cluster.patch(
        &yard.path("pods/real/status"),
        json!({"status": {"phase": "Running", "containerStatuses": [container]}}),
    );
    assert!(yard.event("stray", "NoContainerRuntime").contains("--runtime simulated"));
    assert_eq!(yard.pod("stray")["status"]["phase"], "Pending");

    yard.cluster.delete(&yard.path("pods/real"));
    let terminating = yard.pod("real");
    yard.cluster.delete(&yard.path("pods/stray"));
    yard.is_gone("stray");
    assert!(terminating.is_object() && yard.pod("real") == terminating);
}
