//! Starting one run of a container: its image, its configuration, the runtime's two calls, and `postStart`.

use std::sync::Arc;
use std::time::Duration;

use nodeling_agent::clock;
use nodeling_model::lifecycle::Defect;

use super::{PodInputs, PodWorker};
use crate::config::{ContainerRequest, labels};
use crate::images::ImageRequest;
use crate::pod::{Waiting, WholePod};
use crate::pod_state::Sandbox;
use crate::probes::Target;
use crate::retry::Retry;
use crate::runs::{self, ContainerRun};
use crate::{config, cri, files, garbage, hooks};

const CONFIG_ERROR: &str = "CreateContainerConfigError";
const CREATE_ERROR: &str = "CreateContainerError";
const RUN_ERROR: &str = "RunContainerError";

pub struct NextRun {
    pub sandbox: Arc<Sandbox>,
    pub index: usize,
    pub restart_count: u32,
    pub crash_count: u32,
}

enum Failure {
    /// The pod is to stop, or the sandbox has died.
    Abandoned,
    /// Without a time to try again, the usual pauses apply.
    Waiting(Waiting, Option<Duration>),
}

impl PodWorker {
    /// Goes on until the container has run, the pod is to stop, or its sandbox has died.
    pub(super) async fn start_container(self: Arc<Self>, next: NextRun) {
        let mut retry = Retry::default();
        while let Ok(turn) = self.unless_abandoned(&next, self.turn_after_resize()).await {
            let inputs = self.inputs();
            let (mut specs, mut objects) = (self.pod.subscribe(), inputs.objects.changes());
            objects.mark_unchanged();
            let (waiting, pause) = match Box::pin(self.try_start(&next, &inputs)).await {
                Ok(run) => return self.finish_start(&next, run).await,
                Err(Failure::Abandoned) => break,
                Err(Failure::Waiting(waiting, pause)) => (Some(waiting), pause.unwrap_or_else(|| retry.next_pause())),
            };
            self.change_if(|state| {
                std::mem::replace(&mut state.containers[next.index].waiting, waiting.clone()) != waiting
            });
            drop(turn);
            let worth_retrying = async {
                tokio::select! {
                    () = tokio::time::sleep(pause) => {}
                    Ok(()) = specs.changed() => {}
                    Ok(()) = objects.changed() => {}
                }
            };
            let _ = self.unless_abandoned(&next, worth_retrying).await;
        }
        self.change(|state| {
            let record = &mut state.containers[next.index];
            (record.starting, record.waiting) = (false, None);
        });
    }

