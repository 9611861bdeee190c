//! What the host's cgroups must be like for the settings to be enforced.

use nodeling_agent::error::{Error, Result};
use nodeling_agent::settings::{CgroupDriver, ContainerSettings};
use nodeling_model::allocatable::Sizing;
use nodeling_model::text::quoted;
use rustix::fs::{Access, access};

use super::name::CgroupName;
use super::{reserved, systemd};
use crate::host::Hierarchy;

/// It blocks, and changes nothing. A cgroup that is missing is a failure at run time, since a boot may yet make it.
pub fn check(settings: &ContainerSettings, sizing: &Sizing, hierarchy: &Hierarchy) -> Result<()> {
    let reserved = reserved::enforced(settings, sizing);
    if !settings.cgroups_per_qos && reserved.is_empty() {
        return Ok(());
    }
    let has_systemd_driver = settings.cgroup_driver == CgroupDriver::Systemd;
    if has_systemd_driver && !hierarchy.is_v2() {
        return Err(Error::input(
            "the cgroup driver is systemd, which nodeling has only for cgroup v2; boot with \
             systemd.unified_cgroup_hierarchy=1, or have both the container runtime and cgroupDriver use cgroupfs",
        ));
    }
    let pids = settings.enforcement.pod_pids_limit.and(Some("pids"));
    if let Some(name) = ["cpu", "memory"].into_iter().chain(pids).find(|name| !hierarchy.has(name)) {
        return Err(Error::runtime(format!(
            "/sys/fs/cgroup has no {name} controller, so pods cannot be limited; mount it, or boot with cgroup_enable={name}"
        )));
    }
    let root = CgroupName::parse(&settings.cgroup_root, CgroupDriver::Cgroupfs);
    if settings.cgroups_per_qos {
        require(hierarchy, &root.path(settings.cgroup_driver), "cgroupRoot", &settings.cgroup_root)?;
    }
    for cgroup in reserved {
        let kind = cgroup.kind;
        if cgroup.amounts.is_empty() {
            return Err(Error::input(format!(
                "enforceNodeAllocatable limits {} to {kind}Reserved, which is empty; set that, or remove the level",
                quoted(cgroup.written)
            )));
        }
        require(
            hierarchy,
            &cgroup.name.path(settings.cgroup_driver),
            &format!("{kind}ReservedCgroup"),
            cgroup.written,
        )?;
    }
    if has_systemd_driver {
        systemd::check().map_err(|error| {
            Error::runtime(format!(
                "the cgroup driver is systemd, which cannot be reached ({error}); on a host without it, have both the \
                 container runtime and cgroupDriver use cgroupfs"
            ))
        })?;
    }
    Ok(())
}

fn require(hierarchy: &Hierarchy, cgroup: &str, setting: &str, written: &str) -> Result<()> {
    let controllers = ["cpu", "cpuacct", "cpuset", "memory", "pids", "hugetlb"];
    for directory in controllers.into_iter().filter_map(|controller| hierarchy.directory(controller, cgroup)) {
        let (written, path) = (quoted(written), directory.display());
        if !directory.is_dir() {
            return Err(Error::runtime(format!(
                "{setting} is {written}, but there is no cgroup {path}; make it first, or change {setting}"
            )));
        }
        access(&directory, Access::WRITE_OK).map_err(|error| {
            Error::runtime(format!(
                "{setting} is {written}, but {path} cannot be changed: {error}; mount it writable, and under systemd \
                 set ProtectControlGroups=no"
            ))
        })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use nodeling_model::quantity::Quantity;

    use super::*;

    #[test]
    fn what_cannot_be_enforced_is_refused_by_name() {
        let root = tempfile::tempdir().unwrap();
        for directory in ["cpu/system", "memory/system", "cpu/half"] {
            std::fs::create_dir_all(root.path().join("sys/fs/cgroup").join(directory)).unwrap();
        }
        let sizing = Sizing { system_reserved: [("cpu".to_owned(), Quantity::count(1))].into(), ..Sizing::default() };
        let checked = |change: fn(&mut ContainerSettings)| {
            let mut settings = ContainerSettings::default();
            settings.enforcement.levels.push("system-reserved".to_owned());
            settings.enforcement.system_reserved_cgroup = Some("/system".to_owned());
            settings.enforcement.kube_reserved_cgroup = Some("/system".to_owned());
            change(&mut settings);
            check(&settings, &sizing, &Hierarchy::read(root.path()))
        };
        let refuses = |change, status, words| {
            let error = checked(change).unwrap_err();
            assert!(error.exit_status() == status && error.to_string().contains(words), "{error}");
        };
        checked(|_| {}).unwrap();
        refuses(|it| it.cgroup_root = "/half".to_owned(), 3, "memory/half; make it first, or change cgroupRoot");
        refuses(|it| it.enforcement.system_reserved_cgroup = Some("/no".to_owned()), 3, "systemReservedCgroup is");
        refuses(|it| it.enforcement.levels.push("kube-reserved".to_owned()), 2, "kubeReserved, which is empty");
        refuses(|it| it.enforcement.pod_pids_limit = Some(1), 3, "no pids controller");
        refuses(|it| it.cgroup_driver = CgroupDriver::Systemd, 2, "only for cgroup v2");
    }
}
