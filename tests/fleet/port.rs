//! The one port that answers the kubelet's API for a fleet.

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;
use crate::support::{text, unique};

#[test]
fn each_node_answers_at_its_own_address_to_those_who_have_the_right() {
    let (cluster, prefix) = (Cluster::shared(), unique("measured"));
    let authority = format!("--client-ca-file={}", text(&cluster.dir().join("ca.crt")));
    let mut process = start(fleet(cluster, &["--nodes=2", "--name-prefix", &prefix, &authority]));
    let (nodes, namespace) = (pool(cluster, &prefix), cluster.namespace());
    let metadata =
        json!({"name": "busy", "annotations": {"nodeling/cpu-usage": "900m", "nodeling/memory-usage": "1Gi"}});
    let app = json!({"name": "app", "image": "none", "resources": {"limits": {"cpu": "500m"}}});
    let pods = format!("/api/v1/namespaces/{namespace}/pods");
    cluster
        .create(&pods, json!({"metadata": metadata, "spec": {"nodeName": format!("{prefix}-1"), "containers": [app]}}));
    eventually("the pod", || cluster.get(&format!("{pods}/busy"))["status"]["phase"] == "Running");

    let get = |kubeconfig: &Path, index: usize, path: &str| {
        let status = &nodes[index]["status"];
        let (address, port) = (
            status["addresses"][0]["address"].as_str().unwrap(),
            &status["daemonEndpoints"]["kubeletEndpoint"]["Port"],
        );
        let server = format!("--server=https://{address}:{port}");
        cluster.kubectl([
            "--kubeconfig",
            &text(kubeconfig),
            &server,
            "--insecure-skip-tls-verify",
            "get",
            "--raw",
            path,
        ])
    };
    let summary = get(cluster.kubeconfig(), 1, "/stats/summary").exits(0).json();
    assert_eq!(summary["node"]["nodeName"], format!("{prefix}-1"));
    assert_eq!(summary["pods"][0]["containers"][0]["cpu"]["usageNanoCores"], 500_000_000);
    assert_eq!(summary["node"]["memory"]["workingSetBytes"], 1 << 30);
    assert_eq!(get(cluster.kubeconfig(), 0, "/stats/summary").exits(0).json()["pods"], json!([]));
    let log = format!("/containerLogs/{namespace}/busy/app");
    assert!(get(cluster.kubeconfig(), 1, &log).exits(0).stdout.contains("is simulated"));
    get(cluster.kubeconfig(), 0, &log).exits(1).says("NotFound");

    cluster.apply(&format!(
        "---\n{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: {prefix}}},
          rules: [{{apiGroups: [''], resources: [nodes/metrics], resourceNames: [{prefix}-1], verbs: [get]}}]}}"
    ));
    cluster.kubectl(["create", "clusterrolebinding", &prefix, "--clusterrole", &prefix, "--user", &prefix]).exits(0);
    let may = ["auth", "can-i", "get", &format!("nodes/{prefix}-1"), "--subresource=metrics", "--as", &prefix];
    eventually("the right", || cluster.kubectl(may).status == 0);
    let scraper = cluster.user_kubeconfig(&prefix, "scrapers").unwrap();
    assert!(
        get(&scraper, 1, "/metrics/nodes/any/metrics/resource")
            .exits(0)
            .stdout
            .contains("container_cpu_usage_seconds_total{container=\"app\"")
    );
    for (index, path) in [(0, "/metrics/resource"), (1, &log), (1, "/apis/metrics.k8s.io/v1beta1/pods")] {
        get(&scraper, index, path).exits(1).says("Forbidden");
    }
    process.stop(Signal::SIGINT).exits(0);
}
