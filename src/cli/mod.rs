//! The command line: one file a command, which parses, wires together and prints.

mod as_kubelet;
mod audit;
mod capture;
mod cluster_flags;
mod explain;
mod fleet;
mod listen;
mod manual;
mod output;
mod plan;
mod plugin;
mod plugin_completion;
mod run;
mod sandbox;
mod settings_flags;
mod show;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use nodeling_advisor::program;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::output::write_with_timeout;

use crate::logging;

/// A Kubernetes node agent with the kubelet's own numbers
#[derive(Parser)]
#[command(name = "nodeling", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Show(Box<show::Args>),
    Sandbox(Box<sandbox::Args>),
    Fleet(Box<fleet::Args>),
    Capture(Box<capture::Args>),
    Audit(Box<audit::Args>),
    Plan(Box<plan::Args>),
    Explain(Box<explain::Args>),
    #[command(hide = true)]
    Manual(Box<manual::Args>),
    #[command(hide = true, name = nodeling_simulator::sandbox::NODE_SUBCOMMAND)]
    SandboxNode(sandbox::NodeRoleArgs),
}

impl Command {
    fn execute(self) -> Result<ExitCode> {
        match self {
            Self::Run(args) => run::execute(*args),
            Self::Show(args) => show::execute(*args),
            Self::Sandbox(args) => sandbox::execute(*args),
            Self::Fleet(args) => fleet::execute(*args),
            Self::Capture(args) => capture::execute(*args),
            Self::Audit(args) => audit::execute(*args),
            Self::Plan(args) => plan::execute(*args),
            Self::Explain(args) => explain::execute(*args),
            Self::Manual(args) => manual::execute(*args),
            Self::SandboxNode(args) => sandbox::execute_node_role(&args),
        }
    }
}

/// Runs the `nodeling` command with this process's arguments.
pub fn main() -> ExitCode {
    if program::is_started_as(plugin_completion::PROGRAM) {
        return exit_code(plugin_completion::execute(), false, str::to_owned);
    }
    let is_plugin = program::name() == program::PLUGIN;
    let command = if is_plugin { plugin::parse() } else { Cli::parse() }.command;
    let handles_signals = matches!(command, Command::Run(_) | Command::Sandbox(_) | Command::Fleet(_));
    exit_code(command.execute(), handles_signals, if is_plugin { plugin::reword } else { str::to_owned })
}

/// Runs `nodelingd`, which is `nodeling run` without the other commands' code.
pub fn nodelingd_main() -> ExitCode {
    let mut words: Vec<_> = std::env::args_os().collect();
    if program::is_started_as("kubelet") {
        if let Some(version) = as_kubelet::version(&words) {
            return exit_code(output::print(&version).map(|()| ExitCode::SUCCESS), false, str::to_owned);
        }
        as_kubelet::default_to_cri(&mut words);
    }
    let args = run::DaemonCli::parse_from(words).args;
    exit_code(run::execute(args), true, str::to_owned)
}

fn exit_code(outcome: Result<ExitCode>, handles_signals: bool, reword: fn(&str) -> String) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        let message = reword(&error.to_string());
        let report = move || logging::fatal(&message);
        if handles_signals {
            write_with_timeout(report);
        } else {
            report();
        }
        ExitCode::from(error.exit_status())
    })
}

/// One thread is enough for every command, and spares an idle agent the workers' memory and wake-ups.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // A helper thread is kept once started, since no other can be had when PIDs run out.
        .thread_keep_alive(std::time::Duration::from_secs(u32::MAX.into()))
        .build()
        .map_err(|error| Error::runtime(format!("cannot start the event loop: {error}")))?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
