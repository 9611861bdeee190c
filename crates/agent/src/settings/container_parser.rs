//! Parses the settings of `--runtime cri`, and refuses what the kubelet refuses.
//!
//! A new one needs a row in the table of keys, a field in [`ContainerSettings`], a line here, and one in
//! config.example.toml. Its flag, help, TOML key, `/configz` entry and warning on a reload follow from the row. Take it
//! out of `not_built` too.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nodeling_model::quantity::Quantity;
use nodeling_model::text::{quoted, suggest};
use nodeling_model::{Invalid, duration};

use super::containers::{CgroupDriver, ContainerSettings, ImageGcSettings};
use super::parser::{SettingsParser, verbatim};
use super::{DiagnosticKind, Key, Settings, values};

/// The sysctls that belong to a namespace, and so can be allowed for pods.
const NAMESPACED_SYSCTLS: &str = "kernel.sem kernel.shm kernel.shmall kernel.shmmax kernel.shmmni kernel.shm_rmid_forced \
    kernel.msg kernel.msgmax kernel.msgmnb kernel.msgmni";
const NAMESPACED_SYSCTL_PREFIXES: [&str; 2] = ["net.", "fs.mqueue."];
const LONGEST_SYSCTL: usize = 253;

impl SettingsParser<'_> {
    pub fn containers(&mut self, settings: &Settings) -> ContainerSettings {
        let defaults = ContainerSettings::default();
        let runtime_socket = self.value(Key::RuntimeEndpoint, socket);
        let has_no_resolv_conf = self.items(Key::ResolvConf).last().is_some_and(|item| item.text.is_empty());
        ContainerSettings {
            image_socket: self.optional(Key::ImageEndpoint, socket).unwrap_or_else(|| runtime_socket.clone()),
            runtime_socket,
            runtime_request_timeout: self.value(Key::RuntimeRequestTimeout, values::period),
            root_dir: absolute(&settings.root_dir),
            pod_logs_dir: self.value(Key::PodLogsDir, logs_dir),
            container_logs_dir: defaults.container_logs_dir,
            device_plugins_dir: defaults.device_plugins_dir,
            cgroup_driver: self.optional(Key::CgroupDriver, cgroup_driver).unwrap_or(defaults.cgroup_driver),
            cgroup_root: self.optional(Key::CgroupRoot, cgroup).unwrap_or(defaults.cgroup_root),
            cgroups_per_qos: settings.kubelet.cgroups_per_qos,
            cpu_cfs_quota: self.value(Key::CpuCfsQuota, values::boolean),
            cpu_cfs_quota_period: self.value(Key::CpuCfsQuotaPeriod, quota_period),
            single_process_oom_kill: self.value(Key::SingleProcessOomKill, values::boolean),
            cluster_dns: self.cluster_dns(),
            cluster_domain: self.value(Key::ClusterDomain, verbatim),
            resolv_conf: if has_no_resolv_conf { None } else { self.optional(Key::ResolvConf, verbatim) },
            allowed_unsafe_sysctls: self.collection(Key::AllowedUnsafeSysctls, |_, text| sysctl_pattern(text)),
            seccomp_default: self.value(Key::SeccompDefault, values::boolean),
            max_parallel_image_pulls: self.max_parallel_image_pulls(),
            registry_pull_qps: self.value(Key::RegistryQps, values::count),
            registry_burst: self.value(Key::RegistryBurst, values::count),
            node_status_max_images: self.value(Key::NodeStatusMaxImages, limit),
            enforcement: self.enforcement(settings),
            image_gc: self.image_gc(),
            container_log_max_size: self.value(Key::ContainerLogMaxSize, log_size),
            container_log_max_files: self.value(Key::ContainerLogMaxFiles, log_files),
            container_log_monitor_interval: self.value(Key::ContainerLogMonitorInterval, log_interval),
            static_pod_path: self.optional(Key::StaticPodPath, |text| Ok(absolute(Path::new(text)))),
            file_check_frequency: self.value(Key::FileCheckFrequency, values::period),
            image_credential_providers: self.image_credential_providers(),
            shutdown_grace_periods: self.shutdown_grace_periods(),
            protect_kernel_defaults: self.value(Key::ProtectKernelDefaults, values::boolean),
            make_iptables_util_chains: self.value(Key::MakeIptablesUtilChains, values::boolean),
            api: self.api(),
        }
    }

    /// Like the kubelet, goes on without an address that it cannot parse.
    fn cluster_dns(&mut self) -> Vec<IpAddr> {
        let already = self.diagnostics.len();
        let servers = self.collection(Key::ClusterDns, |_, text| values::address(text));
        self.diagnostics.iter_mut().skip(already).for_each(|diagnostic| diagnostic.kind = DiagnosticKind::NoEffect);
        servers
    }

    fn max_parallel_image_pulls(&mut self) -> Option<usize> {
        let most = self.optional(Key::MaxParallelImagePulls, positive);
        if !self.value(Key::SerializeImagePulls, values::boolean) {
            return most;
        }
        if let Some(most @ 2..) = most {
            let why = format!("serialize-image-pulls allows one pull at a time, not {most}; remove one of the two");
            self.check(Key::MaxParallelImagePulls, DiagnosticKind::Invalid, Err(Invalid(why)));
        }
        Some(1)
    }

    fn image_gc(&mut self) -> ImageGcSettings {
        let already = self.diagnostics.len();
        let (high, low) =
            (self.value(Key::ImageGcHighThreshold, percent), self.value(Key::ImageGcLowThreshold, percent));
        if low >= high && self.diagnostics.len() == already {
            let why = format!(
                "image-gc-low-threshold is {low}, which is not below image-gc-high-threshold, {high}; lower it"
            );
            self.refuse(&[Key::ImageGcLowThreshold, Key::ImageGcHighThreshold], why);
        }
        let minimum_age = self.value(Key::ImageMinimumGcAge, duration::parse);
        let maximum_age = self.optional(Key::ImageMaximumGcAge, duration::parse).filter(|age| !age.is_zero());
        if let Some(maximum_age) = maximum_age.filter(|age| *age <= minimum_age) {
            let (maximum, minimum) = (duration::format(maximum_age), duration::format(minimum_age));
            let why = format!("images' maximum age, {maximum}, is not above their minimum age, {minimum}; raise it");
            self.refuse(&[Key::ImageMaximumGcAge], why);
        }
        ImageGcSettings { high_threshold_percent: high, low_threshold_percent: low, minimum_age, maximum_age }
    }

    /// Reports settings that do not go together, at the first of them that was given.
    pub fn refuse(&mut self, keys: &[Key], why: String) {
        let given = keys.iter().find(|key| self.merged.settings.contains_key(key));
        if let Some(key) = given.or(keys.first()) {
            self.check(*key, DiagnosticKind::Invalid, Err(Invalid(why)));
        }
    }
}

