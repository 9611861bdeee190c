//! `--adopt`.

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;
use crate::support::cluster::{LEASES, condition};

/// As an autoscaler makes it: a copy of a real Node.
fn node(name: &str, group: &str) -> Value {
    json!({
        "metadata": {"name": name, "labels": {"group": group, "kubernetes.io/arch": "arm64", "kubernetes.io/hostname": "template"}},
        "spec": {"taints": [{"key": "theirs", "effect": "NoSchedule"}]},
        "status": {
            "capacity": {"cpu": "8", "memory": "32Gi", "pods": "58", "example.com/gpu": "2"},
            "allocatable": {"cpu": "7910m", "memory": "30Gi", "pods": "58", "example.com/gpu": "1"},
            "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}, {"type": "Hostname", "address": "real.test"}],
            "nodeInfo": {"kubeletVersion": "v1.29.7-eks-1", "containerRuntimeVersion": "containerd://1.7.0"},
        },
    })
}

#[test]
fn matching_nodes_come_to_life_as_they_are_stated_and_are_never_deleted() {
    let (cluster, group) = (&Cluster::bare(), "a");
    let [early, late, unselected] = ["early", "late", "unselected"];
    let stated = cluster.create(NODES, node(early, group));
    cluster.create(NODES, node(unselected, "other"));
    let pods = format!("/api/v1/namespaces/{}/pods", cluster.namespace());
    let spec = json!({"nodeName": late, "containers": [{"name": "app", "image": "none"}]});
    cluster.create(&pods, json!({"metadata": {"name": "waiting"}, "spec": spec}));
    // The unselected Node looks like a kubelet's.
    let adopt = || start(fleet(cluster, &["--adopt", &format!("group in ({group})"), "--allow-real-cluster"]));
    let mut first = adopt();
    assert!(first.stdout().starts_with("1 node Ready in "), "{}", first.stdout());
    let adopted = cluster.node(early);
    for pointer in ["/status/capacity", "/status/allocatable", "/metadata/labels/kubernetes.io~1arch", "/spec/taints/0"]
    {
        assert_eq!(adopted.pointer(pointer), stated.pointer(pointer), "{pointer}");
    }
    let addresses = adopted["status"]["addresses"].as_array().unwrap();
    assert!(matches!(&texts(addresses, "/address")[..], [only] if only.starts_with("127.")), "{addresses:?}");
    assert!(adopted["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap().starts_with("v1.29.7+nodeling."));

    cluster.create(NODES, node(late, group));
    eventually("the pod that came before its Node", || {
        cluster.get(&format!("{pods}/waiting"))["status"]["phase"] == "Running"
    });
    let hostname = |name| cluster.node(name)["metadata"]["labels"]["kubernetes.io/hostname"].clone();
    assert_eq!([hostname(early), hostname(late)], ["template", late]);
    cluster.delete(&format!("{NODES}/{late}"));

    first.stop(Signal::SIGKILL);
    let instance = || cluster.lease(early)["metadata"]["annotations"]["nodeling/instance"].clone();
    let (before, mut second) = (instance(), adopt());
    assert_ne!(instance(), before);
    assert!(!second.stop(Signal::SIGINT).exits(0).stdout.contains("Removed"));
    assert_eq!(cluster.node(early)["status"]["addresses"], adopted["status"]["addresses"]);
    assert!(cluster.node(late).is_null() && cluster.lease(unselected).is_null());
}

#[test]
fn a_node_that_a_kubelet_has_run_is_left_alone_however_stale() {
    let cluster = Cluster::bare();
    cluster.create(&format!("{NODES}?fieldManager=kubelet"), node("written", "a"));
    let owner = cluster.create(NODES, node("leased", "a"))["metadata"]["uid"].clone();
    let metadata = json!({"name": "leased", "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "leased", "uid": owner}]});
    let spec = json!({"holderIdentity": "leased", "renewTime": "2020-01-01T00:00:00.000000Z"});
    cluster.create(LEASES, json!({"metadata": metadata, "spec": spec}));
    cluster.create(NODES, node("returning", "a"));
    fleet(&cluster, &["--adopt=group=a"]).outcome().exits(2).says("real kubelets (written)");
    fleet(&cluster, &["--adopt=group=a", "--max-pods=5"]).outcome().exits(2).says("--max-pods describes a pool");
    fleet(&cluster, &["--adopt=group a"]).outcome().exits(2).says("--adopt: \"group a\" is not a label selector");

    let process = start(fleet(&cluster, &["--adopt=group=a", "--allow-real-cluster"]));
    assert_eq!(condition(&cluster.node("returning"), "Ready")["status"], "True");
    let info = json!({"status": {"nodeInfo": {"kubeletVersion": "v1.29.7-eks-1"}}});
    cluster.patch(&format!("{NODES}/returning/status?fieldManager=kubelet"), info);
    for name in ["written", "leased", "returning"] {
        process.wait_for_log(&format!("the Node {name} is not adopted"));
        assert_eq!(cluster.node(name)["status"]["nodeInfo"]["kubeletVersion"], "v1.29.7-eks-1");
    }
    assert_eq!(cluster.lease("leased")["spec"], spec);
}
