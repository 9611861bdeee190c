//! Parses the settings that say which limits `--runtime cri` enforces, and refuses what the kubelet refuses.

use nodeling_model::Invalid;
use nodeling_model::text::{quoted, suggest};

use super::containers::EnforcementSettings;
use super::parser::SettingsParser;
use super::{Key, Settings, values};

const KEY: Key = Key::EnforceNodeAllocatable;
const COMPRESSIBLE: &str = "-compressible";
const LEVELS: [&str; 6] =
    ["pods", "system-reserved", "kube-reserved", "none", "system-reserved-compressible", "kube-reserved-compressible"];

impl SettingsParser<'_> {
    pub fn enforcement(&mut self, settings: &Settings) -> EnforcementSettings {
        let kubelet = &settings.kubelet;
        let mut levels: Vec<String> = self.collection(KEY, |_, text| level(text));
        if let Some(why) = conflict(&levels) {
            self.refuse(&[KEY], why);
        }
        levels.retain(|level| level != "none");
        if !kubelet.cgroups_per_qos && !levels.is_empty() {
            let why = "without cgroups-per-qos nothing can be enforced; set enforce-node-allocatable to none";
            self.refuse(&[Key::CgroupsPerQos], why.to_owned());
        }
        let reserved = [
            ("system-reserved", Key::SystemReservedCgroup, &kubelet.system_reserved_cgroup),
            ("kube-reserved", Key::KubeReservedCgroup, &kubelet.kube_reserved_cgroup),
        ];
        for (name, key, cgroup) in reserved {
            if cgroup.is_none() && levels.iter().any(|level| level.starts_with(name)) {
                self.refuse(&[KEY], format!("enforcing {name} needs a cgroup to limit; set {}", key.name()));
            }
            if cgroup.is_some() && !settings.policy.sizing.reserved_cpus.is_empty() {
                self.refuse(&[key], format!("{} cannot be combined with reserved-cpus; keep one", key.name()));
            }
        }
        EnforcementSettings {
            levels,
            system_reserved_cgroup: kubelet.system_reserved_cgroup.clone(),
            kube_reserved_cgroup: kubelet.kube_reserved_cgroup.clone(),
            pod_pids_limit: kubelet.pod_pids_limit,
            fail_swap_on: self.value(Key::FailSwapOn, values::boolean),
            fail_cgroup_v1: kubelet.fail_cgroup_v1,
            oom_score_adj: self.value(Key::OomScoreAdj, oom_score),
        }
    }
}

fn level(text: &str) -> Result<String, Invalid> {
    if !LEVELS.contains(&text) {
        return Err(Invalid(format!("{} cannot be enforced; {}", quoted(text), suggest(text, &LEVELS))));
    }
    Ok(text.to_owned())
}

fn conflict(levels: &[String]) -> Option<String> {
    let same_cgroup =
        |one: &str, other: &str| one.trim_end_matches(COMPRESSIBLE) == other.trim_end_matches(COMPRESSIBLE);
    levels.iter().enumerate().find_map(|(index, level)| {
        let earlier = levels[..index].iter().find(|it| same_cgroup(it, level) || *it == "none" || level == "none")?;
        Some(format!("enforce-node-allocatable cannot list both {earlier} and {level}; keep one"))
    })
}

fn oom_score(text: &str) -> Result<i32, Invalid> {
    let score = values::number(text)?;
    if !(-1000..=1000).contains(&score) {
        return Err(Invalid(format!("{} is out of range; use -1000 to 1000", quoted(text))));
    }
    Ok(score)
}
