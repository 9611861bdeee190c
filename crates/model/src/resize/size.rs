//! The amounts that a resize changes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::lifecycle::{ContainerType, PodSummary};
use crate::pod::{PodSpec, ResourceRequirements};
use crate::resources::{CPU, MEMORY, Resources, amount_of, from_units, to_units};

/// What the kernel's least CPU shares and least quota come to, in millicores.
const LEAST_CPU: Bounds = Bounds { request: 2, limit: 10 };

/// In millicores or bytes. Zero is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Bounds {
    pub request: u64,
    pub limit: u64,
}

/// Of one container, or of a pod's cgroup.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    pub cpu: Bounds,
    pub memory: Bounds,
}

/// By container name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerResources(pub BTreeMap<String, ResourceRequirements>);

fn units(list: &Resources, name: &str) -> u64 {
    to_units(name, amount_of(list, name))
}

impl Size {
    pub fn of(resources: &ResourceRequirements) -> Self {
        let bounds = |name| Bounds { request: units(&resources.requests, name), limit: units(&resources.limits, name) };
        Self { cpu: bounds(CPU), memory: bounds(MEMORY) }
    }

    /// The requests leave out what no resize changes, so they are only for telling which of two is larger.
    pub fn of_pod(spec: &PodSpec) -> Self {
        let requests = spec.peak(|container| Cow::Borrowed(&container.resources.requests));
        let limit = |name| to_units(name, spec.cgroup_limit(name).unwrap_or_default());
        let bounds = |name| Bounds { request: units(&requests, name), limit: limit(name) };
        Self { cpu: bounds(CPU), memory: bounds(MEMORY) }
    }

    /// An amount that stays the same keeps its spelling.
    pub fn applied_to(self, resources: &ResourceRequirements) -> ResourceRequirements {
        let mut resources = resources.clone();
        for (name, bounds) in [(CPU, self.cpu), (MEMORY, self.memory)] {
            for (list, amount) in [(&mut resources.requests, bounds.request), (&mut resources.limits, bounds.limit)] {
                match amount {
                    _ if amount == units(list, name) => {}
                    0 => drop(list.remove(name)),
                    _ => drop(list.insert(name.to_owned(), from_units(name, amount))),
                }
            }
        }
        resources
    }

    /// With each of its amounts replaced by the one that the runtime reports, if that says something else.
    pub fn corrected_by(self, reported: Self) -> Self {
        let amount = |own: u64, reported: u64, least: u64| {
            if own == 0 || reported == 0 || own.max(reported) <= least { own } else { reported }
        };
        let bounds = |own: Bounds, reported: Bounds, least: Bounds| Bounds {
            request: amount(own.request, reported.request, least.request),
            limit: amount(own.limit, reported.limit, least.limit),
        };
        Self {
            cpu: bounds(self.cpu, reported.cpu, LEAST_CPU),
            memory: bounds(self.memory, reported.memory, Bounds::default()),
        }
    }

    /// The `resources` in the status of a container that runs at this size, worked out as the kubelet does.
    pub fn in_status(self, allocated: &ResourceRequirements, reported: Self) -> ResourceRequirements {
        let wanted = Self::of(allocated);
        let mut size = self.corrected_by(reported);
        // The runtime reports what the container takes from its pod's limits too.
        let inherits = |own: u64, list: &Resources| own == 0 && !list.is_empty();
        if inherits(wanted.cpu.limit, &allocated.limits) && reported.cpu.limit > LEAST_CPU.limit {
            size.cpu.limit = reported.cpu.limit;
        }
        if inherits(wanted.memory.limit, &allocated.limits) {
            size.memory.limit = reported.memory.limit;
        }
        if inherits(wanted.cpu.request, &allocated.requests) && reported.cpu.request > LEAST_CPU.request {
            size.cpu.request = reported.cpu.request;
        }
        let mut resources = size.applied_to(allocated);
        if reported.memory.limit != 0
            && let Some(limit) = resources.limits.get_mut(MEMORY)
        {
            // In binary units, even if the spec has decimal ones.
            *limit = from_units(MEMORY, size.memory.limit);
        }
        resources
    }
}

impl ContainerResources {
    pub fn of(spec: &PodSpec) -> Self {
        Self(spec.all_containers().map(|container| (container.name.clone(), container.resources.clone())).collect())
    }

    /// A container that is not named here may have any size.
    pub fn matches(&self, spec: &PodSpec) -> bool {
        spec.all_containers().all(|it| self.0.get(&it.name).is_none_or(|own| *own == it.resources))
    }

    pub fn apply_to(&self, spec: &mut PodSpec) {
        for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
            if let Some(own) = self.0.get(&container.name) {
                container.resources.clone_from(own);
            }
        }
    }

    /// The message of the `ResizeCompleted` Event.
    pub fn completion_message(&self, pod: &PodSummary) -> String {
        let list = |key: &str, has: fn(ContainerType) -> bool| {
            let entries = pod.containers.iter().filter(|container| has(container.kind)).map(|container| {
                let resources = self.0.get(&*container.name).cloned().unwrap_or_default();
                serde_json::json!({"name": container.name, "resources": resources}).to_string()
            });
            let entries: Vec<String> = entries.collect();
            if entries.is_empty() { None } else { Some(format!("\"{key}\":[{}]", entries.join(","))) }
        };
        let lists =
            [list("initContainers", ContainerType::is_init), list("containers", |kind| kind == ContainerType::Regular)];
        format!("Pod resize completed: {{{}}}", lists.into_iter().flatten().collect::<Vec<_>>().join(","))
    }
}