    async fn unless_abandoned<T>(&self, next: &NextRun, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            () = self.stopping.cancelled() => Err(Failure::Abandoned),
            () = self.until(|state| state.ready_sandbox() != Some(&next.sandbox)) => Err(Failure::Abandoned),
            done = work => Ok(done),
        }
    }

    fn failed(&self, next: &NextRun, reason: &'static str, message: &str) -> Failure {
        self.record(self.pod().warning(next.index, "Failed", format!("Error: {message}")));
        Failure::Waiting(Waiting { reason, message: message.to_owned() }, None)
    }

    async fn try_start(&self, next: &NextRun, inputs: &PodInputs) -> Result<ContainerRun, Failure> {
        let (client, pod) = (&self.dependencies().cri, self.pod());
        let name = &pod.container(next.index).name;
        let left = self.left_by_earlier_attempt(next, &pod).await;
        let id = match left.map_err(|error| self.failed(next, CREATE_ERROR, &error.to_string()))? {
            Some(status) if status.state() == cri::ContainerState::Created => status.id,
            Some(status) => return Ok(self.adopt(next, &pod, status).await),
            None => {
                let id = self.create_container(next, &pod, inputs).await?;
                self.record(pod.normal(next.index, "Created", format!("Created container: {name}")));
                id
            }
        };
        let started = client.start_container(&id).await;
        let (mut status, mut retry) = (client.container_status(&id, false).await, Retry::default());
        // It runs, so a runtime that has gone away since is no failure of the start.
        while started.is_ok() && status.as_ref().is_err_and(|error| !error.is_not_found()) {
            retry.pause().await;
            status = client.container_status(&id, false).await;
        }
        let status = status.map(|response| response.status.unwrap_or_default());
        match (started, status) {
            (started, Ok(status)) if !runs::was_interrupted(&status) => {
                match started {
                    Err(error) if status.started_at == 0 => drop(self.failed(next, RUN_ERROR, error.message())),
                    _ => self.record(pod.normal(next.index, "Started", format!("Started container {name}"))),
                }
                Ok(self.adopt(next, &pod, status).await)
            }
            (Err(error), _) | (_, Err(error)) => Err(self.failed(next, RUN_ERROR, error.message())),
            (Ok(()), Ok(_)) => Err(self.failed(next, RUN_ERROR, "the runtime did not start the container")),
        }
    }

    /// This run's container, if a call whose answer was lost made it. One that is of no use is removed.
    async fn left_by_earlier_attempt(
        &self,
        next: &NextRun,
        pod: &WholePod,
    ) -> Result<Option<cri::ContainerStatus>, garbage::Error> {
        let (client, spec) = (&self.dependencies().cri, pod.container(next.index));
        for found in client.list_containers(Some(&pod.metadata().uid)).await? {
            if found.labels.get(labels::CONTAINER_NAME) == Some(&spec.name)
                && runs::restart_count(&found.annotations) == next.restart_count
                && let Some(status) = client.container_status(&found.id, false).await?.status
            {
                let can_start = status.state() == cri::ContainerState::Created
                    && status.annotations.get(labels::HASH) == Some(&labels::container_hash(spec));
                if found.pod_sandbox_id == next.sandbox.id && (can_start || !runs::was_interrupted(&status)) {
                    return Ok(Some(status));
                }
                garbage::remove_run(self.dependencies(), &status).await?;
            }
        }
        Ok(None)
    }

    async fn create_container(&self, next: &NextRun, pod: &WholePod, inputs: &PodInputs) -> Result<String, Failure> {
        let (dependencies, &NextRun { index, restart_count, .. }) = (self.dependencies(), next);
        self.unless_abandoned(next, inputs.volumes.ready()).await?;
        let bad_config = |message: String| self.failed(next, CONFIG_ERROR, &message);
        let sandbox = config::sandbox(dependencies, pod, next.sandbox.attempt).await.map_err(bad_config)?;

        let image = ImageRequest { pod, index, sandbox: &sandbox, objects: &inputs.objects };
        let image_ref = self.unless_abandoned(next, self.shared.images.ensure(&image)).await?;
        let image_ref = image_ref.map_err(|failure| Failure::Waiting(failure.waiting, Some(failure.retry_after)))?;
        let devices = self.unless_abandoned(next, self.prepare_devices(pod, index)).await?.map_err(bad_config)?;
        let (pod_ips, target) = {
            let state = self.state.borrow();
            (self.pod_ips(&state), pod.target_of(index).map(|target| state.containers[target].current.clone()))
        };
        let target = target
            .map(|run| run.ok_or_else(|| bad_config("unable to find the target container".to_owned())))
            .transpose()?;
        let request = ContainerRequest {
            pod,
            index,
            restart_count,
            image_ref: &image_ref,
            pod_ips: &pod_ips,
            target_id: target.as_ref().map(|run| run.id.as_str()),
            objects: &inputs.objects,
            volumes: &inputs.volumes,
        };
        let mut config = config::container(dependencies, &request).await.map_err(bad_config)?;
        devices.add_to(&mut config);
        self.record_actuated(pod, index, pod.size(index)).await;
        let created = dependencies.cri.create_container(&next.sandbox.id, config, &sandbox).await;
        created.map_err(|error| self.failed(next, CREATE_ERROR, error.message()))
    }

    /// Has its log rotated, and links it where log shippers look for it.
    async fn adopt(&self, next: &NextRun, pod: &WholePod, status: cri::ContainerStatus) -> ContainerRun {
        let (paths, log) = (&self.dependencies().paths, status.log_path.clone());
        self.shared.open_logs.send_modify(|logs| drop(logs.insert(status.id.clone(), log.as_str().into())));
        let (directory, link) =
            (paths.container_logs.clone(), paths.log_link(pod.metadata(), &pod.container(next.index).name, &status.id));
        let linked = files::blocking(move || {
            std::fs::create_dir_all(directory).and_then(|()| std::os::unix::fs::symlink(log, link))
        });
        if let Err(error) = linked.await
            && error.kind() != std::io::ErrorKind::AlreadyExists
        {
            tracing::warn!(
                "cannot link the log of a container of {} in {}: {error}",
                pod.describe(),
                paths.container_logs.display()
            );
        }
        ContainerRun::read(&next.sandbox.id, status).await
    }

    /// As under the kubelet, the container does not show as running until its `postStart` hook has ended.
    async fn finish_start(self: &Arc<Self>, next: &NextRun, run: ContainerRun) {
        let (pod, index) = (self.pod(), next.index);
        let (spec, mut hook_failed) = (pod.container(index), false);
        if let Some(handler) = spec.lifecycle.as_ref().and_then(|lifecycle| lifecycle.post_start.as_ref())
            && run.started_at != jiff::Timestamp::UNIX_EPOCH
        {
            let pod_ip = self.pod_ips(&self.state.borrow()).first().copied();
            let target = Target { pod: &pod, index, container_id: &run.id, pod_ip };
            if let Ok(Err(error)) =
                self.unless_abandoned(next, Box::pin(hooks::run(self.dependencies(), target, handler))).await
            {
                tracing::debug!(
                    "a postStart hook of {} failed: {}",
                    pod.describe(),
                    nodeling_model::text::printable(&error)
                );
                // The hook's output may hold a secret, so the Event leaves it out.
                self.record(pod.warning(index, "FailedPostStartHook", "PostStartHook failed"));
                hook_failed = true;
            }
        }
        let pod = self.pod();
        let actuated = super::sizes::actuated(&self.shared.checkpoints, &pod, index, &run);
        self.change(|state| {
            let record = &mut state.containers[index];
            record.begin_run(run, spec, next.crash_count, clock::now());
            record.actuated = Some(actuated);
            if hook_failed {
                (record.defect, record.health.ready) = (Some(Defect::FailedPostStartHook), false);
            }
            state.compare_with(&pod);
        });
        // It may have been created for an earlier size, by a call whose answer was lost.
        if self.change_if(|state| state.note_unfinished_resize(&pod, index..index + 1)) {
            self.spawn(self.clone().resize());
        }
        self.spawn(self.clone().monitor_container(index));
        if next.restart_count > 0 || next.sandbox.attempt > 0 {
            self.prune().await;
        }
    }
}
