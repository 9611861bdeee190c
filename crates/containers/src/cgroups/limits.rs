//! What a cgroup above the containers' is held to, whatever the version and the driver.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use nodeling_agent::settings::ContainerSettings;
use nodeling_model::pod::{Pod, QosClass};
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::{CPU, MEMORY, PID, Resources, add_to, amount_of};

use super::resources::{cpu_quota, cpu_shares, huge_page_size};

/// The most PIDs that Linux can have. It refuses a higher limit.
const MOST_PIDS: u64 = 1 << 22;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    At(u64),
    Unlimited,
}

impl Limit {
    /// The number, or else the word that this file or property has for no limit.
    pub(super) fn text(self, unlimited: &str) -> String {
        match self {
            Self::At(amount) => amount.to_string(),
            Self::Unlimited => unlimited.to_owned(),
        }
    }

    fn of_pids(count: u64) -> Self {
        if count > MOST_PIDS { Self::Unlimited } else { Self::At(count) }
    }
}

/// What is `None` stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Limits {
    pub cpu_shares: Option<u64>,
    /// In microseconds, as is the period.
    pub cpu_quota: Option<Limit>,
    pub cpu_period: Option<u64>,
    pub memory: Option<Limit>,
    pub pids: Option<Limit>,
    /// Bytes, by the size of page. A size that is left out is limited to nothing.
    pub huge_pages: Option<BTreeMap<u64, u64>>,
    /// Not set on cgroup v1, where a cgroup inherits its parent's.
    pub cpus: Option<BTreeSet<u32>>,
}

impl Limits {
    pub fn of_pod(settings: &ContainerSettings, pod: &Pod) -> Self {
        let requests = requests(pod);
        let huge_pages = requests.iter().filter_map(|(name, amount)| Some((huge_page_size(name)?, amount.whole())));
        let is_best_effort = pod.spec.qos() == QosClass::BestEffort;
        let mut limits = Self {
            cpu_shares: Some(shares(if is_best_effort { Quantity::ZERO } else { amount_of(&requests, CPU) })),
            memory: pod.spec.cgroup_limit(MEMORY).map(|limit| Limit::At(limit.whole())),
            pids: settings.enforcement.pod_pids_limit.filter(|count| *count > 0).map(Limit::of_pids),
            huge_pages: Some(huge_pages.collect()),
            ..Self::default()
        };
        if let Some(limit) = pod.spec.cgroup_limit(CPU) {
            let period = settings.cpu_cfs_quota_period.as_micros() as i64;
            let quota = Limit::At(cpu_quota(limit, period).unsigned_abs());
            limits.cpu_quota = Some(if settings.cpu_cfs_quota { quota } else { Limit::Unlimited });
            limits.cpu_period = Some(period.unsigned_abs());
        }
        limits
    }

    /// For a part of the node. As for the kubelet, no memory or no PIDs at all means no limit.
    pub(super) fn of_amounts(amounts: &Resources) -> Self {
        let positive = |name| Some(amount_of(amounts, name).whole()).filter(|amount| *amount > 0);
        Self {
            cpu_shares: amounts.get(CPU).copied().map(shares),
            memory: positive(MEMORY).map(Limit::At),
            pids: positive(PID).map(Limit::of_pids),
            ..Self::default()
        }
    }

    /// These, with whatever only `earlier` has set put back to the kernel's default.
    pub(super) fn replacing(&self, earlier: &Self, is_v2: bool) -> Self {
        // On v2, the shares that give a weight of 100.
        let default_shares = if is_v2 { 2598 } else { 1024 };
        Self {
            cpu_shares: self.cpu_shares.or(earlier.cpu_shares.and(Some(default_shares))),
            memory: self.memory.or(earlier.memory.and(Some(Limit::Unlimited))),
            pids: self.pids.or(earlier.pids.and(Some(Limit::Unlimited))),
            ..self.clone()
        }
    }

