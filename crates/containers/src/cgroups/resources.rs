//! Requests and limits, in the kernel's terms.

use std::borrow::Cow;

use nodeling_agent::settings::ContainerSettings;
use nodeling_model::pod::{Pod, QosClass};
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::{CPU, HUGE_PAGES_PREFIX, MEMORY, Resources, amount_of};

use crate::cri::{HugepageLimit, LinuxContainerResources};
use crate::host::HostFacts;

const GUARANTEED_OOM_SCORE: i64 = -997;
const BEST_EFFORT_OOM_SCORE: i64 = 1000;

/// 1024 to a CPU, within what the kernel takes.
pub fn cpu_shares(request: Quantity) -> i64 {
    signed((request.whole_millis().saturating_mul(1024) / 1000).clamp(2, 1 << 18))
}

/// The microseconds that may be used in each period, which the kernel wants to be 1000 at least. Zero is no limit.
pub fn cpu_quota(limit: Quantity, period_micros: i64) -> i64 {
    if limit.is_zero() { 0 } else { (signed(limit.whole_millis()).saturating_mul(period_micros) / 1000).max(1000) }
}

fn signed(amount: impl TryInto<i64>) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

/// Works out cgroup values for one node.
pub struct Calculator<'a> {
    pub settings: &'a ContainerSettings,
    pub host: &'a HostFacts,
}

impl Calculator<'_> {
    /// `index` counts init containers first. An ephemeral container has no resources of its own.
    pub fn container(&self, pod: &Pod, index: usize, memory_capacity: Quantity) -> LinuxContainerResources {
        let own = pod.spec.all_containers().nth(index).map(|container| container.resources.clone()).unwrap_or_default();
        let mut limits = pod.spec.resources.limits.clone();
        // A CPU or memory limit of zero is none, while zero huge pages are a limit.
        limits
            .extend(own.limits.into_iter().filter(|(name, limit)| !limit.is_zero() || huge_page_size(name).is_some()));

        let mut resources = self.cpu_and_memory(&own.requests, &limits);
        resources.oom_score_adj = oom_score_adj(pod, index, memory_capacity);
        resources.hugepage_limits = self.host.huge_page_sizes.iter().map(|size| huge_pages(*size, &limits)).collect();
        if self.host.swap_controller {
            if self.host.cgroup_v2 {
                resources.unified.insert("memory.swap.max".to_owned(), "0".to_owned());
            } else {
                // This limit is on memory and swap together.
                resources.memory_swap_limit_in_bytes = resources.memory_limit_in_bytes;
            }
        }
        resources
    }

    /// The pod's totals, from which a runtime that starts a virtual machine takes its size.
    pub fn sandbox(&self, pod: &Pod) -> LinuxContainerResources {
        let mut requests = pod.spec.peak(|container| Cow::Borrowed(&container.resources.requests));
        let mut limits = pod.spec.peak(|container| Cow::Borrowed(&container.resources.limits));
        requests.extend(pod.spec.resources.requests.clone());
        limits.extend(pod.spec.resources.limits.clone());
        self.cpu_and_memory(&requests, &limits)
    }

    pub fn overhead(&self, pod: &Pod) -> LinuxContainerResources {
        let overhead = &pod.spec.overhead;
        if overhead.is_empty() { LinuxContainerResources::default() } else { self.cpu_and_memory(overhead, overhead) }
    }

    fn cpu_and_memory(&self, requests: &Resources, limits: &Resources) -> LinuxContainerResources {
        let cpu_limit = amount_of(limits, CPU);
        let mut resources = LinuxContainerResources {
            cpu_shares: cpu_shares(requests.get(CPU).copied().unwrap_or(cpu_limit)),
            memory_limit_in_bytes: signed(amount_of(limits, MEMORY).whole()),
            ..Default::default()
        };
        if self.settings.cpu_cfs_quota {
            resources.cpu_period = signed(self.settings.cpu_cfs_quota_period.as_micros());
            resources.cpu_quota = cpu_quota(cpu_limit, resources.cpu_period);
        }
        if self.host.cgroup_v2 && !self.settings.single_process_oom_kill {
            resources.unified.insert("memory.oom.group".to_owned(), "1".to_owned());
        }
        resources
    }
}

pub(super) fn huge_page_size(resource: &str) -> Option<u64> {
    Some(resource.strip_prefix(HUGE_PAGES_PREFIX)?.parse::<Quantity>().ok()?.whole())
}

