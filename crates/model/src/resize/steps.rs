//! The order in which a pod's cgroup and its running containers are given their new sizes.

use super::size::{Bounds, Size};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Change {
    pub from: Size,
    pub to: Size,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResizeStep {
    PodMemoryLimit,
    PodCpuLimit,
    PodCpuRequest,
    Container { index: usize, size: Size },
}

impl Change {
    /// The new limit, if it is lower than the old one or the first.
    pub fn lowered_memory_limit(self) -> Option<u64> {
        let (from, to) = (self.from.memory.limit, self.to.memory.limit);
        if to != 0 && (from == 0 || to < from) { Some(to) } else { None }
    }
}

/// Memory comes before CPU. The pod grows before its containers and shrinks after them, and containers that shrink come
/// before those that grow, so that the containers never hold more than the pod.
pub fn resize_steps(pod: Change, containers: &[(usize, Change)]) -> Vec<ResizeStep> {
    let of_containers = |bounds: fn(Size) -> Bounds, result: fn(Change) -> Size| {
        let amounts = |size| (bounds(size).limit, bounds(size).request);
        let changing = |order| containers.iter().filter(move |(_, it)| amounts(it.to).cmp(&amounts(it.from)) == order);
        let in_order = changing(std::cmp::Ordering::Less).rev().chain(changing(std::cmp::Ordering::Greater));
        in_order.map(|&(index, change)| ResizeStep::Container { index, size: result(change) }).collect::<Vec<_>>()
    };
    let Change { from, to } = pod;
    // A limit cannot be taken away.
    let raises = |from: u64, to: u64| from != 0 && to > from;
    let lowers = |from: u64, to: u64| to != 0 && (from == 0 || to < from);

    let mut steps = Vec::new();
    steps.extend(raises(from.memory.limit, to.memory.limit).then_some(ResizeStep::PodMemoryLimit));
    steps.extend(of_containers(|size| size.memory, |change| Size { memory: change.to.memory, ..change.from }));
    steps.extend(lowers(from.memory.limit, to.memory.limit).then_some(ResizeStep::PodMemoryLimit));

    steps.extend(raises(from.cpu.limit, to.cpu.limit).then_some(ResizeStep::PodCpuLimit));
    steps.extend((to.cpu.request > from.cpu.request).then_some(ResizeStep::PodCpuRequest));
    steps.extend(of_containers(|size| size.cpu, |change| change.to));
    steps.extend((to.cpu.request < from.cpu.request).then_some(ResizeStep::PodCpuRequest));
    steps.extend(lowers(from.cpu.limit, to.cpu.limit).then_some(ResizeStep::PodCpuLimit));
    steps
}

/// Refuses limits that would have the kernel kill something at once. Each comes with its container's name, or `None`
/// for the pod, and with the memory in use there, if that could be read.
pub fn check_memory_use<'a>(
    lowered: impl IntoIterator<Item = (Option<&'a str>, u64, Option<u64>)>,
) -> Result<(), String> {
    let fault = |(container, limit, used): (Option<&str>, u64, Option<u64>)| {
        let subject = container.map_or("pod".to_owned(), |name| format!("container {name:?}"));
        match used {
            None => Some(format!("missing {subject} memory usage")),
            Some(used) if used >= limit => {
                Some(format!("attempting to set {subject} memory limit ({limit}) below current usage ({used})"))
            }
            Some(_) => None,
        }
    };
    match lowered.into_iter().filter_map(fault).collect::<Vec<_>>().as_slice() {
        [] => Ok(()),
        [only] => Err(format!("cannot decrease memory limits: {only}")),
        several => Err(format!("cannot decrease memory limits: [{}]", several.join(", "))),
    }
}
