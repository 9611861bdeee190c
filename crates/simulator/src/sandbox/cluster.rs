//! The life of `nodeling sandbox`: start a control plane and its nodes, then run until a command ends or a signal comes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;
use nodeling_agent::apiserver::Api;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::signals::Stop;

use super::cri_node::CriNode;
use super::exported_kubeconfig::ExportedKubeconfig;
use super::node_agent::NodeAgent;
use super::user_command::{UserCommand, killed_by};
use super::{Builder, Nodes, Sandbox, volumes};

const PROCESS_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub struct RunOptions {
    pub control_plane: Builder,
    pub nodes: Nodes,
    pub kubeconfig_out: Option<PathBuf>,
    /// A program and its arguments. If this is empty, the cluster runs until a signal stops it.
    pub command: Vec<OsString>,
}

/// How to reach a cluster whose nodes are schedulable.
pub struct ClusterInfo {
    /// One line with the version, the address and the nodes.
    pub summary: String,
    /// What else the user needs to know, one line each.
    pub notes: Vec<String>,
    pub kubeconfig: PathBuf,
    pub kubectl_dir: PathBuf,
    /// Variables that lead other tools to the cluster.
    pub env: Vec<(&'static str, OsString)>,
}

/// Runs a cluster, and removes it before returning. `on_ready` is called before the command starts.
pub async fn run(options: RunOptions, on_ready: impl FnOnce(&ClusterInfo) -> Result<()>) -> Result<ExitCode> {
    let RunOptions { control_plane, nodes, kubeconfig_out, command } = options;
    let mut exported = kubeconfig_out.as_deref().map(ExportedKubeconfig::prepare).transpose()?;
    let mut signals = Stop::with_hang_up()?;
    let stop = Arc::new(AtomicBool::new(false));
    let builder = control_plane.stop_on(stop.clone());
    let mut starting = tokio::task::spawn_blocking(move || Cluster::start(builder, &nodes));
    let mut cluster = tokio::select! {
        started = &mut starting => started.map_err(Error::runtime)??,
        signal = signals.asked() => {
            stop.store(true, Ordering::Relaxed);
            drop(starting.await);
            return Ok(if command.is_empty() { ExitCode::SUCCESS } else { killed_by(signal as i32) });
        }
    };
    let api = Api::new(cluster.sandbox.client_config())?;
    volumes::create_default_class(&api).await.map_err(Error::runtime)?;
    let kubeconfig = match &mut exported {
        Some(exported) => exported.write(cluster.sandbox.kubeconfig())?,
        None => cluster.sandbox.kubeconfig(),
    };
    let info = ClusterInfo {
        summary: cluster.summary.clone(),
        notes: cluster.cri_node.iter().flat_map(CriNode::notes).cloned().collect(),
        kubeconfig: kubeconfig.to_owned(),
        kubectl_dir: cluster.sandbox.kubectl_dir(),
        env: cluster.cri_node.iter().flat_map(CriNode::env).collect(),
    };
    on_ready(&info)?;

    let Some((program, arguments)) = command.split_first() else {
        return tokio::select! {
            error = cluster.serve(&api) => Err(error),
            _ = signals.asked() => Ok(ExitCode::SUCCESS),
        };
    };
    let mut running = UserCommand::start(program, arguments, &cluster.sandbox, &info.env)?;
    tokio::select! {
        status = running.wait(&mut signals) => status,
        error = cluster.serve(&api) => running.stop(Signal::SIGTERM).await.and(Err(error)),
    }
}

struct Cluster {
    /// First, so that it is dropped first and logs no errors about a control plane that has gone.
    agent: NodeAgent,
    cri_node: Option<CriNode>,
    sandbox: Sandbox,
    summary: String,
}

impl Cluster {
    fn start(builder: Builder, nodes: &Nodes) -> Result<Self> {
        let (sandbox, cri_node, mut agent);
        if let Some((node, options)) = nodes.with_containers() {
            let mut created = CriNode::create(options)?;
            sandbox = created.connect_api_server(builder)?.announced().start()?;
            agent = created.start(options, &sandbox, node, nodes.args())?;
            cri_node = Some(created);
        } else {
            sandbox = builder.announced().start()?;
            agent = NodeAgent::start(&sandbox, nodes.command(&sandbox)?)?;
            cri_node = None;
        }
        agent.wait_until_schedulable(&sandbox, nodes.count())?;
        let summary = format!("Kubernetes {} at {}, with {}", sandbox.version(), sandbox.url(), nodes.summary());
        Ok(Self { agent, cri_node, sandbox, summary })
    }

    /// Provisions volumes, and relays to registries, until one of the cluster's processes exits.
    async fn serve(&mut self, api: &Api) -> Error {
        let storage = self.cri_node.as_ref().map(CriNode::storage);
        let registries = async {
            match &self.cri_node {
                Some(node) => node.relay_local_registries(api).await,
                None => std::future::pending().await,
            }
        };
        let process_exit = async {
            loop {
                tokio::time::sleep(PROCESS_CHECK_INTERVAL).await;
                if let Err(error) = self.sandbox.check_running().and_then(|()| self.agent.check_running()) {
                    return Error::runtime(error);
                }
            }
        };
        tokio::select! {
            error = process_exit => error,
            never = volumes::provision(api, storage.as_ref()) => match never {},
            never = registries => match never {},
        }
    }
}