    /// The kubelet's straight line from 2..=262144 to 1..=10000. Newer runtimes put their containers on a curve.
    pub(super) fn cpu_weight(&self) -> Option<u64> {
        self.cpu_shares.map(|shares| 1 + (shares.clamp(2, 1 << 18) - 2) * 9999 / 262_142)
    }
}

pub(super) fn shares(cpu: Quantity) -> u64 {
    cpu_shares(cpu).unsigned_abs()
}

/// From the spec alone, with the overhead.
pub(super) fn requests(pod: &Pod) -> Resources {
    let mut requests = pod.spec.peak(|container| Cow::Borrowed(&container.resources.requests));
    requests.extend(pod.spec.resources.requests.clone());
    add_to(&mut requests, &pod.spec.overhead);
    requests
}

#[cfg(test)]
mod tests {
    use super::Limit::{At, Unlimited};
    use super::*;

    const LIMITED: &str = "{resources: {requests: {cpu: 100m}, limits: {cpu: 250m, memory: 1Ki}}}";

    fn of_spec(settings: &ContainerSettings, spec: &str) -> Limits {
        Limits::of_pod(settings, &Pod::from_yaml(&format!("spec: {{{spec}}}")))
    }

    #[test]
    fn a_pod_has_a_limit_only_if_it_or_each_of_its_containers_has_one() {
        let overhead = "overhead: {cpu: 50m, memory: 100}";
        let pod_level = "resources: {requests: {cpu: 1}, limits: {cpu: 2, memory: 4Ki}}";
        for (spec, expected) in [
            (format!("containers: [{{}}], {overhead}"), (2, None, None)),
            (format!("containers: [{LIMITED}, {LIMITED}]"), (204, Some(At(50_000)), Some(At(2048)))),
            (format!("containers: [{LIMITED}], {overhead}"), (153, Some(At(30_000)), Some(At(1124)))),
            (format!("containers: [{LIMITED}, {{}}]"), (102, None, None)),
            (format!("containers: [{LIMITED}], initContainers: [{{}}]"), (102, None, None)),
            (format!("containers: [{LIMITED}, {{}}], {pod_level}"), (1024, Some(At(200_000)), Some(At(4096)))),
        ] {
            let limits = of_spec(&ContainerSettings::default(), &spec);
            assert_eq!((limits.cpu_shares.unwrap(), limits.cpu_quota, limits.memory), expected, "{spec}");
        }
    }

    #[test]
    fn a_pod_has_its_huge_pages_and_follows_the_settings() {
        let mut settings = ContainerSettings { cpu_cfs_quota: false, ..Default::default() };
        let spec = "containers: [{resources: {requests: {hugepages-2Mi: 4Mi}, limits: {cpu: 1}}}]";
        for (count, pids) in [(100, At(100)), (1 << 40, Unlimited)] {
            settings.enforcement.pod_pids_limit = Some(count);
            let limits = of_spec(&settings, spec);
            assert_eq!((limits.cpu_quota, limits.pids), (Some(Unlimited), Some(pids)));
            assert_eq!(limits.huge_pages, Some([(2 << 20, 4 << 20)].into()));
        }
    }

    #[test]
    fn shares_become_the_kubelets_weight() {
        let weight = |shares| Limits { cpu_shares: Some(shares), ..Limits::default() }.cpu_weight().unwrap();
        assert_eq!([2, 102, 1024, 2048, 1 << 18].map(weight), [1, 4, 39, 79, 10_000]);
    }

    #[test]
    fn a_limit_that_is_no_longer_asked_for_is_lifted_and_no_other() {
        let earlier = Limits { cpu_shares: Some(2), memory: Some(At(1)), ..Limits::default() };
        let lifted = Limits::default().replacing(&earlier, true);
        assert_eq!((lifted.cpu_weight(), lifted.memory, lifted.pids), (Some(100), Some(Unlimited), None));
    }
}
