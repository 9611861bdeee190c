//! `nodeling run`.

use std::process::ExitCode;

use nodeling_agent::error::Result;
use nodeling_agent::host_node::{self, HostNode};
use nodeling_agent::settings::{Key, Origin};
use nodeling_agent::signals::Signals;

use super::settings_flags::SettingsFlags;
use super::{block_on, output};
use crate::daemon::{self, DaemonConfig};
use crate::logging;

const EXAMPLES: &str = "\
Examples:
  # Without a cluster: watch this host, and serve health and metrics
  nodeling run

  # Join a cluster
  nodeling run --kubeconfig node.conf --system-reserved=cpu=500m,memory=1Gi --node-labels=hardware=local_gpu

  # Run real pods on containerd, in the kubelet's place
  sudo nodeling run --runtime cri --kubeconfig node.conf --cluster-dns=10.96.0.10 --cluster-domain=cluster.local

  # Check the settings and the credentials, and write nothing
  nodeling run --config /etc/nodeling/config.toml --check";

/// Run this host as a Kubernetes node: register it, report pressure and, with --runtime cri, run its pods
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Check the settings, the credentials, the node name, the runtime and its running pods, then exit without writing anything
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    settings: SettingsFlags,
}

#[derive(clap::Parser)]
#[command(name = "nodelingd", version, max_term_width = 110)]
#[command(about = "Run this host's node. The same as `nodeling run`, in a smaller program")]
pub struct DaemonCli {
    #[command(flatten)]
    pub args: Args,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    if !args.check {
        daemon::lock_program();
    }
    let _log = logging::start()?;
    block_on(async {
        if args.check {
            return check(&args.settings).await;
        }
        daemon::run(Signals::listen()?, move || host_node::load(args.settings.layer()).map(setup)).await?;
        Ok(ExitCode::SUCCESS)
    })
}

async fn check(flags: &SettingsFlags) -> Result<ExitCode> {
    let mut node = host_node::load_despite_unheeded(flags.layer())?;
    let unheeded = node.resolved.unheeded();
    // The verdict lists them.
    node.warnings.retain(|warning| !unheeded.iter().any(|each| each.to_string() == *warning));
    let loaded = setup(node);
    logging::set_verbosity(loaded.settings.verbosity);
    let verdict = daemon::check(loaded, &unheeded).await?;
    output::print(&verdict.text)?;
    Ok(verdict.exit_status.into())
}

fn setup(node: HostNode) -> DaemonConfig {
    let HostNode { settings, resolved, host, machine, allocation, sample, warnings } = node;
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    let default_port = resolved.origin(Key::HealthzPort) == Origin::Default;
    DaemonConfig { configz: resolved.configz(), default_port, settings, host, machine, allocation, sample }
}
