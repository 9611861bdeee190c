//! Stopping a pod's containers and its sandbox, and removing the pod.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use nodeling_agent::clock;
use nodeling_model::event::Event;
use nodeling_model::lifecycle::{Defect, ObservedPod, PodSummary, SandboxState, compute_pod_actions};
use nodeling_model::pod::RestartPolicy;
use nodeling_model::text::printable;

use super::PodWorker;
use crate::garbage::{self, MINIMUM_GRACE_SECONDS};
use crate::probes::Target;
use crate::retry::Retry;
use crate::{config, hooks, volumes};

impl PodWorker {
    pub(super) fn stop_for_defect(self: &Arc<Self>, index: usize) {
        let Some(defect) = self.state.borrow().containers[index].defect else { return };
        let pod = self.pod();
        let spec = pod.container(index);
        let restarted = if pod.trimmed.spec.restart_policy != RestartPolicy::Never || spec.restart_policy.is_some() {
            ", will be restarted"
        } else {
            ""
        };
        let (name, mut probe) = (&spec.name, &None);
        let message = match defect {
            // The kubelet then stops the pod as a whole, with the pod's grace period and not the probe's.
            Defect::FailedStartupProbe | Defect::FailedLivenessProbe
                if restarted.is_empty() && self.has_nothing_to_keep() =>
            {
                None
            }
            Defect::DefinitionChanged => Some(format!("Container {name} definition changed, will be restarted")),
            Defect::Resized => Some(format!("Container {name} resize requires restart")),
            Defect::FailedStartupProbe => {
                probe = &spec.startup_probe;
                Some(format!("Container {name} failed startup probe{restarted}"))
            }
            Defect::FailedLivenessProbe => {
                probe = &spec.liveness_probe;
                Some(format!("Container {name} failed liveness probe{restarted}"))
            }
            Defect::FailedPostStartHook => Some("FailedPostStartHook".to_owned()),
            Defect::SandboxDied => None,
        };
        let grace = match probe.as_ref().and_then(|probe| probe.termination_grace_period_seconds) {
            Some(seconds) => Duration::from_secs(seconds.unsigned_abs()),
            None => self.summary().grace_period,
        };
        self.ask_to_stop(index, clock::steady().saturating_add(grace), message);
    }

    /// Whether each regular container has ended, or is to be stopped for a defect.
    fn has_nothing_to_keep(&self) -> bool {
        let (pod, state) = (self.pod(), self.state.borrow());
        let regular = state.containers.iter().skip(pod.trimmed.spec.init_containers.len());
        regular
            .take(pod.spec.containers.len())
            .all(|it| it.current.is_some() && (it.running().is_none() || it.defect.is_some()))
    }

    fn summary(&self) -> PodSummary {
        PodSummary::of(&self.pod().trimmed, Default::default())
    }

    /// A second call can only bring the kill forward.
    pub(super) fn ask_to_stop(self: &Arc<Self>, index: usize, kill_at: Duration, message: Option<String>) {
        let mut first_asked = None;
        self.change_if(|state| {
            let record = &mut state.containers[index];
            let Some(run) = record.running().cloned() else { return false };
            if record.kill_at.is_none() {
                first_asked = Some(run);
            }
            record.kill_at = Some(record.kill_at.map_or(kill_at, |earlier| earlier.min(kill_at)));
            true
        });
        let Some(run) = first_asked else { return };
        let (pod, worker) = (self.pod(), self.clone());
        let message = message.unwrap_or_else(|| format!("Stopping container {}", pod.container(index).name));
        self.record(pod.normal(index, "Killing", message));
        self.spawn(async move {
            let stop = async {
                worker.run_pre_stop(index, &run.id).await;
                worker.stop_container(index, &run.id).await;
            };
            tokio::select! {
                () = worker.until(|state| !state.containers[index].is_running_as(&run.id)) => {}
                () = stop => {}
            }
        });
    }

    /// The hook's time comes out of the grace period.
    async fn run_pre_stop(&self, index: usize, container_id: &str) {
        let pod = self.pod();
        let Some(handler) = pod.container(index).lifecycle.as_ref().and_then(|it| it.pre_stop.as_ref()) else { return };
        let time_is_up = async {
            loop {
                let kill_at = self.state.borrow().containers[index].kill_at;
                tokio::select! {
                    () = clock::sleep_until(kill_at) => break,
                    () = self.until(|state| state.containers[index].kill_at != kill_at) => {}
                }
            }
        };
        let pod_ip = self.pod_ips(&self.state.borrow()).first().copied();
        tokio::select! {
            biased;
            () = time_is_up => {}
            outcome = hooks::run(self.dependencies(), Target { pod: &pod, index, container_id, pod_ip }, handler) => {
                if let Err(error) = outcome {
                    tracing::debug!("a preStop hook of {} failed: {}", pod.describe(), printable(&error));
                    self.record(pod.warning(index, "FailedPreStopHook", "PreStopHook failed"));
                }
            }
        }
    }

