//! What a real container runtime says about itself.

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
        format!("{}://{}", self.name, self.version)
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
