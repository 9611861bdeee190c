//! A directory laid out like a cgroup v2 host, for `--host-root`.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

const PID_LIMIT: u64 = 32768;

/// An idle amd64 host named `fixture`, with 32768 PIDs of which 100 are in use.
pub struct HostTree(TempDir);

impl HostTree {
    /// `memory` is in bytes.
    pub fn new(cpus: u32, memory: u64) -> Self {
        let tree = Self(TempDir::new().unwrap());
        for (path, text) in [
            ("etc/machine-id", "0123456789abcdef0123456789abcdef"),
            ("etc/os-release", "PRETTY_NAME=\"Fixture Linux 1\""),
            ("proc/meminfo", &format!("MemTotal:       {} kB", memory / 1024)),
            ("proc/sys/kernel/arch", "x86_64"),
            ("proc/sys/kernel/hostname", "fixture"),
            ("proc/sys/kernel/osrelease", "6.12.0-fixture"),
            ("proc/sys/kernel/pid_max", &PID_LIMIT.to_string()),
            ("proc/sys/kernel/random/boot_id", "11111111-2222-4333-8444-555555555555"),
            ("proc/sys/kernel/threads-max", &(2 * PID_LIMIT).to_string()),
            ("sys/devices/system/cpu/online", &format!("0-{}", cpus - 1)),
            ("sys/fs/cgroup/cgroup.controllers", "cpu memory pids"),
        ] {
            tree.write(path, &format!("{text}\n"));
        }
        tree.set_memory_used(0);
        tree.set_pids_used(100);
        tree
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// `--host-root=…`
    pub fn flag(&self) -> String {
        format!("--host-root={}", self.path().display())
    }

    /// Sets the working set, so that `memory.available` is the rest.
    pub fn set_memory_used(&self, bytes: u64) {
        self.write("sys/fs/cgroup/memory.stat", &format!("anon {bytes}\nfile 4096\ninactive_file 4096\n"));
    }

    pub fn set_pids_used(&self, threads: u64) {
        self.write("proc/loadavg", &format!("0.00 0.00 0.00 1/{threads} 4242\n"));
    }

    /// Replaces a file in one step, so that no reader sees half of it.
    pub fn write(&self, path: &str, text: &str) {
        let (path, draft) = (self.path().join(path), self.path().join("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, text).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path().join(path)).unwrap();
    }
}
