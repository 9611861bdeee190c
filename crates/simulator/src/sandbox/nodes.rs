//! The sandbox's nodes, as the arguments of a `nodeling run` or `nodeling fleet` child process.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use nodeling_agent::error::{Error, Result};
use nodeling_agent::host_node::HostNode;
use nodeling_agent::settings::{Key, Origin};
use nodeling_model::policy::RuntimeKind;
use nodeling_model::resources::{CPU, MEMORY, PODS, readable};
use nodeling_model::signal::Pressure;
use nodeling_model::text::counted;

use super::Sandbox;
use super::cri_node::{CriOptions, POD_LOGS_DIR};
use super::pki::SIMULATED_NODES_CA;
use super::replay::{REPLAYED_LABEL, Replay};

/// Nodes whose settings have been validated, with the sandbox's defaults filled in.
pub struct Nodes {
    args: Vec<String>,
    kind: NodeSource,
    /// With `--runtime cri`.
    cri: Option<CriOptions>,
    pub(super) replay: Option<Replay>,
    warnings: Vec<String>,
}

/// Validates the given arguments of `fleet`, and returns how many nodes they describe.
type Count = Arc<dyn Fn(&[String]) -> Result<usize> + Send + Sync>;

enum NodeSource {
    Host(Box<HostNode>),
    Fleet { count: usize, count_again: Count },
}

impl Nodes {
    /// This host as the only node. `load` reads the host with the given arguments of `run`.
    pub fn host(
        mut args: Vec<String>,
        image_archives: Vec<PathBuf>,
        load: impl Fn(&[String]) -> Result<HostNode>,
    ) -> Result<Self> {
        let loaded = load(&args);
        let (node, cri) = match loaded {
            Ok(node) if node.settings.policy.runtime == RuntimeKind::Cri => {
                refuse_host_settings(&node, &args)?;
                let cri = CriOptions::check(image_archives)?;
                // The node's own address and directories do not exist yet. They will be on this filesystem.
                let dir = std::env::temp_dir().display().to_string();
                let stand_ins =
                    ["--node-ip=127.0.0.1".into(), format!("--root-dir={dir}"), format!("--imagefs-dir={dir}")];
                (load(&[&args[..], &stand_ins].concat())?, Some(cri))
            }
            Ok(_) if !image_archives.is_empty() => return Err(needs_containers("image-archive")),
            loaded => match loaded.and_then(with_address) {
                // A machine without a network has no address to offer, and needs none here.
                Err(error) if !has_flag(&args, "--node-ip=") => {
                    args.push("--node-ip=127.0.0.1".to_owned());
                    (load(&args).and_then(with_address).map_err(|_| error)?, None)
                }
                outcome => (outcome?, None),
            },
        };
        if cri.is_none() {
            refuse_container_flags(&args)?;
        }
        let mut warnings: Vec<_> = node.resolved.diagnostics.iter().map(ToString::to_string).collect();
        for (key, value) in [(Key::Runtime, "simulated"), (Key::GuardTaint, "false")] {
            if node.resolved.origin(key) == Origin::Default {
                args.push(format!("--{}={value}", key.name()));
            }
        }
        // Many workstations have under 15% of their disk free, and their sandbox would never take a pod.
        if node.resolved.origin(Key::EvictionHard) == Origin::Default {
            let (crossed, others) = split_crossed_disk_thresholds(&node);
            if !crossed.is_empty() {
                warnings.push(format!(
                    "this host has already crossed the default eviction threshold {}; the sandbox leaves it out, so \
                     that pods can be scheduled",
                    crossed.join(",")
                ));
                args.push(format!("--eviction-hard={}", others.join(",")));
            }
        }
        Ok(Self { args, kind: NodeSource::Host(Box::new(node)), cri, replay: None, warnings })
    }

    /// Simulated nodes. `count` validates the given arguments of `fleet`, and returns how many nodes they describe.
    pub fn fleet(
        mut args: Vec<String>,
        replay: Option<&Path>,
        count: impl Fn(&[String]) -> Result<usize> + Send + Sync + 'static,
    ) -> Result<Self> {
        if has_flag(&args, "--runtime=cri") {
            return Err(Error::input(
                "--runtime cri runs containers on this host, which is not registered with --nodes, --fleet, --adopt or --replay; remove one of the flags",
            ));
        }
        refuse_container_flags(&args)?;
        // A fleet always simulates pods, and has no such flag.
        args.retain(|arg| arg != "--runtime=simulated");
        if !has_flag(&args, "--guard-taint=") {
            args.push("--guard-taint=false".to_owned());
        }
        args.extend(replay.map(|_| format!("--adopt={REPLAYED_LABEL}")));
        let kind = NodeSource::Fleet { count: count(&args)?, count_again: Arc::new(count) };
        Ok(Self { kind, args, cri: None, replay: replay.map(Replay::read).transpose()?, warnings: Vec::new() })
    }

    /// Reads the fleet file, so that a bad one is refused in the user's sight.
    pub(super) async fn check_reload(&self) -> Result<()> {
        let (NodeSource::Fleet { count_again, .. }, true) = (&self.kind, has_flag(&self.args, "--file=")) else {
            return Err(Error::input(
                "--reload: this sandbox has no fleet file to read again; start one with --fleet FILE",
            ));
        };
        let (count, args) = (count_again.clone(), self.args.clone());
        tokio::task::spawn_blocking(move || count(&args)).await.map_err(Error::runtime)?.map(drop)
    }

