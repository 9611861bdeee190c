//! Where the host has mounted its cgroups.

use std::fs;
use std::path::{Path, PathBuf};

/// One tree on cgroup v2, and one for each group of controllers on v1.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hierarchy {
    is_v2: bool,
    mounts: Vec<Mount>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Mount {
    path: PathBuf,
    controllers: Vec<String>,
}

impl Hierarchy {
    /// `root` is `/`, but for tests.
    pub fn read(root: &Path) -> Self {
        let path = root.join("sys/fs/cgroup");
        if let Ok(names) = fs::read_to_string(path.join("cgroup.controllers")) {
            let controllers = names.split_whitespace().map(str::to_owned).collect();
            return Self { is_v2: true, mounts: vec![Mount { path, controllers }] };
        }
        // Each is named after its controllers, such as `cpu,cpuacct`.
        let mount = |path: PathBuf| {
            let controllers = path.file_name()?.to_str()?.split(',').map(str::to_owned).collect();
            Some(Mount { path, controllers })
        };
        Self { is_v2: false, mounts: children(&path).into_iter().filter_map(mount).collect() }
    }

    pub fn is_v2(&self) -> bool {
        self.is_v2
    }

    /// Where the controller's files of a cgroup such as `/kubepods` would be. `None` if no v1 hierarchy has that controller.
    pub fn directory(&self, controller: &str, cgroup: &str) -> Option<PathBuf> {
        let mount = self.mounts.iter().find(|mount| self.is_v2 || mount.has(controller))?;
        Some(mount.directory(cgroup))
    }

    /// The cgroup's directory in each hierarchy.
    pub fn directories(&self, cgroup: &str) -> Vec<PathBuf> {
        self.mounts.iter().map(|mount| mount.directory(cgroup)).collect()
    }

    pub fn has(&self, controller: &str) -> bool {
        self.mounts.iter().any(|mount| mount.has(controller))
    }
}

impl Mount {
    fn has(&self, controller: &str) -> bool {
        self.controllers.iter().any(|name| name == controller)
    }

    fn directory(&self, cgroup: &str) -> PathBuf {
        let mut directory = self.path.clone();
        directory.extend(cgroup.split('/').filter(|step| !step.is_empty()));
        directory
    }
}

/// The directories in this one, in order and without links. Empty if it cannot be read.
pub fn children(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut children: Vec<PathBuf> = directories.map(|entry| entry.path()).collect();
    children.sort();
    children
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_is_found_on_either_version() {
        let root = tempfile::tempdir().unwrap();
        let mount = root.path().join("sys/fs/cgroup");
        for name in ["cpu,cpuacct", "memory"] {
            fs::create_dir_all(mount.join(name)).unwrap();
        }
        std::os::unix::fs::symlink("cpu,cpuacct", mount.join("cpu")).unwrap();
        let v1 = Hierarchy::read(root.path());
        assert_eq!(v1.directory("cpuacct", "/kubepods/a"), Some(mount.join("cpu,cpuacct/kubepods/a")));
        assert_eq!((v1.is_v2(), v1.directory("pids", "/")), (false, None));
        assert_eq!(v1.directories("/"), [mount.join("cpu,cpuacct"), mount.join("memory")]);

        fs::write(mount.join("cgroup.controllers"), "cpu pids\n").unwrap();
        let v2 = Hierarchy::read(root.path());
        assert_eq!(v2.directory("cpuacct", "/kubepods"), Some(mount.join("kubepods")));
        assert_eq!((v2.is_v2(), v2.has("pids"), v2.has("hugetlb")), (true, true, false));
    }
}
