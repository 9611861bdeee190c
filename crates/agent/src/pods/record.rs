//! One pod on the node, and one sync of it with the runtime.

use std::borrow::Borrow;
use std::time::Duration;

use jiff::Timestamp;
use nodeling_model::event::Event;
use nodeling_model::lifecycle::{PodSummary, SandboxState, compute_pod_actions, pod_status};
use nodeling_model::moment::Moment;
use nodeling_model::pod::{Phase, Pod};
use nodeling_model::release::KubernetesVersion;
use nodeling_model::signal::Usage;
use serde_json::value::RawValue;

use super::mirrors::Attempts;
use super::resize_state::ResizeState;
use super::runtime::{Ownership, PodRuntime, SyncContext};
use super::status_cache::StatusCache;

/// A force-deletion removes the pod by name as its second step. If our delete came between the two, that step could remove
/// a replacement. So ours is sent only if the pod is still there after this long.
const FORCE_DELETION_WAIT: Duration = Duration::from_secs(2);

pub struct PodRecord<R: PodRuntime> {
    pub summary: PodSummary,
    pub handle: R::Handle,
    pub state: PodState,
    pub start_time: Option<Timestamp>,
    /// Set once the pod must stop: the steady time at which its containers are killed.
    pub kill_at: Option<Duration>,
    pub failure: Option<Box<PodFailure>>,
    pub resize: Option<Box<ResizeState>>,
    /// For a static pod, that of its mirror.
    pub status: StatusCache,
    pub static_pod: Option<Box<StaticRecord>>,
}

/// What only a static pod has.
pub struct StaticRecord {
    pub manifest: Box<RawValue>,
    /// `None` while it has no mirror that is up to date.
    pub mirror_uid: Option<Box<str>>,
    /// Of its mirror.
    pub creation: Attempts,
}

impl StaticRecord {
    pub fn new(manifest: Box<RawValue>) -> Box<Self> {
        Box::new(Self { manifest, mirror_uid: None, creation: Attempts::default() })
    }
}

pub enum PodState {
    PendingAdmission(Box<PendingPod>),
    /// The node runs no containers, so it stays Pending.
    NoRuntime,
    /// The runtime has it, from its start until it is removed.
    Admitted,
    /// Another runtime started it, and its containers may still be running. It is never written to.
    Foreign,
    /// It will never start here: it was rejected, or was deleted or had finished before it was admitted.
    Terminal,
}

/// The whole pod is kept only until it is admitted.
pub struct PendingPod {
    pub pod: Pod,
    /// Set after a first failed check, to the steady time of the second.
    pub retry_at: Option<Duration>,
}

/// Why the node fails a pod.
pub struct PodFailure {
    pub reason: String,
    pub message: String,
    /// The message of its `DisruptionTarget` condition, if the cause is not the pod's own.
    pub disruption: Option<String>,
}

impl<R: PodRuntime> PodRecord<R> {
    /// `runs_pods` is false under `--runtime none`.
    pub fn new(runtime: &mut R, spec: &R::Spec, runs_pods: bool, version: KubernetesVersion, now: Moment) -> Self {
        let pod: &Pod = spec.borrow();
        let mut summary = PodSummary::of(pod, version);
        let handle = runtime.add(spec, &summary, now);
        let mut resize = None;
        ResizeState::observe(&mut resize, pod, runtime.allocated(&handle), version, &mut summary.requests);
        let state = match runtime.ownership(&handle) {
            Ownership::Foreign => PodState::Foreign,
            Ownership::Ours if runs_pods => PodState::Admitted,
            _ => PodState::PendingAdmission(Box::new(PendingPod { pod: pod.clone(), retry_at: None })),
        };
        let mut status = StatusCache::default();
        status.observe(pod);
        Self {
            summary,
            handle,
            state,
            start_time: pod.status.start_time,
            kill_at: None,
            failure: None,
            resize,
            status,
            static_pod: None,
        }
    }

    pub fn update(&mut self, runtime: &mut R, spec: &R::Spec, version: KubernetesVersion) {
        let pod: &Pod = spec.borrow();
        self.summary = PodSummary::of(pod, version).in_order_of(&self.summary);
        self.start_time = pod.status.start_time.or(self.start_time);
        self.status.observe(pod);
        runtime.update(&mut self.handle, spec);
        ResizeState::observe(
            &mut self.resize,
            pod,
            runtime.allocated(&self.handle),
            version,
            &mut self.summary.requests,
        );
        if runtime.ownership(&self.handle) == Ownership::Foreign {
            self.state = PodState::Foreign;
        } else if let PodState::PendingAdmission(pending) = &mut self.state {
            pending.pod.clone_from(pod);
        }
    }

    /// Applies the pod's actions until none is left or the runtime must be waited for. Returns when to sync it again.
    pub fn sync(&mut self, runtime: &mut R, context: &mut SyncContext<'_>) -> Option<Duration> {
        let next = self.sync_containers(runtime, context);
        if !self.summary.force_deleted {
            return next;
        }
        let delete_after = *self.status.delete_after.get_or_insert(context.now.steady + FORCE_DELETION_WAIT);
        if context.now.steady < delete_after {
            return Some(next.map_or(delete_after, |next| next.min(delete_after)));
        }
        self.status.dirty = true;
        next
    }

