//! What a real container runtime says about itself.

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
