//! The user's command in a sandbox.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::signals::Stop;
use nodeling_model::text::quoted;
use tokio::process::{Child, Command};

use super::Sandbox;

/// The command has this long to clean up, with its cluster still there.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

pub struct UserCommand(Child);

impl UserCommand {
    pub fn start(program: &OsStr, arguments: &[OsString], sandbox: &Sandbox, env: &[(&str, OsString)]) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(arguments).envs(sandbox.env()).envs(env.iter().cloned());
        // At a terminal it must stay in the foreground, where Ctrl-C reaches its children too.
        if std::fs::File::open("/dev/tty").is_err() {
            sandbox.tie(command.as_std_mut());
        }
        command.spawn().map(Self).map_err(|error| {
            Error::input(format!(
                "cannot run {}: {error}; check the command after --",
                quoted(&program.to_string_lossy())
            ))
        })
    }

    pub async fn wait(&mut self, stop: &mut Stop) -> Result<ExitCode> {
        tokio::select! {
            status = self.status() => status,
            signal = stop.asked() => tokio::select! {
                status = self.stop(signal) => status,
                () = stop.asked_again() => self.stop(Signal::SIGKILL).await,
            },
        }
    }

    pub async fn stop(&mut self, signal: Signal) -> Result<ExitCode> {
        if let Some(id) = self.0.id() {
            let _ = kill(Pid::from_raw(id.cast_signed()), signal);
        }
        if tokio::time::timeout(GRACE_PERIOD, self.0.wait()).await.is_err() {
            let _ = self.0.start_kill();
        }
        self.status().await
    }

    async fn status(&mut self) -> Result<ExitCode> {
        let status = self.0.wait().await.map_err(Error::runtime)?;
        Ok(status.code().map_or_else(|| killed_by(status.signal().unwrap_or(0)), |code| ExitCode::from(code as u8)))
    }
}

/// The exit status that a shell reports for a process that this signal killed.
pub fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from((128 + signal) as u8)
}
