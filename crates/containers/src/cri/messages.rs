//! The part of `runtime.v1` that a node agent on Linux uses, under the protocol's names and numbers.

use super::schema::{enumerations, message, messages};

enumerations! {
    CgroupDriver { Systemd = 0, Cgroupfs = 1 }
    ContainerState { Created = 0, Running = 1, Exited = 2, Unknown = 3 }
    MountPropagation { Private = 0, HostToContainer = 1, Bidirectional = 2 }
    NamespaceMode { Pod = 0, Container = 1, Node = 2, Target = 3 }
    PodSandboxState { Ready = 0, NotReady = 1 }
    ProfileType { RuntimeDefault = 0, Unconfined = 1, Localhost = 2 }
    Protocol { Tcp = 0, Udp = 1, Sctp = 2 }
    SupplementalGroupsPolicy { Merge = 0, Strict = 1 }
}

// The runtime.
messages! {
    VersionRequest { 1 version: String, }
    VersionResponse {
        1 version: String, 2 runtime_name: String, 3 runtime_version: String, 4 runtime_api_version: String,
    }
    StatusRequest { 1 verbose: bool, }
    StatusResponse {
        1 status: Option<RuntimeStatus>, 2 info: Map, 3 runtime_handlers: Vec<RuntimeHandler>,
        4 features: Option<RuntimeFeatures>,
    }
    RuntimeStatus { 1 conditions: Vec<RuntimeCondition>, }
    RuntimeCondition { 1 r#type: String, 2 status: bool, 3 reason: String, 4 message: String, }
    RuntimeHandler { 1 name: String, 2 features: Option<RuntimeHandlerFeatures>, }
    RuntimeHandlerFeatures { 1 recursive_read_only_mounts: bool, 2 user_namespaces: bool, }
    RuntimeFeatures { 1 supplemental_groups_policy: bool, }
    RuntimeConfigResponse { 1 linux: Option<LinuxRuntimeConfiguration>, }
    LinuxRuntimeConfiguration { 1 cgroup_driver: enum CgroupDriver, }
    UpdateRuntimeConfigRequest { 1 runtime_config: Option<RuntimeConfig>, }
    RuntimeConfig { 1 network_config: Option<NetworkConfig>, }
    NetworkConfig { 1 pod_cidr: String, }
}

// What sandboxes and containers share.
messages! {
    Int64Value { 1 value: i64, }
    NamespaceOption {
        1 network: enum NamespaceMode, 2 pid: enum NamespaceMode, 3 ipc: enum NamespaceMode, 4 target_id: String,
        5 userns_options: Option<UserNamespace>,
    }
    UserNamespace { 1 mode: enum NamespaceMode, }
    SELinuxOption { 1 user: String, 2 role: String, 3 r#type: String, 4 level: String, }
    SecurityProfile { 1 profile_type: enum ProfileType, 2 localhost_ref: String, }
    LinuxContainerResources {
        1 cpu_period: i64, 2 cpu_quota: i64, 3 cpu_shares: i64, 4 memory_limit_in_bytes: i64, 5 oom_score_adj: i64,
        6 cpuset_cpus: String, 7 cpuset_mems: String, 8 hugepage_limits: Vec<HugepageLimit>, 9 unified: Map,
        10 memory_swap_limit_in_bytes: i64,
    }
    HugepageLimit { 1 page_size: String, 2 limit: u64, }
}

// Sandboxes.
messages! {
    PodSandboxConfig {
        1 metadata: Option<PodSandboxMetadata>, 2 hostname: String, 3 log_directory: String,
        4 dns_config: Option<DNSConfig>, 5 port_mappings: Vec<PortMapping>, 6 labels: Map, 7 annotations: Map,
        8 linux: Option<LinuxPodSandboxConfig>,
    }
    PodSandboxMetadata { 1 name: String, 2 uid: String, 3 namespace: String, 4 attempt: u32, }
    DNSConfig { 1 servers: Vec<String>, 2 searches: Vec<String>, 3 options: Vec<String>, }
    PortMapping { 1 protocol: enum Protocol, 2 container_port: i32, 3 host_port: i32, 4 host_ip: String, }
    LinuxPodSandboxConfig {
        1 cgroup_parent: String, 2 security_context: Option<LinuxSandboxSecurityContext>, 3 sysctls: Map,
        4 overhead: Option<LinuxContainerResources>, 5 resources: Option<LinuxContainerResources>,
    }
    LinuxSandboxSecurityContext {
        1 namespace_options: Option<NamespaceOption>, 2 selinux_options: Option<SELinuxOption>,
        3 run_as_user: Option<Int64Value>, 4 readonly_rootfs: bool, 5 supplemental_groups: Vec<i64>, 6 privileged: bool,
        8 run_as_group: Option<Int64Value>, 9 seccomp: Option<SecurityProfile>, 10 apparmor: Option<SecurityProfile>,
        11 supplemental_groups_policy: enum SupplementalGroupsPolicy,
    }
    RunPodSandboxRequest { 1 config: Option<PodSandboxConfig>, 2 runtime_handler: String, }
    RunPodSandboxResponse { 1 pod_sandbox_id: String, }
    StopPodSandboxRequest { 1 pod_sandbox_id: String, }
    RemovePodSandboxRequest { 1 pod_sandbox_id: String, }
    PodSandboxStatusRequest { 1 pod_sandbox_id: String, 2 verbose: bool, }
    PodSandboxStatusResponse { 1 status: Option<PodSandboxStatus>, 2 info: Map, }
    PodSandboxStatus {
        1 id: String, 2 metadata: Option<PodSandboxMetadata>, 3 state: enum PodSandboxState, 4 created_at: i64,
        5 network: Option<PodSandboxNetworkStatus>, 6 linux: Option<LinuxPodSandboxStatus>, 7 labels: Map,
        8 annotations: Map, 9 runtime_handler: String,
    }
    PodSandboxNetworkStatus { 1 ip: String, 2 additional_ips: Vec<PodIP>, }
    PodIP { 1 ip: String, }
    LinuxPodSandboxStatus { 1 namespaces: Option<Namespace>, }
    Namespace { 2 options: Option<NamespaceOption>, }
    ListPodSandboxRequest { 1 filter: Option<PodSandboxFilter>, }
    PodSandboxFilter { 3 label_selector: Map, }
    ListPodSandboxResponse { 1 items: Vec<PodSandbox>, }
    PodSandbox {
        1 id: String, 2 metadata: Option<PodSandboxMetadata>, 3 state: enum PodSandboxState, 4 created_at: i64,
        5 labels: Map, 6 annotations: Map, 7 runtime_handler: String,
    }
}

// Containers.
messages! {
    ContainerConfig {
        1 metadata: Option<ContainerMetadata>, 2 image: Option<ImageSpec>, 3 command: Vec<String>, 4 args: Vec<String>,
        5 working_dir: String, 6 envs: Vec<KeyValue>, 7 mounts: Vec<Mount>, 8 devices: Vec<Device>, 9 labels: Map,
        10 annotations: Map, 11 log_path: String, 12 stdin: bool, 13 stdin_once: bool, 14 tty: bool,
        15 linux: Option<LinuxContainerConfig>, 17 cdi_devices: Vec<CdiDevice>,
    }
    CdiDevice { 1 name: String, }
    ContainerMetadata { 1 name: String, 2 attempt: u32, }
    #[prost(skip_debug)]
    KeyValue { 1 key: String, 2 value: String, }
    Mount {
        1 container_path: String, 2 host_path: String, 3 readonly: bool, 4 selinux_relabel: bool,
        5 propagation: enum MountPropagation, 8 recursive_read_only: bool,
    }
    Device { 1 container_path: String, 2 host_path: String, 3 permissions: String, }
    LinuxContainerConfig {
        1 resources: Option<LinuxContainerResources>, 2 security_context: Option<LinuxContainerSecurityContext>,
    }
    LinuxContainerSecurityContext {
        1 capabilities: Option<Capability>, 2 privileged: bool, 3 namespace_options: Option<NamespaceOption>,
        4 selinux_options: Option<SELinuxOption>, 5 run_as_user: Option<Int64Value>, 6 run_as_username: String,
        7 readonly_rootfs: bool, 8 supplemental_groups: Vec<i64>, 9 apparmor_profile: String, 11 no_new_privs: bool,
        12 run_as_group: Option<Int64Value>, 13 masked_paths: Vec<String>, 14 readonly_paths: Vec<String>,
        15 seccomp: Option<SecurityProfile>, 16 apparmor: Option<SecurityProfile>,
        17 supplemental_groups_policy: enum SupplementalGroupsPolicy,
    }
    Capability { 1 add_capabilities: Vec<String>, 2 drop_capabilities: Vec<String>, }
    CreateContainerRequest {
        1 pod_sandbox_id: String, 2 config: Option<ContainerConfig>, 3 sandbox_config: Option<PodSandboxConfig>,
    }
    CreateContainerResponse { 1 container_id: String, }
    StartContainerRequest { 1 container_id: String, }
    StopContainerRequest { 1 container_id: String, 2 timeout: i64, }
    RemoveContainerRequest { 1 container_id: String, }
    ListContainersRequest { 1 filter: Option<ContainerFilter>, }
    ContainerFilter { 4 label_selector: Map, }
    ListContainersResponse { 1 containers: Vec<Container>, }
    Container {
        1 id: String, 2 pod_sandbox_id: String, 3 metadata: Option<ContainerMetadata>, 4 image: Option<ImageSpec>,
        5 image_ref: String, 6 state: enum ContainerState, 7 created_at: i64, 8 labels: Map, 9 annotations: Map,
        10 image_id: String,
    }
    ContainerStatusRequest { 1 container_id: String, 2 verbose: bool, }
    ContainerStatusResponse { 1 status: Option<ContainerStatus>, 2 info: Map, }
    ContainerStatus {
        1 id: String, 2 metadata: Option<ContainerMetadata>, 3 state: enum ContainerState, 4 created_at: i64,
        5 started_at: i64, 6 finished_at: i64, 7 exit_code: i32, 8 image: Option<ImageSpec>, 9 image_ref: String,
        10 reason: String, 11 message: String, 12 labels: Map, 13 annotations: Map, 14 mounts: Vec<Mount>,
        15 log_path: String, 16 resources: Option<ContainerResources>, 17 image_id: String,
        18 user: Option<ContainerUser>,
    }
    ListContainerStatsResponse { 1 stats: Vec<ContainerStats>, }
    ContainerStats { 1 attributes: Option<ContainerAttributes>, 4 writable_layer: Option<FilesystemUsage>, }
    ContainerAttributes { 1 id: String, }
    ContainerResources { 1 linux: Option<LinuxContainerResources>, }
    ContainerUser { 1 linux: Option<LinuxContainerUser>, }
    LinuxContainerUser { 1 uid: i64, 2 gid: i64, 3 supplemental_groups: Vec<i64>, }
    UpdateContainerResourcesRequest { 1 container_id: String, 2 linux: Option<LinuxContainerResources>, }
    ReopenContainerLogRequest { 1 container_id: String, }
}

// Commands and streams.
messages! {
    ExecSyncRequest { 1 container_id: String, 2 cmd: Vec<String>, 3 timeout: i64, }
    ExecSyncResponse { 1 stdout: Vec<u8>, 2 stderr: Vec<u8>, 3 exit_code: i32, }
    ExecRequest {
        1 container_id: String, 2 cmd: Vec<String>, 3 tty: bool, 4 stdin: bool, 5 stdout: bool, 6 stderr: bool,
    }
    ExecResponse { 1 url: String, }
    AttachRequest { 1 container_id: String, 2 stdin: bool, 3 tty: bool, 4 stdout: bool, 5 stderr: bool, }
    AttachResponse { 1 url: String, }
    PortForwardRequest { 1 pod_sandbox_id: String, 2 port: Vec<i32>, }
    PortForwardResponse { 1 url: String, }
}

// Images.
messages! {
    ImageSpec { 1 image: String, 2 annotations: Map, 18 user_specified_image: String, 19 runtime_handler: String, }
    Image {
        1 id: String, 2 repo_tags: Vec<String>, 3 repo_digests: Vec<String>, 4 size: u64, 5 uid: Option<Int64Value>,
        6 username: String, 8 pinned: bool,
    }
    ListImagesResponse { 1 images: Vec<Image>, }
    ImageStatusRequest { 1 image: Option<ImageSpec>, }
    ImageStatusResponse { 1 image: Option<Image>, }
    #[prost(skip_debug)]
    AuthConfig {
        1 username: String, 2 password: String, 3 auth: String, 4 server_address: String, 5 identity_token: String,
        6 registry_token: String,
    }
    PullImageRequest {
        1 image: Option<ImageSpec>, 2 auth: Option<AuthConfig>, 3 sandbox_config: Option<PodSandboxConfig>,
    }
    PullImageResponse { 1 image_ref: String, }
    RemoveImageRequest { 1 image: Option<ImageSpec>, }
    ImageFsInfoResponse { 1 image_filesystems: Vec<FilesystemUsage>, 2 container_filesystems: Vec<FilesystemUsage>, }
    FilesystemUsage {
        1 timestamp: i64, 2 fs_id: Option<FilesystemIdentifier>, 3 used_bytes: Option<UInt64Value>,
        4 inodes_used: Option<UInt64Value>,
    }
    FilesystemIdentifier { 1 mountpoint: String, }
    UInt64Value { 1 value: u64, }
}

/// Leaves out the password and tokens.
impl std::fmt::Debug for AuthConfig {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("AuthConfig").field("username", &self.username).finish_non_exhaustive()
    }
}

/// Leaves out the value, which may come from a Secret.
impl std::fmt::Debug for KeyValue {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("KeyValue").field("key", &self.key).finish_non_exhaustive()
    }
}
