//! What becomes of a pod that is new to the node: it is admitted, waits or is rejected.

use std::task::Poll;
use std::time::Duration;

use nodeling_model::event::Event;
use nodeling_model::fit::{NodeInfo, NodeRequests, Rejection, admission};
use nodeling_model::moment::Moment;
use nodeling_model::text::printable;

use super::preemption::{PREEMPTING, preempt};
use super::record::{PendingPod, PodFailure, PodRecord, PodState};
use super::runtime::PodRuntime;

/// Pods and the Node come by separate watches, so a pod can arrive before the label or toleration that let it in.
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub struct Rules<'a> {
    pub node: &'a NodeInfo<'a>,
    pub runs_pods: bool,
    pub shutting_down: bool,
    /// The Node or its pods are not known yet, and static pods alone do not wait for them.
    pub only_static: bool,
}

enum Decision {
    Admit,
    Retry,
    /// Until the runtime wakes the agent.
    Wait,
    Reject {
        reason: String,
        message: String,
    },
}

/// Takes the oldest first, as a kubelet does after a restart. True if any pod was due.
pub fn admit_pending<R: PodRuntime>(
    pods: &mut [PodRecord<R>],
    runtime: &R,
    rules: &Rules<'_>,
    now: Moment,
    events: &mut Vec<Event>,
) -> bool {
    let due = |(index, record): (usize, &PodRecord<R>)| match &record.state {
        _ if rules.only_static && !record.is_static() => None,
        PodState::PendingAdmission(pending) if pending.retry_at.is_none_or(|at| at <= now.steady) => {
            Some((pending.pod.metadata.creation_timestamp, index))
        }
        _ => None,
    };
    let mut queue: Vec<_> = pods.iter().enumerate().filter_map(due).collect();
    if queue.is_empty() {
        return false;
    }
    queue.sort_unstable();
    let mut admitter = Admitter { requested: total_requests(pods, runtime), runtime, rules, now, events };
    for (_, index) in queue {
        if let PodState::PendingAdmission(pending) = std::mem::replace(&mut pods[index].state, PodState::NoRuntime) {
            admitter.admit(pods, index, pending);
        }
    }
    true
}

/// A pod that is being preempted, or whose file has gone, has already given up its room.
fn total_requests<R: PodRuntime>(pods: &[PodRecord<R>], runtime: &R) -> NodeRequests {
    let active = pods.iter().filter(|record| record.is_active(runtime) && !record.is_stopping_for(PREEMPTING, runtime));
    active.filter(|record| !record.is_withdrawn()).map(|record| &record.summary.requests).collect()
}

struct Admitter<'a, R> {
    requested: NodeRequests,
    runtime: &'a R,
    rules: &'a Rules<'a>,
    now: Moment,
    events: &'a mut Vec<Event>,
}

impl<R: PodRuntime> Admitter<'_, R> {
    fn admit(&mut self, pods: &mut [PodRecord<R>], index: usize, mut pending: Box<PendingPod>) {
        if !self.rules.runs_pods {
            let message = format!(
                "{} is a nodeling node with no container runtime, so this pod stays Pending. \
                 Keep the pod off this node, or start nodeling with --runtime simulated",
                self.rules.node.name
            );
            self.events.push(Event::warning(pods[index].summary.involved_object(), "NoContainerRuntime", message));
            return;
        }
        let decision = self.decide(pods, index, &pending);
        let record = &mut pods[index];
        record.status.dirty |= !matches!(decision, Decision::Wait);
        record.state = match decision {
            Decision::Admit => {
                self.requested.add(&record.summary.requests);
                record.start_time.get_or_insert(self.now.wall_seconds());
                PodState::Admitted
            }
            Decision::Retry => {
                pending.retry_at = Some(self.now.steady + RETRY_DELAY);
                PodState::PendingAdmission(pending)
            }
            Decision::Wait => PodState::PendingAdmission(pending),
            Decision::Reject { reason, message } => {
                self.runtime.abandon(&record.handle);
                self.events.push(Event::warning(record.summary.involved_object(), &reason, &message));
                if record.is_static() {
                    // It gets no mirror, and there may be no API server to take the Event.
                    let pod = record.summary.describe();
                    tracing::warn!("the static pod {pod} is rejected until its file changes: {}", printable(&message));
                }
                let message = format!("Pod was rejected: {message}");
                record.failure = Some(Box::new(PodFailure { reason, message, disruption: None }));
                PodState::Terminal
            }
        };
    }

    fn decide(&mut self, pods: &mut [PodRecord<R>], index: usize, pending: &PendingPod) -> Decision {
        let reject = |reason: &str, message: &str| Decision::Reject { reason: reason.into(), message: message.into() };
        if self.rules.shutting_down {
            return reject("NodeShutdown", "Pod was rejected as the node is shutting down.");
        }
        if let Some((reason, message)) = self.runtime.rejection(&pods[index].handle) {
            return reject(reason, &message);
        }
        let pod = &pending.pod;
        let mut rejections = admission(pod, &pods[index].summary.requests, self.rules.node, &self.requested);
        // In the kubelet's order, devices come after pressure and before the other checks.
        if !matches!(rejections.first(), Some(Rejection::Pressure(_))) {
            match self.runtime.allocate_devices(&pods[index].handle) {
                Poll::Pending => return Decision::Wait,
                Poll::Ready(Err(message)) => return reject("UnexpectedAdmissionError", &message),
                // The Node's count of them may lag behind their plugin's.
                Poll::Ready(Ok(supplied)) => {
                    rejections
                        .retain(|it| !matches!(it, Rejection::OutOf(short) if supplied.contains(&short.resource)));
                }
            }
        }
        if pod.is_critical() && !rejections.is_empty() {
            // A critical pod is never rejected for lack of resources, which preemption can free.
            let shortfalls: Vec<_> = rejections.extract_if(.., |it| matches!(it, Rejection::OutOf(_))).collect();
            if rejections.is_empty() {
                if !preempt(pods, self.runtime, pod.priority(), &shortfalls, self.now, self.events) {
                    let message = "Unexpected error while attempting to recover from admission failure: \
                                   preemption: no set of running pods found to reclaim resources";
                    return reject("UnexpectedAdmissionError", message);
                }
                self.requested = total_requests(pods, self.runtime);
            }
        }
        match rejections.first() {
            None => Decision::Admit,
            Some(Rejection::NodeAffinity | Rejection::Taint(_)) if pending.retry_at.is_none() => Decision::Retry,
            Some(rejection) => reject(&rejection.reason(), &rejection.message()),
        }
    }
}