    async fn stop_container(&self, index: usize, id: &str) {
        let mut retry = Retry::default();
        loop {
            let kill_at = self.state.borrow().containers[index].kill_at;
            let left = kill_at.unwrap_or_default().saturating_sub(clock::steady()).as_secs_f64().round() as i64;
            let outcome = tokio::select! {
                outcome = self.dependencies().cri.stop_container(id, left.max(MINIMUM_GRACE_SECONDS)) => outcome,
                () = self.until(|state| state.containers[index].kill_at != kill_at) => continue,
            };
            let Err(error) = garbage::unless_gone(outcome) else { return };
            self.failed_to_kill(&error);
            retry.pause().await;
        }
    }

    pub(super) fn failed_to_kill(&self, error: &dyn std::error::Error) {
        self.record(Event::warning(
            self.pod().involved_object(),
            "FailedKillPod",
            format!("error killing pod: {error}"),
        ));
    }

    /// The pod counts as stopped, and so can be deleted, only once its volumes are unmounted.
    pub(super) async fn stop_sandbox(self: Arc<Self>) {
        let _turn = self.turn.lock().await;
        // One that was starting has begun meanwhile, and is owed its grace period.
        if self.state.borrow().containers.iter().any(|container| container.running().is_some()) {
            return self.change(|state| state.stopping_sandbox = false);
        }
        let (dependencies, pod, mut retry) = (self.dependencies(), self.pod(), Retry::default());
        let uid = &pod.metadata().uid;
        while let Err(error) = garbage::stop_sandboxes(&dependencies.cri, uid).await {
            self.failed_to_kill(&error);
            retry.pause().await;
        }
        self.shared.devices.release(uid);
        self.release_inputs().await;
        while config::check_names(&pod).is_ok()
            && let Err(error) = volumes::tear_down(dependencies, uid).await
        {
            let message = format!("Unable to remove the pod's volumes: {error}");
            self.record(Event::warning(pod.involved_object(), "FailedUnmount", message));
            retry.pause().await;
        }
        self.remove_cgroup().await;
        // The next victim is chosen once this one has stopped, so its disk must be free by then.
        if self.evicted.load(Ordering::Relaxed)
            && let Err(error) = garbage::remove_pod(dependencies, uid).await
        {
            tracing::warn!(
                "{}",
                printable(&format!("cannot free all that the evicted pod {} held: {error}", pod.describe()))
            );
        }
        self.change(|state| state.sandbox_state = SandboxState::Stopped);
    }

    /// The pod is gone from its source, so the agent no longer drives it. It is stopped in the usual order all the same.
    pub async fn remove(self: Arc<Self>) {
        let removing = self.claim.lock().await;
        let (summary, mut changes) = (self.summary(), self.changes());
        let state = changes.borrow().clone();
        if state.sandbox_state == SandboxState::NotCreated {
            // A resize would wait for a sandbox for ever, and keep the worker alive.
            return self.stopping.cancel();
        }
        self.resume();
        let kill_at = clock::steady().saturating_add(summary.grace_period).min(state.kill_at.unwrap_or(Duration::MAX));
        loop {
            let state = changes.borrow_and_update().clone();
            if state.sandbox_state == SandboxState::Stopped {
                break;
            }
            let observed =
                ObservedPod { sandbox: state.sandbox_state, ips: &[], containers: &state.observed_containers() };
            compute_pod_actions(&summary, &observed, Some(kill_at), clock::steady())
                .actions
                .into_iter()
                .for_each(|it| self.apply(it));
            let _ = changes.changed().await;
        }
        let mut retry = Retry::default();
        while let Err(error) = garbage::remove_pod(self.dependencies(), &summary.uid).await {
            if retry.pause_unless_spent().await {
                continue;
            }
            // It is an orphan from here on, so the housekeeping tries again.
            tracing::warn!("{}", printable(&format!("cannot yet remove the pod {}: {error}", summary.describe())));
            break;
        }
        drop(removing);
    }
}
