//! The sandbox's nodes: this same program's `run` or `fleet`, as a child process.

use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Instant;

use clap::ValueHint;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Deserialize;

use crate::cli::settings::{self, Flags, Loaded, Selection, SettingsFlags};
use crate::cli::{fleet, output};
use crate::cluster::path::NODES;
use crate::config::settings::{Key, Origin};
use crate::error::{Error, Result};
use crate::model::condition::Reported;
use crate::model::fit::NOT_READY_TAINT;
use crate::model::resources::{CPU, MEMORY, PODS, readable};
use crate::model::signal::Pressure;
use crate::model::text::counted;
use crate::sandbox::{Sandbox, log_tail};

struct Offered;

impl Selection for Offered {
    #[rustfmt::skip]
    const KEYS: &[Key] = {
        use Key::*;
        &[
            Config, ConfigDir, HostnameOverride, NodeIp, NodeExternalIp, ProviderId, CloudProvider, NodeLabels,
            RegisterWithTaints, Reregister, SystemReserved, KubeReserved, ReservedCpus, MaxPods, PodsPerCore,
            LocalStorageCapacityIsolation, ExtendedResources, Profile, Instance, EvictionHard, EvictionSoft,
            EvictionSoftGracePeriod, EvictionMinimumReclaim, EvictionTransitionPeriod, EvictionMaxPodGracePeriod,
            LeaseDuration, StatusUpdateFrequency, StatusReportFrequency, RootDir, ImagefsDir, HostRoot, HostCapture,
            Verbosity,
        ]
    };
}

#[derive(clap::Args)]
#[command(next_help_heading = "Nodes")]
pub struct NodeFlags {
    /// Register this many simulated nodes instead of this host
    #[arg(long, value_name = "COUNT", conflicts_with = "fleet")]
    nodes: Option<String>,
    /// With --nodes: they are named PREFIX-0, PREFIX-1 and so on [default: sim]
    #[arg(long, value_name = "PREFIX", requires = "nodes")]
    name_prefix: Option<String>,
    /// With --nodes: the size of each, such as cpu=4,memory=32Gi
    #[arg(long, value_name = "RESOURCE=AMOUNT,..", requires = "nodes")]
    capacity: Vec<String>,
    /// With --nodes: zones to deal them out to
    #[arg(long, value_name = "ZONE,..", requires = "nodes")]
    zones: Vec<String>,
    /// With --nodes: where their addresses come from [default: 127.16.0.0/12]
    #[arg(long, value_name = "CIDR", requires = "nodes")]
    address_range: Option<String>,
    /// Register the pools of this fleet file instead of this host
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    fleet: Option<String>,
    /// What becomes of pods: they stay Pending, or are reported as if they ran [default: simulated]
    #[arg(long, value_name = "none|simulated")]
    runtime: Option<String>,
    /// Keep pods and load balancers away [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    guard_taint: Option<String>,
    /// Serve /healthz, /readyz, /configz and /metrics on this loopback port [default: none]
    #[arg(long, value_name = "PORT")]
    healthz_port: Option<String>,
    #[command(flatten)]
    settings: Flags<Offered>,
}

/// Nodes whose settings are known to be good.
pub struct Nodes {
    words: Vec<String>,
    kind: Kind,
}

enum Kind {
    Host(Box<Loaded>),
    Fleet { count: usize },
}

impl NodeFlags {
    pub fn check(&self) -> Result<Nodes> {
        let mut words = self.settings.words().to_vec();
        for (name, values) in [
            ("nodes", self.nodes.as_slice()),
            ("name-prefix", self.name_prefix.as_slice()),
            ("capacity", &self.capacity),
            ("zones", &self.zones),
            ("address-range", self.address_range.as_slice()),
            ("file", self.fleet.as_slice()),
            ("runtime", self.runtime.as_slice()),
            ("guard-taint", self.guard_taint.as_slice()),
        ] {
            words.extend(values.iter().map(|value| format!("--{name}={value}")));
        }
        words.push(format!("--healthz-port={}", self.healthz_port.as_deref().unwrap_or("0")));
        if self.nodes.is_none() && self.fleet.is_none() {
            return this_host(words);
        }
        words.retain(|word| word != "--runtime=simulated");
        words.extend(self.guard_taint.is_none().then(|| "--guard-taint=false".to_owned()));
        Ok(Nodes { kind: Kind::Fleet { count: parse::<fleet::Args>(&words)?.node_count()? }, words })
    }
}

fn parse<T: clap::Args>(words: &[String]) -> Result<T> {
    let matches = T::augment_args(clap::Command::new("").no_binary_name(true)).try_get_matches_from(words);
    matches.and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
        match error.get(clap::error::ContextKind::InvalidArg) {
            Some(flag) if error.kind() == clap::error::ErrorKind::UnknownArgument => {
                Error::input(format!("{flag} is for this host, which --nodes and --fleet leave out; drop one of them"))
            }
            _ => Error::input(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ")),
        }
    })
}

fn this_host(mut words: Vec<String>) -> Result<Nodes> {
    let load = |words: &[String]| settings::load(&parse::<SettingsFlags>(words)?);
    let node = match load(&words) {
        // A machine without a network has no address to offer, and needs none here.
        Err(error) if !words.iter().any(|word| word.starts_with("--node-ip=")) => {
            words.push("--node-ip=127.0.0.1".to_owned());
            load(&words).map_err(|_| error)?
        }
        outcome => outcome?,
    };
    node.resolved.diagnostics.iter().for_each(|diagnostic| output::note(&format!("warning: {diagnostic}")));
    for (key, value) in [(Key::Runtime, "simulated"), (Key::GuardTaint, "false")] {
        words.extend((node.resolved.origin(key) == Origin::Default).then(|| format!("--{}={value}", key.name())));
    }
    if node.resolved.origin(Key::EvictionHard) == Origin::Default {
        words.extend(spare_a_full_disk(&node));
    }
    Ok(Nodes { words, kind: Kind::Host(Box::new(node)) })
}