    fn sync_containers(&mut self, runtime: &mut R, context: &mut SyncContext<'_>) -> Option<Duration> {
        let now = context.now;
        if self.is_final_in_source() {
            self.stop(Duration::ZERO, now);
        } else if self.summary.terminating {
            self.stop(self.summary.grace_period, now);
        }
        match &self.state {
            PodState::Admitted => {}
            PodState::PendingAdmission(pending) => return pending.retry_at.filter(|at| *at > now.steady),
            PodState::Terminal => {
                runtime.abandon(&self.handle);
                return None;
            }
            _ => return None,
        }
        let mut changed = self.run_actions(runtime, context);
        if self.time_to_deadline(runtime, now) == Some(Duration::ZERO) {
            let message = "Pod was active on the node longer than the specified deadline".to_owned();
            let reason = "DeadlineExceeded".to_owned();
            context.events.push(Event::normal(self.summary.involved_object(), &reason, &message));
            self.failure = Some(Box::new(PodFailure { reason, message, disruption: None }));
            self.stop(self.summary.grace_period, now);
            changed |= self.run_actions(runtime, context);
        }
        self.status.dirty |= changed;

        let pod = &self.summary;
        let backing_off =
            compute_pod_actions(pod, &runtime.observe(&self.handle), self.kill_at, now.steady).backing_off;
        if changed {
            context.events.extend(backing_off.iter().map(|(index, _)| {
                let (container, described) = (&pod.containers[*index], pod.describe());
                let message = format!("Back-off restarting failed container {} in pod {described}", container.name);
                let event = Event::warning(pod.involved_object(), "BackOff", message);
                Event { field_path: Some(container.field_path()), ..event }
            }));
        }
        let deadline = self.time_to_deadline(runtime, now).map(|left| now.steady.saturating_add(left));
        let restarts = backing_off.into_iter().map(|(_, due)| due);
        restarts.chain(deadline).chain(runtime.next_deadline(&self.handle, pod)).min()
    }

    /// True if the runtime's view of the pod changed.
    fn run_actions(&mut self, runtime: &mut R, context: &mut SyncContext<'_>) -> bool {
        let (pod, handle) = (&self.summary, &mut self.handle);
        let mut changed = false;
        loop {
            let mut progressed = runtime.refresh(handle, pod, context);
            for action in compute_pod_actions(pod, &runtime.observe(handle), self.kill_at, context.now.steady).actions {
                progressed |= runtime.apply(handle, pod, action, context);
            }
            if !progressed {
                return changed;
            }
            changed = true;
        }
    }

    /// Stops its containers, after which it is Failed whatever their exit codes.
    pub fn fail(&mut self, failure: PodFailure, grace: Duration, now: Moment, events: &mut Vec<Event>) {
        events.push(Event::warning(self.summary.involved_object(), &failure.reason, &failure.message));
        self.failure = Some(Box::new(failure));
        self.stop(grace, now);
    }

    /// A second call can only bring the kill forward.
    pub fn stop(&mut self, grace: Duration, now: Moment) {
        let kill_at = now.steady.saturating_add(grace);
        if self.kill_at.is_none_or(|earlier| kill_at < earlier) {
            self.kill_at = Some(kill_at);
            self.status.dirty = true;
        }
        if matches!(self.state, PodState::PendingAdmission(_) | PodState::NoRuntime) {
            self.state = PodState::Terminal;
        }
    }

    /// What is left of `activeDeadlineSeconds`, while that can still end the pod.
    fn time_to_deadline(&self, runtime: &R, now: Moment) -> Option<Duration> {
        let allowed = Duration::from_secs(self.summary.active_deadline_seconds?);
        if self.kill_at.is_some() || !self.is_active(runtime) {
            return None;
        }
        Some(allowed.saturating_sub(now.wall.duration_since(self.start_time?).try_into().unwrap_or_default()))
    }

    pub fn is_pending_admission(&self) -> bool {
        matches!(self.state, PodState::PendingAdmission(_))
    }

    pub fn is_static(&self) -> bool {
        self.static_pod.is_some()
    }

    pub fn is_static_named(&self, namespace: &str, name: &str) -> bool {
        self.is_static() && *self.summary.namespace == *namespace && *self.summary.name == *name
    }

    /// A static pod whose file has changed or gone.
    pub fn is_withdrawn(&self) -> bool {
        self.is_static() && self.summary.terminating
    }

    /// Nothing that is written to a mirror pod ends its static pod.
    pub fn is_final_in_source(&self) -> bool {
        self.status.stored.phase.is_final() && !self.is_static()
    }

    /// The UID of the object that takes its status, if one does.
    pub fn api_uid(&self) -> Option<&str> {
        match &self.static_pod {
            None => Some(&self.summary.uid),
            Some(_) if self.summary.terminating => None,
            Some(own) => own.mirror_uid.as_deref(),
        }
    }

    /// As the API server holds it, or as it would if the pod had a mirror.
    pub fn phase(&self, runtime: &R) -> Phase {
        match self.state {
            _ if self.api_uid().is_some() => self.status.stored.phase,
            PodState::Admitted => {
                let observed = runtime.observe(&self.handle);
                pod_status(&self.summary, &observed, self.kill_at.is_some(), self.failure.is_some()).phase
            }
            PodState::Terminal => Phase::Failed,
            _ => Phase::Pending,
        }
    }

    /// Whether it holds resources and ports.
    pub fn is_active(&self, runtime: &R) -> bool {
        match self.state {
            PodState::Foreign => !self.status.stored.phase.is_final(),
            PodState::Admitted => runtime.observe(&self.handle).sandbox != SandboxState::Stopped,
            _ => false,
        }
    }

    /// Whether eviction or preemption may choose it.
    pub fn can_be_killed(&self, runtime: &R) -> bool {
        matches!(self.state, PodState::Admitted) && self.failure.is_none() && self.is_active(runtime)
    }

    pub fn is_stopping_for(&self, reason: &str, runtime: &R) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.reason == reason) && self.is_active(runtime)
    }

    pub fn usage(&self, runtime: &R) -> Option<Usage> {
        if matches!(self.state, PodState::Admitted) { runtime.usage(&self.handle, &self.summary) } else { None }
    }
}
