//! Effective requests and the quality-of-service class.

use std::borrow::Cow;

use super::object::Pod;
use super::spec::{Container, PodSpec, ResourceRequirements};
use super::status::ContainerStatus;
use crate::quantity::Quantity;
use crate::release::{Feature, KubernetesVersion};
use crate::resources::{CPU, HUGE_PAGES_PREFIX, MEMORY, Resources, add_to, amount_of};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QosClass {
    BestEffort,
    Burstable,
    Guaranteed,
}

/// Whether `spec.resources` may name this resource.
pub(super) fn is_pod_level(name: &str) -> bool {
    name == CPU || name == MEMORY || name.starts_with(HUGE_PAGES_PREFIX)
}

fn raise_to(total: &mut Resources, floor: &Resources) {
    for (name, amount) in floor {
        if total.get(name).is_none_or(|present| present < amount) {
            total.insert(name.clone(), *amount);
        }
    }
}

/// The first of these that is set.
fn first_set<'a>(lists: impl IntoIterator<Item = Option<&'a Resources>>) -> Cow<'a, Resources> {
    lists.into_iter().flatten().find(|list| !list.is_empty()).map(Cow::Borrowed).unwrap_or_default()
}

impl Pod {
    /// What the scheduler and the kubelet set aside for the pod.
    pub fn requests(&self, version: KubernetesVersion) -> Resources {
        let mut total = if version.has(Feature::ResizeByTotals) {
            self.largest_total()
        } else {
            self.spec.peak(|container| self.largest_requests(container))
        };
        total.extend(self.pod_level_requests(version));
        add_to(&mut total, &self.spec.overhead);
        total
    }

    /// What is held in the middle of a resize. A request that the node can never grant does not count.
    fn held(&self, requested: &Resources, allocated: &Resources, actuated: &Resources) -> Resources {
        let mut held = if self.status.resize_is_infeasible() { Resources::new() } else { requested.clone() };
        raise_to(&mut held, actuated);
        raise_to(&mut held, allocated);
        held
    }

    /// Of init containers, only a sidecar's status counts.
    fn largest_requests<'a>(&self, container: &'a Container) -> Cow<'a, Resources> {
        let requested = &container.resources.requests;
        let sidecars = if container.is_sidecar() { &self.status.init_container_statuses[..] } else { &[] };
        let status = self.status.container_statuses.iter().chain(sidecars).find(|status| status.name == container.name);
        match status.and_then(|status| Some((&status.resources.as_ref()?.requests, &status.allocated_resources))) {
            Some((actuated, allocated)) if actuated != requested || allocated != requested => {
                Cow::Owned(self.held(requested, allocated, actuated))
            }
            _ => Cow::Borrowed(requested),
        }
    }

    /// Moving a request from one container to another takes no more room.
    fn largest_total(&self) -> Resources {
        let status = &self.status;
        let requested = self.spec.peak(|container| Cow::Borrowed(&container.resources.requests));
        if let Some(actuated) = &status.resources
            && !actuated.requests.is_empty()
            && !status.allocated_resources.is_empty()
        {
            return self.held(&requested, &status.allocated_resources, &actuated.requests);
        }
        let infeasible = status.resize_is_infeasible();
        let total = |read: fn(&ContainerStatus) -> Option<&Resources>| {
            self.spec.peak(|container| {
                let found = status.all_containers().find(|status| status.name == container.name);
                let requested = if infeasible { None } else { Some(&container.resources.requests) };
                first_set([found.and_then(read), found.map(|status| &status.allocated_resources), requested])
            })
        };
        let allocated = total(|status| Some(&status.allocated_resources));
        let actuated = total(|status| Some(&status.resources.as_ref()?.requests));
        self.held(&requested, &allocated, &actuated)
    }

    /// The amounts that replace the containers' total.
    fn pod_level_requests(&self, version: KubernetesVersion) -> Resources {
        let requested = &self.spec.resources.requests;
        if !requested.keys().any(|name| is_pod_level(name)) {
            return Resources::new();
        }
        let mut held = match &self.status.resources {
            Some(actuated) if version.has(Feature::PodLevelResize) => {
                self.held(requested, &self.status.allocated_resources, &actuated.requests)
            }
            _ => requested.clone(),
        };
        if !version.has(Feature::ResizeByTotals) {
            held = requested.keys().map(|name| (name.clone(), amount_of(&held, name))).collect();
        }
        held.retain(|name, _| is_pod_level(name));
        held
    }
}

