//! What a container's `volumeMounts` become.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use k8s_openapi::api::core::v1::VolumeMount;

use super::host_path::has_backstep;
use crate::cri::{self, MountPropagation};
use crate::expansion;
use crate::pod::WholePod;

/// By their names in the pod.
pub type MountedVolumes = BTreeMap<String, MountedVolume>;

/// A volume that is set up.
#[derive(Debug, Clone, Default)]
pub struct MountedVolume {
    /// For a claim, the PersistentVolume's.
    pub name: String,
    pub path: PathBuf,
    pub read_only: bool,
    /// In block mode, where `path` leads to a device.
    pub is_device: bool,
    /// Whether the runtime may give its files the container's SELinux label.
    pub relabel: bool,
    /// A group that the pod's containers are to be in.
    pub group: Option<i64>,
}

/// Of the whole volume. `recursive` is whether the runtime can make the mounts under it read-only too.
pub fn runtime_mount(mount: &VolumeMount, volume: &MountedVolume, recursive: bool) -> Result<cri::Mount, String> {
    let propagation = match mount.mount_propagation.as_deref() {
        None | Some("None") => MountPropagation::Private,
        Some("HostToContainer") => MountPropagation::HostToContainer,
        Some("Bidirectional") => MountPropagation::Bidirectional,
        Some(other) => return Err(format!("invalid MountPropagation mode: {other:?}")),
    };
    let unresolved = |why: String| Err(format!("failed to resolve recursive read-only mode: {why}"));
    let recursive_read_only = match mount.recursive_read_only.as_deref() {
        None | Some("Disabled") => false,
        Some("Enabled") if !recursive => {
            let name = &mount.name;
            return unresolved(format!(
                "volume {name:?} requested recursive read-only mode, but it is not supported by the runtime"
            ));
        }
        Some("Enabled" | "IfPossible") => recursive,
        Some(other) => return unresolved(format!("unknown recursive read-only mode {other:?}")),
    };
    Ok(cri::Mount {
        container_path: Path::new("/").join(&mount.mount_path).to_string_lossy().into_owned(),
        host_path: volume.path.to_string_lossy().into_owned(),
        readonly: mount.read_only == Some(true) || volume.read_only,
        selinux_relabel: volume.relabel,
        propagation: propagation.into(),
        recursive_read_only,
    })
}

/// Empty if the whole volume is mounted.
pub fn subpath_of(mount: &VolumeMount, env: &[(String, String)]) -> Result<String, String> {
    let missing = RefCell::new(BTreeSet::new());
    let subpath = match mount.sub_path_expr.as_deref() {
        None | Some("") => mount.sub_path.clone().unwrap_or_default(),
        Some(expression) => expansion::expand_with(expression, |name| {
            let value = env.iter().rfind(|(known, _)| known == name).map_or("", |(_, value)| value);
            if value.is_empty() {
                missing.borrow_mut().insert(name.to_owned());
            }
            Some(value)
        }),
    };
    let missing = Vec::from_iter(missing.into_inner());
    if !missing.is_empty() {
        Err(format!("missing value for {}", missing.join(", ")))
    } else if subpath.starts_with('/') {
        Err(format!("error SubPath `{subpath}` must not be an absolute path"))
    } else if has_backstep(&subpath) {
        Err(format!("unable to provision SubPath `{subpath}`: must not contain '..'"))
    } else {
        Ok(subpath)
    }
}

/// Where in a volume other volumes are mounted. The runtime cannot make these places in a read-only volume.
pub fn nested_mount_points(pod: &WholePod, volume: &str) -> BTreeSet<PathBuf> {
    let mut nested = BTreeSet::new();
    for mounts in pod.containers().filter_map(|container| container.volume_mounts.as_ref()) {
        for own in mounts.iter().filter(|mount| mount.name == volume).map(|mount| clean(&mount.mount_path)) {
            let within = |mount: &VolumeMount| Some(clean(&mount.mount_path).strip_prefix(&own).ok()?.to_owned());
            let inside: BTreeSet<PathBuf> = mounts.iter().filter_map(within).filter(|it| it != Path::new("")).collect();
            let outermost = inside.iter().filter(|path| !path.ancestors().skip(1).any(|outer| inside.contains(outer)));
            nested.extend(outermost.cloned());
        }
    }
    nested
}

/// A path from the container's root, without `.` or `..`.
fn clean(path: &str) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => cleaned.push(name),
            Component::ParentDir => _ = cleaned.pop(),
            _ => {}
        }
    }
    cleaned
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mount(fields: &str) -> VolumeMount {
        serde_saphyr::from_str(&format!("{{name: v, mountPath: data, {fields}}}")).unwrap()
    }

    #[test]
    fn a_subpath_is_expanded_and_stays_in_the_volume() {
        let env = [("A", "old"), ("A", "x"), ("EMPTY", ""), ("UP", "../y"), ("ROOT", "/etc")];
        let env = env.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let cases = [
            ("subPath: $(A)", Ok("$(A)")),
            ("subPathExpr: $(A)/..b", Ok("x/..b")),
            ("subPathExpr: $(NONE)/$(EMPTY)/$(NONE)", Err("missing value for EMPTY, NONE")),
            ("subPathExpr: $(UP)", Err("unable to provision SubPath `../y`: must not contain '..'")),
            ("subPathExpr: $(ROOT)", Err("error SubPath `/etc` must not be an absolute path")),
        ];
        for (fields, expected) in cases {
            assert_eq!(subpath_of(&mount(fields), &env).as_deref().map_err(String::as_str), expected);
        }
    }

    #[test]
    fn recursive_read_only_is_never_given_up_unless_the_pod_allows_it() {
        let resolved = |mode: &str, supported| {
            let mount = mount(&format!("readOnly: true, recursiveReadOnly: {mode}"));
            runtime_mount(&mount, &MountedVolume::default(), supported).map(|mount| mount.recursive_read_only).ok()
        };
        let modes = ["Disabled", "IfPossible", "Enabled"];
        assert_eq!(modes.map(|mode| resolved(mode, true)), [Some(false), Some(true), Some(true)]);
        assert_eq!(modes.map(|mode| resolved(mode, false)), [Some(false), Some(false), None]);
    }

    #[test]
    fn only_the_outermost_nested_mount_points_are_made_and_none_lies_outside() {
        let pod = WholePod::from_yaml(
            "spec: {containers: [{name: a, volumeMounts: [{name: v, mountPath: /v/}, {name: b, mountPath: /v/x/y}, \
             {name: c, mountPath: /v/x/y/z}, {name: d, mountPath: /v/../../w}, {name: e, mountPath: /vv}]}, \
             {name: b, volumeMounts: [{name: b, mountPath: /v/other}]}]}",
        );
        assert_eq!(Vec::from_iter(nested_mount_points(&pod, "v")), [Path::new("x/y")]);
    }
}
