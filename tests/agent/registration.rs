use nix::sys::signal::Signal;
use serde_json::json;

use super::*;
use crate::capture::HostTree;
use crate::support::agent::Agent;
use crate::support::cluster::{NODES, condition};
use crate::support::eventually;
use crate::support::process::Run;

#[test]
fn registers_with_the_kubelets_numbers_and_events() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed().args([
        "--system-reserved=cpu=500m,memory=1Gi",
        "--kube-reserved=cpu=200m,memory=512Mi",
        "--eviction-hard=memory.available<100Mi",
        "--node-labels=hardware=local_gpu",
        "--register-with-taints=size=large:NoSchedule",
        "--node-ip=192.0.2.9,2001:db8::9",
        "--node-external-ip=198.51.100.9",
        "--provider-id=metal://rack/9",
        "--extended-resources=example.com/gpu=2",
    ]);
    let process = agent.start();
    let node = cluster.node(&agent.name);
    let allocatable = &node["status"]["allocatable"];
    assert_eq!(allocatable["cpu"], "7300m");
    assert_eq!(allocatable["memory"], format!("{}Ki", 32_864_392 - (1024 + 512 + 100) * 1024));
    assert_eq!(allocatable["example.com/gpu"], "2");
    assert_eq!(node["metadata"]["labels"]["hardware"], "local_gpu");
    assert_eq!(node["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"], "true");
    assert_eq!(taints(&node), ["size=large:NoSchedule", "nodeling/no-runtime=:NoSchedule"]);
    assert_eq!(node["spec"]["providerID"], "metal://rack/9");
    let addresses = json!([
        {"type": "InternalIP", "address": "192.0.2.9"},
        {"type": "InternalIP", "address": "2001:db8::9"},
        {"type": "ExternalIP", "address": "198.51.100.9"},
        {"type": "Hostname", "address": agent.name},
    ]);
    assert_eq!(node["status"]["addresses"], addresses);
    let version = format!("v{}+nodeling.", cluster.version());
    assert!(node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap().starts_with(&version), "{node}");
    assert!(process.log().contains("DiskPressure can never fire"));
    let events = ["Starting", "NodeHasSufficientMemory", "NodeHasNoDiskPressure", "NodeHasSufficientPID", "NodeReady"];
    eventually("the start-up Events", || event_reasons(cluster, &agent.name) == events);

    cluster.patch(&status_path(&agent.name), json!({"status": {"addresses": [{"type": "Hostname", "address": "x"}]}}));
    eventually("both families to be restored", || cluster.node(&agent.name)["status"]["addresses"] == addresses);
}

#[test]
fn an_external_cloud_provider_gets_its_taint_and_keeps_its_addresses() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed().args(["--cloud-provider=external", "--guard-taint=false", QUICK_LEASE]);
    let mut process = agent.start();
    let node = cluster.node(&agent.name);
    assert_eq!(taints(&node), ["node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule"]);
    assert_eq!(node["status"]["addresses"], json!([{"type": "Hostname", "address": agent.name}]));

    let given = json!([{"type": "InternalIP", "address": "192.0.2.44"}]);
    cluster.patch(&status_path(&agent.name), json!({"status": {"addresses": given}}));
    cluster.patch(&node_path(&agent.name), json!({"spec": {"taints": null}}));
    process.stop(Signal::SIGTERM).exits(0);
    let process = agent.start();
    let node = cluster.node(&agent.name);
    assert_eq!((taints(&node), &node["status"]["addresses"]), (vec![], &given));
    assert!(!process.log().contains("kubectl taint"));
}

#[test]
fn waits_for_someone_elses_node_and_is_not_ready_until_that_has_the_guard() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed().args(["--register-node=false", "--node-labels=rack=7"]);
    let process = agent.command().background();
    process.wait_for_log("waiting for someone to create");
    assert!(cluster.node(&agent.name).is_null() && cluster.lease(&agent.name).is_null() && !agent.is_ready());

    cluster.create(NODES, json!({"metadata": {"name": agent.name}}));
    let refusal = cluster.wait_for_condition(&agent.name, "Ready", "False");
    let command = refusal["message"].as_str().unwrap().split('`').nth(1).unwrap().to_owned();
    assert!(!agent.is_ready());
    cluster.kubectl(command.split(' ').skip(1)).exits(0);
    cluster.wait_for_condition(&agent.name, "Ready", "True");
    let node = cluster.node(&agent.name);
    assert_eq!((&node["metadata"]["labels"]["rack"], &node["status"]["capacity"]["cpu"]), (&json!("7"), &json!("8")));
    assert_eq!(node["metadata"]["labels"]["kubernetes.io/hostname"], agent.name);
}

