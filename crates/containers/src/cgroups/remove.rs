//! Removing a pod's cgroup, which the runtime makes as the parent of its containers' and leaves behind.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nodeling_agent::settings::{CgroupDriver, ContainerSettings};
use nodeling_model::pod::QosClass;

use super::name::CgroupName;

pub const MOUNT: &str = "/sys/fs/cgroup";

/// Where the pod's cgroup may be within a hierarchy, since the class of an orphan is not known.
///
/// Under the systemd driver there are none: a slice is a unit, which only systemd may remove.
pub fn pod_cgroups(settings: &ContainerSettings, uid: &str) -> Vec<PathBuf> {
    if !settings.cgroups_per_qos || settings.cgroup_driver != CgroupDriver::Cgroupfs {
        return Vec::new();
    }
    let path = |class| CgroupName::of_uid(&settings.cgroup_root, class, uid).path(CgroupDriver::Cgroupfs);
    let classes = [QosClass::Guaranteed, QosClass::Burstable, QosClass::BestEffort];
    classes.into_iter().map(|class| path(class).trim_start_matches('/').into()).collect()
}

/// From every hierarchy. The kernel refuses to remove a cgroup that still holds a process.
pub fn remove(mount: &Path, cgroups: &[PathBuf]) -> io::Result<()> {
    let hierarchies = if mount.join("cgroup.controllers").exists() { vec![mount.to_owned()] } else { children(mount) };
    let found = hierarchies.iter().flat_map(|hierarchy| cgroups.iter().map(|cgroup| hierarchy.join(cgroup)));
    found.filter(|cgroup| cgroup.is_dir()).try_for_each(|cgroup| remove_with_children(&cgroup))
}

fn remove_with_children(cgroup: &Path) -> io::Result<()> {
    children(cgroup).iter().try_for_each(|child| remove_with_children(child))?;
    match fs::remove_dir(cgroup) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(io::Error::new(error.kind(), format!("cannot remove the cgroup {}: {error}", cgroup.display())))
        }
        _ => Ok(()),
    }
}

fn children(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_cgroup_goes_from_every_hierarchy_and_no_other_does() {
        let settings =
            ContainerSettings { cgroups_per_qos: true, cgroup_driver: CgroupDriver::Cgroupfs, ..Default::default() };
        for hierarchies in [&["cpu", "memory"][..], &[""]] {
            let mount = tempfile::tempdir().unwrap();
            let class = |hierarchy: &str| mount.path().join(hierarchy).join("kubepods/burstable");
            for hierarchy in hierarchies {
                fs::create_dir_all(class(hierarchy).join("poda/container")).unwrap();
                fs::create_dir_all(class(hierarchy).join("podb")).unwrap();
            }
            if hierarchies == [""] {
                fs::write(mount.path().join("cgroup.controllers"), "").unwrap();
            }
            remove(mount.path(), &pod_cgroups(&settings, "a")).unwrap();
            for hierarchy in hierarchies {
                assert_eq!(children(&class(hierarchy)), [class(hierarchy).join("podb")]);
            }
        }
    }
}
