use std::path::Path;

use nodeling::Error;
use nodeling::sandbox::{Component, Sandbox};
use serde_json::json;

use crate::support::cluster::{Cluster, NODES};
use crate::support::process::Run;
use crate::support::{eventually, text, unique};

#[test]
fn a_node_kubeconfig_has_only_that_nodes_rights() {
    let (cluster, name) = (Cluster::shared(), unique("rights"));
    let as_node = format!("--kubeconfig={}", text(&cluster.node_kubeconfig(&name).unwrap()));
    let create = |name: &str| {
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}).to_string();
        Sandbox::kubectl(cluster).args([&as_node, "create", "--raw", NODES, "-f", "-"]).input(node).outcome()
    };
    create(&name).exits(0);
    create("another").exits(1).says("is not allowed to modify node");
    cluster.kubectl([&as_node, "get", "secrets"]).exits(1).says("Forbidden");

    let range = eventually("a pod CIDR", || cluster.node(&name)["spec"]["podCIDR"].as_str().map(str::to_owned));
    assert!("10.128.0.0/10".parse::<ipnet::IpNet>().unwrap().contains(&range.parse::<ipnet::IpNet>().unwrap()));
    cluster.delete(&format!("{NODES}/{name}"));
}

#[test]
fn the_api_server_restarts_with_its_data_and_dropping_leaves_nothing() {
    let cluster = Cluster::bare();
    assert_eq!(cluster.get("/version")["gitVersion"], format!("v{}", cluster.version()));
    assert_eq!(cluster.pid(Component::Scheduler), None);
    let uid = cluster.create(NODES, json!({"metadata": {"name": "kept"}}))["metadata"]["uid"].clone();
    cluster.stop_api_server();
    assert!(cluster.request("GET", "/readyz", "text/plain", "").is_err());
    cluster.start_api_server().unwrap();
    assert_eq!(cluster.node("kept")["metadata"]["uid"], uid);

    let mut tied = cluster.tie(std::process::Command::new("sleep").arg("1000")).background();
    let (dir, pids) = (cluster.dir().to_owned(), [Component::Etcd, Component::ApiServer].map(|each| cluster.pid(each)));
    drop(cluster);
    assert!(!dir.exists());
    assert!(pids.iter().all(|pid| !Path::new(&format!("/proc/{}", pid.unwrap())).exists()));
    tied.wait().exits(137);
}

#[test]
fn a_component_that_refuses_an_argument_is_quoted() {
    let started = Sandbox::builder().controllers(false).arg(Component::ApiServer, "--no-such-flag").start();
    let Err(Error::Input(message)) = started else { panic!("it should be bad input") };
    assert!(
        message.contains("kube-apiserver stopped") && message.contains("unknown flag: --no-such-flag"),
        "{message}"
    );
}
