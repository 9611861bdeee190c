//! What the agent keeps of one pod's resize, and the two conditions that report it.

use jiff::Timestamp;
use nodeling_model::fit::PodRequests;
use nodeling_model::moment::Moment;
use nodeling_model::pod::{Phase, Pod, PodStatus};
use nodeling_model::release::KubernetesVersion;
use nodeling_model::resize::ContainerResources;
use serde_json::{Value, json};

const PENDING: &str = "PodResizePending";
const IN_PROGRESS: &str = "PodResizeInProgress";

/// A pod has one from its first resize on, so that a status goes on removing the conditions.
#[derive(Default)]
pub struct ResizeState {
    /// While the spec asks for something else than is allocated.
    pub wanted: Option<Box<WantedSize>>,
    pub conditions: ResizeConditions,
}

pub struct WantedSize {
    pub pod: Pod,
    /// By the spec alone.
    pub requests: PodRequests,
    /// Likewise, by what is allocated.
    pub allocated: PodRequests,
    /// What the pod will hold once the size is allocated: its old requests too, until the status shows them gone.
    pub held: PodRequests,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ResizeConditions {
    pub pending: Option<ResizeCondition>,
    pub in_progress: Option<ResizeCondition>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ResizeCondition {
    pub reason: String,
    pub message: String,
    pub generation: i64,
    /// `None` if it was found in the status, which then keeps its time.
    pub since: Option<Timestamp>,
}

impl ResizeState {
    /// Takes in a version of the pod. While its size is not the allocated one, `held` becomes what it really holds.
    pub fn observe(
        state: &mut Option<Box<Self>>,
        pod: &Pod,
        allocated: Option<ContainerResources>,
        version: KubernetesVersion,
        held: &mut PodRequests,
    ) {
        let Some(allocated) = allocated else { return };
        let is_reported = [PENDING, IN_PROGRESS].iter().any(|kind| pod.status.condition(kind).is_some());
        if state.is_some() || is_reported || !allocated.matches(&pod.spec) {
            let state = state.get_or_insert_with(|| Box::new(Self::found_in(&pod.status)));
            *held = state.compare(pod, &allocated, version);
        }
    }

    /// Takes up a resize that an earlier agent reported.
    fn found_in(status: &PodStatus) -> Self {
        let found = |kind: &str| {
            let found = status.conditions.iter().find(|condition| condition.kind == kind)?;
            let (reason, message) = (found.reason.clone(), found.message.clone());
            Some(ResizeCondition { reason, message, generation: found.observed_generation, since: None })
        };
        Self { wanted: None, conditions: ResizeConditions { pending: found(PENDING), in_progress: found(IN_PROGRESS) } }
    }

    fn compare(&mut self, pod: &Pod, allocated: &ContainerResources, version: KubernetesVersion) -> PodRequests {
        let mut pod = pod.clone();
        // An `Infeasible` there would stop the spec from counting.
        pod.status.conditions.clear();
        let requests = |pod: &Pod| {
            let by_spec = Pod { spec: pod.spec.clone(), ..Pod::default() };
            (PodRequests::of(&by_spec, version), PodRequests::of(pod, version))
        };
        let (wanted, held) = requests(&pod);
        if allocated.matches(&pod.spec) {
            (self.wanted, self.conditions.pending) = (None, None);
            return held;
        }
        let mut as_allocated = pod.clone();
        allocated.apply_to(&mut as_allocated.spec);
        let (allocated, held_now) = requests(&as_allocated);
        self.wanted = Some(Box::new(WantedSize { pod, requests: wanted, allocated, held }));
        held_now
    }
}

impl ResizeCondition {
    /// The time changes only with the reason.
    pub fn after(earlier: Option<&Self>, reason: &str, message: String, generation: i64, now: Moment) -> Self {
        let since = earlier.filter(|earlier| earlier.reason == reason).map_or(Some(now.wall), |earlier| earlier.since);
        Self { reason: reason.to_owned(), message, generation, since }
    }
}

impl ResizeConditions {
    /// Puts them first among a status patch's conditions. A pod that has finished has neither.
    pub fn add_to(&self, patch: &mut Value, phase: Phase) {
        let entry = |(kind, condition): (&str, &Option<ResizeCondition>)| {
            let (Some(condition), false) = (condition, phase.is_final()) else {
                return json!({"type": kind, "$patch": "delete"});
            };
            let [reason, message] =
                [&condition.reason, &condition.message].map(|text| if text.is_empty() { None } else { Some(text) });
            let mut entry = json!({"type": kind, "status": "True", "reason": reason, "message": message});
            if condition.generation > 0 {
                entry["observedGeneration"] = condition.generation.into();
            }
            if let Some(since) = condition.since {
                entry["lastProbeTime"] = format!("{since:.0}").into();
                entry["lastTransitionTime"] = entry["lastProbeTime"].clone();
            }
            entry
        };
        if let Some(conditions) = patch["status"]["conditions"].as_array_mut() {
            conditions.splice(..0, [(PENDING, &self.pending), (IN_PROGRESS, &self.in_progress)].map(entry));
        }
    }
}
