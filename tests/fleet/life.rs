use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use nodeling::sandbox::Port;
use serde_json::json;

use super::*;
use crate::support::cluster::has_taint;
use crate::support::{http_get, repo, series, text, unique};

#[test]
fn the_example_file_makes_distinct_nodes_and_ctrl_c_removes_them() {
    let (cluster, port) = (Cluster::bare(), Port::reserve().unwrap());
    let health = format!("--healthz-port={}", port.number());
    let mut process = start(fleet(&cluster, &["--file", &repo("examples/fleet.toml"), &health]));
    assert!(process.stdout().starts_with("10 nodes Ready in "), "{}", process.stdout());
    let nodes = cluster.list(NODES);
    for pointer in ["/status/nodeInfo/machineID", "/status/nodeInfo/systemUUID", "/status/addresses/0/address"] {
        assert_eq!(BTreeSet::from_iter(texts(&nodes, pointer)).len(), 10, "{pointer}");
    }
    assert!(texts(&nodes, "/status/addresses/0/address").iter().all(|address| address.starts_with("127.")));
    assert!(nodes.iter().all(|node| has_taint(node, "nodeling/no-runtime") && node["spec"]["podCIDR"].is_null()));
    let web = cluster.node("web-4");
    assert_eq!(web["metadata"]["labels"]["topology.kubernetes.io/zone"], "zone-b");
    assert_eq!(web["metadata"]["labels"]["node-role.kubernetes.io/worker"], "");
    assert_eq!(web["spec"]["providerID"], "sim://zone-b/web-4");
    assert_eq!(web["status"]["allocatable"]["cpu"], "3800m");
    assert_eq!(web["status"]["allocatable"]["memory"], format!("{}Mi", 16 * 1024 - 512 - 512 - 100));
    assert_eq!(cluster.node("gpu-1")["status"]["allocatable"]["nvidia.com/gpu"], "4");
    assert_eq!(cluster.node("gpu-1")["metadata"]["annotations"]["example.com/owner"], "training");
    assert_eq!(cluster.node("aws-0")["status"]["allocatable"]["cpu"], "1930m");
    assert!(cluster.wait_for_renewal("web-0")["metadata"]["managedFields"].is_null());
    assert_eq!(http_get(port.number(), "/readyz").unwrap().0, 200);
    let metrics = http_get(port.number(), "/metrics").unwrap().1;
    assert!(metrics.contains("{state=\"ready\"} 10"), "{metrics}");

    assert!(process.stop(Signal::SIGINT).exits(0).stdout.ends_with("Removed 10 nodes.\n"));
    assert!(cluster.list(NODES).is_empty() && cluster.lease("web-0").is_null());
    assert_eq!(cluster.list("/api/v1/namespaces/default/events"), Vec::<Value>::new());
}

#[test]
fn a_new_run_adopts_what_a_killed_one_left_and_delete_cleans_up() {
    let (cluster, prefix) = (Cluster::shared(), unique("adopted"));
    let with = |args: &[&str]| fleet(cluster, &[&["--name-prefix", &prefix], args].concat());
    let mut first = start(with(&["--nodes=4"]));
    with(&["--nodes=4"]).outcome().exits(2).says("another nodeling on this machine");
    first.stop(Signal::SIGKILL);
    let before = pool(cluster, &prefix);

    let mut second = start(with(&["--nodes=3", "--keep", "--kube-reserved=cpu=1"]));
    second.stop(Signal::SIGTERM).exits(0);
    let after = pool(cluster, &prefix);
    for pointer in ["/metadata/uid", "/status/addresses/0/address", "/status/nodeInfo/machineID"] {
        assert_eq!(texts(&after, pointer), texts(&before[..3], pointer));
    }
    assert_eq!(texts(&after, "/status/allocatable/cpu"), ["3"; 3]);
    assert_eq!(with(&["--delete"]).outcome().exits(0).stdout, "Removed 3 nodes.\n");
    assert!(pool(cluster, &prefix).is_empty());
}

