//! Creating a pod's sandbox.

use std::net::IpAddr;
use std::sync::Arc;

use nodeling_model::event::Event;
use nodeling_model::lifecycle::SandboxState;

use super::PodWorker;
use crate::pod::{Waiting, WholePod};
use crate::pod_state::Sandbox;
use crate::retry::Retry;
use crate::start_queue::Turn;
use crate::{config, cri, garbage, inventory, volumes};

/// The waiting reason of a pod that asks for something that is not built.
const UNSUPPORTED: &str = "UnsupportedByNode";

/// Why the pod cannot be run as it asks, if it cannot.
pub fn unsupported(pod: &WholePod) -> Option<Waiting> {
    let message =
        config::check_names(pod).err().or_else(|| config::unsupported(pod)).or_else(|| volumes::unsupported(pod))?;
    Some(Waiting { reason: UNSUPPORTED, message })
}

impl PodWorker {
    /// Goes on until it has succeeded, or the pod is to stop.
    pub(super) async fn create_sandbox(self: Arc<Self>, replaces_another: bool) {
        let pod = self.pod();
        if let Some(waiting) = unsupported(&pod) {
            self.record(Event::warning(pod.involved_object(), waiting.reason, &waiting.message));
            // Only the first to start, or the pod would count as initialised.
            return self
                .change(|state| state.containers.iter_mut().take(1).for_each(|it| it.waiting = Some(waiting.clone())));
        }
        if replaces_another {
            let message = "Pod sandbox changed, it will be killed and re-created.";
            self.record(Event::normal(pod.involved_object(), "SandboxChanged", message));
        }
        self.stopping.run_until_cancelled(self.wait_for_network(&pod)).await;
        // Before the volumes, as for the kubelet.
        self.create_cgroup().await;
        let mut retry = Retry::default();
        while let Some((turn, among_pods)) = self.stopping.run_until_cancelled(self.prepare_for_sandbox(&pod)).await {
            match among_pods.run(Box::pin(self.try_create_sandbox())).await {
                Ok((sandbox, ips)) => {
                    let sandbox = Arc::new(sandbox);
                    self.change(|state| {
                        (state.sandbox_state, state.sandbox, state.ips) =
                            (SandboxState::Ready, Some(sandbox.clone()), ips)
                    });
                    self.spawn(self.clone().monitor_sandbox(sandbox));
                    return;
                }
                Err(error) => {
                    let message = format!("Failed to create pod sandbox: {error}");
                    self.record(Event::warning(pod.involved_object(), "FailedCreatePodSandBox", message));
                }
            }
            drop(turn);
            self.stopping.run_until_cancelled(retry.pause()).await;
        }
    }

    async fn prepare_for_sandbox(&self, pod: &WholePod) -> (tokio::sync::MutexGuard<'_, ()>, Turn<'_>) {
        self.wait_for_network(pod).await;
        self.inputs().volumes.ready().await;
        let turn = self.turn.lock().await;
        // The other pods may be stuck for want of this one, such as the network's own DaemonSet.
        (turn, if pod.trimmed.spec.host_network { Turn::default() } else { self.shared.starts.turn().await })
    }

    /// And for the removal of an earlier pod with the same UID.
    async fn wait_for_network(&self, pod: &WholePod) {
        drop(self.claim.lock().await);
        let mut status = self.shared.status.subscribe();
        while let Some(error) = { status.borrow_and_update().network_error.clone() }
            && !pod.trimmed.spec.host_network
        {
            self.record(Event::warning(
                pod.involved_object(),
                "NetworkNotReady",
                format!("network is not ready: {error}"),
            ));
            let _ = status.changed().await;
        }
    }

    async fn try_create_sandbox(&self) -> Result<(Sandbox, Vec<IpAddr>), String> {
        let (dependencies, pod) = (self.dependencies(), self.pod());
        let (client, text) = (&dependencies.cri, |error: cri::Error| error.to_string());
        let dead = self.state.borrow().sandbox.clone();
        let (mut attempt, mut id) = (dead.as_ref().map_or(0, |dead| dead.attempt + 1), None);
        for found in client.list_pod_sandboxes(Some(&pod.metadata().uid)).await.map_err(text)? {
            let found_attempt = found.metadata.as_ref().map_or(0, |metadata| metadata.attempt);
            if found.state() == cri::PodSandboxState::Ready && found_attempt >= attempt {
                // An earlier call made it, and its answer was lost.
                (attempt, id) = (found_attempt, Some(found.id));
                break;
            }
            garbage::unless_gone(client.stop_pod_sandbox(&found.id).await).map_err(text)?;
            attempt = attempt.max(found_attempt + 1);
        }
        let id = match id {
            Some(id) => id,
            None => {
                let handler = dependencies.cluster.runtime_handler(&pod).await.map_err(|error| error.to_string())?;
                let mut config = config::sandbox(dependencies, &pod, attempt).await?;
                if let Some(context) = config.linux.as_mut().and_then(|linux| linux.security_context.as_mut()) {
                    context.supplemental_groups.extend(self.inputs().volumes.supplemental_groups(&pod));
                }
                client.run_pod_sandbox(&config, &handler).await.map_err(text)?
            }
        };
        let ips = inventory::sandbox_ips(client, &id).await.map_err(text)?;
        Ok((Sandbox { id, attempt }, ips))
    }
}
