//! `fleet`: registering and holding nodes, running pods, and how far that goes.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::sys::signal::Signal;
use nodeling::sandbox::{Port, Sandbox};
use serde_json::Value;

use crate::bare;
use crate::measure::{Scores, cores, idle, median, peak_resident, resident, servers, timed};
use crate::support::cluster::{Cluster, LEASES};
use crate::support::process::{Process, Run, nodeling};
use crate::support::{http_get, series};

const FEW: usize = 500;
const MANY: usize = 5000;
const PODS: usize = 10_000;
const ROUNDS: usize = 5;
const STEP: usize = 2500;
const HOLD_SECONDS: u64 = 300;
const WINDOW_SECONDS: u64 = 60;
/// Long enough for every node to have renewed once.
const SETTLE_SECONDS: u64 = 15;
const HOPELESS: Duration = Duration::from_secs(900);
const OLDEST_LEASE_SECONDS: f64 = 20.0;
/// `benches/footprint` measures it.
const KUBELET_MIB: f64 = 75.0;

pub struct Fleet {
    pub process: Process,
    port: Port,
    file: std::path::PathBuf,
    summaries: usize,
}

impl Fleet {
    /// Returns once every node is Ready.
    pub fn start(cluster: &Cluster, count: usize) -> Self {
        let (port, file) = (Port::reserve().unwrap(), cluster.dir().join("fleet.toml"));
        std::fs::write(&file, Self::pool(count)).unwrap();
        let mut command = nodeling(["fleet", "--guard-taint=false", &format!("--healthz-port={}", port.number())]);
        command.arg("--kubeconfig").arg(cluster.kubeconfig()).arg("--file").arg(&file);
        let mut fleet = Self { process: cluster.tie(&mut command).background(), port, file, summaries: 0 };
        fleet.wait_until(|fleet| fleet.has_settled());
        fleet
    }

    fn pool(count: usize) -> String {
        format!("[[pool]]\nname-prefix = 'sim'\ncount = {count}\nzones = ['a', 'b', 'c']\n")
    }

    /// Does not wait.
    fn resize(&mut self, count: usize) {
        std::fs::write(&self.file, Self::pool(count)).unwrap();
        self.summaries += 1;
        self.process.signal(Signal::SIGHUP);
    }

    fn has_settled(&self) -> bool {
        self.process.stdout().matches(" Ready in ").count() > self.summaries
    }

