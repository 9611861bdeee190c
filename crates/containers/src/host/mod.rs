//! What the host's kernel offers to containers.

mod hierarchy;

use std::fs;
use std::path::Path;

pub use self::hierarchy::{Hierarchy, children};

/// Read once at the start, since none of it changes without a reboot.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostFacts {
    pub cgroups: Hierarchy,
    pub cgroup_v2: bool,
    /// Whether a cgroup's use of swap can be limited.
    pub swap_controller: bool,
    /// In bytes.
    pub huge_page_sizes: Vec<u64>,
    pub app_armor: bool,
    pub selinux: bool,
    /// Each CPU's `thermal_throttle` directory, which is a side channel between containers.
    pub thermal_throttle_paths: Vec<String>,
}

impl HostFacts {
    /// What cannot be read counts as absent, as it does for the kubelet.
    pub fn read(root: &Path) -> Self {
        let exists = |path: &str| root.join(path.trim_start_matches('/')).exists();
        let text = |path: &str| fs::read_to_string(root.join(path)).unwrap_or_default();
        let names = |path: &str| {
            let entries = fs::read_dir(root.join(path)).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().into_string().ok())
        };

        let cgroup_v2 = exists("sys/fs/cgroup/cgroup.controllers");
        let swap_controller = if cgroup_v2 {
            let cgroups = text("proc/self/cgroup");
            let own = cgroups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/");
            exists(&format!("sys/fs/cgroup{own}/memory.swap.max"))
        } else {
            exists("sys/fs/cgroup/memory/memory.memsw.limit_in_bytes")
        };
        let kibibytes = |name: String| name.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse::<u64>().ok();
        let mut cpus: Vec<u32> =
            names("sys/devices/system/cpu").filter_map(|name| name.strip_prefix("cpu")?.parse().ok()).collect();
        cpus.sort_unstable();
        let thermal_throttle = cpus.iter().map(|cpu| format!("/sys/devices/system/cpu/cpu{cpu}/thermal_throttle"));
        Self {
            cgroups: Hierarchy::read(root),
            cgroup_v2,
            swap_controller,
            huge_page_sizes: names("sys/kernel/mm/hugepages").filter_map(kibibytes).map(|size| size << 10).collect(),
            app_armor: exists("sys/kernel/security/apparmor")
                && text("sys/module/apparmor/parameters/enabled").starts_with('Y'),
            // Until a policy is loaded, every process has the label `kernel`.
            selinux: exists("sys/fs/selinux/enforce")
                && text("proc/self/attr/current").trim_end_matches(['\0', '\n']) != "kernel",
            thermal_throttle_paths: thermal_throttle.filter(|path| exists(path)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(files: &[(&str, &str)]) -> HostFacts {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        HostFacts::read(root.path())
    }

    #[test]
    fn a_host_with_everything_is_read() {
        let found = facts(&[
            ("sys/fs/cgroup/cgroup.controllers", ""),
            ("proc/self/cgroup", "0::/system.slice/nodeling.service\n"),
            ("sys/fs/cgroup/system.slice/nodeling.service/memory.swap.max", ""),
            ("sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", ""),
            ("sys/kernel/security/apparmor/profiles", ""),
            ("sys/module/apparmor/parameters/enabled", "Y\n"),
            ("sys/fs/selinux/enforce", ""),
            ("proc/self/attr/current", "system_u:system_r:init_t:s0\0"),
            ("sys/devices/system/cpu/cpu0/online", ""),
            ("sys/devices/system/cpu/cpu1/thermal_throttle/core_throttle_count", ""),
        ]);
        let expected = HostFacts {
            cgroups: found.cgroups.clone(),
            cgroup_v2: true,
            swap_controller: true,
            huge_page_sizes: vec![2 << 20],
            app_armor: true,
            selinux: true,
            thermal_throttle_paths: vec!["/sys/devices/system/cpu/cpu1/thermal_throttle".to_owned()],
        };
        assert_eq!(found, expected);
    }

    #[test]
    fn security_modules_that_are_built_in_but_off_do_not_count() {
        let found = facts(&[
            ("sys/kernel/security/apparmor/profiles", ""),
            ("sys/module/apparmor/parameters/enabled", "N\n"),
            ("sys/fs/selinux/enforce", ""),
            ("proc/self/attr/current", "kernel\0"),
        ]);
        assert_eq!(found, HostFacts::default());
    }
}
