//! Running kubelets, found by their entries under `proc`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::memory::stat_value;

/// `USER_HZ`, the unit of a process's start time, on every architecture that Kubernetes runs on.
const TICKS_PER_SECOND: u64 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packaging {
    Plain,
    /// The kubelet is part of the k3s process, so its flags are on no command line.
    K3s,
    /// An ordinary process, whose command line RKE2 writes.
    Rke2,
    /// An ordinary process, whose command line and config file k0s writes.
    K0s,
    /// The kubelet is part of the kubelite process, which reads its flags from a file.
    MicroK8s,
    /// nodeling's own agent, which stands in the kubelet's place if its settings say `--runtime cri`.
    Nodeling,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Kubelet {
    pub pid: u32,
    pub packaging: Packaging,
    /// The command line, less the program.
    pub arguments: Vec<String>,
    host_root: PathBuf,
}

/// By process ID, so that a host's own kubelet tends to come before those in its containers.
pub fn running(host_root: &Path) -> Vec<Kubelet> {
    let mut found: Vec<_> = pids(host_root).filter_map(|pid| Kubelet::at(host_root, pid)).collect();
    found.sort_by_key(|kubelet| kubelet.pid);
    found
}

/// Whether nodeling's own agent is running.
pub fn has_nodeling(host_root: &Path) -> bool {
    !nodelings(host_root).is_empty()
}

/// The process ID and the flags of each of nodeling's own agents.
pub fn nodelings(host_root: &Path) -> Vec<(u32, Vec<String>)> {
    let agent = |pid| {
        let line = command_line(host_root, pid)?;
        let mut words = line.split('\0');
        let program = words.next()?.rsplit('/').next()?;
        if is_nodeling_as_kubelet(host_root, pid, program) {
            return Some((pid, ["--runtime=cri"].into_iter().chain(words).map(str::to_owned).collect()));
        }
        let is_agent = program == "nodelingd" || (program == "nodeling" && words.next() == Some("run"));
        is_agent.then(|| (pid, words.map(str::to_owned).collect()))
    };
    pids(host_root).filter_map(agent).collect()
}

/// Only root can tell. To anyone else, it passes for a kubelet.
fn is_nodeling_as_kubelet(host_root: &Path, pid: u32, name: &str) -> bool {
    let program = || fs::read_link(host_root.join(format!("proc/{pid}/exe")));
    let is_ours = |path: PathBuf| path.ends_with("nodelingd") || path.ends_with("nodelingd (deleted)");
    name == "kubelet" && program().is_ok_and(is_ours)
}

/// nodeling's own agents, by process ID.
pub fn running_nodelings(host_root: &Path) -> Vec<Kubelet> {
    let agent =
        |(pid, arguments)| Kubelet { pid, packaging: Packaging::Nodeling, arguments, host_root: host_root.to_owned() };
    let mut found: Vec<_> = nodelings(host_root).into_iter().map(agent).collect();
    found.sort_by_key(|agent| agent.pid);
    found
}

fn pids(host_root: &Path) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(host_root.join("proc")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn command_line(host_root: &Path, pid: u32) -> Option<String> {
    let bytes = fs::read(host_root.join(format!("proc/{pid}/cmdline"))).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned())
}

impl Kubelet {
    fn at(host_root: &Path, pid: u32) -> Option<Self> {
        let line = command_line(host_root, pid)?;
        // A process that has rewritten its title, as k3s does, has spaces between its words.
        let mut words = line.split(if line.contains('\0') { '\0' } else { ' ' }).map(str::to_owned);
        let program = words.next()?;
        let mut arguments: Vec<String> = words.collect();
        let packaging = match (program.rsplit('/').next()?, arguments.first().map(String::as_str)) {
            (name, _) if is_nodeling_as_kubelet(host_root, pid, name) => return None,
            ("kubelet", _) if line.contains("/rancher/rke2/") => Packaging::Rke2,
            ("kubelet", _) if line.contains("k0s/bin/kubelet") || line.contains("=/run/k0s/") => Packaging::K0s,
            ("kubelet", _) => Packaging::Plain,
            ("kubelite", _) => Packaging::MicroK8s,
            ("hyperkube", Some("kubelet")) => {
                arguments.remove(0);
                Packaging::Plain
            }
            ("k3s" | "k3s-server" | "k3s-agent", Some("server" | "agent")) => Packaging::K3s,
            _ => return None,
        };
        Some(Self { pid, packaging, arguments, host_root: host_root.to_owned() })
    }

    fn entry(&self, name: &str) -> PathBuf {
        self.host_root.join(format!("proc/{}/{name}", self.pid))
    }

    /// Where we can open a path that the kubelet names. It may be in another mount namespace, which only root can
    /// reach through `/proc/PID/root`.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let (view, relative) = path.strip_prefix("/").map_or(("cwd", path), |relative| ("root", relative));
        let (its, ours) = (self.entry(view).join(relative), self.host_root.join(relative));
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        if identity(&its).is_some_and(|file| Some(file) != identity(&ours)) { its } else { ours }
    }

    /// The path of its program, which only root may read. It ends in ` (deleted)` if the file has been replaced.
    pub fn program(&self) -> Option<PathBuf> {
        fs::read_link(self.entry("exe")).ok()
    }

    /// Its path in the unified hierarchy, or else in the memory controller's.
    pub fn cgroup(&self) -> Option<String> {
        let lines = fs::read_to_string(self.entry("cgroup")).ok()?;
        let path = |marker| lines.lines().find_map(|line| Some(line.split_once(marker)?.1.to_owned()));
        path(":memory:").or_else(|| path("0::"))
    }

    /// Whether a file was written after the kubelet started, and so after it was read.
    pub fn is_older_than(&self, file: &Path) -> bool {
        let written = fs::metadata(file).ok().and_then(|file| u64::try_from(file.mtime()).ok());
        // Both terms of the start time are rounded down to seconds.
        self.started().zip(written).is_some_and(|(started, written)| written > started.saturating_add(2))
    }

    fn started(&self) -> Option<u64> {
        let booted = stat_value(&fs::read_to_string(self.host_root.join("proc/stat")).ok()?, "btime")?;
        let stat = fs::read_to_string(self.entry("stat")).ok()?;
        let ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
        booted.checked_add(ticks / TICKS_PER_SECOND)
    }
}

/// Whether two directories are on one filesystem, or would be if they were made.
pub fn share_filesystem(one: &Path, other: &Path) -> bool {
    let device = |path: &Path| path.ancestors().find_map(|dir| fs::metadata(dir).ok()).map(|dir| dir.dev());
    device(one).is_some_and(|found| Some(found) == device(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_whose_program_is_ours_is_a_nodeling_with_containers() {
        let root = tempfile::tempdir().unwrap();
        for (pid, program) in [(1, "/usr/bin/kubelet"), (2, "/usr/bin/nodelingd"), (3, "/usr/bin/nodelingd (deleted)")]
        {
            let process = root.path().join(format!("proc/{pid}"));
            fs::create_dir_all(&process).unwrap();
            fs::write(process.join("cmdline"), "/usr/local/bin/kubelet\0--v=2\0").unwrap();
            std::os::unix::fs::symlink(program, process.join("exe")).unwrap();
        }
        assert_eq!(Vec::from_iter(running(root.path()).iter().map(|kubelet| kubelet.pid)), [1]);
        let ours = running_nodelings(root.path()).into_iter().map(|agent| (agent.pid, agent.arguments.join(" ")));
        assert_eq!(Vec::from_iter(ours), [2, 3].map(|pid| (pid, "--runtime=cri --v=2".to_owned())));
    }
}
