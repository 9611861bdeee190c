use serde_json::json;

use super::*;

#[test]
fn it_stops_before_the_first_node_and_says_why() {
    let cluster = Cluster::bare();
    let refused = |mut command: Command, cause: &str| {
        command.outcome().exits(2).says(cause);
        assert_eq!(pool(&cluster, "sim"), Vec::<Value>::new());
    };
    refused(fleet(&cluster, &["--nodes=3", "--capacity=cpu=1", "--kube-reserved=cpu=2"]), "lower the reservations");
    refused(fleet(&cluster, &["--nodes=3", "--capacity=memroy=1Gi"]), "did you mean memory?");
    refused(fleet(&cluster, &["--nodes=-3"]), "--nodes: \"-3\"");
    refused(fleet(&cluster, &["--nodes=3", "--shard=2/2"]), "is not a shard");
    refused(fleet(&cluster, &["--nodes=3", "--address-range=192.0.2.0/30"]), "no room");
    refused(fleet_as(&cluster, &cluster.node_kubeconfig("sim-0").unwrap(), &["--nodes=3"]), "delete nodes");
    let mut unnamed = nodeling(["fleet", "--nodes=3"]);
    unnamed.env("KUBECONFIG", cluster.kubeconfig());
    refused(unnamed, "no cluster is named");

    let theirs = cluster.create(NODES, json!({"metadata": {"name": "sim-2"}}));
    refused(fleet(&cluster, &["--nodes=3"]), "no fleet made (sim-2)");
    fleet(&cluster, &["--delete"]).outcome().exits(0);
    assert_eq!(cluster.node("sim-2"), theirs);

    let kubelet = json!({"nodeInfo": {"kubeletVersion": "v1.29.3"}});
    cluster.create(NODES, json!({"metadata": {"name": "real"}, "status": kubelet}));
    refused(fleet(&cluster, &["--nodes=2"]), "real kubelets (real)");
    let _process = start(fleet(&cluster, &["--nodes=2", "--allow-real-cluster"]));
    assert_eq!(pool(&cluster, "sim").len(), 2);
}

#[test]
fn a_node_that_ran_real_containers_counts_as_a_kubelet_s() {
    let cluster = Cluster::bare();
    let info = json!({"kubeletVersion": "v1.34.0+nodeling.0.2.0", "containerRuntimeVersion": "containerd://1.6.20"});
    let metadata = json!({"name": "sim-0", "labels": {nodeling_agent::fleet_file::POOL_LABEL: "sim"}});
    let real = cluster.create(NODES, json!({"metadata": metadata, "status": {"nodeInfo": info}}));
    fleet(&cluster, &["--nodes=1", "--name-prefix=other"]).outcome().exits(2).says("real kubelets (sim-0)");
    fleet(&cluster, &["--nodes=1", "--allow-real-cluster"]).outcome().exits(2).says("no fleet made (sim-0)");
    fleet(&cluster, &["--delete", "--allow-real-cluster"]).outcome().exits(0);
    assert_eq!(cluster.node("sim-0"), real);
}