/// Without `.` or a final `/`, since the path is given to the runtime and compared with its mounts.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).as_deref().unwrap_or(path).components().collect()
}

fn socket(text: &str) -> Result<PathBuf, Invalid> {
    let path = text.strip_prefix("unix://").or(text.strip_prefix("unix:")).unwrap_or(text);
    if !path.starts_with('/') {
        let example = Key::RuntimeEndpoint.default_text();
        return Err(Invalid(format!(
            "{} is not a Unix socket's absolute path; write one such as {example}",
            quoted(text)
        )));
    }
    Ok(path.into())
}

fn logs_dir(text: &str) -> Result<PathBuf, Invalid> {
    let is_clean = |relative: &str| relative.split('/').all(|name| !["", ".", ".."].contains(&name));
    if !text.is_ascii() || !text.strip_prefix('/').is_some_and(is_clean) {
        let fix = "write an absolute path in ASCII, with no //, .. or final /";
        return Err(Invalid(format!("{} cannot hold pods' logs; {fix}", quoted(text))));
    }
    Ok(text.into())
}

fn cgroup_driver(text: &str) -> Result<CgroupDriver, Invalid> {
    match text {
        "cgroupfs" => Ok(CgroupDriver::Cgroupfs),
        "systemd" => Ok(CgroupDriver::Systemd),
        _ => Err(Invalid(format!(
            "{} is not a cgroup driver; {}",
            quoted(text),
            suggest(text, &["cgroupfs", "systemd"])
        ))),
    }
}