#[test]
fn what_others_wrote_survives_its_writes_and_its_restart() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed().args(["--node-status-report-frequency=1s", "--node-labels=rack=7"]);
    let mut process = agent.start();
    let name = &agent.name;
    let taints_given = json!([{"key": GUARD, "effect": "NoSchedule"}, {"key": "theirs", "effect": "NoExecute"}]);
    let spec = json!({"podCIDR": "10.9.0.0/24", "unschedulable": true, "taints": taints_given});
    let labels = json!({"team": "a", "rack": "moved", "kubernetes.io/os": "plan9"});
    cluster.patch(&node_path(name), json!({"metadata": {"labels": labels}, "spec": spec}));
    let network = json!({"type": "NetworkUnavailable", "status": "False", "reason": "RouteCreated"});
    let status = json!({"status": {"conditions": [network], "capacity": {"example.com/dongle": "4"}}});
    cluster.kubectl(["patch", "node", name, "--subresource=status", "-p", &status.to_string()]).exits(0);
    eventually("the cordon's Event", || event_reasons(cluster, name).contains(&"NodeNotSchedulable".to_owned()));
    let before = condition(&cluster.node(name), "Ready");

    process.stop(Signal::SIGTERM).exits(0);
    let _process = agent.start();
    let node = eventually("a later report", || {
        Some(cluster.node(name))
            .filter(|node| condition(node, "Ready")["lastHeartbeatTime"] != before["lastHeartbeatTime"])
    });
    assert_eq!(condition(&node, "Ready")["lastTransitionTime"], before["lastTransitionTime"]);
    assert_eq!(condition(&node, "NetworkUnavailable")["reason"], "RouteCreated");
    assert_eq!(node["status"]["allocatable"]["example.com/dongle"], "4");
    for (key, value) in [("team", "a"), ("rack", "moved"), ("kubernetes.io/os", "linux")] {
        assert_eq!(node["metadata"]["labels"][key], value);
    }
    for key in ["podCIDR", "unschedulable", "taints"] {
        assert_eq!(node["spec"][key], spec[key]);
    }
}

#[test]
fn follows_the_hardware_and_notices_a_reboot() {
    let (cluster, host) = (quiet(), HostTree::new(2, 4 << 30));
    let agent = Agent::new(cluster).args([&host.flag(), "--node-status-update-frequency=1s", "--node-ip=127.0.0.1"]);
    let mut process = agent.start();
    host.write("sys/devices/system/cpu/online", "0-5\n");
    eventually("the new CPUs", || cluster.node(&agent.name)["status"]["allocatable"]["cpu"] == "6");
    process.stop(Signal::SIGKILL);
    host.write("proc/sys/kernel/random/boot_id", "00000000-0000-4000-8000-00000000b007\n");
    let _process = agent.start();
    eventually("the Event", || event_reasons(cluster, &agent.name).contains(&"Rebooted".to_owned()));
}

#[test]
fn bad_settings_stop_it_before_anything_is_written() {
    let cluster = quiet();
    for (flag, complaint) in [
        ("--kube-reserved=memory=1Ti", "--kube-reserved"),
        ("--node-labels=node-role.kubernetes.io/worker=", "may not set"),
        ("--register-with-taints=size=large", "has no effect"),
        ("--kubeconfig=/nonexistent/kubeconfig", "/nonexistent/kubeconfig"),
        ("--state-dir=/dev/null/state", "--state-dir"),
    ] {
        let agent = Agent::new(cluster).replayed().args([flag]);
        agent.command().outcome().exits(2).says(complaint);
        assert!(cluster.node(&agent.name).is_null(), "{flag}");
    }
}
