//! Parses the merged text into [`Settings`]. A bad value is reported and left at its default, so that the user sees
//! every mistake at once.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use nodeling_model::allocatable::Sizing;
use nodeling_model::eviction::{Eviction, SoftThreshold, Threshold, Thresholds};
use nodeling_model::policy::{NodePolicy, SyncPeriods};
use nodeling_model::signal::Signal;
use nodeling_model::taint::{Taint, check_distinct};
use nodeling_model::{Invalid, catalogue, duration};

use super::merge::Merged;
use super::{
    Defaults, Diagnostic, DiagnosticKind, Item, Key, KubeletOnly, Origin, Setting, Settings, releases, values,
};
use crate::capture::cpu_list;

pub struct SettingsParser<'a> {
    pub merged: &'a Merged,
    defaults: Defaults,
    pub diagnostics: Vec<Diagnostic>,
}

impl<'a> SettingsParser<'a> {
    pub fn new(merged: &'a Merged, defaults: Defaults) -> Self {
        Self { merged, defaults, diagnostics: Vec::new() }
    }

    pub fn settings(&mut self) -> Settings {
        let state_dir = self.optional(Key::StateDir, verbatim).unwrap_or_else(default_state_dir);
        let bootstrap_kubeconfig: Option<PathBuf> = self.optional(Key::BootstrapKubeconfig, verbatim);
        let issued = bootstrap_kubeconfig.as_ref().map(|_| state_dir.join(super::ISSUED_KUBECONFIG));
        let root_dir: PathBuf = self.value(Key::RootDir, verbatim);
        let pki = if self.merged.runs_containers() { &root_dir } else { &state_dir }.join("pki");
        let port = self.value(Key::HealthzPort, values::number);
        let bind = self.optional(Key::HealthzBindAddress, values::address);
        Settings {
            policy: self.policy(),
            name: self.optional(Key::HostnameOverride, str::parse),
            node_ips: self.addresses(Key::NodeIp),
            external_ips: self.addresses(Key::NodeExternalIp),
            provider_id: self.optional(Key::ProviderId, verbatim),
            kubeconfig: self.optional(Key::Kubeconfig, verbatim).or(issued),
            bootstrap_kubeconfig,
            kubeconfig_dir: self.optional(Key::KubeconfigDir, verbatim),
            cert_dir: self.optional(Key::CertDir, verbatim).unwrap_or(pki),
            rotate_certificates: self.value(Key::RotateCertificates, values::boolean),
            state_dir,
            version: self.optional(Key::KubernetesVersion, releases::parse_version),
            root_dir,
            imagefs_dir: self.optional(Key::ImagefsDir, verbatim),
            host_root: self.value(Key::HostRoot, verbatim),
            host_capture: self.optional(Key::HostCapture, verbatim),
            health: if port == 0 { None } else { bind.map(|address| SocketAddr::new(address, port)) },
            verbosity: self.value(Key::Verbosity, values::count).try_into().unwrap_or(u8::MAX),
            profile: self.optional(Key::Profile, str::parse),
            instance: self.value(Key::Instance, catalogue::instance),
            kubelet: self.kubelet_only(),
            containers: None,
        }
    }

    fn policy(&mut self) -> NodePolicy {
        let taints: Vec<Taint> = self.collection(Key::RegisterWithTaints, |_, text| text.parse());
        self.check(Key::RegisterWithTaints, DiagnosticKind::Invalid, check_distinct(&taints));
        NodePolicy {
            labels: self.collection(Key::NodeLabels, values::label),
            taints,
            guard: self.value(Key::GuardTaint, values::boolean),
            external_cloud: self.value(Key::CloudProvider, values::external_cloud),
            register: self.value(Key::RegisterNode, values::boolean),
            reregister: self.value(Key::Reregister, values::boolean),
            take_over: self.value(Key::TakeOver, values::boolean),
            runtime: self.value(Key::Runtime, values::runtime),
            sizing: self.sizing(),
            eviction: self.eviction(),
            periods: SyncPeriods {
                lease_duration: self.value(Key::LeaseDuration, values::lease_duration),
                status_update: self.value(Key::StatusUpdateFrequency, values::period),
                status_report: self.value(Key::StatusReportFrequency, values::period),
            },
            ..NodePolicy::default()
        }
    }

