//! Emptying and removing a cgroup. All of it blocks.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};

use super::cgroupfs::{failed, write};
use crate::host::children;

/// Kills whatever runs in these directories or below them, and waits a moment for it to end.
pub fn kill_processes(directories: &[PathBuf]) {
    let cgroups: Vec<PathBuf> = directories.iter().flat_map(|directory| children_first(directory)).collect();
    for pause in (0..7).map(|doublings| Duration::from_millis(1 << doublings)) {
        let lists: String = cgroups.iter().filter_map(|it| fs::read_to_string(it.join("cgroup.procs")).ok()).collect();
        if lists.is_empty() {
            return;
        }
        // No fork can outrun this, but only v2 has it, from Linux 5.14.
        if !directories.iter().all(|directory| write(&directory.join("cgroup.kill"), "1").is_ok()) {
            for pid in lists.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
        std::thread::sleep(pause);
    }
}

/// The kernel refuses to remove a cgroup that still holds a process.
pub fn remove(directories: &[PathBuf]) -> io::Result<()> {
    for cgroup in directories.iter().flat_map(|directory| children_first(directory)) {
        if let Err(error) = fs::remove_dir(&cgroup)
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(failed("remove the cgroup", &cgroup, &error));
        }
    }
    Ok(())
}

/// Without recursion, since a privileged container can nest cgroups as deep as it likes.
fn children_first(directory: &Path) -> Vec<PathBuf> {
    let (mut found, mut next) = (vec![directory.to_owned()], 0);
    while let Some(parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found.reverse();
    found
}
