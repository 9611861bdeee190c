//! Watching over what runs: probing each container, and noticing when it or the sandbox ends.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use nodeling_agent::clock;
use nodeling_model::lifecycle::{Defect, SandboxState};

use super::PodWorker;
use crate::pod_state::{PodState, Sandbox};
use crate::probes::{self, Report, Target};
use crate::runs::{self, ContainerRun, Exit, ExitWatch};
use crate::{cri, garbage};

/// How long the runtime is given to learn that an exit was the kernel's kill for lack of memory.
const OOM_NEWS_DELAY: Duration = Duration::from_millis(200);

impl PodWorker {
    pub(super) async fn monitor_what_was_found(self: Arc<Self>) {
        let state = self.state.borrow().clone();
        for index in 0..state.containers.len() {
            self.spawn(self.clone().monitor_container(index));
        }
        if state.resize.is_some() {
            self.spawn(self.clone().resize());
        }
        let _turn = self.turn.lock().await;
        if let Some(sandbox) = state.ready_sandbox() {
            self.spawn(self.clone().monitor_sandbox(sandbox.clone()));
            if !self.stopping.is_cancelled() && super::sandbox::unsupported(&self.pod()).is_none() {
                // Now, so that a container can be restarted during a later outage of the API server.
                self.inputs();
            }
        }
    }

    /// Removes the runs and sandboxes that the status no longer refers to. The caller holds the turn.
    pub(super) async fn prune(&self) {
        if let Err(error) =
            garbage::prune(self.dependencies(), &self.uid(), |id| self.state.borrow().refers_to(id)).await
        {
            tracing::debug!("cannot yet remove the dead containers of {}: {error}", self.pod().describe());
        }
    }

    pub(super) async fn monitor_sandbox(self: Arc<Self>, sandbox: Arc<Sandbox>) {
        let is_current = |state: &PodState| state.ready_sandbox() == Some(&sandbox) && !state.stopping_sandbox;
        tokio::select! {
            () = self.until(|state| !is_current(state)) => return,
            () = self.death_of(&sandbox.id) => {}
        }
        let pod = self.pod();
        self.change(|state| {
            if is_current(state) {
                state.sandbox_state = SandboxState::Dead;
                state.compare_with(&pod);
            }
        });
    }

    async fn death_of(&self, id: &str) {
        let mut watch = ExitWatch::new(id, &self.shared.relists);
        loop {
            match Box::pin(self.dependencies().cri.pod_sandbox_status(id, watch.needs_info())).await {
                Ok(response)
                    if response.status.as_ref().is_some_and(|it| it.state() == cri::PodSandboxState::NotReady) =>
                {
                    return;
                }
                Ok(response) => Box::pin(watch.saw_running(response.info)).await,
                Err(error) if error.is_not_found() => return,
                // A runtime that is away says nothing about what runs.
                Err(_) => {}
            }
            watch.next().await;
        }
    }

    pub(super) async fn monitor_container(self: Arc<Self>, index: usize) {
        let Some(run) = self.state.borrow().containers[index].running().cloned() else { return };
        let ended = tokio::select! {
            ended = self.exit_of(index, &run) => ended,
            never = self.keep_probing(index, &run) => match never {},
        };
        self.change(|state| state.containers[index].set_current(ended, clock::now()));
    }

    async fn exit_of(&self, index: usize, run: &ContainerRun) -> ContainerRun {
        let (client, mut watch) = (&self.dependencies().cri, ExitWatch::new(&run.id, &self.shared.relists));
        let mut waited_for_news = false;
        loop {
            match Box::pin(client.container_status(&run.id, watch.needs_info()))
                .await
                .map(|it| (it.status.unwrap_or_default(), it.info))
            {
                Ok((status, _)) if status.state() == cri::ContainerState::Exited => {
                    let stopped_by_us = self.state.borrow().containers[index].kill_at.is_some();
                    if stopped_by_us || waited_for_news || !runs::may_yet_be_oom_killed(&status) {
                        return Box::pin(ContainerRun::read(&run.sandbox_id, status)).await;
                    }
                    waited_for_news = true;
                    tokio::time::sleep(OOM_NEWS_DELAY).await;
                    continue;
                }
                // The runtime has lost track of it, and only a stop gives it a state again.
                Ok((status, _)) if status.state() == cri::ContainerState::Unknown => {
                    let _ = Box::pin(client.stop_container(&run.id, garbage::MINIMUM_GRACE_SECONDS)).await;
                }
                Ok((_, info)) => Box::pin(watch.saw_running(info)).await,
                Err(error) if error.is_not_found() => {
                    return ContainerRun { exit: Some(Exit::unknown(clock::now().wall)), ..run.clone() };
                }
                Err(_) => {}
            }
            watch.next().await;
        }
    }

    /// Probes report only changes, so they begin again once a mirror pod has told what they would change.
    async fn keep_probing(&self, index: usize, run: &ContainerRun) -> Infallible {
        let probe = || async {
            self.probe(index, run).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = self.until(|state| !state.containers[index].health_is_unknown) => {}
            never = probe() => return never,
        }
        probe().await
    }

    async fn probe(&self, index: usize, run: &ContainerRun) {
        let pod = self.pod();
        let (health, pod_ip, counts) = {
            let state = self.state.borrow();
            (state.containers[index].health, self.pod_ips(&state).first().copied(), state.probe_counts.clone())
        };
        let report = |report| {
            self.change(|state| {
                let record = &mut state.containers[index];
                match report {
                    Report::Changed(health) => {
                        record.health = health;
                        record.health_is_unknown &= !health.ready;
                    }
                    Report::FailedStartup => _ = record.defect.get_or_insert(Defect::FailedStartupProbe),
                    Report::FailedLiveness => _ = record.defect.get_or_insert(Defect::FailedLivenessProbe),
                }
            });
        };
        let target = Target { pod: &pod, index, container_id: &run.id, pod_ip };
        Box::pin(probes::run(self.dependencies(), target, &counts, run.started_at, health, &self.stopping, &report))
            .await;
    }
}