fn cgroup(text: &str) -> Result<String, Invalid> {
    let names: Vec<&str> = text.split('/').filter(|name| !name.is_empty()).collect();
    if names.iter().any(|name| [".", ".."].contains(name)) {
        return Err(Invalid(format!("{} is not a cgroup; write its path from the root, such as /pods", quoted(text))));
    }
    Ok(format!("/{}", names.join("/")))
}

fn quota_period(text: &str) -> Result<Duration, Invalid> {
    let period = duration::parse(text)?;
    if !(Duration::from_millis(1)..=Duration::from_secs(1)).contains(&period) {
        return Err(Invalid(format!("{} is out of range; use 1ms to 1s", quoted(text))));
    }
    Ok(period)
}

fn sysctl_pattern(text: &str) -> Result<String, Invalid> {
    let dotted = text.replace('/', ".");
    let stem = dotted.strip_suffix('*').unwrap_or(&dotted);
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || "._-".contains(letter);
    let is_namespaced = NAMESPACED_SYSCTLS.split(' ').any(|name| name == stem)
        || NAMESPACED_SYSCTL_PREFIXES.iter().any(|prefix| stem.starts_with(prefix));
    let has_empty_name = dotted.split('.').any(str::is_empty);
    if text.len() > LONGEST_SYSCTL || !stem.chars().all(is_plain) || has_empty_name || !is_namespaced {
        return Err(Invalid(format!(
            "{} is not a sysctl that a pod can have its own value of; remove it",
            quoted(text)
        )));
    }
    Ok(text.to_owned())
}

fn positive(text: &str) -> Result<usize, Invalid> {
    let count = usize::try_from(values::number::<i32>(text)?).ok().filter(|count| *count > 0);
    count.ok_or_else(|| Invalid(format!("{} is too small; use 1 or more", quoted(text))))
}

fn percent(text: &str) -> Result<u8, Invalid> {
    let percent = u8::try_from(values::number::<i64>(text)?).ok().filter(|percent| *percent <= 100);
    percent.ok_or_else(|| Invalid(format!("{} is out of range; use 0 to 100", quoted(text))))
}

fn log_size(text: &str) -> Result<u64, Invalid> {
    let size: Quantity = text.parse()?;
    if size.is_fractional() {
        return Err(Invalid(format!("{} is not a whole number of bytes; write a size such as 10Mi", quoted(text))));
    }
    Ok(if size.is_negative() { u64::MAX } else { size.whole() })
}

fn log_files(text: &str) -> Result<usize, Invalid> {
    let count = usize::try_from(values::number::<i32>(text)?).ok().filter(|count| *count > 1);
    count.ok_or_else(|| Invalid(format!("{} is too few to rotate; use 2 or more", quoted(text))))
}

fn log_interval(text: &str) -> Result<Duration, Invalid> {
    let interval = duration::parse(text)?;
    if interval < Duration::from_secs(3) {
        return Err(Invalid(format!("{} is too short; use 3s or more", quoted(text))));
    }
    Ok(interval)
}

/// `None` for -1, which is no limit.
fn limit(text: &str) -> Result<Option<usize>, Invalid> {
    match values::number::<i32>(text)? {
        ..-1 => Err(Invalid(format!("{} is too small; use 0 or more, or -1 for no limit", quoted(text)))),
        count => Ok(count.try_into().ok()),
    }
}