    pub(super) fn host_node(&self) -> Option<&HostNode> {
        match &self.kind {
            NodeSource::Host(node) => Some(node),
            NodeSource::Fleet { .. } => None,
        }
    }

    /// False for `--nodes 0`, a bare control plane for real nodes to join.
    pub(super) fn can_be_simulated(&self) -> bool {
        self.count() > 0 || has_flag(&self.args, "--file=") || has_flag(&self.args, "--adopt=")
    }

    /// What the user should know about these settings before the cluster starts.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The node, if it runs real containers.
    pub(super) fn with_containers(&self) -> Option<(&HostNode, &CriOptions)> {
        self.host_node().zip(self.cri.as_ref())
    }

    pub(super) fn args(&self) -> &[String] {
        &self.args
    }

    pub(super) fn command(&self, sandbox: &Sandbox, kubelet_port: u16) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe().map_err(Error::runtime)?);
        match &self.kind {
            NodeSource::Fleet { .. } => {
                command.args(["fleet", &format!("--port={kubelet_port}"), "--kubeconfig"]).arg(sandbox.kubeconfig());
                command.arg("--client-ca-file").arg(sandbox.dir().join(SIMULATED_NODES_CA))
            }
            NodeSource::Host(node) => {
                // These flags override whatever a config file says of the host's real cluster.
                let state = sandbox.dir().join("node");
                command.args(["run", "--bootstrap-kubeconfig=", "--register-node=true", "--state-dir"]).arg(&state);
                command.arg("--cert-dir").arg(state).arg("--kubeconfig");
                command.arg(sandbox.node_kubeconfig(node.machine.name.as_str())?)
            }
        };
        command.args(&self.args);
        Ok(command)
    }

    /// How many must be Ready.
    pub(super) fn count(&self) -> usize {
        match self.kind {
            NodeSource::Host(_) => 1,
            NodeSource::Fleet { count, .. } => count + self.replay.as_ref().map_or(0, |replay| replay.ready_nodes),
        }
    }

    pub(super) fn summary(&self) -> String {
        match &self.kind {
            NodeSource::Fleet { count, .. } => {
                let (ready, all) = (self.count(), count + self.replay.as_ref().map_or(0, |replay| replay.nodes));
                let share = if ready == all { String::new() } else { format!("{ready} of ") };
                format!("{share}{} Ready", counted(all, "simulated node"))
            }
            NodeSource::Host(node) => {
                let [cpu, memory, pods] =
                    [CPU, MEMORY, PODS].map(|name| readable(name, node.allocation.of(name).allocatable()));
                format!("node {} Ready (allocatable: cpu {cpu}, memory {memory}, pods {pods})", node.machine.name)
            }
        }
    }
}

fn with_address(node: HostNode) -> Result<HostNode> {
    match node.machine.addresses.missing() {
        Some(why) => Err(Error::runtime(format!("{why}; change --node-ip, or leave it out"))),
        None => Ok(node),
    }
}

/// A config file may be a real node's, so what it says of addresses and directories is overridden instead.
fn refuse_host_settings(node: &HostNode, args: &[String]) -> Result<()> {
    let is_flag = |key: Key| has_flag(args, &format!("--{}=", key.name()));
    let is_set = |key| node.resolved.origin(key) != Origin::Default;
    let (key, why) = if is_flag(Key::NodeIp) {
        (Key::NodeIp, "has a network of its own; leave this out")
    } else if let Some(key) = [Key::RootDir, Key::ImagefsDir].into_iter().find(|key| is_flag(*key)) {
        (key, "keeps its files in a temporary directory; leave this out, and set TMPDIR to choose the disk")
    } else if let Some(key) = [Key::HostRoot, Key::HostCapture].into_iter().find(|key| is_set(*key)) {
        (key, "runs containers on this host, and must measure it; leave this out")
    } else if node.settings.containers.as_ref().is_some_and(|it| it.pod_logs_dir != Path::new(POD_LOGS_DIR)) {
        (Key::PodLogsDir, "has a log directory of its own; leave this out")
    } else {
        return Ok(());
    };
    Err(Error::input(format!("{}: with --runtime cri, the sandbox's node {why}", node.resolved.origin(key))))
}

fn refuse_container_flags(args: &[String]) -> Result<()> {
    let mut names = Key::WITH_CONTAINERS.iter().filter(|key| key.is_for_containers()).map(|key| key.name());
    names.find(|name| has_flag(args, &format!("--{name}="))).map_or(Ok(()), |name| Err(needs_containers(name)))
}

fn needs_containers(flag: &str) -> Error {
    Error::input(format!("--{flag} applies only to real containers; add --runtime cri, or leave it out"))
}

fn has_flag(args: &[String], prefix: &str) -> bool {
    args.iter().any(|arg| arg.starts_with(prefix))
}

/// The hard disk thresholds that the host has already crossed, and all the others, as `--eviction-hard` writes them.
fn split_crossed_disk_thresholds(node: &HostNode) -> (Vec<String>, Vec<String>) {
    let (mut crossed, mut others) = (Vec::new(), Vec::new());
    for (signal, threshold) in &node.settings.policy.eviction.hard {
        let text = format!("{signal}<{threshold}");
        if signal.pressure() == Pressure::Disk
            && let Some(Ok(level)) = node.sample.get(signal)
            && level.available < threshold.of(level.capacity).whole()
        {
            crossed.push(text);
        } else {
            others.push(text);
        }
    }
    (crossed, others)
}
