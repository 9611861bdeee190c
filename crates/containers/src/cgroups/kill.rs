//! Killing processes through their cgroup. The runtime would start a process for that, which takes time, memory and a PID.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};

use super::cgroupfs::write;
use crate::host::children;

/// Kills what runs in the cgroup and below it. False if nothing did. Call it until then, to catch what was being forked.
pub fn kill_all(cgroup: &Path) -> bool {
    let processes = processes(cgroup);
    if processes.is_empty() {
        return false;
    }
    // No fork can outrun this, but only v2 has it, from Linux 5.14.
    if write(&cgroup.join("cgroup.kill"), "1").is_err() {
        for process in processes {
            let _ = kill_process(process, Signal::KILL);
        }
    }
    true
}

/// One in a PID namespace that cannot be seen from here is listed as 0, and is left out.
fn processes(cgroup: &Path) -> Vec<Pid> {
    let read = |cgroup: PathBuf| fs::read_to_string(cgroup.join("cgroup.procs")).ok();
    let listed: String = children_first(cgroup).into_iter().filter_map(read).collect();
    listed.lines().filter_map(|line| Pid::from_raw(line.parse::<i32>().ok()?.max(0))).collect()
}

/// Without recursion, since a privileged container can nest cgroups as deep as it likes.
pub(super) fn children_first(directory: &Path) -> Vec<PathBuf> {
    let (mut found, mut next) = (vec![directory.to_owned()], 0);
    while let Some(parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found.reverse();
    found
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_process_below_the_cgroup_is_killed_and_an_unseen_one_is_no_target() {
        let cgroup = tempfile::tempdir().unwrap();
        fs::write(cgroup.path().join("cgroup.procs"), "0\n").unwrap();
        assert!(!kill_all(cgroup.path()));

        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        fs::create_dir(cgroup.path().join("below")).unwrap();
        fs::write(cgroup.path().join("below/cgroup.procs"), format!("{}\n", child.id())).unwrap();
        assert!(kill_all(cgroup.path()));
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::KILL.as_raw()));
    }
}
