//! Allocates the sizes that running pods ask for, and follows the runtime as it carries them out.

use jiff::Timestamp;
use nodeling_model::allocatable::Allocation;
use nodeling_model::event::Event;
use nodeling_model::fit::{NodeInfo, NodeRequests, Rejection};
use nodeling_model::moment::Moment;
use nodeling_model::resize::{self, ContainerResources, Refusal, Urgency};

use super::preemption::{PREEMPTING, preempt};
use super::record::{PodRecord, PodState};
use super::resize_state::{ResizeCondition, ResizeConditions, WantedSize};
use super::runtime::{PodRuntime, ResizeProgress};

pub struct Room<'a> {
    pub node: &'a NodeInfo<'a>,
    pub allocation: Option<&'a Allocation>,
}

/// True if a size was allocated, so that the pods need another sync.
pub fn sync<R: PodRuntime>(
    pods: &mut [PodRecord<R>],
    runtime: &mut R,
    room: &Room<'_>,
    now: Moment,
    events: &mut Vec<Event>,
) -> bool {
    let mut queue = Vec::new();
    for (index, record) in pods.iter_mut().enumerate() {
        if record.resize.is_some() && can_be_resized(record, runtime) {
            follow(record, runtime, now, events);
            queue.extend(urgency(record).map(|urgency| (urgency, index)));
        }
    }
    queue.sort_unstable();
    let mut acted = false;
    for (_, index) in queue {
        let Some(wanted) = pods[index].resize.as_mut().and_then(|state| state.wanted.take()) else { continue };
        let verdict = admit(pods, index, &wanted, runtime, room, now, events);
        let record = &mut pods[index];
        let (Some(state), generation) = (&mut record.resize, record.summary.generation) else { continue };
        let mut conditions = state.conditions.clone();
        match verdict {
            Ok(()) => {
                runtime.allocate(&mut record.handle, &ContainerResources::of(&wanted.pod.spec));
                record.summary.requests = wanted.held;
                let begun = ResizeCondition::after(None, "", String::new(), generation, now);
                conditions = ResizeConditions { pending: None, in_progress: Some(begun) };
                acted = true;
            }
            Err(refusal) => {
                let (earlier, reason) = (conditions.pending.as_ref(), refusal.reason());
                conditions.pending = Some(ResizeCondition::after(earlier, reason, refusal.message(), generation, now));
                state.wanted = Some(wanted);
            }
        }
        record.status.dirty |= conditions != state.conditions;
        state.conditions = conditions;
    }
    acted
}

fn can_be_resized<R: PodRuntime>(record: &PodRecord<R>, runtime: &R) -> bool {
    matches!(record.state, PodState::Admitted) && record.kill_at.is_none() && record.is_active(runtime)
}

fn urgency<R: PodRuntime>(record: &PodRecord<R>) -> Option<Urgency> {
    let state = record.resize.as_ref()?;
    let (wanted, pending) = (state.wanted.as_ref()?, state.conditions.pending.as_ref());
    let since = pending.map_or(Timestamp::MAX, |pending| pending.since.unwrap_or(Timestamp::MIN));
    Some(Urgency::new(&wanted.pod, &wanted.allocated, &wanted.requests, since))
}

/// As at its admission, a critical pod takes from other pods what it lacks.
fn admit<R: PodRuntime>(
    pods: &mut [PodRecord<R>],
    index: usize,
    wanted: &WantedSize,
    runtime: &R,
    room: &Room<'_>,
    now: Moment,
    events: &mut Vec<Event>,
) -> Result<(), Refusal> {
    let holds_room = |(other, record): &(usize, &PodRecord<R>)| {
        *other != index && record.is_active(runtime) && !record.is_stopping_for(PREEMPTING, runtime)
    };
    let others: NodeRequests = pods.iter().enumerate().filter(holds_room).map(|(_, it)| &it.summary.requests).collect();
    let verdict = resize::admit(&wanted.pod, &wanted.requests, room.node, room.allocation, &others);
    if let Err(Refusal::Deferred(rejections)) = &verdict
        && pods[index].summary.critical
        && rejections.iter().all(|rejection| matches!(rejection, Rejection::OutOf(_)))
        && preempt(pods, runtime, wanted.pod.priority(), rejections, now, events)
    {
        return Ok(());
    }
    verdict
}

fn follow<R: PodRuntime>(record: &mut PodRecord<R>, runtime: &R, now: Moment, events: &mut Vec<Event>) {
    let Some(state) = &mut record.resize else { return };
    let (earlier, pod) = (state.conditions.in_progress.as_ref(), &record.summary);
    let in_progress = match runtime.resize_progress(&record.handle) {
        ResizeProgress::Working => return,
        ResizeProgress::Failed(message) => {
            let generation = earlier.map_or(pod.generation, |earlier| earlier.generation);
            Some(ResizeCondition::after(earlier, "Error", message, generation, now))
        }
        ResizeProgress::Done => {
            if earlier.is_some()
                && let Some(allocated) = runtime.allocated(&record.handle)
            {
                events.push(Event::normal(pod.involved_object(), "ResizeCompleted", allocated.completion_message(pod)));
            }
            None
        }
    };
    record.status.dirty |= in_progress != state.conditions.in_progress;
    state.conditions.in_progress = in_progress;
}
