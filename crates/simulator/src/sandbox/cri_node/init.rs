//! The node's PID 1, which starts containerd and the agent. When it ends, the kernel ends every process of the node.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, sethostname};
use nodeling_agent::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::cgroups::Cgroups;
use super::network::no_namespace;
use super::{containerd, mounts};
use crate::sandbox::cannot;
use crate::sandbox::node_agent::CONTAINERD_STOPPED;
use crate::sandbox::user_command::killed_by;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const LONGEST_HOSTNAME: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct InitConfig {
    /// The node's directory on the host.
    pub dir: PathBuf,
    pub cgroups: Cgroups,
    pub hostname: String,
    /// The host's files that the node needs, wherever they are.
    pub visible: Vec<PathBuf>,
    pub containerd: PathBuf,
    pub containerd_env: Vec<(String, String)>,
    pub containerd_log: PathBuf,
    pub agent: PathBuf,
    pub agent_args: Vec<String>,
}

impl InitConfig {
    pub fn save(&self) -> Result<PathBuf> {
        let path = self.dir.join("init.json");
        fs::write(&path, serde_json::to_string(self).map_err(Error::runtime)?).map_err(cannot("write", &path))?;
        Ok(path)
    }
}

/// Starts in new PID and network namespaces, and makes the others. Exits with the agent's status.
pub fn run(config: &Path) -> Result<ExitCode> {
    if std::process::id() != 1 {
        return Err(Error::input("a node's init must be PID 1; use nodeling sandbox --runtime cri"));
    }
    let config = fs::read(config).map_err(cannot("read", config))?;
    let config: InitConfig = serde_json::from_slice(&config).map_err(Error::runtime)?;
    let log = File::options().create(true).append(true).open(&config.containerd_log);
    let log = log.map_err(cannot("write", &config.containerd_log))?;
    isolate(&config)?;

    let mut containerd = Command::new(&config.containerd);
    containerd.args(["--config", containerd::CONFIG]).env_clear().envs(config.containerd_env).current_dir("/");
    let containerd = spawn(containerd.stdout(log.try_clone().map_err(Error::runtime)?).stderr(log))?;
    let mut agent = None;
    loop {
        if agent.is_none() && containerd::is_listening(Path::new(containerd::SOCKET)) {
            agent = Some(spawn(Command::new(&config.agent).args(&config.agent_args))?);
        }
        // This also reaps the shims, which leave their parent.
        match waitpid(None, agent.is_none().then_some(WaitPidFlag::WNOHANG)).map_err(Error::runtime)? {
            WaitStatus::StillAlive => std::thread::sleep(POLL_INTERVAL),
            status if status.pid() == Some(containerd) => return Ok(ExitCode::from(CONTAINERD_STOPPED)),
            WaitStatus::Exited(pid, code) if Some(pid) == agent => return Ok(ExitCode::from(code as u8)),
            WaitStatus::Signaled(pid, signal, _) if Some(pid) == agent => return Ok(killed_by(signal as i32)),
            _ => {}
        }
    }
}

fn isolate(config: &InitConfig) -> Result<()> {
    umask(Mode::from_bits_truncate(0o022));
    config.cgroups.join()?;
    let namespaces =
        CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWCGROUP | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC;
    unshare(namespaces).map_err(no_namespace)?;
    if config.hostname.len() <= LONGEST_HOSTNAME {
        sethostname(&config.hostname).map_err(|error| Error::runtime(format!("cannot set the host name: {error}")))?;
    }
    mounts::set_up(&config.dir, &config.visible, &config.cgroups)?;
    config.cgroups.delegate()
}

fn spawn(command: &mut Command) -> Result<Pid> {
    let child = command.spawn().map_err(cannot("run", Path::new(command.get_program())))?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}