impl PodSpec {
    /// The most that its containers need at once: init containers run in turn, each beside the sidecars before it.
    pub fn peak<'a>(&'a self, needs: impl Fn(&'a Container) -> Cow<'a, Resources>) -> Resources {
        let mut running = Resources::new();
        let mut starting = Resources::new();
        for container in &self.init_containers {
            if container.is_sidecar() {
                add_to(&mut running, &needs(container));
            } else {
                let mut together = running.clone();
                add_to(&mut together, &needs(container));
                raise_to(&mut starting, &together);
            }
        }
        for container in &self.containers {
            add_to(&mut running, &needs(container));
        }
        raise_to(&mut running, &starting);
        running
    }

    /// The limit of the pod's cgroup. It has one if the pod does, or if every container does, init containers included.
    pub fn cgroup_limit(&self, name: &str) -> Option<Quantity> {
        let is_set = |limits: &Resources| !amount_of(limits, name).is_zero();
        let limit = if is_set(&self.resources.limits) {
            amount_of(&self.resources.limits, name)
        } else if self.containers.iter().chain(&self.init_containers).all(|it| is_set(&it.resources.limits)) {
            amount_of(&self.peak(|container| Cow::Borrowed(&container.resources.limits)), name)
        } else {
            return None;
        };
        Some(limit + amount_of(&self.overhead, name))
    }

    /// The most of a resource that the running pod may use, unless some container is unlimited.
    pub fn limit(&self, name: &str) -> Option<Quantity> {
        let set = |limits: &Resources| limits.get(name).copied().filter(|limit| !limit.is_zero());
        set(&self.resources.limits)
            .or_else(|| self.lasting_containers().map(|container| set(&container.resources.limits)).sum())
    }

