//! Making the pods' directories ready.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use nix::mount::{MsFlags, mount};
use nodeling_agent::error::{Error, Result};
use nodeling_agent::settings::ContainerSettings;

/// The locks keep out a nodeling that starts at the same moment, or whose process cannot be seen from here.
pub fn create_and_lock(settings: &ContainerSettings) -> Result<Vec<File>> {
    let create = |setting: &str, path: &Path, mode| {
        let opened = DirBuilder::new().recursive(true).mode(mode).create(path).and_then(|()| File::open(path));
        opened.map_err(|error| {
            Error::runtime(format!("cannot create {}: {error}; {setting} must be a writable directory", path.display()))
        })
    };
    let mut locks = Vec::new();
    for (setting, path) in [("--root-dir", &settings.root_dir), ("podLogsDir", &settings.pod_logs_dir)] {
        let directory = create(setting, path, 0o750)?;
        if let Err(TryLockError::WouldBlock) = directory.try_lock() {
            return Err(Error::runtime(format!(
                "another nodeling with --runtime cri is using {}; stop it, or change {setting}",
                path.display()
            )));
        }
        locks.push(directory);
    }
    create("--root-dir", &settings.root_dir.join("pods"), 0o750)?;
    create("it", &settings.container_logs_dir, 0o755)?;
    Ok(locks)
}

/// As the kubelet does, so that mounts in volumes can propagate between containers and the host.
pub fn make_shared(root_dir: &Path) -> Result<()> {
    let share = || -> io::Result<()> {
        if !is_on_shared_mount(root_dir)? {
            // Recursive, or it would hide the volumes of running pods.
            mount(Some(root_dir), root_dir, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)?;
            mount(None::<&str>, root_dir, None::<&str>, MsFlags::MS_SHARED | MsFlags::MS_REC, None::<&str>)?;
        }
        Ok(())
    };
    share().map_err(|error| {
        Error::runtime(format!(
            "cannot make {} a shared mount: {error}; nodeling needs CAP_SYS_ADMIN, in the runtime's mount namespace",
            root_dir.display()
        ))
    })
}

fn is_on_shared_mount(directory: &Path) -> io::Result<bool> {
    let directory = File::open(directory)?;
    let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", directory.as_raw_fd()))?;
    let id = about.lines().find_map(|line| line.strip_prefix("mnt_id:")).unwrap_or_default().trim();
    Ok(is_shared(&String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?), id))
}

fn is_shared(mountinfo: &str, id: &str) -> bool {
    let line = mountinfo.lines().find(|line| line.split(' ').next() == Some(id)).unwrap_or_default();
    line.split(' ').skip(6).take_while(|field| *field != "-").any(|field| field.starts_with("shared:"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_mount_s_own_propagation_counts() {
        let mountinfo =
            "2 1 8:1 / / rw master:1 shared:5 - ext4 /dev/a rw\n21 2 0:9 / /b rw master:1 - tmpfs shared:x rw\n";
        assert_eq!(["2", "21", "3"].map(|id| is_shared(mountinfo, id)), [true, false, false]);
    }

    #[test]
    fn each_directory_has_one_user_at_a_time() {
        let dir = tempfile::tempdir().unwrap();
        let claim = |root: &str, logs: &str| {
            let [root_dir, pod_logs_dir, container_logs_dir] = [root, logs, "links"].map(|name| dir.path().join(name));
            create_and_lock(&ContainerSettings { root_dir, pod_logs_dir, container_logs_dir, ..Default::default() })
        };
        let _held = claim("root", "logs").unwrap();
        assert!(claim("root", "other-logs").unwrap_err().to_string().ends_with("change --root-dir"));
        assert!(claim("other-root", "logs").unwrap_err().to_string().ends_with("change podLogsDir"));
        claim("third-root", "third-logs").unwrap();
    }
}