/// Many a workstation has under 15% of its disk free, and its sandbox would never take a pod.
fn spare_a_full_disk(node: &Loaded) -> Option<String> {
    let hard = &node.settings.policy.eviction.hard;
    let is_met = |signal| {
        let level = node.sample.get(signal)?.as_ref().ok()?;
        Some(level.available < hard.get(signal)?.of(level.capacity).whole())
    };
    let (met, kept): (Vec<_>, Vec<_>) =
        hard.iter().partition(|(signal, _)| signal.pressure() == Pressure::Disk && is_met(signal) == Some(true));
    let spell =
        |list: Vec<_>| Vec::from_iter(list.iter().map(|(signal, amount)| format!("{signal}<{amount}"))).join(",");
    (!met.is_empty()).then(|| {
        output::note(&format!("warning: this host already has {}, so that default threshold is left out", spell(met)));
        format!("--eviction-hard={}", spell(kept))
    })
}

impl Nodes {
    pub fn start(&self, sandbox: &Sandbox) -> Result<Agent> {
        let mut command = Command::new(std::env::current_exe().map_err(Error::runtime)?);
        match &self.kind {
            Kind::Fleet { .. } => command.args(["fleet", "--kubeconfig"]).arg(sandbox.kubeconfig()),
            Kind::Host(node) => {
                // These outrank whatever a config file says of the host's real cluster.
                let state = sandbox.dir().join("node");
                command.args(["run", "--bootstrap-kubeconfig=", "--register-node=true", "--state-dir"]).arg(&state);
                command.arg("--cert-dir").arg(state).arg("--kubeconfig");
                command.arg(sandbox.node_kubeconfig(node.machine.name.as_str())?)
            }
        };
        for inherited in ["HTTPS_PROXY", "https_proxy", "NOTIFY_SOCKET", "JOURNAL_STREAM"] {
            command.env_remove(inherited);
        }
        let process = sandbox.spawn_logged("nodeling", command.args(&self.words))?;
        Ok(Agent { process, log: sandbox.log_path("nodeling") })
    }

    fn count(&self) -> usize {
        match self.kind {
            Kind::Host(_) => 1,
            Kind::Fleet { count } => count,
        }
    }

    fn summary(&self) -> String {
        match &self.kind {
            Kind::Fleet { count } => format!("{} Ready", counted(*count, "simulated node")),
            Kind::Host(node) => {
                let [cpu, memory, pods] =
                    [CPU, MEMORY, PODS].map(|name| readable(name, node.allocation.of(name).allocatable()));
                format!("node {} Ready (allocatable: cpu {cpu}, memory {memory}, pods {pods})", node.machine.name)
            }
        }
    }
}

pub struct Agent {
    process: Child,
    log: PathBuf,
}

impl Agent {
    pub fn check_running(&mut self) -> Result<()> {
        let Ok(Some(status)) = self.process.try_wait() else { return Ok(()) };
        let report = format!("the node agent stopped ({status}):\n{}", log_tail(&self.log));
        Err(if status.code() == Some(2) { Error::input(report) } else { Error::runtime(report) })
    }

    /// Returns a line that says what is there. Taints that the user asked for, or caused, are not waited out.
    pub fn wait_until_schedulable(&mut self, sandbox: &Sandbox, nodes: &Nodes) -> Result<String> {
        let style = ProgressStyle::with_template("Nodes {wide_bar} {pos}/{len}").map_err(Error::runtime)?;
        let bar = ProgressBar::new(nodes.count() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        let (mut seen, mut next_look) = (Vec::new(), Instant::now());
        sandbox.wait_for("the nodes to be schedulable", &sandbox.patience(), || {
            self.check_running()?;
            let now = Instant::now();
            if now < next_look {
                return Ok(false);
            }
            seen = list(sandbox).unwrap_or_default();
            // Listing thousands of nodes must not take the CPU from registering them.
            next_look = now + now.elapsed() * 10;
            bar.set_position(seen.iter().filter(|node| node.is_up()).count() as u64);
            Ok(bar.position() >= nodes.count() as u64)
        })?;
        drop(bar);
        for pressure in Pressure::ALL.map(Pressure::condition) {
            if let Some(condition) = seen.iter().find_map(|node| node.holding(pressure)) {
                output::note(&format!("warning: {pressure} will keep pods away: {}", condition.message));
            }
        }
        Ok(format!("Kubernetes {} at {}, with {}", sandbox.version(), sandbox.url(), nodes.summary()))
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        crate::sandbox::end(&mut self.process);
    }
}

fn list(sandbox: &Sandbox) -> Option<Vec<Node>> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Node>,
    }
    let response = sandbox.request("GET", &format!("{NODES}?resourceVersion=0"), "application/json", "").ok()?;
    Some(serde_json::from_str::<List>(&response.body).ok()?.items)
}

#[derive(Deserialize)]
struct Node {
    spec: k8s_openapi::api::core::v1::NodeSpec,
    status: Status,
}

#[derive(Deserialize)]
struct Status {
    #[serde(default)]
    conditions: Vec<Reported>,
}

impl Node {
    fn holding(&self, kind: &str) -> Option<&Reported> {
        self.status.conditions.iter().find(|condition| condition.kind == kind && condition.status == "True")
    }

    fn is_up(&self) -> bool {
        self.holding("Ready").is_some() && self.spec.taints.iter().flatten().all(|taint| taint.key != NOT_READY_TAINT)
    }
}
