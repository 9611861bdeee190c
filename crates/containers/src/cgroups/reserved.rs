//! The cgroups of the host's own daemons that `enforceNodeAllocatable` holds to their reservations.

use nodeling_agent::settings::ContainerSettings;
use nodeling_model::allocatable::Sizing;
use nodeling_model::resources::Resources;

use super::name::CgroupName;

pub struct Reserved<'a> {
    /// `system` or `kube`, as the settings begin.
    pub kind: &'static str,
    /// As the setting has it.
    pub written: &'a str,
    pub name: CgroupName,
    pub amounts: &'a Resources,
    /// Only CPU is enforced.
    pub is_compressible: bool,
}

pub fn enforced<'a>(settings: &'a ContainerSettings, sizing: &'a Sizing) -> Vec<Reserved<'a>> {
    let enforcement = &settings.enforcement;
    let kinds = [
        ("system", &enforcement.system_reserved_cgroup, &sizing.system_reserved),
        ("kube", &enforcement.kube_reserved_cgroup, &sizing.kube_reserved),
    ];
    let mut enforced = Vec::new();
    for (kind, cgroup, amounts) in kinds {
        let [is_whole, is_compressible] =
            ["", "-compressible"].map(|suffix| enforcement.levels.contains(&format!("{kind}-reserved{suffix}")));
        if let Some(written) = cgroup
            && (is_whole || is_compressible)
        {
            let name = CgroupName::parse(written, settings.cgroup_driver);
            enforced.push(Reserved { kind, written, name, amounts, is_compressible: !is_whole });
        }
    }
    enforced
}
