//! The node's view of the files: the host's, except where a node keeps its state.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nodeling_agent::error::Result;

use super::cgroups::{self, Cgroups};
use crate::sandbox::cannot;

/// The node has its own of these, so every program there uses its usual paths, and none finds the host's sockets.
pub const PRIVATE_DIRS: [&str; 3] = ["/run", "/var/lib", "/var/log"];
/// Settings of the whole machine, some of which a node's agent would change.
const READ_ONLY_SYSCTLS: [&str; 2] = ["/proc/sys/kernel", "/proc/sys/vm"];

/// Called in new mount, PID, network and cgroup namespaces. `dir` holds the private directories, and the `visible`
/// paths stay even if they are under one.
pub fn set_up(dir: &Path, visible: &[PathBuf], cgroups: &Cgroups) -> Result<()> {
    // No mount of ours reaches the host, while its unmounts reach us, so that we keep none of its disks busy.
    change("/", MsFlags::MS_REC | MsFlags::MS_SLAVE)?;
    mount_new("proc", "/proc", "")?;
    for path in READ_ONLY_SYSCTLS {
        bind(&open(Path::new(path))?, Path::new(path))?;
        change(path, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY)?;
    }
    mount_sys(cgroups)?;
    mount_private_dirs(dir, visible)?;
    if Path::new("/dev/shm").is_dir() {
        mount_new("tmpfs", "/dev/shm", "mode=1777")?;
    }
    // Volumes' mount propagation needs this. The new peer groups are the node's alone.
    change("/", MsFlags::MS_REC | MsFlags::MS_SHARED)
}

fn mount_sys(cgroups: &Cgroups) -> Result<()> {
    // Such as `cpu` to `cpu,cpuacct`.
    let entries = Path::new(cgroups::ROOT).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let links: Vec<_> = entries.filter_map(|path| Some((path.read_link().ok()?, path))).collect();
    // Covering the host's cgroup mounts is not enough, since runc would still find them listed.
    while umount2("/sys", MntFlags::MNT_DETACH).is_ok() {}
    mount_new("sysfs", "/sys", "")?;
    if !cgroups.is_unified() {
        mount_new("tmpfs", cgroups::ROOT, "mode=755")?;
    }
    for hierarchy in &cgroups.hierarchies {
        let point = &hierarchy.mount_point;
        fs::create_dir_all(point).map_err(cannot("make", point))?;
        match &hierarchy.v1_options {
            Some(options) => mount_new("cgroup", point, options)?,
            None => mount_new("cgroup2", point, "")?,
        }
    }
    links.iter().try_for_each(|(target, link)| std::os::unix::fs::symlink(target, link).map_err(cannot("make", link)))
}

fn mount_private_dirs(dir: &Path, visible: &[PathBuf]) -> Result<()> {
    // Every source is opened first, since any of them may be about to be covered.
    let mut private = Vec::new();
    for target in PRIVATE_DIRS {
        private.push((open(&dir.join(target.trim_start_matches('/')))?, target));
    }
    // It is usually a link to /run.
    if Path::new("/var/run").symlink_metadata().is_ok_and(|found| found.is_dir()) {
        private.push((open(&dir.join("run"))?, "/var/run"));
    }
    let mut covered = Vec::new();
    for path in visible.iter().filter_map(|path| path.canonicalize().ok()) {
        if PRIVATE_DIRS.iter().any(|private| path.starts_with(private)) {
            covered.push((open(&path)?, path.is_dir(), path));
        }
    }

    for (source, target) in &private {
        bind(source, Path::new(target))?;
        // Drops the noexec, nosuid and nodev of a hardened /tmp, which volumes would inherit.
        change(target, MsFlags::MS_REMOUNT | MsFlags::MS_BIND)?;
    }
    // What is already there is under a directory that was bound before it.
    for (source, is_dir, path) in covered.iter().filter(|(_, _, path)| !path.is_file()) {
        let made = match path.parent() {
            Some(parent) if !is_dir => fs::create_dir_all(parent).and_then(|()| File::create_new(path).map(drop)),
            _ => fs::create_dir_all(path),
        };
        made.map_err(cannot("make", path))?;
        bind(source, path)?;
    }
    Ok(())
}

fn open(path: &Path) -> Result<File> {
    File::open(path).map_err(cannot("open", path))
}

fn bind(source: &File, target: &Path) -> Result<()> {
    let source = format!("/proc/self/fd/{}", source.as_raw_fd());
    let outcome = mount(Some(source.as_str()), target, None::<&str>, MsFlags::MS_BIND, None::<&str>);
    outcome.map_err(|error| cannot("mount", target)(error.into()))
}

fn mount_new(kind: &str, target: impl AsRef<Path>, options: &str) -> Result<()> {
    let outcome = mount(Some(kind), target.as_ref(), Some(kind), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some(options));
    outcome.map_err(|error| cannot("mount", target.as_ref())(error.into()))
}

fn change(target: &str, flags: MsFlags) -> Result<()> {
    let outcome = mount(None::<&str>, target, None::<&str>, flags, None::<&str>);
    outcome.map_err(|error| cannot("change the mount at", Path::new(target))(error.into()))
}