    fn sizing(&mut self) -> Sizing {
        Sizing {
            system_reserved: self.collection(Key::SystemReserved, values::reservation),
            kube_reserved: self.collection(Key::KubeReserved, values::reservation),
            reserved_cpus: self.value(Key::ReservedCpus, cpu_list::parse),
            max_pods: self.value(Key::MaxPods, values::count),
            pods_per_core: self.value(Key::PodsPerCore, values::count),
            report_storage: self.value(Key::LocalStorageCapacityIsolation, values::boolean),
            ignore_eviction: self.value(Key::IgnoreEviction, values::boolean),
            extended: self.collection(Key::ExtendedResources, values::extended_resource),
        }
    }

    fn eviction(&mut self) -> Eviction {
        self.value(Key::MergeDefaultEviction, values::boolean);
        let graces: BTreeMap<Signal, Duration> =
            self.collection(Key::EvictionSoftGracePeriod, |name, text| Ok((name.parse()?, duration::parse(text)?)));
        let mut soft = BTreeMap::new();
        for (signal, threshold) in self.thresholds(Key::EvictionSoft) {
            let stated = self.items(Key::EvictionSoftGracePeriod).iter().any(|item| item.name == signal.name());
            if !stated {
                let fix = format!("this needs a grace period, such as --eviction-soft-grace-period={signal}=1m30s");
                self.report_entry(Key::EvictionSoft, signal, DiagnosticKind::Invalid, &fix);
            }
            soft.extend(graces.get(&signal).map(|grace| (signal, SoftThreshold { threshold, grace: *grace })));
        }
        let max_pod_grace: i32 = self.value(Key::EvictionMaxPodGracePeriod, values::number);
        Eviction {
            hard: self.thresholds(Key::EvictionHard),
            soft,
            minimum_reclaim: self.collection(Key::EvictionMinimumReclaim, |name, text| {
                Ok((name.parse()?, Threshold::parse_reclaim(text)?))
            }),
            transition_period: self.value(Key::EvictionTransitionPeriod, duration::parse),
            max_pod_grace: Duration::from_secs(max_pod_grace.try_into().unwrap_or(0)),
        }
    }

    fn thresholds(&mut self, key: Key) -> Thresholds {
        let stated: Vec<(Signal, _)> = self.collection(key, |name, text| Ok((name.parse()?, Threshold::parse(text)?)));
        let mut live = Thresholds::new();
        for (signal, threshold) in stated {
            if signal.takes_thresholds() {
                live.extend(threshold.map(|threshold| (signal, threshold)));
            } else {
                self.report_entry(
                    key,
                    signal,
                    DiagnosticKind::NoEffect,
                    "this is ignored: containerfs always uses the thresholds of nodefs or imagefs",
                );
            }
        }
        live
    }

    fn addresses(&mut self, key: Key) -> Vec<IpAddr> {
        let already = self.diagnostics.len();
        let addresses: Vec<IpAddr> = self.collection(key, |_, text| values::address(text));
        if self.defaults == Defaults::Kubelet {
            // The kubelet ignores an address that it cannot parse.
            self.diagnostics.iter_mut().skip(already).for_each(|diagnostic| diagnostic.kind = DiagnosticKind::NoEffect);
        }
        self.check(key, DiagnosticKind::Invalid, values::check_address_pair(&addresses));
        addresses
    }

