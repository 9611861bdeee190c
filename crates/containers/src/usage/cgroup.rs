//! A cgroup's use of CPU, memory and processes, by cAdvisor's definitions.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::kernel_file::{limit, number, read, value};
use crate::cgroups::Hierarchy;
use crate::dependencies::Dependencies;

/// What runtimes put around a container's ID to name its cgroup, under either driver.
const CONTAINER_NAMES: [(&str, &str); 5] =
    [("", ""), ("cri-containerd-", ".scope"), ("crio-", ".scope"), ("crio-", ""), ("docker-", ".scope")];
/// Where they put it when the pod has no cgroup.
const DEFAULT_PARENTS: [&str; 2] = ["/k8s.io", "/system.slice"];

/// Every call blocks. A cgroup is named by its path, with `/` for the node. `None` means that it is gone or unreadable.
#[derive(Clone)]
pub struct CgroupReader {
    pub(super) hierarchy: Hierarchy,
    /// Holds `proc` and `sys`.
    pub(super) root: PathBuf,
}

/// In bytes, but for the faults.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Memory {
    pub usage: u64,
    /// The usage less the inactive page cache.
    pub working_set: u64,
    pub rss: u64,
    pub cache: u64,
    /// The part of the cache that is in the working set.
    pub active_file: u64,
    pub mapped_file: u64,
    pub swap: u64,
    pub page_faults: u64,
    pub major_page_faults: u64,
    /// The node's is its capacity.
    pub limit: Option<u64>,
    pub swap_limit: Option<u64>,
    /// Only cgroup v1 has it.
    pub memory_and_swap_limit: Option<u64>,
}

impl CgroupReader {
    pub fn new(dependencies: &Dependencies) -> Self {
        Self { hierarchy: dependencies.host.cgroups.clone(), root: "/".into() }
    }

    pub fn working_set(&self, cgroup: &str) -> Option<u64> {
        Some(self.memory_in_use(&self.hierarchy.directory("memory", cgroup)?, cgroup)?.working_set)
    }

    pub fn memory(&self, cgroup: &str) -> Option<Memory> {
        let directory = self.hierarchy.directory("memory", cgroup)?;
        let mut memory = self.memory_in_use(&directory, cgroup)?;
        if cgroup == "/" {
            let info = read(&self.root, "proc/meminfo")?;
            let bytes = |key| value(&info, key).map(|kibibytes| kibibytes.saturating_mul(1024));
            (memory.limit, memory.swap_limit) = (bytes("MemTotal:"), bytes("SwapTotal:"));
            if self.hierarchy.is_v2() {
                memory.swap = memory.swap_limit.unwrap_or(0).saturating_sub(bytes("SwapFree:").unwrap_or(0));
            }
        } else if self.hierarchy.is_v2() {
            memory.limit = limit(&directory, "memory.max");
            memory.swap_limit = limit(&directory, "memory.swap.max");
            memory.swap = number(&directory, "memory.swap.current").unwrap_or(0);
        } else {
            memory.limit = limit(&directory, "memory.limit_in_bytes");
            memory.memory_and_swap_limit = limit(&directory, "memory.memsw.limit_in_bytes");
            memory.swap_limit =
                memory.memory_and_swap_limit.zip(memory.limit).map(|(both, own)| both.saturating_sub(own));
        }
        Some(memory)
    }

    fn memory_in_use(&self, directory: &Path, cgroup: &str) -> Option<Memory> {
        let stat = read(directory, "memory.stat")?;
        let counter = |v1, v2| value(&stat, if self.hierarchy.is_v2() { v2 } else { v1 });
        let (rss, cache) = (counter("total_rss", "anon")?, counter("total_cache", "file")?);
        let usage = match number(directory, self.by_version("memory.usage_in_bytes", "memory.current")) {
            // The root of cgroup v2 has no such file.
            None if cgroup == "/" && self.hierarchy.is_v2() => rss.saturating_add(cache),
            usage => usage?,
        };
        Some(Memory {
            usage,
            working_set: usage.saturating_sub(counter("total_inactive_file", "inactive_file")?),
            rss,
            cache,
            active_file: counter("total_active_file", "active_file").unwrap_or(0),
            mapped_file: counter("total_mapped_file", "file_mapped").unwrap_or(0),
            swap: value(&stat, "total_swap").unwrap_or(0),
            page_faults: value(&stat, "pgfault").unwrap_or(0),
            major_page_faults: value(&stat, "pgmajfault").unwrap_or(0),
            ..Memory::default()
        })
    }

    /// In nanoseconds.
    pub fn cpu_time(&self, cgroup: &str) -> Option<u64> {
        if self.hierarchy.is_v2() {
            let stat = read(&self.hierarchy.directory("cpu", cgroup)?, "cpu.stat")?;
            return Some(value(&stat, "usage_usec")?.saturating_mul(1000));
        }
        number(&self.hierarchy.directory("cpuacct", cgroup)?, "cpuacct.usage")
    }

    /// Processes, not threads, in the cgroup and those below it.
    pub fn process_count(&self, cgroup: &str) -> Option<u64> {
        let top = self.hierarchy.directory("memory", cgroup)?;
        let mut count = processes_in(&top)?.count();
        let mut below: Vec<PathBuf> = subdirectories(&top).collect();
        while let Some(directory) = below.pop() {
            count += processes_in(&directory).map_or(0, Iterator::count);
            below.extend(subdirectories(&directory));
        }
        Some(count as u64)
    }

    /// The IDs of the processes in the cgroup itself.
    pub(super) fn processes(&self, cgroup: &str) -> Option<impl Iterator<Item = String> + use<>> {
        processes_in(&self.hierarchy.directory("memory", cgroup)?)
    }

    /// A sandbox's too. `pod_cgroup` is empty without `cgroupsPerQOS`.
    pub fn container_cgroup(&self, pod_cgroup: &str, container_id: &str) -> Option<String> {
        let parents: &[&str] = if pod_cgroup.is_empty() { &DEFAULT_PARENTS } else { &[pod_cgroup] };
        let mut candidates = parents.iter().flat_map(|parent| {
            CONTAINER_NAMES.iter().map(move |(prefix, suffix)| format!("{parent}/{prefix}{container_id}{suffix}"))
        });
        candidates.find(|cgroup| self.hierarchy.directory("memory", cgroup).is_some_and(|it| it.is_dir()))
    }

    /// The cgroup of this process.
    pub(super) fn own_cgroup(&self) -> Option<String> {
        let controller = self.by_version("memory", "");
        read(&self.root, "proc/self/cgroup")?.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            if controllers.split(',').any(|name| name == controller) { Some(path.to_owned()) } else { None }
        })
    }

    pub(super) fn by_version<T>(&self, v1: T, v2: T) -> T {
        if self.hierarchy.is_v2() { v2 } else { v1 }
    }
}

fn processes_in(directory: &Path) -> Option<impl Iterator<Item = String> + use<>> {
    Some(BufReader::new(File::open(directory.join("cgroup.procs")).ok()?).lines().map_while(Result::ok))
}

fn subdirectories(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}
