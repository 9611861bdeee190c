//! Running one of the host's programs, without holding a thread while it works.

use std::io;
use std::process::{ExitStatus, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::files::blocking;

/// Of each stream. A program that prints more is killed.
const MAX_OUTPUT_SIZE: u64 = 1 << 20;

/// Dropped before the program has ended, it kills the program and whatever that started.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Dropping it kills the program.
pub async fn run(mut command: Command, input: &[u8]) -> io::Result<Output> {
    command.env_remove("NOTIFY_SOCKET").process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // Starting a program waits for its filesystem.
    let mut group = blocking(move || command.spawn().map(Group)).await?;
    let (stdin, mut stdout, mut stderr) = (group.0.stdin.take(), group.0.stdout.take(), group.0.stderr.take());
    let write = async {
        if let Some(mut stdin) = stdin {
            // It need not read its input.
            let _ = stdin.write_all(input).await;
        }
        Ok(())
    };
    let ((), stdout, stderr) =
        tokio::try_join!(write, read(stdout.as_mut().map(|it| it as _)), read(stderr.as_mut().map(|it| it as _)))?;
    Ok(Output { status: group.0.wait().await?, stdout, stderr })
}

async fn read(stream: Option<&mut (dyn AsyncRead + Send + Unpin)>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream
        && stream.take(MAX_OUTPUT_SIZE + 1).read_to_end(&mut bytes).await? as u64 > MAX_OUTPUT_SIZE
    {
        return Err(io::Error::other("it printed more than 1 MiB"));
    }
    Ok(bytes)
}

/// As Go words it: `exit status 32`.
pub fn describe(status: ExitStatus) -> String {
    status.code().map_or_else(|| status.to_string(), |code| format!("exit status {code}"))
}

#[cfg(test)]
mod tests {
    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[tokio::test]
    async fn it_gets_its_input_and_its_output_is_limited() {
        let output = run(shell("cat; echo why >&2; exit 3"), b"asked").await.unwrap();
        assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"asked"[..], &b"why\n"[..]));
        assert_eq!(describe(output.status), "exit status 3");
        for endless in ["yes", "yes >&2"] {
            assert_eq!(run(shell(endless), b"").await.unwrap_err().to_string(), "it printed more than 1 MiB");
        }
    }

    #[tokio::test]
    async fn giving_up_kills_what_the_program_started() {
        let base = tempfile::tempdir().unwrap();
        let pipe = base.path().join("pipe");
        mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
        let script = format!("sleep 100000 > {} & wait", pipe.display());
        let opened = tokio::select! {
            _ = run(shell(&script), b"") => panic!("it ended"),
            opened = blocking(move || std::fs::File::open(pipe)) => opened.unwrap(),
        };
        // The pipe ends only when the inner program does.
        assert_eq!(blocking(move || io::read_to_string(opened)).await.unwrap(), "");
    }
}