    fn kubelet_only(&mut self) -> KubeletOnly {
        let pids: i64 = self.value(Key::PodMaxPids, values::number);
        KubeletOnly {
            pod_pids_limit: u64::try_from(pids).ok().filter(|limit| *limit > 0),
            enforce_node_allocatable: self.collection(Key::EnforceNodeAllocatable, |_, text| verbatim(text)),
            cgroups_per_qos: self.value(Key::CgroupsPerQos, values::boolean),
            system_reserved_cgroup: self.optional(Key::SystemReservedCgroup, verbatim),
            kube_reserved_cgroup: self.optional(Key::KubeReservedCgroup, verbatim),
            cpu_manager_policy: self.value(Key::CpuManagerPolicy, verbatim),
            pod_logs_dir: self.value(Key::PodLogsDir, verbatim),
            fail_cgroup_v1: self.optional(Key::FailCgroupV1, values::boolean),
            pod_cidr: self.optional(Key::PodCidr, verbatim),
        }
    }

    pub fn items(&self, key: Key) -> &'a [Item] {
        self.merged.settings.get(&key).map_or(&[], |setting| &setting.items)
    }

    /// The given value, or else the default. An empty string or path counts as not given.
    pub fn optional<T>(&mut self, key: Key, parse: impl Fn(&str) -> Result<T, Invalid>) -> Option<T> {
        let may_be_empty = matches!(key.value_type(), super::ValueType::Text | super::ValueType::Path);
        if let Some(item) = self.items(key).last().filter(|item| !(may_be_empty && item.text.is_empty())) {
            match parse(&item.text) {
                Ok(value) => return Some(value),
                Err(invalid) => self.diagnostics.push(item.diagnostic(DiagnosticKind::Invalid, key, invalid)),
            }
        }
        Some(key.default_text()).filter(|text| !text.is_empty()).and_then(|text| parse(text).ok())
    }

    pub fn value<T: Default>(&mut self, key: Key, parse: impl Fn(&str) -> Result<T, Invalid>) -> T {
        self.optional(key, parse).unwrap_or_default()
    }

    pub fn collection<T, C: FromIterator<T>>(
        &mut self,
        key: Key,
        parse: impl Fn(&str, &str) -> Result<T, Invalid>,
    ) -> C {
        let default = Setting::split(key, key.default_text(), Origin::Default, "").ok();
        let items = self.merged.settings.get(&key).or(default.as_ref()).into_iter().flat_map(|setting| &setting.items);
        let mut report =
            |item: &Item, invalid| self.diagnostics.push(item.diagnostic(DiagnosticKind::Invalid, key, invalid));
        items.filter_map(|item| parse(&item.name, &item.text).map_err(|invalid| report(item, invalid)).ok()).collect()
    }

    /// Reports an error in a whole setting.
    pub fn check(&mut self, key: Key, kind: DiagnosticKind, outcome: Result<(), Invalid>) {
        if let Err(Invalid(message)) = outcome {
            let origin = self.merged.settings.get(&key).map_or(Origin::Default, |setting| setting.origin.clone());
            self.diagnostics.push(Diagnostic { kind, key: Some(key), origin, message });
        }
    }

    fn report_entry(&mut self, key: Key, signal: Signal, kind: DiagnosticKind, message: &str) {
        let item = self.items(key).iter().find(|item| item.name == signal.name());
        self.diagnostics.extend(item.map(|item| item.diagnostic(kind, key, message)));
    }
}

pub fn verbatim<T: for<'a> From<&'a str>>(text: &str) -> Result<T, Invalid> {
    Ok(text.into())
}

fn default_state_dir() -> PathBuf {
    let variable = |name| std::env::var_os(name).and_then(|paths| std::env::split_paths(&paths).next());
    let absolute = |name| variable(name).filter(|path| path.is_absolute());
    let of_user = || absolute("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    absolute("STATE_DIRECTORY").unwrap_or_else(|| {
        let base = if nix::unistd::geteuid().is_root() { None } else { of_user() };
        base.unwrap_or_else(|| "/var/lib".into()).join("nodeling")
    })
}
