//! The node's cgroups: one new cgroup in each hierarchy, which the node sees as the root.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodeling_agent::error::{Error, Result};
use procfs::ProcessCGroup;
use procfs::process::{MountInfo, Process};
use serde::{Deserialize, Serialize};

use crate::sandbox::cannot;

pub const ROOT: &str = "/sys/fs/cgroup";
const SUBTREE_CONTROL: &str = "cgroup.subtree_control";
/// What pods' requests and limits need.
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hierarchy {
    pub mount_point: PathBuf,
    /// The options that mount a v1 hierarchy again. `None` for v2.
    pub v1_options: Option<String>,
    /// The node's cgroup, as the host sees it.
    cgroup: PathBuf,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cgroups {
    pub hierarchies: Vec<Hierarchy>,
    /// The v2 controllers that the root does not hand down until the node needs them.
    newly_enabled: Vec<String>,
}

impl Cgroups {
    /// Decides on cgroups of this name, and changes nothing.
    pub fn plan(name: &str) -> Result<Self> {
        let unreadable = |error| Error::runtime(format!("cannot read this process's cgroups: {error}"));
        let process = Process::myself().map_err(unreadable)?;
        let (mounts, own) = (process.mountinfo().map_err(unreadable)?, process.cgroups().map_err(unreadable)?);
        let mut cgroups = Self { hierarchies: hierarchies(&mounts.0, &own.0, name), newly_enabled: Vec::new() };
        if cgroups.hierarchies.is_empty() {
            return Err(Error::runtime(format!("--runtime cri needs cgroups; mount them at {ROOT}")));
        }
        if cgroups.is_unified() {
            let enabled = read(&Path::new(ROOT).join(SUBTREE_CONTROL))?;
            let lacking = CONTROLLERS.into_iter().filter(|name| !enabled.split_whitespace().any(|it| it == *name));
            cgroups.newly_enabled = lacking.map(str::to_owned).collect();
        }
        Ok(cgroups)
    }

    /// Whether this is cgroup v2 alone, and not beside v1.
    pub fn is_unified(&self) -> bool {
        self.hierarchies.iter().any(|it| it.v1_options.is_none() && it.mount_point == Path::new(ROOT))
    }

    pub fn create(&self) -> Result<()> {
        for Hierarchy { cgroup, v1_options, .. } in &self.hierarchies {
            fs::create_dir(cgroup).map_err(cannot("make the cgroup", cgroup))?;
            if v1_options.as_ref().is_some_and(|options| options.split(',').any(|name| name == "cpuset")) {
                // A new v1 cpuset is empty, and takes no process.
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    write(&cgroup.join(file), &read(&cgroup.with_file_name(file))?)?;
                }
            }
        }
        for name in &self.newly_enabled {
            fs::write(Path::new(ROOT).join(SUBTREE_CONTROL), format!("+{name}")).map_err(|error| {
                let fix = match error.kind() {
                    ErrorKind::ResourceBusy | ErrorKind::Unsupported => "move its processes to a child cgroup",
                    _ => "have the kernel, or whatever started this container, provide it",
                };
                Error::runtime(format!("cannot enable the {name} controller in {ROOT}: {error}; {fix}"))
            })?;
        }
        Ok(())
    }

    /// Moves this process in.
    pub fn join(&self) -> Result<()> {
        self.hierarchies.iter().try_for_each(|hierarchy| write(&hierarchy.cgroup.join("cgroup.procs"), "0"))
    }

    /// Called inside the node. A v2 cgroup hands controllers down only if it has no process, so ours move to a leaf.
    pub fn delegate(&self) -> Result<()> {
        if !self.is_unified() {
            return Ok(());
        }
        let (root, leaf) = (Path::new(ROOT), Path::new(ROOT).join("system"));
        fs::create_dir(&leaf).map_err(cannot("make the cgroup", &leaf))?;
        write(&leaf.join("cgroup.procs"), "0")?;
        let controllers = read(&root.join("cgroup.controllers"))?;
        controllers.split_whitespace().try_for_each(|name| write(&root.join(SUBTREE_CONTROL), &format!("+{name}")))
    }

    pub fn exist(&self) -> bool {
        self.hierarchies.iter().any(|hierarchy| hierarchy.cgroup.exists())
    }

    /// Kills the node's processes and removes its cgroups. It fails while any process is still exiting.
    pub fn remove(&self) -> Result<()> {
        let cgroups: Vec<_> = self.hierarchies.iter().flat_map(|it| children_first(&it.cgroup)).collect();
        cgroups.iter().for_each(|cgroup| kill_processes(cgroup));
        cgroups.iter().try_for_each(|cgroup| fs::remove_dir(cgroup).map_err(cannot("remove the cgroup", cgroup)))
    }

    /// The kernel refuses to disable a controller that another cgroup has begun to hand down, and then it should stay.
    pub fn restore_controllers(&self) {
        for name in &self.newly_enabled {
            let _ = fs::write(Path::new(ROOT).join(SUBTREE_CONTROL), format!("-{name}"));
        }
    }
}

