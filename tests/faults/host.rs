//! The host under the agent, and the agent's own process.

use std::fs::OpenOptions;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use nix::sys::signal::{SIGHUP, SIGKILL, SIGTERM};
use nix::sys::stat::Mode;

use super::{QUICK, assert_recovers};
use crate::capture::HostTree;
use crate::support::agent::Agent;
use crate::support::cluster::{Cluster, condition};
use crate::support::process::{FULL_DISK, Run};
use crate::support::{eventually, text};

#[test]
fn host_files_vanish_or_are_garbled() {
    let (cluster, host) = (Cluster::shared(), HostTree::new(4, 8 << 30));
    let agent = Agent::new(cluster).args([&host.flag(), QUICK, "--node-ip=127.0.0.1"]).args([
        "--node-status-update-frequency=200ms",
        "--eviction-hard=memory.available<100Mi,pid.available<10%",
        "--eviction-pressure-transition-period=0s",
    ]);
    let mut process = agent.start();
    let capacity = cluster.node(&agent.name)["status"]["capacity"].clone();
    let files = ["sys/fs/cgroup/memory.stat", "proc/meminfo", "proc/loadavg", "sys/devices/system/cpu/online"];
    let originals = files.map(|file| std::fs::read_to_string(host.path().join(file)).unwrap());

    let vanish = |file: &str| host.remove(file);
    let garble = |file: &str| host.write(file, "anon \u{0}-1\nMemTotal: 99999999999999999999999 kB\n/ é");
    for spoil in [&vanish as &dyn Fn(&str), &garble] {
        files.into_iter().for_each(spoil);
        for pressure in ["MemoryPressure", "PIDPressure"] {
            cluster.wait_for_condition(&agent.name, pressure, "Unknown");
        }
        cluster.wait_for_renewal(&agent.name);
        assert_eq!(cluster.node(&agent.name)["status"]["capacity"], capacity);

        files.iter().zip(&originals).for_each(|(file, original)| host.write(file, original));
        for pressure in ["MemoryPressure", "PIDPressure"] {
            cluster.wait_for_condition(&agent.name, pressure, "False");
        }
    }
    assert_recovers(cluster, &agent);
    assert!(process.is_running());
}

#[test]
fn the_state_disk_is_full_from_the_first_start() {
    let cluster = Cluster::shared();
    let agent = Agent::new(cluster).replayed().args([QUICK]);
    for _ in 0..2 {
        let mut process = agent.command_after(FULL_DISK).background();
        assert_recovers(cluster, &agent);
        process.stop(SIGKILL);
    }
    let _process = agent.command().background();
    assert_recovers(cluster, &agent);
}

#[test]
fn the_log_pipe_is_blocked() {
    let cluster = Cluster::shared();
    let agent = Agent::new(cluster).replayed().args([QUICK, "--v=9"]);
    let path = agent.dir().join("log");
    nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
    let mut pipe = OpenOptions::new().read(true).write(true).custom_flags(nix::libc::O_NONBLOCK).open(&path).unwrap();
    let fill = |mut pipe: &std::fs::File| while pipe.write(b" ").is_ok() {};
    fill(&pipe);

    let mut process = agent.command_after(&format!("exec 2>'{}'", text(&path))).background();
    assert_recovers(cluster, &agent);
    process.signal(SIGHUP);
    cluster.wait_for_renewal(&agent.name);

    let mut log = Vec::new();
    eventually("the log to flow again", || {
        let _ = pipe.read_to_end(&mut log);
        String::from_utf8_lossy(&log).contains(&agent.name)
    });
    fill(&pipe);
    process.stop(SIGTERM).exits(0);
}

#[test]
fn kill_9_at_any_moment_of_a_first_start_leaves_a_node_that_restarts() {
    let cluster = Cluster::shared();
    let mut random = fastrand::Rng::with_seed(9);
    for round in 0..12 {
        let agent = Agent::new(cluster).replayed();
        for _ in 0..2 {
            let mut process = agent.command().background();
            std::thread::sleep(Duration::from_millis(random.u64(0..10 + 10 * round)));
            process.stop(SIGKILL).exits(137);
        }
        let _process = agent.start();
        let node = cluster.node(&agent.name);
        assert_eq!(condition(&node, "Ready")["status"], "True");
        assert_eq!(cluster.lease(&agent.name)["metadata"]["ownerReferences"][0]["uid"], node["metadata"]["uid"]);
    }
}
