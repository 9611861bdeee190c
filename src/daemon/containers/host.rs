//! The kinds of host that the settings refuse, and the agent's place before the OOM killer.

use std::fs;
use std::path::Path;

use nodeling_agent::error::{Error, Result};
use nodeling_agent::settings::EnforcementSettings;
use nodeling_containers::cgroups::Hierarchy;
use nodeling_model::release::{Feature, KubernetesVersion};

/// `version` is the release that the settings name. One that is only assumed is no reason to refuse.
pub fn check(root: &Path, settings: &EnforcementSettings, version: Option<KubernetesVersion>) -> Result<()> {
    let fails_by_default = version.is_some_and(|version| version.has(Feature::FailCgroupV1));
    if settings.fail_cgroup_v1.unwrap_or(fails_by_default) && !Hierarchy::read(root).is_v2() {
        return Err(Error::input(
            "this host uses cgroup v1, and failCgroupV1 is true; boot with systemd.unified_cgroup_hierarchy=1, or set \
             failCgroupV1 to false",
        ));
    }
    // The first line is a heading. A kernel that cannot swap has no such file.
    let swaps = fs::read_to_string(root.join("proc/swaps")).unwrap_or_default();
    if settings.fail_swap_on && swaps.trim().lines().count() > 1 {
        return Err(Error::input(
            "this host has swap turned on, and failSwapOn is true; run swapoff -a and remove swap from /etc/fstab, or \
             set failSwapOn to false",
        ));
    }
    Ok(())
}

/// In a container, even root may lack the right to lower it.
pub fn set_oom_score(score: i32) {
    if let Err(error) = fs::write("/proc/self/oom_score_adj", score.to_string()) {
        tracing::warn!(
            "cannot set nodeling's own OOM score to {score}: {error}; give it CAP_SYS_RESOURCE, or raise oomScoreAdj"
        );
    }
}

#[cfg(test)]
mod tests {
    use nodeling_agent::settings::ContainerSettings;

    use super::*;

    #[test]
    fn swap_and_cgroup_v1_are_refused_only_where_the_settings_say_so() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("proc")).unwrap();
        let refusal = |swaps: &str, fail_swap_on, fail_cgroup_v1, minor: Option<u16>| {
            fs::write(root.path().join("proc/swaps"), format!("Filename Type Size\n{swaps}")).unwrap();
            let settings =
                EnforcementSettings { fail_swap_on, fail_cgroup_v1, ..ContainerSettings::default().enforcement };
            let outcome = check(root.path(), &settings, minor.map(KubernetesVersion::of_minor));
            outcome.err().map(|error| error.to_string()).unwrap_or_default()
        };
        assert_eq!(refusal("", true, None, None), "");
        assert_eq!(refusal("/swap file 1\n", false, None, Some(34)), "");
        assert_eq!(refusal("", true, Some(false), Some(35)), "");
        assert!(refusal("/swap file 1\n", true, None, None).contains("failSwapOn is true"));
        assert!(refusal("", true, Some(true), None).contains("failCgroupV1 is true"));
        assert!(refusal("", true, None, Some(35)).contains("failCgroupV1 is true"));
    }
}