/// The node's cgroup is a child of ours, so that our limits bind it too. With v2 alone it is a child of the root, since
/// a cgroup with processes, as ours is, cannot hand controllers down.
fn hierarchies(mounts: &[MountInfo], own: &[ProcessCGroup], name: &str) -> Vec<Hierarchy> {
    let hierarchy = |(index, mount): (usize, &MountInfo)| {
        let is_covered = mounts[index + 1..]
            .iter()
            .any(|later| later.mount_point.starts_with(ROOT) && mount.mount_point.starts_with(&later.mount_point));
        if is_covered || !mount.mount_point.starts_with(ROOT) {
            return None;
        }
        let is_mounted_here = |cgroup: &&ProcessCGroup| match mount.fs_type.as_str() {
            "cgroup2" => cgroup.hierarchy == 0,
            "cgroup" => cgroup.controllers.first().is_some_and(|first| match first.strip_prefix("name=") {
                Some(name) => mount.super_options.get("name").is_some_and(|it| it.as_deref() == Some(name)),
                None => mount.super_options.contains_key(first),
            }),
            _ => false,
        };
        let own = own.iter().find(is_mounted_here)?;
        let controllers = own.controllers.join(",");
        let v1_options = match own.hierarchy {
            0 => None,
            _ if controllers.starts_with("name=") => Some(format!("none,{controllers}")),
            _ => Some(controllers),
        };
        let parent = match Path::new(&own.pathname).strip_prefix(&mount.root) {
            Ok(below) if mount.mount_point != Path::new(ROOT) => mount.mount_point.join(below),
            _ => mount.mount_point.clone(),
        };
        Some(Hierarchy { mount_point: mount.mount_point.clone(), v1_options, cgroup: parent.join(name) })
    };
    mounts.iter().enumerate().filter_map(hierarchy).collect()
}

fn children_first(cgroup: &Path) -> Vec<PathBuf> {
    let Ok(entries) = cgroup.read_dir() else { return Vec::new() };
    let children = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|child| children_first(&child.path())).chain([cgroup.to_owned()]).collect()
}

fn kill_processes(cgroup: &Path) {
    let processes = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    // A process outside our PID namespace is listed as 0, which to kill(2) means our own group.
    for pid in processes.lines().filter_map(|line| line.parse().ok()).filter(|pid| *pid > 0) {
        let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
    }
    // On v1, a frozen process does not die until it is thawed.
    let freezer = cgroup.join("freezer.state");
    if freezer.exists() {
        let _ = fs::write(freezer, "THAWED");
    }
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(cannot("read", path))
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).map_err(cannot("write", path))
}

#[cfg(test)]
mod tests {
    use procfs::{FromBufRead, ProcessCGroups};

    use super::*;

    /// Each mount is its root, mount point, type and options.
    fn planned(mounts: &[[&str; 4]], own: &str) -> Vec<(String, Option<String>)> {
        let line =
            |[root, point, kind, options]: &[&str; 4]| format!("2 1 0:1 {root} {point} rw - {kind} none {options}");
        let mounts: Vec<_> = mounts.iter().map(|mount| MountInfo::from_line(&line(mount)).unwrap()).collect();
        let own = ProcessCGroups::from_buf_read(own.as_bytes()).unwrap().0;
        hierarchies(&mounts, &own, "n").into_iter().map(|it| (it.cgroup.display().to_string(), it.v1_options)).collect()
    }

    #[test]
    fn on_v1_the_node_is_below_our_own_cgroup_in_each_hierarchy() {
        let mounts = [
            ["/", "/sys/fs/cgroup", "tmpfs", "ro"],
            ["/", "/sys/fs/cgroup/cpu,cpuacct", "cgroup", "rw,cpu,cpuacct"],
            ["/docker/1", "/sys/fs/cgroup/memory", "cgroup", "rw,memory"],
            ["/", "/sys/fs/cgroup/systemd", "cgroup", "rw,xattr,name=systemd"],
            ["/", "/sys/fs/cgroup/unified", "cgroup2", "rw"],
            ["/", "/run/cilium/cgroupv2", "cgroup2", "rw"],
        ];
        let own = "4:pids:/\n3:memory:/docker/1/job\n2:cpu,cpuacct:/\n1:name=systemd:/user.slice\n0::/user.slice\n";
        let expected = [
            ("/sys/fs/cgroup/cpu,cpuacct/n", Some("cpu,cpuacct")),
            ("/sys/fs/cgroup/memory/job/n", Some("memory")),
            ("/sys/fs/cgroup/systemd/user.slice/n", Some("none,name=systemd")),
            ("/sys/fs/cgroup/unified/user.slice/n", None),
        ];
        assert_eq!(planned(&mounts, own), expected.map(|(path, options)| (path.into(), options.map(String::from))));
    }

    #[test]
    fn on_v2_it_is_below_the_root_and_a_covered_mount_does_not_count() {
        let mounts = [["/..", "/sys/fs/cgroup", "cgroup2", "rw"], ["/", "/sys/fs/cgroup", "cgroup2", "rw,nsdelegate"]];
        assert_eq!(planned(&mounts, "0::/user.slice/session-1.scope\n"), [("/sys/fs/cgroup/n".to_owned(), None)]);
    }
}
