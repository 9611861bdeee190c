//! The settings of `--runtime cri`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::api::ApiSettings;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgroupDriver {
    Cgroupfs,
    Systemd,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ContainerSettings {
    pub runtime_socket: PathBuf,
    pub image_socket: PathBuf,
    pub runtime_request_timeout: Duration,
    /// Absolute, as are the other directories.
    pub root_dir: PathBuf,
    pub pod_logs_dir: PathBuf,
    pub container_logs_dir: PathBuf,
    /// Plugins are built with this path, so it does not follow the root directory.
    pub device_plugins_dir: PathBuf,
    pub cgroup_driver: CgroupDriver,
    /// Under which `kubepods` lies.
    pub cgroup_root: String,
    pub cgroups_per_qos: bool,
    pub cpu_cfs_quota: bool,
    pub cpu_cfs_quota_period: Duration,
    pub single_process_oom_kill: bool,
    pub cluster_dns: Vec<IpAddr>,
    pub cluster_domain: String,
    /// `None` if pods are to get none of the host's name servers.
    pub resolv_conf: Option<PathBuf>,
    pub allowed_unsafe_sysctls: Vec<String>,
    pub seccomp_default: bool,
    /// `None` for no limit.
    pub max_parallel_image_pulls: Option<usize>,
    /// Zero for no limit.
    pub registry_pull_qps: u32,
    pub registry_burst: u32,
    /// `None` for no limit.
    pub node_status_max_images: Option<usize>,
    pub enforcement: EnforcementSettings,
    pub image_gc: ImageGcSettings,
    /// `u64::MAX` if logs are never rotated.
    pub container_log_max_size: u64,
    pub container_log_max_files: usize,
    pub container_log_monitor_interval: Duration,
    pub static_pod_path: Option<PathBuf>,
    pub file_check_frequency: Duration,
    pub image_credential_providers: Option<CredentialProviderPaths>,
    /// In no order. Empty if the host's shutdown is not delayed for pods.
    pub shutdown_grace_periods: Vec<ShutdownGracePeriod>,
    pub protect_kernel_defaults: bool,
    pub make_iptables_util_chains: bool,
    pub api: ApiSettings,
}

/// Neither has been looked at yet, and either may be relative.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CredentialProviderPaths {
    /// A file, or a directory of them.
    pub config: PathBuf,
    pub bin_dir: PathBuf,
}

/// How long the pods from this priority up to the next one have to stop, when the host shuts down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ShutdownGracePeriod {
    pub priority: i32,
    pub seconds: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EnforcementSettings {
    /// The levels of `enforceNodeAllocatable`, such as `pods`. Empty for `none`.
    pub levels: Vec<String>,
    pub system_reserved_cgroup: Option<String>,
    pub kube_reserved_cgroup: Option<String>,
    pub pod_pids_limit: Option<u64>,
    pub fail_swap_on: bool,
    /// `None` for the release's default.
    pub fail_cgroup_v1: Option<bool>,
    /// The agent's own.
    pub oom_score_adj: i32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImageGcSettings {
    pub high_threshold_percent: u8,
    pub low_threshold_percent: u8,
    pub minimum_age: Duration,
    pub maximum_age: Option<Duration>,
}

impl Default for ContainerSettings {
    fn default() -> Self {
        Self {
            runtime_socket: "/run/containerd/containerd.sock".into(),
            image_socket: "/run/containerd/containerd.sock".into(),
            runtime_request_timeout: Duration::from_secs(120),
            root_dir: "/var/lib/kubelet".into(),
            pod_logs_dir: "/var/log/pods".into(),
            container_logs_dir: "/var/log/containers".into(),
            device_plugins_dir: "/var/lib/kubelet/device-plugins".into(),
            cgroup_driver: CgroupDriver::Cgroupfs,
            cgroup_root: "/".to_owned(),
            cgroups_per_qos: true,
            cpu_cfs_quota: true,
            cpu_cfs_quota_period: Duration::from_millis(100),
            single_process_oom_kill: false,
            cluster_dns: Vec::new(),
            cluster_domain: String::new(),
            resolv_conf: Some("/etc/resolv.conf".into()),
            allowed_unsafe_sysctls: Vec::new(),
            seccomp_default: false,
            max_parallel_image_pulls: None,
            registry_pull_qps: 5,
            registry_burst: 10,
            node_status_max_images: Some(50),
            enforcement: EnforcementSettings {
                levels: vec!["pods".to_owned()],
                system_reserved_cgroup: None,
                kube_reserved_cgroup: None,
                pod_pids_limit: None,
                fail_swap_on: true,
                fail_cgroup_v1: None,
                oom_score_adj: -999,
            },
            image_gc: ImageGcSettings {
                high_threshold_percent: 85,
                low_threshold_percent: 80,
                minimum_age: Duration::from_secs(120),
                maximum_age: None,
            },
            container_log_max_size: 10 << 20,
            container_log_max_files: 5,
            container_log_monitor_interval: Duration::from_secs(10),
            static_pod_path: None,
            file_check_frequency: Duration::from_secs(20),
            image_credential_providers: None,
            shutdown_grace_periods: Vec::new(),
            protect_kernel_defaults: false,
            make_iptables_util_chains: true,
            api: ApiSettings::default(),
        }
    }
}