#[test]
fn sighup_grows_and_shrinks_pools_and_a_bad_file_changes_nothing() {
    let (cluster, a, b) = (Cluster::shared(), unique("grown"), unique("shrunk"));
    let file = tempfile::NamedTempFile::new().unwrap();
    let describe = |counts: [&str; 2], more: &str| {
        let pools = [&a, &b].into_iter().zip(counts);
        let pools =
            pools.map(|(prefix, count)| format!("[[pool]]\nname-prefix = '{prefix}'\ncount = {count}\n{more}\n"));
        std::fs::write(&file, pools.collect::<String>()).unwrap();
    };
    describe(["2", "3"], "");
    let port = Port::reserve().unwrap();
    let health = format!("--healthz-port={}", port.number());
    let last_reload =
        || series(&http_get(port.number(), "/metrics").unwrap().1, "nodeling_config_last_reload_successful");
    let mut process = start(fleet(cluster, &["--file", &text(file.path()), &health]));
    let kept = cluster.node(&format!("{a}-0"))["metadata"]["uid"].clone();
    cluster.delete(&format!("{NODES}/{a}-1"));

    describe(["'many'", "1"], "");
    process.signal(Signal::SIGHUP);
    process.wait_for_log(":3: count: \"many\"");
    assert_eq!((pool(cluster, &a).len(), pool(cluster, &b).len()), (1, 3));
    assert_eq!(last_reload(), Some(0.0));

    describe(["2", "2"], "");
    process.signal(Signal::SIGHUP);
    wait_for_summaries(&mut process, 2);
    assert_eq!((pool(cluster, &a).len(), pool(cluster, &b).len()), (1, 2), "the deleted Node's pool has not changed");

    describe(["5", "1"], "labels = { tier = 'new' }\ntaints = ['new:NoSchedule']");
    process.signal(Signal::SIGHUP);
    wait_for_summaries(&mut process, 3);
    eventually("the new pools", || {
        let nodes = [pool(cluster, &a), pool(cluster, &b)].concat();
        texts(&nodes, "/metadata/labels/tier") == ["new"; 6] && nodes.iter().all(|node| has_taint(node, "new"))
    });
    assert_eq!(cluster.node(&format!("{a}-0"))["metadata"]["uid"], kept);
    assert_eq!(last_reload(), Some(1.0));
    process.stop(Signal::SIGINT).exits(0);
}

#[test]
fn a_pool_changes_its_version_a_batch_at_a_time() {
    let (cluster, prefix, file) = (Cluster::shared(), unique("upgraded"), tempfile::NamedTempFile::new().unwrap());
    let describe = |version: &str, interval: &str| {
        let keys = format!("kubernetes-version = '{version}'\nupgrade-batch = 2\nupgrade-interval = '{interval}'");
        std::fs::write(&file, format!("[[pool]]\nname-prefix = '{prefix}'\ncount = 5\n{keys}")).unwrap();
    };
    let versions = || {
        let versions = texts(&pool(cluster, &prefix), "/status/nodeInfo/kubeletVersion");
        versions.iter().map(|version| version[..7].to_owned()).collect::<Vec<_>>()
    };
    describe("1.29.1", "1h");
    let mut process = start(fleet(cluster, &["--file", &text(file.path())]));
    describe("1.29.2", "1h");
    process.signal(Signal::SIGHUP);
    wait_for_summaries(&mut process, 2);
    assert_eq!(versions(), ["v1.29.2", "v1.29.2", "v1.29.1", "v1.29.1", "v1.29.1"]);
    describe("1.29.3", "200ms");
    process.signal(Signal::SIGHUP);
    eventually("every batch", || versions() == ["v1.29.3"; 5]);
    process.stop(Signal::SIGINT).exits(0);
}

#[test]
fn a_node_that_someone_else_remakes_is_left_alone() {
    let (cluster, prefix) = (Cluster::shared(), unique("remade"));
    let mut process = start(fleet(cluster, &["--nodes=2", "--name-prefix", &prefix]));
    let name = format!("{prefix}-1");
    cluster.delete(&format!("{NODES}/{name}"));
    let theirs = cluster.create(NODES, json!({"metadata": {"name": name}}));
    process.wait_for_log("no longer this fleet's");
    assert!(process.stop(Signal::SIGINT).exits(0).stdout.ends_with("Removed 1 node.\n"));
    let node = cluster.node(&name);
    assert_eq!(node["metadata"]["uid"], theirs["metadata"]["uid"]);
    assert!(node["status"]["capacity"].is_null());
    cluster.delete(&format!("{NODES}/{name}"));
}

#[test]
fn stopping_in_the_middle_of_registration_leaves_nothing() {
    let cluster = Cluster::bare();
    let mut process = fleet(&cluster, &["--nodes=3000"]).background();
    eventually("the first Node", || !cluster.list(&format!("{NODES}?limit=1")).is_empty());
    // Twice at once, as `timeout` sends it, is one request.
    process.signal(Signal::SIGTERM);
    process.stop(Signal::SIGINT).exits(0);
    assert_eq!(texts(&cluster.list(NODES), "/metadata/name"), Vec::<String>::new());
}
