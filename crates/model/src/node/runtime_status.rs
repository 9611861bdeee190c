//! What a real container runtime says about itself.

use std::collections::BTreeMap;

use serde_json::{Value, json};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RuntimeStatus {
    /// Such as `containerd`. It begins each container's ID.
    pub name: String,
    pub version: String,
    /// The kubelet's words for why the runtime cannot be used.
    pub runtime_error: Option<String>,
    /// The same for its network. Pods on the host's network start all the same.
    pub network_error: Option<String>,
    /// The cgroup driver, where the runtime is new enough to say.
    pub cgroup_driver: Option<String>,
    pub handlers: Vec<RuntimeHandler>,
    /// `None` if the runtime reports no features.
    pub supplemental_groups_policy: Option<bool>,
    /// The largest first, and no more than the Node is to list.
    pub images: Vec<NodeImage>,
    /// What device plugins offer, by resource. `None` for one whose plugin is no longer expected back.
    pub devices: BTreeMap<String, Option<DeviceCount>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeviceCount {
    pub all: u32,
    pub healthy: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RuntimeHandler {
    pub name: String,
    pub recursive_read_only_mounts: bool,
    pub user_namespaces: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeImage {
    pub names: Vec<String>,
    pub size_bytes: u64,
}

impl RuntimeStatus {
    /// For `nodeInfo.containerRuntimeVersion`.
    pub fn versioned_name(&self) -> String {
        format!("{}://{}", self.name, as_the_kubelet_reads(&self.version).unwrap_or("Unknown"))
    }

    /// The fields of a Node's status that only the runtime fills. One that is null is to be removed.
    pub fn node_fields(&self) -> [(&'static str, Value); 3] {
        let list = |items: Vec<Value>| if items.is_empty() { Value::Null } else { items.into() };
        let image = |image: &NodeImage| json!({"names": image.names, "sizeBytes": image.size_bytes});
        let handler = |handler: &RuntimeHandler| {
            let (read_only, users) = (handler.recursive_read_only_mounts, handler.user_namespaces);
            json!({"name": handler.name, "features": {"recursiveReadOnlyMounts": read_only, "userNamespaces": users}})
        };
        let features = self.supplemental_groups_policy.map(|policy| json!({"supplementalGroupsPolicy": policy}));
        [
            ("images", list(self.images.iter().map(image).collect())),
            ("runtimeHandlers", list(self.handlers.iter().map(handler).collect())),
            ("features", features.into()),
        ]
    }
}

/// A semantic version is kept whole. Of any other, such as Debian's `1.6.20~ds1`, only the numbers are.
fn as_the_kubelet_reads(version: &str) -> Option<&str> {
    let version = version.trim();
    let version = version.strip_prefix('v').unwrap_or(version);
    let numbers = version.split(|letter: char| !letter.is_ascii_digit() && letter != '.').next()?.trim_end_matches('.');
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    let is_part =
        |text: &str, mark| text.is_empty() || text.strip_prefix(mark).is_some_and(|rest| rest.split('.').all(is_word));
    let rest = &version[numbers.len()..];
    let (pre_release, build) = rest.split_at(rest.find('+').unwrap_or(rest.len()));
    match numbers.split('.').count() {
        3 if is_part(pre_release, '-') && is_part(build, '+') => Some(version),
        2.. => Some(numbers),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_trimmed_as_by_the_kubelet() {
        for (reported, shown) in [
            ("1.6.20~ds1", "1.6.20"),
            ("v2.0.5-k3s1.32", "2.0.5-k3s1.32"),
            ("1.7.27+bottlerocket", "1.7.27+bottlerocket"),
            ("1.7.2-0ubuntu1~22.04", "1.7.2"),
            ("1.7.2.m", "1.7.2"),
            ("1.7-rc1", "1.7"),
            ("dev", "Unknown"),
        ] {
            let status = RuntimeStatus { name: "a".to_owned(), version: reported.to_owned(), ..Default::default() };
            assert_eq!(status.versioned_name(), format!("a://{shown}"));
        }
    }
}
