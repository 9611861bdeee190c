//! Changing cgroups by name, under either driver.

use std::sync::Arc;
use std::{fs, io};

use nodeling_agent::settings::CgroupDriver;
use tokio::sync::Mutex;

use super::limits::Limits;
use super::name::CgroupName;
use super::{cgroupfs, remove, systemd};
use crate::files;
use crate::host::{HostFacts, children};

pub struct Driver {
    kind: CgroupDriver,
    host: Arc<HostFacts>,
    /// One change at a time, so that a systemd that hangs holds up one thread and not one for each pod.
    turn: Mutex<()>,
}

impl Driver {
    pub fn new(kind: CgroupDriver, host: &HostFacts) -> Self {
        Self { kind, host: Arc::new(host.clone()), turn: Mutex::default() }
    }

    /// One that exists only gets the limits.
    pub async fn create(&self, name: &CgroupName, limits: Limits) -> io::Result<()> {
        let limits = self.as_kept(limits);
        self.change(name, move |host, path, slice| {
            match (slice, host.cgroups.directory("cpu", path)) {
                (Some(slice), Some(directory)) => systemd::start(slice, &directory, &limits)?,
                _ => cgroupfs::create(&host.cgroups, path)?,
            }
            cgroupfs::set(host, path, &limits)
        })
        .await
    }

    /// The files are written under systemd too, which would not tell of a value that the kernel refuses.
    pub async fn set(&self, name: &CgroupName, limits: Limits) -> io::Result<()> {
        let limits = self.as_kept(limits);
        self.change(name, move |host, path, slice| {
            slice.map_or(Ok(()), |slice| systemd::set(slice, &limits))?;
            cgroupfs::set(host, path, &limits)
        })
        .await
    }

    pub async fn inherit_cpus(&self, name: &CgroupName) -> io::Result<()> {
        self.change(name, |host, path, _| cgroupfs::inherit_cpus(&host.cgroups, path)).await
    }

    /// Kills what still runs in it. There need be no such cgroup.
    pub async fn remove(&self, name: &CgroupName) -> io::Result<()> {
        self.change(name, |host, path, slice| {
            let mut directories = host.cgroups.directories(path);
            directories.retain(|directory| directory.is_dir());
            if directories.is_empty() {
                return Ok(());
            }
            remove::kill_processes(&directories);
            slice.map_or(Ok(()), systemd::stop)?;
            remove::remove(&directories)
        })
        .await
    }

    /// The cgroups right below these, once for each hierarchy that has them.
    pub async fn children(&self, parents: &[CgroupName]) -> io::Result<Vec<CgroupName>> {
        let (kind, host, parents) = (self.kind, self.host.clone(), parents.to_vec());
        files::blocking(move || {
            let mut found = Vec::new();
            for parent in parents {
                let below = host.cgroups.directories(&parent.path(kind)).into_iter().flat_map(|it| children(&it));
                found.extend(below.filter_map(|it| parent.child_at(it.file_name()?.to_str()?, kind)));
            }
            Ok(found)
        })
        .await
    }

    /// The memory that it uses, less the files' pages. `None` on v1.
    pub async fn unreclaimable_on_v2(&self, name: &CgroupName) -> io::Result<Option<u64>> {
        let directory = self.host.cgroups.directory("memory", &name.path(self.kind));
        let Some(directory) = directory else { return Ok(None) };
        let read = move || {
            let text = |file| fs::read_to_string(directory.join(file)).ok();
            let (used, statistics) = (text("memory.current")?.trim().parse::<u64>().ok()?, text("memory.stat")?);
            let lines = statistics.lines().filter_map(|line| line.split_once(' '));
            let of_files = lines.filter(|(name, _)| matches!(*name, "active_file" | "inactive_file"));
            Some(used.saturating_sub(of_files.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum()))
        };
        files::blocking(move || Ok(read())).await
    }

    fn as_kept(&self, limits: Limits) -> Limits {
        if self.kind == CgroupDriver::Systemd { systemd::as_kept(&limits) } else { limits }
    }

    /// `work` is given the cgroup's path and, under systemd, its slice.
    async fn change(
        &self,
        name: &CgroupName,
        work: impl FnOnce(&HostFacts, &str, Option<&str>) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (kind, host, path) = (self.kind, self.host.clone(), name.path(self.kind));
        let _turn = self.turn.lock().await;
        files::blocking(move || {
            let slice = if kind == CgroupDriver::Systemd { path.rsplit('/').next() } else { None };
            work(&host, &path, slice)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use nodeling_model::pod::QosClass;

    use super::*;

    #[tokio::test]
    async fn a_pods_cgroup_goes_from_every_hierarchy_and_no_other_does() {
        let root = tempfile::tempdir().unwrap();
        let class = |hierarchy: &str| root.path().join("sys/fs/cgroup").join(hierarchy).join("kubepods/burstable");
        for hierarchy in ["cpu", "memory"] {
            fs::create_dir_all(class(hierarchy).join("poda/container")).unwrap();
            fs::create_dir_all(class(hierarchy).join("podb")).unwrap();
        }
        let driver = Driver::new(CgroupDriver::Cgroupfs, &HostFacts::read(root.path()));
        let pod = |uid| CgroupName::of_uid("/", QosClass::Burstable, uid);
        driver.remove(&pod("a")).await.unwrap();
        driver.remove(&pod("a")).await.unwrap();
        let left = driver.children(&[CgroupName::of_class("/", QosClass::Burstable)]).await.unwrap();
        assert_eq!(left, [pod("b"), pod("b")]);
    }
}
