//! The size at which a simulated pod runs, which follows its spec only when the node allocates the change.

use nodeling_model::pod::{Pod, ResourceRequirements};
use nodeling_model::resize::{ContainerResources, Size};
use nodeling_model::resources::{CPU, MEMORY};
use serde_json::Value;

pub struct PodSize {
    /// Of the init and regular containers in their order, as JSON, which takes a twentieth of the memory of the maps.
    allocated: Box<[Box<str>]>,
    /// From the first resize on.
    resized: Option<Box<[ResizePolicy]>>,
}

/// A container's name, and whether new CPU and new memory restart it.
type ResizePolicy = (String, [bool; 2]);

fn to_text(resources: &ResourceRequirements) -> Box<str> {
    serde_json::to_string(resources).unwrap_or_default().into()
}

fn from_text(text: &str) -> ResourceRequirements {
    serde_json::from_str(text).unwrap_or_default()
}

impl PodSize {
    pub fn of(pod: &Pod) -> Self {
        Self { allocated: pod.spec.all_containers().map(|it| to_text(&it.resources)).collect(), resized: None }
    }

    /// Of a pod that an earlier process started, and may have left in the middle of a resize.
    pub fn recovered(pod: &Pod) -> Self {
        let mut size = Self::of(pod);
        for (text, container) in size.allocated.iter_mut().zip(pod.spec.all_containers()) {
            let status = pod.status.all_containers().find(|status| status.name == container.name);
            let Some(reported) = status.and_then(|status| status.resources.as_ref()) else { continue };
            let mut resources =
                ResourceRequirements { requests: reported.requests.clone(), ..container.resources.clone() };
            let limits = reported.limits.clone().unwrap_or_default();
            for (name, limit) in [(CPU, limits.cpu), (MEMORY, limits.memory)] {
                resources.limits.remove(name);
                resources.limits.extend(limit.map(|limit| (name.to_owned(), limit)));
            }
            *text = to_text(&resources);
        }
        size.compare(pod);
        size
    }

    /// Takes in a later version of a pod that has started.
    pub fn compare(&mut self, pod: &Pod) {
        let containers = || pod.spec.all_containers();
        if containers().zip(&self.allocated).any(|(it, text)| to_text(&it.resources) != *text)
            || pod.status.conditions.iter().any(|condition| condition.kind.starts_with("PodResize"))
        {
            let policies =
                containers().map(|it| (it.name.clone(), [CPU, MEMORY].map(|name| it.restarts_on_resize(name))));
            self.resized = Some(policies.collect());
        }
    }

    pub fn was_resized(&self) -> bool {
        self.resized.is_some()
    }

    /// `None` while it has always been what the spec asks for.
    pub fn allocated(&self) -> Option<ContainerResources> {
        let each = self.resized.as_ref()?.iter().zip(&self.allocated);
        Some(ContainerResources(each.map(|((name, _), text)| (name.clone(), from_text(text))).collect()))
    }

    /// Returns the indexes of the containers that must restart.
    pub fn allocate(&mut self, resources: &ContainerResources) -> Vec<usize> {
        let mut restarts = Vec::new();
        for (index, ((name, [on_cpu, on_memory]), text)) in
            self.resized.iter().flatten().zip(&mut self.allocated).enumerate()
        {
            let Some(wanted) = resources.0.get(name) else { continue };
            let (old, new) = (Size::of(&from_text(text)), Size::of(wanted));
            if (*on_cpu && old.cpu != new.cpu) || (*on_memory && old.memory != new.memory) {
                restarts.push(index);
            }
            *text = to_text(wanted);
        }
        restarts
    }

    /// For a container's status. Without it, the API server refuses to resize the pod.
    pub fn in_status(&self, index: usize) -> Option<Value> {
        serde_json::from_str(self.allocated.get(index)?).ok()
    }
}
