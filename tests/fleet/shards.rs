use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;
use crate::support::{repo, text};

/// The manifest's own fleet file and service account, and a pod from its StatefulSet.
#[test]
fn two_shards_share_a_cluster_with_the_manifests_rights() {
    let cluster = Cluster::bare();
    cluster.kubectl(["apply", "-f", &repo("deploy/fleet.yaml")]).exits(0);
    let token = cluster.kubectl(["create", "token", "fleet", "-n", "nodeling"]).exits(0).stdout;
    let mut config = cluster.kubectl(["config", "view", "--raw", "--flatten", "-o", "json"]).json();
    std::fs::write(cluster.dir().join("token"), format!("{}\n", token.trim())).unwrap();
    config["users"][0]["user"] = json!({"tokenFile": "token"});
    let (kubeconfig, file) = (cluster.dir().join("account"), cluster.dir().join("fleet.toml"));
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    let pools = cluster.get("/api/v1/namespaces/nodeling/configmaps/fleet")["data"]["fleet.toml"].clone();
    std::fs::write(&file, pools.as_str().unwrap()).unwrap();
    let set = cluster.get("/apis/apps/v1/namespaces/nodeling/statefulsets/fleet");
    let shard = |index: usize| {
        let given = set["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap().iter().skip(1);
        let here = |word: &Value| {
            let word = word.as_str().unwrap().replace("$(SHARD)", &index.to_string());
            word.replace("/etc/nodeling/fleet.toml", &text(&file)).replace("0.0.0.0", "127.0.0.1")
        };
        let mut command = fleet_as(&cluster, &kubeconfig, &["--node-lease-duration=8s"]);
        command.args(given.map(here));
        command
    };
    let mut shards = [0, 1].map(|index| shard(index).background());
    shards.iter_mut().for_each(|shard| wait_for_summaries(shard, 1));
    let nodes = pool(&cluster, "sim");
    assert_eq!(BTreeSet::from_iter(texts(&nodes, "/status/addresses/0/address")).len(), 100);
    let holder = |node| cluster.wait_for_renewal(node)["metadata"]["annotations"]["nodeling/instance"].clone();
    assert_ne!(holder("sim-0"), holder("sim-1"));

    let pods = format!("/api/v1/namespaces/{}/pods", cluster.namespace());
    let spec = json!({"nodeName": "sim-1", "containers": [{"name": "main", "image": "none"}]});
    cluster.create(&pods, json!({"metadata": {"name": "a"}, "spec": spec}));
    eventually("the pod to run", || cluster.get(&format!("{pods}/a"))["status"]["phase"] == "Running");
    cluster.delete(&format!("{pods}/a"));
    eventually("the pod to go", || cluster.list(&pods).is_empty());

    for shard in &mut shards {
        assert!(!shard.stop(Signal::SIGTERM).exits(0).stderr.contains("forbidden"));
    }
    assert_eq!(pool(&cluster, "sim").len(), 100);
    fleet_as(&cluster, &kubeconfig, &["--delete", "--shard=1/2"]).outcome().exits(0);
    assert!(pool(&cluster, "sim").len() == 50 && cluster.node("sim-1").is_null());
}
