//! `--detach`: the same command again in a session of its own, which this process waits for only until it is ready.

use std::fs::File;
use std::path::Path;
use std::process::{ExitCode, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use nodeling_agent::error::{Error, Result};
use nodeling_agent::signals::Stop;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::cannot;
use super::user_command::killed_by;

const VARIABLE: &str = "NODELING_DETACHED_FROM";

/// Whether this is the process that stays.
pub fn is_detached() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// What the sandbox printed once it was ready, or the status with which it ended, having said why.
pub async fn start_detached() -> Result<Result<String, ExitCode>> {
    let (mut signals, program) = (Stop::with_hang_up()?, std::env::current_exe().map_err(Error::runtime)?);
    let mut command = Command::new(&program);
    command.args(std::env::args_os().skip(1)).env(VARIABLE, std::process::id().to_string()).stdout(Stdio::piped());
    let mut child = command.spawn().map_err(cannot("run", &program))?;
    let (mut output, mut printed) = (child.stdout.take().expect("it was piped"), String::new());
    let interruption = tokio::select! {
        _ = output.read_to_string(&mut printed) => None,
        signal = signals.asked() => Some(signal),
    };
    if let (Some(_), Some(id)) = (interruption, child.id()) {
        let _ = kill(Pid::from_raw(id.cast_signed()), Signal::SIGTERM);
    } else if !printed.is_empty() {
        return Ok(Ok(printed));
    }
    let status = child.wait().await.map_err(Error::runtime)?;
    match (interruption, status.code()) {
        (Some(signal), _) => Ok(Err(killed_by(signal as i32))),
        (_, Some(code @ 1..)) => Ok(Err(ExitCode::from(code as u8))),
        _ => Err(Error::runtime(format!("the sandbox was stopped before it was ready ({status})"))),
    }
}

pub fn leave_session() -> Result<()> {
    setsid().map(drop).map_err(|error| Error::runtime(format!("--detach: cannot start a session: {error}")))
}

/// Whoever reads this process's output waits until it has let go. Later errors go to `log`.
pub fn release_streams(log: &Path) -> Result<()> {
    let release = || -> std::io::Result<()> {
        let file = File::options().create(true).append(true).open(log)?;
        Ok(dup2_stdin(File::open("/dev/null")?).and(dup2_stderr(&file)).and(dup2_stdout(&file))?)
    };
    release().map_err(cannot("write", log))
}