    pub fn qos(&self) -> QosClass {
        let pod_level = !(self.resources.requests.is_empty() && self.resources.limits.is_empty());
        let (mut any, mut all) = (false, true);
        let mut consider = |requirements: &ResourceRequirements| {
            for name in [CPU, MEMORY] {
                let (request, limit) = (amount_of(&requirements.requests, name), amount_of(&requirements.limits, name));
                any |= !request.is_zero() || !limit.is_zero();
                all &= !limit.is_zero() && request == limit;
            }
        };
        if pod_level {
            consider(&self.resources);
        } else {
            self.all_containers().for_each(|container| consider(&container.resources));
        }
        match (any, all) {
            (false, _) => QosClass::BestEffort,
            (true, false) => QosClass::Burstable,
            (true, true) => QosClass::Guaranteed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpu(pod: &str) -> u64 {
        let [oldest, rest @ ..] = cpu_by_release(pod);
        assert_eq!(rest, [oldest; 2], "{pod}");
        oldest
    }

    /// In 1.35, 1.36 and 1.37.
    fn cpu_by_release(pod: &str) -> [u64; 3] {
        let versions = [35, 36, 37].map(KubernetesVersion::of_minor);
        versions.map(|version| amount_of(&Pod::from_yaml(pod).requests(version), CPU).whole_millis())
    }

    #[test]
    fn an_init_container_runs_beside_the_sidecars_before_it() {
        let pod = |first: &str, second: &str| {
            format!(
                "spec: {{initContainers: [{first}, {second}], containers: [{{resources: {{requests: {{cpu: 1}}}}}}]}}"
            )
        };
        let sidecar = "{restartPolicy: Always, resources: {requests: {cpu: 500m}}}";
        let init = "{resources: {requests: {cpu: 2}}}";
        assert_eq!(cpu(&pod(sidecar, init)), 2500);
        assert_eq!(cpu(&pod(init, sidecar)), 2000);
        assert_eq!(cpu(&pod(sidecar, sidecar)), 2000);
    }

    #[test]
    fn the_pod_level_replaces_and_overhead_adds() {
        let pod = "spec: {resources: {requests: {cpu: 3}}, overhead: {cpu: 250m}, \
                   containers: [{resources: {requests: {cpu: 1, memory: 1Gi}}}]}";
        assert_eq!(cpu(pod), 3250);
        assert_eq!(Pod::from_yaml(pod).requests(KubernetesVersion::default())[MEMORY].whole(), 1 << 30);
    }

    #[test]
    fn a_resize_holds_the_larger_amount_unless_it_is_infeasible() {
        let pod = |requested: u32, conditions: &str| {
            format!(
                "{{spec: {{containers: [{{name: a, resources: {{requests: {{cpu: {requested}}}}}}}]}}, status: \
                 {{conditions: [{conditions}], containerStatuses: [{{name: a, resources: {{requests: {{cpu: 2}}}}}}]}}}}"
            )
        };
        assert_eq!(cpu(&pod(1, "")), 2000);
        assert_eq!(cpu(&pod(9, "")), 9000);
        assert_eq!(cpu(&pod(9, "{type: PodResizePending, reason: Infeasible}")), 2000);
    }

    #[test]
    fn from_1_36_a_pod_level_resize_holds_the_larger_amount() {
        let pod = |requested: u32, conditions: &str| {
            format!(
                "{{spec: {{resources: {{requests: {{cpu: {requested}}}}}, containers: [{{name: a}}]}}, status: \
                 {{conditions: [{conditions}], allocatedResources: {{cpu: 2}}, resources: {{requests: {{cpu: 3}}}}}}}}"
            )
        };
        assert_eq!(cpu_by_release(&pod(1, "")), [1000, 3000, 3000]);
        assert_eq!(cpu_by_release(&pod(9, "")), [9000; 3]);
        assert_eq!(cpu_by_release(&pod(9, "{type: PodResizePending, reason: Infeasible}")), [9000, 3000, 3000]);
    }

    #[test]
    fn from_1_37_moving_a_request_between_containers_takes_no_more_room() {
        let containers = |a: u32, b: u32| {
            format!(
                "[{{name: a, resources: {{requests: {{cpu: {a}}}}}}}, \
                 {{name: b, resources: {{requests: {{cpu: {b}}}}}}}]"
            )
        };
        let pod = |totals: &str| {
            format!(
                "{{spec: {{containers: {}}}, status: {{containerStatuses: {}, {totals}}}}}",
                containers(1, 3),
                containers(3, 1)
            )
        };
        assert_eq!(cpu_by_release(&pod("")), [6000, 6000, 4000]);
        let totals = "allocatedResources: {cpu: 4}, resources: {requests: {cpu: 5}}";
        assert_eq!(cpu_by_release(&pod(totals)), [6000, 6000, 5000]);
    }

    #[test]
    fn from_1_37_an_init_containers_resize_counts() {
        let pod = "{spec: {initContainers: [{name: a, resources: {requests: {cpu: 1}}}]}, \
                   status: {initContainerStatuses: [{name: a, resources: {requests: {cpu: 2}}}]}}";
        assert_eq!(cpu_by_release(pod), [1000, 1000, 2000]);
    }

    #[test]
    fn classes_look_only_at_cpu_and_memory() {
        let full = "{resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 1, memory: 1Gi}}}";
        for (spec, class) in [
            (
                "containers: [{resources: {requests: {ephemeral-storage: 1Gi, cpu: 0}}}]".to_owned(),
                QosClass::BestEffort,
            ),
            (format!("containers: [{full}]"), QosClass::Guaranteed),
            (format!("containers: [{full}], initContainers: [{{}}]"), QosClass::Burstable),
            (format!("containers: [{full}], resources: {{requests: {{cpu: 2}}}}"), QosClass::Burstable),
        ] {
            assert_eq!(Pod::from_yaml(&format!("spec: {{{spec}}}")).spec.qos(), class, "{spec}");
        }
    }

    #[test]
    fn one_unlimited_container_lifts_the_limit() {
        let limited = "{resources: {limits: {memory: 1Gi}}}";
        let limit =
            |other: &str| Pod::from_yaml(&format!("spec: {{containers: [{limited}, {other}]}}")).spec.limit(MEMORY);
        assert_eq!(limit(limited), Some(Quantity::bytes(2 << 30)));
        assert_eq!(limit("{}"), None);
    }
}
