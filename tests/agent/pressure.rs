use nix::sys::signal::Signal;

use super::*;
use crate::capture::HostTree;
use crate::support::agent::Agent;
use crate::support::cluster::{condition, has_taint};
use crate::support::eventually;

const MIB: u64 = 1 << 20;
const AT_ONCE: [&str; 2] = ["--eviction-pressure-transition-period=0s", "--node-ip=127.0.0.1"];

#[track_caller]
fn expect(agent: &Agent, kind: &str, taint: &str, pressed: bool) -> String {
    let cluster = Cluster::shared();
    let held = cluster.wait_for_condition(&agent.name, kind, if pressed { "True" } else { "False" });
    let key = format!("node.kubernetes.io/{taint}");
    eventually(&key, || has_taint(&cluster.node(&agent.name), &key) == pressed);
    assert_eq!(condition(&cluster.node(&agent.name), "Ready")["status"], "True");
    held["message"].as_str().unwrap().to_owned()
}

#[test]
fn memory_pressure_comes_and_goes_and_outlasts_a_restart() {
    let (cluster, host) = (Cluster::shared(), HostTree::new(2, 4096 * MIB));
    let agent = Agent::new(cluster).args(AT_ONCE).args([&host.flag(), "--eviction-hard=memory.available<100Mi"]);
    let mut process = agent.start();
    host.set_memory_used(4046 * MIB);
    let message = expect(&agent, "MemoryPressure", "memory-pressure", true);
    assert_eq!(message, "memory.available is 50Mi, below the hard threshold of 100Mi");
    eventually("the Event", || event_reasons(cluster, &agent.name).contains(&"NodeHasInsufficientMemory".to_owned()));

    let onset = condition(&cluster.node(&agent.name), "MemoryPressure")["lastTransitionTime"].clone();
    process.stop(Signal::SIGKILL);
    let _process = agent.start();
    assert_eq!(condition(&cluster.node(&agent.name), "MemoryPressure")["lastTransitionTime"], onset);
    let cleared = |reasons: Vec<String>| reasons.iter().filter(|reason| *reason == "NodeHasSufficientMemory").count();
    assert_eq!(cleared(event_reasons(cluster, &agent.name)), 1);

    host.set_memory_used(1024 * MIB);
    expect(&agent, "MemoryPressure", "memory-pressure", false);
}

#[test]
fn a_soft_threshold_raises_pid_pressure_and_the_transition_period_ends_it() {
    let host = HostTree::new(2, 4096 * MIB);
    let soft = ["--eviction-soft=pid.available<10%", "--eviction-soft-grace-period=pid.available=1h"];
    let agent = Agent::new(Cluster::shared()).args(AT_ONCE).args(soft);
    let agent = agent.args([&host.flag(), "--eviction-pressure-transition-period=1s"]);
    let _process = agent.start();
    host.set_pids_used(32_000);
    let message = expect(&agent, "PIDPressure", "pid-pressure", true);
    assert_eq!(message, "pid.available is 768, below the soft threshold of 3276");
    host.set_pids_used(100);
    expect(&agent, "PIDPressure", "pid-pressure", false);
}

/// The root directory is a link, moved between a real filesystem and one that the kernel keeps at no free space.
#[test]
fn disk_pressure_follows_a_real_filesystem() {
    let agent = Agent::new(Cluster::shared()).args(AT_ONCE);
    let (root, roomy) = (agent.dir().join("root"), agent.dir().to_owned());
    let point_at = |target: &std::path::Path| {
        std::os::unix::fs::symlink(target, root.with_extension("new")).unwrap();
        std::fs::rename(root.with_extension("new"), &root).unwrap();
    };
    point_at(&roomy);
    let flags = [format!("--root-dir={}", root.display()), "--eviction-hard=nodefs.available<1Mi".to_owned()];
    let agent = agent.args(flags);
    let _process = agent.start();
    expect(&agent, "DiskPressure", "disk-pressure", false);
    point_at("/proc".as_ref());
    let message = expect(&agent, "DiskPressure", "disk-pressure", true);
    assert_eq!(message, "nodefs.available is 0, below the hard threshold of 1Mi");
    point_at(&roomy);
    expect(&agent, "DiskPressure", "disk-pressure", false);
}
