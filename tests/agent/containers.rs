//! `--runtime cri`, as far as it goes without root. `scripts/conformance` has the rest.

use std::os::unix::process::CommandExt;

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;
use crate::support::agent::Agent;
use crate::support::cluster::NODES;
use crate::support::process::{Run, clean, nodeling};
use crate::support::{eventually, repo};

const NOBODY: u32 = 65534;

#[test]
fn without_root_it_says_so_and_touches_nothing() {
    let dir = tempfile::tempdir().unwrap();
    for flags in [&[][..], &["--check"]] {
        let mut command = clean("/proc/self/fd/0");
        // The program is passed open, since another user may be unable to reach the build directory.
        command.stdin(std::fs::File::open(env!("CARGO_BIN_EXE_nodelingd")).unwrap());
        if nix::unistd::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let at = |name: &str| format!("{}/{name}", dir.path().display());
        command.args(["--runtime=cri", "--node-ip=127.0.0.1", "--healthz-port=0", "--root-dir", &at("root")]);
        command.args(["--kubeconfig", &at("unreadable")]);
        command.args(["--state-dir", &at("state"), "--container-runtime-endpoint", &at("socket")]).args(flags);
        command.outcome().exits(2).says("--runtime cri needs root").says("sudo");
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn show_gives_the_node_without_a_guard_and_names_what_is_not_built() {
    let show =
        |flag| nodeling(["show", "--runtime=cri", "--host-capture", &repo("examples/host.toml"), "-ojson", flag]);
    let shown = show("--manifest-url=http://m").outcome().exits(0);
    let shown = shown.says("warning: nodeling has no static pods from a URL, so it ignores --manifest-url\n");
    assert_eq!(shown.stderr.matches("--manifest-url").count(), 1);
    assert_eq!(shown.json()["spec"], json!({}));
    show("--cpu-manager-policy=static").outcome().exits(2).says("--cpu-manager-policy: nodeling has no CPU manager");
}

#[test]
fn real_pods_never_run_on_a_captured_host_or_in_a_fleet() {
    Agent::standalone()
        .replayed()
        .args(["--runtime=cri"])
        .command()
        .outcome()
        .exits(2)
        .says("--host-capture describes");
    nodeling(["fleet", "--nodes=1", "--runtime=cri"]).outcome().exits(2).says("unexpected argument '--runtime'");
    let mut fleet = nodeling(["fleet", "--kubeconfig=/nonexistent", "--file=-"]);
    fleet
        .input("[[pool]]\nname-prefix = 'a'\ncount = 1\nruntime = 'cri'")
        .outcome()
        .exits(2)
        .says("unknown key \"runtime\"");
}

#[test]
fn a_node_that_ran_real_containers_is_refused_untouched() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed().args(["--guard-taint=false", "--runtime=simulated"]);
    let info = json!({"kubeletVersion": "v1.34.0+nodeling.0.2.0", "containerRuntimeVersion": "containerd://1.6.20"});
    let node = cluster.create(NODES, json!({"metadata": {"name": agent.name}, "status": {"nodeInfo": info}}));
    agent.command().arg("--check").outcome().exits(3).says("belongs to a nodeling with --runtime cri");
    agent.command().outcome().exits(3).says("--take-over");
    assert_eq!(cluster.node(&agent.name), node);
    agent.args(["--take-over"]).start();
}

#[test]
fn a_reload_that_asks_for_containers_keeps_the_guard() {
    let cluster = quiet();
    let agent = Agent::new(cluster).replayed();
    let config = agent.dir().join("config.toml");
    std::fs::write(&config, "").unwrap();
    let agent = agent.args([format!("--config={}", config.display())]);
    let process = agent.start();
    std::fs::write(&config, "runtime = 'cri'\nmax-pods = 7").unwrap();
    process.signal(Signal::SIGHUP);
    eventually("the reload", || cluster.node(&agent.name)["status"]["capacity"]["pods"] == "7");
    process.wait_for_log("runtime has changed, which takes a restart");
    assert!(!process.log().contains("cgroup-driver has changed"), "{}", process.log());
    let labels = &cluster.node(&agent.name)["metadata"]["labels"];
    assert_eq!(labels["node.kubernetes.io/exclude-from-external-load-balancers"], "true");
    let shown: Value = serde_json::from_str(&agent.get("/configz").1).unwrap();
    assert_eq!(json!([shown["nodeling"]["guardTaint"], shown["kubeletconfig"]["cgroupDriver"]]), json!([true, null]));
}
