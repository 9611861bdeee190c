//! Killing a container through its cgroup. The runtime would start a process for that, which takes time, memory and a PID.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

use crate::host::children;

/// Kills what runs in the cgroup and below it. False if nothing did. Call it until then, to catch what was being forked.
pub fn kill_all(cgroup: &Path) -> bool {
    let processes = processes(cgroup);
    if processes.is_empty() {
        return false;
    }
    // Only cgroup v2 has this file, since Linux 5.14.
    let switch = OpenOptions::new().write(true).open(cgroup.join("cgroup.kill"));
    if switch.and_then(|mut file| file.write_all(b"1")).is_err() {
        for process in processes {
            let _ = kill_process(process, Signal::KILL);
        }
    }
    true
}

/// One in a PID namespace that cannot be seen from here is listed as 0, and is left out.
fn processes(cgroup: &Path) -> Vec<Pid> {
    let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let own = listed.lines().filter_map(|line| Pid::from_raw(line.parse::<i32>().ok()?.max(0)));
    own.chain(children(cgroup).into_iter().flat_map(|child| processes(&child))).collect()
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
