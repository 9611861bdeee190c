//! A private directory and a process group that cannot outlive this process.
//!
//! No code of ours runs after `kill -9`, so two small shells do the cleaning. The first leads the group and reads a
//! pipe that only we hold open; when that closes, it kills the group. The second reads a pipe from the first, and
//! then removes the directory.

use std::fs::{File, OpenOptions, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nodeling_agent::error::Result;

use super::cannot;

const SHELL: &str = "/bin/sh";
const END_GROUP: &str = "read -r _; kill -s KILL 0";
/// A process that is being killed may still finish making a file, hence the retries.
const REMOVE_DIR: &str =
    r#"read -r _; for _ in 1 2 3 4 5; do command -p rm -rf "$1" && break; command -p sleep 1; done"#;

pub struct Workspace {
    dir: PathBuf,
    leader: Child,
    sweeper: Child,
}

impl Workspace {
    pub fn create() -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("nodeling-sandbox-").permissions(Permissions::from_mode(0o700));
        let dir = builder.tempdir().map_err(cannot("make a directory in", &std::env::temp_dir()))?;
        let watch = || {
            let (from_leader, to_sweeper) = std::io::pipe()?;
            let leader = shell(END_GROUP).stdin(Stdio::piped()).stdout(to_sweeper).spawn()?;
            Ok((leader, shell(REMOVE_DIR).arg(dir.path()).stdin(from_leader).stdout(Stdio::null()).spawn()?))
        };
        let (leader, sweeper) = watch().map_err(cannot("run", Path::new(SHELL)))?;
        Ok(Self { dir: dir.keep(), leader, sweeper })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn tie<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.process_group(self.leader.id().cast_signed())
    }

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.dir.join(name);
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(cannot("write", &path))?;
        Ok(path)
    }

    pub fn link(&self, target: &Path, name: &str) -> Result<()> {
        let path = self.dir.join(name);
        let parent = path.parent().map_or(Ok(()), std::fs::create_dir_all);
        parent.and_then(|()| std::os::unix::fs::symlink(target, &path)).map_err(cannot("write", &path))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // Waiting closes the leader's pipe first.
        let _ = self.leader.wait();
        let _ = self.sweeper.wait();
    }
}

/// A socket's path may be only 107 bytes long, and `$TMPDIR` any length.
pub fn with_short_path<T>(
    dir: &Path,
    name: &str,
    use_it: impl FnOnce(PathBuf) -> std::io::Result<T>,
) -> std::io::Result<T> {
    let dir = File::open(dir)?;
    use_it(format!("/proc/self/fd/{}/{name}", dir.as_raw_fd()).into())
}

fn shell(script: &str) -> Command {
    let mut shell = Command::new(SHELL);
    shell.arg("-c").arg(format!("trap '' HUP INT TERM; {script}")).arg("nodeling-sandbox");
    shell.env_clear().current_dir("/").stderr(Stdio::null()).process_group(0);
    shell
}