/// As the kernel's files name a size of page.
pub(super) fn huge_page_name(size: u64) -> String {
    match size.checked_ilog2() {
        Some(30..) => format!("{}GB", size >> 30),
        Some(20..) => format!("{}MB", size >> 20),
        _ => format!("{}KB", size >> 10),
    }
}

/// A size that the container does not ask for is limited to nothing.
fn huge_pages(size: u64, limits: &Resources) -> HugepageLimit {
    let limit = limits.iter().find(|(name, _)| huge_page_size(name) == Some(size));
    HugepageLimit { page_size: huge_page_name(size), limit: limit.map_or(0, |(_, limit)| limit.whole()) }
}

/// The kernel kills the highest score first. A Burstable container's falls with the share of memory that it requests.
fn oom_score_adj(pod: &Pod, index: usize, memory_capacity: Quantity) -> i64 {
    let spec = &pod.spec;
    if pod.is_critical() && spec.priority_class_name == "system-node-critical" {
        return GUARANTEED_OOM_SCORE;
    }
    match spec.qos() {
        QosClass::Guaranteed => return GUARANTEED_OOM_SCORE,
        QosClass::BestEffort => return BEST_EFFORT_OOM_SCORE,
        QosClass::Burstable => {}
    }
    let memory = |requests: &Resources| amount_of(requests, MEMORY).whole();
    let mut request = spec.all_containers().nth(index).map_or(0, |container| memory(&container.resources.requests));
    // A sidecar is killed no sooner than the containers that it serves.
    if spec.init_containers.get(index).is_some_and(|container| container.is_sidecar()) {
        let least = spec.containers.iter().map(|container| memory(&container.resources.requests)).min();
        request = request.max(least.unwrap_or(0));
    }
    // What the pod requests beyond its containers is shared among them.
    let of_containers = memory(&spec.peak(|container| Cow::Borrowed(&container.resources.requests)));
    let spare = memory(&spec.resources.requests).saturating_sub(of_containers);
    request = request.saturating_add(spare / spec.all_containers().count().max(1) as u64);

    let thousandths = signed(u128::from(request) * 1000 / u128::from(memory_capacity.whole().max(1)));
    (1000 - thousandths).clamp(1000 + GUARANTEED_OOM_SCORE, BEST_EFFORT_OOM_SCORE - 1)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const CAPACITY: Quantity = Quantity::bytes(1000 << 20);

    fn pod(spec: &str) -> Pod {
        Pod::from_yaml(&format!("spec: {{{spec}}}"))
    }

    fn container_on(host: &HostFacts, settings: &ContainerSettings, spec: &str) -> LinuxContainerResources {
        Calculator { settings, host }.container(&pod(spec), 0, CAPACITY)
    }

    fn cpu_and_memory(resources: &LinuxContainerResources) -> (i64, i64, i64) {
        (resources.cpu_shares, resources.cpu_quota, resources.memory_limit_in_bytes >> 20)
    }

    #[test]
    fn shares_quota_and_memory_stay_within_the_kernels_bounds() {
        for (spec, expected) in [
            ("containers: [{}]", (2, 0, 0)),
            ("containers: [{resources: {requests: {cpu: 100m}, limits: {cpu: 250m, memory: 64Mi}}}]", (102, 25000, 64)),
            ("containers: [{resources: {limits: {cpu: 1m}}}]", (2, 1000, 0)),
            ("containers: [{resources: {requests: {cpu: 0}, limits: {cpu: 1}}}]", (2, 100_000, 0)),
            ("containers: [{resources: {requests: {cpu: 9E}, limits: {cpu: 9E}}}]", (262_144, i64::MAX / 1000, 0)),
            ("resources: {limits: {cpu: 2, memory: 1Gi}}, containers: [{}]", (2048, 200_000, 1024)),
            ("resources: {limits: {cpu: 2}}, containers: [{resources: {limits: {cpu: 1}}}]", (1024, 100_000, 0)),
        ] {
            let resources = container_on(&HostFacts::default(), &ContainerSettings::default(), spec);
            assert_eq!(cpu_and_memory(&resources), expected, "{spec}");
        }
    }

    #[test]
    fn the_quota_follows_its_settings() {
        let quota = |settings| {
            let found = container_on(&HostFacts::default(), &settings, "containers: [{resources: {limits: {cpu: 2}}}]");
            (found.cpu_quota, found.cpu_period)
        };
        let cpu_cfs_quota_period = Duration::from_millis(10);
        assert_eq!(quota(ContainerSettings { cpu_cfs_quota_period, ..Default::default() }), (20_000, 10_000));
        assert_eq!(quota(ContainerSettings { cpu_cfs_quota: false, ..Default::default() }), (0, 0));
    }

    #[test]
    fn containers_get_no_swap_and_on_cgroup_v2_die_whole() {
        let found = |cgroup_v2, swap_controller, single_process_oom_kill| {
            let resources = container_on(
                &HostFacts { cgroup_v2, swap_controller, ..Default::default() },
                &ContainerSettings { single_process_oom_kill, ..Default::default() },
                "containers: [{resources: {limits: {memory: 1Ki}}}]",
            );
            let mut files: Vec<_> = resources.unified.iter().map(|(file, value)| format!("{file}={value}")).collect();
            files.sort();
            (resources.memory_swap_limit_in_bytes, files.join(" "))
        };
        assert_eq!(found(false, false, false), (0, String::new()));
        assert_eq!(found(false, true, false), (1024, String::new()));
        assert_eq!(found(true, true, false), (0, "memory.oom.group=1 memory.swap.max=0".to_owned()));
        assert_eq!(found(true, false, true), (0, String::new()));
    }

    #[test]
    fn every_size_of_huge_page_has_a_limit() {
        let host = HostFacts { huge_page_sizes: vec![64 << 10, 2 << 20, 1 << 30], ..Default::default() };
        let spec = "resources: {limits: {hugepages-2Mi: 8Mi, hugepages-1Gi: 1Gi}}, \
                    containers: [{resources: {limits: {hugepages-2Mi: 4Mi}}}]";
        let limits = container_on(&host, &ContainerSettings::default(), spec).hugepage_limits;
        let limits: Vec<_> = limits.iter().map(|limit| (limit.page_size.as_str(), limit.limit)).collect();
        assert_eq!(limits, [("64KB", 0), ("2MB", 4 << 20), ("1GB", 1 << 30)]);
    }

    #[test]
    fn the_oom_score_follows_the_class_and_the_request() {
        let asking = |memory: &str| format!("{{resources: {{requests: {{memory: {memory}}}}}}}");
        let both = "{requests: {cpu: 1, memory: 1Mi}, limits: {cpu: 1, memory: 1Mi}}";
        for (spec, score) in [
            ("containers: [{}]".to_owned(), 1000),
            ("containers: [{}], priority: 2000001000, priorityClassName: system-node-critical".to_owned(), -997),
            ("containers: [{}], priority: 2000000000, priorityClassName: system-cluster-critical".to_owned(), 1000),
            (format!("containers: [{{resources: {both}}}]"), -997),
            (format!("containers: [{}]", asking("1Ki")), 999),
            (format!("containers: [{}]", asking("100Mi")), 900),
            (format!("containers: [{}]", asking("9E")), 3),
            (format!("initContainers: [{{}}], containers: [{}]", asking("100Mi")), 999),
            (format!("initContainers: [{{restartPolicy: Always}}], containers: [{}]", asking("100Mi")), 900),
            (format!("resources: {{requests: {{memory: 500Mi}}}}, containers: [{}, {{}}]", asking("100Mi")), 700),
        ] {
            assert_eq!(oom_score_adj(&pod(&spec), 0, CAPACITY), score, "{spec}");
        }
    }

    #[test]
    fn the_sandbox_has_the_totals_and_the_overhead_apart() {
        let calculator = Calculator { settings: &ContainerSettings::default(), host: &HostFacts::default() };
        let each = "{resources: {requests: {cpu: 250m}, limits: {cpu: 1, memory: 10Mi}}}";
        let containers = format!("containers: [{each}, {each}]");
        let with_overhead = pod(&format!("{containers}, overhead: {{cpu: 100m, memory: 5Mi}}"));
        assert_eq!(cpu_and_memory(&calculator.sandbox(&with_overhead)), (512, 200_000, 20));
        assert_eq!(cpu_and_memory(&calculator.overhead(&with_overhead)), (102, 10_000, 5));
        let pod_level = pod(&format!("{containers}, resources: {{limits: {{memory: 15Mi}}}}"));
        assert_eq!(cpu_and_memory(&calculator.sandbox(&pod_level)), (512, 200_000, 15));
        assert_eq!(calculator.overhead(&pod_level), LinuxContainerResources::default());
    }
}
