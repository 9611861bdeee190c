//! The life of `nodeling sandbox`: start a control plane and its nodes, then run until a command ends or a signal comes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::signals::Stop;

use super::cluster::Cluster;
use super::exported_kubeconfig::ExportedKubeconfig;
use super::user_command::{UserCommand, killed_by};
use super::{Builder, Nodes, control, detach, scheduler_config};

pub struct RunOptions {
    pub control_plane: Builder,
    pub nodes: Nodes,
    pub scheduler_config: Option<PathBuf>,
    pub kubeconfig_out: Option<PathBuf>,
    /// Once it is ready, it lets go of the terminal and the standard streams.
    pub detach: bool,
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
    let RunOptions { mut control_plane, nodes, scheduler_config, kubeconfig_out, detach, command } = options;
    if let Some(path) = scheduler_config {
        control_plane = scheduler_config::configure(control_plane, &path)?;
    }
    if detach {
        detach::leave_session()?;
    }
    let mut exported = kubeconfig_out.as_deref().map(ExportedKubeconfig::prepare).transpose()?;
    let mut signals = Stop::with_hang_up()?;
    let stop = Arc::new(AtomicBool::new(false));
    let builder = control_plane.stop_on(stop.clone());
    let mut starting = tokio::task::spawn_blocking(move || Cluster::start(builder, nodes));
    let mut cluster = tokio::select! {
        started = &mut starting => started.map_err(Error::runtime)??,
        signal = signals.asked() => {
            stop.store(true, Ordering::Relaxed);
            drop(starting.await);
            return Ok(if command.is_empty() { ExitCode::SUCCESS } else { killed_by(signal as i32) });
        }
    };
    if detach {
        cluster.sandbox.workspace.write(control::DETACHED, "")?;
    }
    let kubeconfig = match &mut exported {
        Some(exported) => exported.write(cluster.sandbox.kubeconfig())?,
        None => cluster.sandbox.kubeconfig(),
    };
    let info = ClusterInfo {
        summary: cluster.summary(),
        notes: cluster.notes(),
        kubeconfig: kubeconfig.to_owned(),
        kubectl_dir: cluster.sandbox.kubectl_dir(),
        env: cluster.env(),
    };
    on_ready(&info)?;
    if detach {
        detach::release_streams(&cluster.sandbox.log_path("sandbox"))?;
    }

    let Some((program, arguments)) = command.split_first() else {
        return tokio::select! {
            error = cluster.serve() => Err(error),
            _ = signals.asked() => Ok(ExitCode::SUCCESS),
        };
    };
    let mut running = UserCommand::start(program, arguments, &cluster.sandbox, &info.env)?;
    tokio::select! {
        status = running.wait(&mut signals) => status,
        error = cluster.serve() => running.stop(Signal::SIGTERM).await.and(Err(error)),
    }
}
