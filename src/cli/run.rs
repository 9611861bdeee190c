//! `nodeling run`.

use std::process::ExitCode;

use super::settings::{self, SettingsFlags};
use super::{block_on, logging, output};
use crate::config::settings::Key;
use crate::error::Result;
use crate::service::{self, Setup};
use crate::signals::Signals;

const EXAMPLES: &str = "\
Examples:
  # Watch this host, and serve health and metrics only
  nodeling run

  # Join a cluster
  nodeling run --kubeconfig node.conf --system-reserved=cpu=500m,memory=1Gi --node-labels=hardware=local_gpu

  # Check the settings and the credentials, and write nothing
  nodeling run --config /etc/nodeling/config.toml --check";

/// Be this host's node: register it, heartbeat, and report pressure
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Check the settings, the credentials and the name, write nothing, and exit
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    settings: SettingsFlags,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let _log = logging::start()?;
    block_on(async {
        if args.check {
            return output::print(&(service::check(setup(&args.settings)?).await? + "\n"));
        }
        let signals = Signals::listen()?;
        service::run(setup(&args.settings)?, signals, move || setup(&args.settings)).await
    })?;
    Ok(ExitCode::SUCCESS)
}

fn setup(flags: &SettingsFlags) -> Result<Setup> {
    let settings::Loaded { settings, resolved, host, machine, allocation, sample, warnings } = settings::load(flags)?;
    logging::set_verbosity(settings.verbosity);
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    let default_port = resolved.setting(Key::HealthzPort).is_none();
    Ok(Setup { configz: resolved.configz(), default_port, settings, host, machine, allocation, sample })
}
