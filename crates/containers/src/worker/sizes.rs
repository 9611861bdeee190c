//! The sizes of a pod that the agent sees for the first time: from the checkpoints, or else from the runtime.

use nodeling_model::moment::Moment;
use nodeling_model::resize::{ContainerResources, Size};
use nodeling_model::resources::MEMORY;

use crate::checkpoints::Checkpoints;
use crate::inventory::FoundPod;
use crate::pod::WholePod;
use crate::pod_state::PodState;
use crate::runs::ContainerRun;

/// The pod at its allocated size, and its state.
pub fn recover_with_sizes(
    checkpoints: &Checkpoints,
    spec: &WholePod,
    found: Option<FoundPod>,
    id_prefix: &str,
    now: Moment,
) -> (WholePod, PodState) {
    let (uid, mut state) = (&spec.metadata().uid, PodState::recover(spec, found, id_prefix, now));
    let mut allocated = checkpoints.allocated.get(uid);
    if allocated.is_none() && state.sandbox.is_some() {
        // Whatever else the spec asks for by now must be admitted first.
        let running = as_it_runs(spec, &state);
        checkpoints.allocated.set(uid, running.clone());
        allocated = Some(running);
    }
    let pod = spec.with_resources(&allocated.unwrap_or_default()).seen_at(now.wall);
    for (index, record) in state.containers.iter_mut().enumerate() {
        record.actuated = record.current.as_ref().map(|run| actuated(checkpoints, &pod, index, run));
        if let (Some(size), Some(resources)) = (record.actuated, pod.resources(index)) {
            checkpoints.set_actuated(uid, &pod.container(index).name, size.applied_to(resources));
        }
    }
    state.compare_with(&pod);
    state.note_unfinished_resize(&pod, 0..state.containers.len());
    (pod, state)
}

fn as_it_runs(pod: &WholePod, state: &PodState) -> ContainerResources {
    let each = pod.trimmed.spec.all_containers().zip(&state.containers).map(|(container, record)| {
        let mut reported = record.running().map(|run| run.size).unwrap_or_default();
        let status = pod.trimmed.status.all_containers().find(|status| status.name == container.name);
        reported.memory.request = status.and_then(|it| it.allocated_resources.get(MEMORY)).map_or(0, |it| it.whole());
        (container.name.clone(), Size::of(&container.resources).corrected_by(reported).applied_to(&container.resources))
    });
    ContainerResources(each.collect())
}

/// The size that the runtime was last given for this run.
pub(super) fn actuated(checkpoints: &Checkpoints, pod: &WholePod, index: usize, run: &ContainerRun) -> Size {
    let recorded = checkpoints.actuated.get(&pod.metadata().uid).unwrap_or_default();
    recorded.0.get(&pod.container(index).name).map_or_else(|| pod.size(index).corrected_by(run.size), Size::of)
}
