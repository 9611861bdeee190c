//! `nodeling sandbox`.

mod nodes;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueHint;
use nodeling_agent::error::Result;
use nodeling_agent::output::write_with_timeout;
use nodeling_model::duration;
use nodeling_model::text::{printable, shell_word};
use nodeling_simulator::sandbox::{self, Builder, ClusterInfo, Component, RunOptions, Sandbox};

use self::nodes::NodeFlags;
use super::{block_on, output};

const CONFIG_ARGUMENT: &str = "--config=";
const EXAMPLES: &str = "\
Examples:
  nodeling sandbox
  nodeling sandbox --kube-reserved=cpu=200m,memory=512Mi -- kubectl describe nodes
  sudo nodeling sandbox --runtime cri --image-archive app.tar -- bash
  nodeling sandbox --nodes 100 --capacity cpu=4,memory=32Gi -- go test ./e2e
  nodeling sandbox --fleet examples/fleet.toml --kubernetes-version 1.29 -- bash
  nodeling sandbox --replay production.yaml -- kubectl drain -l topology.kubernetes.io/zone=a --ignore-daemonsets

  # A cluster that outlives the command
  nodeling sandbox --fleet examples/fleet.toml --adopt type=kwok --detach --kubeconfig-out test.conf
  nodeling sandbox --reload test.conf
  nodeling sandbox --stop test.conf";

/// Start a throwaway local Kubernetes cluster, with this host or simulated nodes in it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The version of Kubernetes: 1.29 to 1.38, or a full version such as 1.33.4
    /// [default: $NODELING_KUBERNETES_VERSION, else that of the kube-apiserver in
    /// $KUBEBUILDER_ASSETS or on PATH, else 1.34]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// Write the administrator's kubeconfig here once the nodes are schedulable, and remove it at the end
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    kubeconfig_out: Option<PathBuf>,
    /// Return once the nodes are schedulable, and leave the cluster running until --stop
    #[arg(long, requires = "kubeconfig_out", conflicts_with = "command")]
    detach: bool,
    /// Have the running sandbox of this kubeconfig read its fleet file again, and wait for its nodes
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, exclusive = true)]
    reload: Option<PathBuf>,
    /// Remove the running sandbox of this kubeconfig
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, exclusive = true)]
    stop: Option<PathBuf>,
    /// A KubeSchedulerConfiguration. Its clientConnection.kubeconfig is replaced with the sandbox's
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    scheduler_config: Option<PathBuf>,
    /// Write the logs of the control plane and the nodes to this directory, and keep them afterwards
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    log_dir: Option<PathBuf>,
    /// How long to wait for the control plane to start, and then again for the nodes. Time spent downloading does not count
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    timeout: Duration,
    /// An extra argument for etcd. May be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    etcd_arg: Vec<String>,
    /// An extra argument for kube-apiserver, such as --feature-gates=NAME=true. May be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    apiserver_arg: Vec<String>,
    /// An extra argument for kube-controller-manager. May be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    controller_manager_arg: Vec<String>,
    /// An extra argument for kube-scheduler. May be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    scheduler_arg: Vec<String>,
    /// A command to run with KUBECONFIG set and kubectl on PATH. When it ends, the sandbox is removed and exits with
    /// the same status. Without a command, the sandbox runs until Ctrl-C
    #[arg(last = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    nodes: NodeFlags,
}

/// A part of the node of `nodeling sandbox --runtime cri`, which starts it
#[derive(clap::Args)]
pub struct NodeRoleArgs {
    role: String,
    path: Option<PathBuf>,
}

pub fn execute_node_role(args: &NodeRoleArgs) -> Result<ExitCode> {
    sandbox::run_node_role(&args.role, args.path.as_deref())
}

impl Args {
    fn builder(&self) -> Builder {
        let mut builder = Sandbox::builder().timeout(self.timeout);
        if let Some(version) = &self.kubernetes_version {
            builder = builder.version(version);
        }
        if let Some(dir) = &self.log_dir {
            builder = builder.log_dir(dir);
        }
        for (component, arguments) in [
            (Component::Etcd, &self.etcd_arg),
            (Component::ApiServer, &self.apiserver_arg),
            (Component::ControllerManager, &self.controller_manager_arg),
            (Component::Scheduler, &self.scheduler_arg),
        ] {
            builder = arguments.iter().fold(builder, |builder, argument| builder.arg(component, argument));
        }
        builder
    }
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let printed = match (&args.reload, &args.stop) {
        (Some(kubeconfig), _) => sandbox::reload(kubeconfig)? + "\n",
        (_, Some(kubeconfig)) if sandbox::stop(kubeconfig)? => "Removed the sandbox.\n".to_owned(),
        (_, Some(_)) => "The sandbox had ended already.\n".to_owned(),
        _ if args.detach && !sandbox::is_detached() => match block_on(sandbox::start_detached())? {
            Ok(printed) => printed,
            Err(status) => return Ok(status),
        },
        _ => return run(args),
    };
    output::print(&printed).map(|()| ExitCode::SUCCESS)
}

fn run(mut args: Args) -> Result<ExitCode> {
    // Passed as it is, an ordinary file would leave the scheduler without a cluster.
    let passed = args.scheduler_arg.extract_if(.., |argument| argument.starts_with(CONFIG_ARGUMENT)).last();
    let scheduler_config = args.scheduler_config.take().or(passed.map(|it| it[CONFIG_ARGUMENT.len()..].into()));
    let nodes = args.nodes.validate()?;
    for warning in nodes.warnings() {
        output::note(&format!("warning: {warning}"));
    }
    let (control_plane, has_command) = (args.builder(), !args.command.is_empty());
    let Args { kubeconfig_out, detach, command, .. } = args;
    let options = RunOptions { control_plane, nodes, scheduler_config, kubeconfig_out, detach, command };
    block_on(sandbox::run(options, |cluster| {
        if has_command {
            // Standard output belongs to the command.
            let lines = [std::slice::from_ref(&cluster.summary), &cluster.notes].concat();
            write_with_timeout(move || lines.iter().for_each(|line| output::note(line)));
            Ok(())
        } else {
            let text = instructions(cluster, detach);
            write_with_timeout(move || output::print(&text)).unwrap_or(Ok(()))
        }
    }))
}

/// Valid shell, so that the user can paste all of it.
fn instructions(cluster: &ClusterInfo, is_detached: bool) -> String {
    let [kubeconfig, kubectl_dir] =
        [&cluster.kubeconfig, &cluster.kubectl_dir].map(|path| shell_word(&path.to_string_lossy()));
    let comments = [&cluster.summary].into_iter().chain(&cluster.notes).map(|line| format!("# {}\n", printable(line)));
    let exports =
        cluster.env.iter().map(|(name, value)| format!("export {name}={}\n", shell_word(&value.to_string_lossy())));
    let end = if is_detached { "nodeling sandbox --stop \"$KUBECONFIG\"" } else { "Ctrl-C" };
    format!(
        "{}# {end} removes it all. To use the cluster and its kubectl from another shell:\n\
         export KUBECONFIG={kubeconfig}\nexport PATH={kubectl_dir}:\"$PATH\"\n{}",
        comments.collect::<String>(),
        exports.collect::<String>()
    )
}