    fn wait_until(&mut self, done: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !done(self) {
            assert!(start.elapsed() < HOPELESS, "this machine is too slow for so large a fleet");
            assert!(self.process.is_running(), "the fleet has stopped");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn metric(&self, name: &str) -> f64 {
        series(&http_get(self.port.number(), "/metrics").unwrap().1, &format!("nodeling_{name}")).unwrap_or(0.0)
    }

    pub fn wait_for_pods(&mut self, count: usize) {
        self.wait_until(|fleet| {
            idle(1);
            fleet.metric("pods{phase=\"Running\"}") as usize >= count
        });
    }
}

/// What a fleet and its servers use while it only heartbeats.
struct Held {
    resident: f64,
    cores: f64,
    servers_cores: f64,
}

fn held(cluster: &Cluster, fleet: &Fleet, count: usize) -> Held {
    idle(SETTLE_SECONDS);
    let ([etcd, api_server], pid) = (servers(cluster), fleet.process.pid());
    let [own, etcd, api_server] = cores([pid, etcd, api_server], || idle(WINDOW_SECONDS));
    let resident = resident(pid);
    println!(
        "{count} nodes: {resident:.1} MiB and {own:.4} cores; etcd {etcd:.3} cores, the API server {api_server:.3}"
    );
    Held { resident, cores: own, servers_cores: etcd + api_server }
}

/// The two take turns, since a virtual machine's speed changes from one minute to the next.
pub fn register(scores: &mut Scores) {
    let (node, lease) = {
        let cluster = Cluster::bare();
        let _fleet = Fleet::start(&cluster, 1);
        (cluster.node("sim-0"), cluster.lease("sim-0"))
    };
    let rate = |who: &str, work: &dyn Fn(&Cluster)| {
        let (cluster, mut seconds) = (Cluster::bare(), 0.0);
        let used: f64 = cores(servers(&cluster), || seconds = timed(|| work(&cluster))).iter().sum();
        let (rate, each) = (MANY as f64 / seconds, 1000.0 * used * seconds / MANY as f64);
        println!("{who}: {rate:.0} nodes a second, and {each:.2} ms of the servers' CPU for each");
        rate
    };
    let round = |_| {
        let bare = rate("a bare client", &|cluster| bare::register(cluster, &node, &lease, MANY));
        rate("the fleet", &|cluster| drop(Fleet::start(cluster, MANY))) / bare
    };
    scores.at_least("rate, over a bare client's", median((0..ROUNDS).map(round).collect()), 0.85);
}

pub fn hold(scores: &mut Scores) {
    let few = {
        let cluster = Cluster::bare();
        held(&cluster, &Fleet::start(&cluster, FEW), FEW)
    };
    let cluster = Cluster::bare();
    let fleet = Fleet::start(&cluster, MANY);
    let (many, pid) = (held(&cluster, &fleet, MANY), fleet.process.pid());
    scores.at_most("CPU, over that of etcd and the API server", many.cores / many.servers_cores, 0.125);
    scores.at_most("memory at ten times the nodes", many.resident / few.resident, 10.0);
    scores.at_most("CPU at ten times the nodes", many.cores / few.cores, 10.0);
    scores.at_most("the oldest Lease in five minutes, in seconds", oldest_lease(&cluster), OLDEST_LEASE_SECONDS);
    println!("after {} heartbeats: {:.1} MiB", fleet.metric("heartbeat_duration_seconds_count"), resident(pid));
    scores.at_most("peak memory, in MiB", peak_resident(pid), KUBELET_MIB);
}

/// The greatest age that any Lease reaches, as a watcher sees it.
fn oldest_lease(cluster: &Cluster) -> f64 {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let entry = |lease: &Value| (text(&lease["metadata"]["name"]), text(&lease["spec"]["renewTime"]).parse().unwrap());
    let age = |time: Timestamp| Timestamp::now().duration_since(time).as_secs_f64();
    let list = cluster.get(LEASES);
    let mut renewed: HashMap<String, Timestamp> = list["items"].as_array().unwrap().iter().map(entry).collect();
    assert_eq!(renewed.len(), MANY);
    let (mut version, mut oldest, start) = (text(&list["metadata"]["resourceVersion"]), 0.0_f64, Instant::now());
    // The server ends a watch that falls behind. What the next one learns late only counts against the fleet.
    while let left @ 1.. = HOLD_SECONDS.saturating_sub(start.elapsed().as_secs()) {
        let watch = format!("{LEASES}?watch=true&timeoutSeconds={left}&resourceVersion={version}");
        let mut watcher =
            Sandbox::kubectl(cluster).args(["get", "--raw", &watch]).stdout(Stdio::piped()).spawn().unwrap();
        for line in BufReader::new(watcher.stdout.take().unwrap()).lines() {
            let event: Value = serde_json::from_str(&line.unwrap()).unwrap();
            assert_eq!(event["type"], "MODIFIED", "{event}");
            let (name, time) = entry(&event["object"]);
            oldest = oldest.max(age(renewed.insert(name, time).unwrap()));
            version = text(&event["object"]["metadata"]["resourceVersion"]);
        }
        assert!(watcher.wait().unwrap().success());
    }
    renewed.into_values().map(age).fold(oldest, f64::max)
}

pub fn pods(scores: &mut Scores) {
    let cluster = Cluster::bare();
    let mut fleet = Fleet::start(&cluster, FEW);
    let (pid, mut creating) = (fleet.process.pid(), 0.0);
    let before = resident(pid);
    let seconds = timed(|| {
        creating = timed(|| bare::bind_pods(&cluster, PODS, FEW));
        fleet.wait_for_pods(PODS);
        fleet.wait_until(|_| {
            cluster.list(&format!("{}?fieldSelector=status.phase!=Running&limit=1", bare::PODS)).is_empty()
        });
    });
    println!(
        "{PODS} pods made in {creating:.1} s, and Running after {seconds:.1} s: {:.0} a second",
        PODS as f64 / seconds
    );
    let after = resident(pid);
    println!("{before:.1} MiB before and {after:.1} after: {:.2} KiB a pod", (after - before) * 1024.0 / PODS as f64);
    let running = cluster.list(&format!("{}?fieldSelector=status.phase=Running", bare::PODS)).len();
    scores.at_least("pods that are Running", running as f64, PODS as f64);
}

/// Grows one fleet until a Lease is late.
pub fn limit(_: &mut Scores) {
    let cluster = Cluster::bare();
    let mut fleet = Fleet::start(&cluster, MANY);
    let ([etcd, api_server], pid) = (servers(&cluster), fleet.process.pid());
    for count in (MANY..).step_by(STEP) {
        fleet.resize(count);
        let has_settled = (0..HOLD_SECONDS).any(|_| {
            idle(1);
            fleet.has_settled()
        });
        idle(SETTLE_SECONDS);
        let mut oldest = 0.0_f64;
        let [own_cores, etcd_cores, api_server_cores] = cores([pid, etcd, api_server], || {
            for _ in 0..WINDOW_SECONDS {
                oldest = oldest.max(fleet.metric("fleet_oldest_lease_age_seconds"));
                idle(1);
            }
        });
        println!(
            "{} of {count} nodes Ready, oldest Lease {oldest:.1} s; the fleet {own_cores:.2} cores and {:.0} MiB, etcd \
             {etcd_cores:.2} and {:.0}, the API server {api_server_cores:.2} and {:.0}",
            fleet.metric("fleet_nodes{state=\"ready\"}"),
            resident(pid),
            resident(etcd),
            resident(api_server),
        );
        if !has_settled || oldest > OLDEST_LEASE_SECONDS {
            return;
        }
    }
}
