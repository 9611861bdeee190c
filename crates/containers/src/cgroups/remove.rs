//! Emptying and removing a cgroup. All of it blocks.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use super::cgroupfs::failed;
use super::kill::{children_first, kill_all};

/// Kills whatever runs in these directories or below them, and waits a moment for it to end.
pub fn kill_processes(directories: &[PathBuf]) {
    for pause in (0..7).map(|doublings| Duration::from_millis(1 << doublings)) {
        if directories.iter().filter(|directory| kill_all(directory)).count() == 0 {
            return;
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
