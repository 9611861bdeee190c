//! The node's directory and cgroups, and their removal however the sandbox ends.
//!
//! The sandbox holds a lock on the directory while it lives, and the directory records the cgroups before they exist.
//! Whoever else gets the lock removes both: the sweeper, a process that waits for it, or else the next sandbox. Mounts
//! and interfaces need no removing, since they go with their namespaces.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nodeling_agent::error::{Error, Result};

use super::cgroups::Cgroups;
use super::mounts::PRIVATE_DIRS;
use super::role::Role;
use crate::sandbox::{cannot, kill_and_wait, progress};

const PREFIX: &str = "nodeling-node-";
const CGROUPS_FILE: &str = "cgroups.json";
const CONTROL_PLANE_LINK: &str = "control-plane";
const EXIT_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

pub struct NodeDirectory {
    path: PathBuf,
    cgroups: Cgroups,
    sweeper: Child,
    _lock: File,
}

impl NodeDirectory {
    pub fn create() -> Result<Self> {
        let parent = std::env::temp_dir();
        remove_abandoned(&parent);
        let mut builder = tempfile::Builder::new();
        builder.prefix(PREFIX).permissions(Permissions::from_mode(0o700));
        let dir = builder.tempdir().map_err(cannot("make a directory in", &parent))?;
        let lock = File::open(&dir).and_then(|file| file.lock().map(|()| file)).map_err(cannot("lock", dir.path()))?;
        let cgroups = Cgroups::plan(&dir.path().file_name().unwrap_or_default().to_string_lossy())?;
        let (record, text) = (dir.path().join(CGROUPS_FILE), serde_json::to_string(&cgroups).map_err(Error::runtime)?);
        fs::write(&record, text).map_err(cannot("write", &record))?;

        let mut sweeper = Role::Sweeper.command()?;
        sweeper.arg(dir.path()).current_dir("/").stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let sweeper = sweeper.spawn().map_err(cannot("run", Path::new(sweeper.get_program())))?;
        let directory = Self { path: dir.keep(), cgroups, sweeper, _lock: lock };
        directory.cgroups.create()?;
        for path in PRIVATE_DIRS.into_iter().chain(["/var/lib/containerd"]).map(|dir| directory.on_host(dir)) {
            fs::create_dir_all(&path).map_err(cannot("make", &path))?;
        }
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn cgroups(&self) -> &Cgroups {
        &self.cgroups
    }

    /// Where the host finds what the node has at this path, which is under one of [`PRIVATE_DIRS`].
    pub fn on_host(&self, path: &str) -> PathBuf {
        self.path.join(path.trim_start_matches('/'))
    }

    /// Writes a file that the node will have at this path.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let path = self.on_host(path);
        let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
        parent.and_then(|()| fs::write(&path, text)).map_err(cannot("write", &path))
    }

    /// Has the next sandbox remove the control plane's directory too, should its watchers be killed with us.
    pub fn also_remove(&self, control_plane: &Path) -> Result<()> {
        let link = self.path.join(CONTROL_PLANE_LINK);
        std::os::unix::fs::symlink(control_plane, &link).map_err(cannot("write", &link))
    }
}

impl Drop for NodeDirectory {
    fn drop(&mut self) {
        if let Err(error) = remove(&self.path) {
            progress(&format!("warning: {error}; the next sandbox with --runtime cri will try again"));
        }
        kill_and_wait(&mut self.sweeper);
    }
}

/// The sweeper's whole life.
pub fn sweep_when_unlocked(dir: &Path) -> Result<()> {
    // A signal for every process of this name is one reason that the sandbox may end.
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block().map_err(Error::runtime)?;
    let lock = open_node_directory(dir).ok_or_else(|| Error::input(format!("{} is no node's", dir.display())))?;
    lock.lock().map_err(cannot("lock", dir))?;
    remove(dir)
}

fn remove_abandoned(parent: &Path) {
    for dir in parent.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Some(lock) = open_node_directory(&dir) else { continue };
        if lock.try_lock().is_err() {
            continue;
        }
        if let Ok(control_plane) = dir.join(CONTROL_PLANE_LINK).read_link()
            && is_private(&control_plane)
        {
            let _ = fs::remove_dir_all(control_plane);
        }
        match remove(&dir) {
            Ok(()) => progress(&format!("Removed {}, which a killed sandbox left", dir.display())),
            Err(error) => progress(&format!("warning: a killed sandbox left {}: {error}", dir.display())),
        }
    }
}

/// A directory without its record is still being made.
fn open_node_directory(dir: &Path) -> Option<File> {
    let is_named_so = dir.file_name()?.as_encoded_bytes().starts_with(PREFIX.as_bytes());
    if is_named_so && is_private(dir) && dir.join(CGROUPS_FILE).exists() { File::open(dir).ok() } else { None }
}

/// Anyone can make a directory of any name beside ours, and what is in it must not be believed.
fn is_private(dir: &Path) -> bool {
    let user = nix::unistd::geteuid().as_raw();
    dir.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0)
}

fn remove(dir: &Path) -> Result<()> {
    let record = fs::read(dir.join(CGROUPS_FILE)).unwrap_or_default();
    // After a reboot there are none, and the root's controllers are not ours to change.
    if let Ok(cgroups) = serde_json::from_slice::<Cgroups>(&record)
        && cgroups.exist()
    {
        let began = Instant::now();
        while let Err(error) = cgroups.remove() {
            if began.elapsed() > EXIT_TIMEOUT {
                return Err(error);
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
        cgroups.restore_controllers();
    }
    // The bulk goes first, so that the record outlasts an interruption.
    let mut bulk = PRIVATE_DIRS.into_iter().map(|path| dir.join(path.trim_start_matches('/'))).chain([dir.to_owned()]);
    bulk.try_for_each(|path| match fs::remove_dir_all(&path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(cannot("remove", &path)(error)),
        _ => Ok(()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_private_and_unlocked_node_directory_is_abandoned() {
        let parent = tempfile::tempdir().unwrap();
        let make = |name: &str, mode, file| {
            let dir = parent.path().join(name);
            fs::create_dir(&dir).unwrap();
            fs::set_permissions(&dir, Permissions::from_mode(mode)).unwrap();
            fs::write(dir.join(file), "").unwrap();
            dir
        };
        let (abandoned, control_plane) = (make("nodeling-node-a", 0o700, CGROUPS_FILE), make("plane", 0o700, "ca.key"));
        std::os::unix::fs::symlink(&control_plane, abandoned.join(CONTROL_PLANE_LINK)).unwrap();
        let kept = [
            make("nodeling-node-running", 0o700, CGROUPS_FILE),
            make("nodeling-node-new", 0o700, "other"),
            make("nodeling-node-open", 0o777, CGROUPS_FILE),
            make("other", 0o700, CGROUPS_FILE),
        ];
        std::os::unix::fs::symlink(&kept[3], parent.path().join("nodeling-node-link")).unwrap();
        let lock = File::open(&kept[0]).unwrap();
        lock.lock().unwrap();

        remove_abandoned(parent.path());
        assert!(!abandoned.exists() && !control_plane.exists());
        assert_eq!(kept.each_ref().map(|dir| dir.read_dir().unwrap().count()), [1; 4]);
        assert!(parent.path().join("nodeling-node-link").exists());
    }
}
