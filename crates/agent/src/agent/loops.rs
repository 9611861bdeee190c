//! The thin loops that carry out an agent's decisions: the Lease, the Node's status, the pods, and the pods' status.
//!
//! No loop waits for another. Each gets its permit before it decides, so that what it sends is fresh however long the
//! queue was.

use std::convert::Infallible;
use std::future::poll_fn;
use std::time::Duration;

use http::Method;
use nodeling_model::event::Event;
use nodeling_model::moment::Moment;
use nodeling_model::names::NodeName;
use nodeling_model::node::Node;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::Notify;

use super::context::AgentContext;
use super::handle::Agent;
use crate::apiserver::{Api, ApiError, Backoff, EventRecorder, Patch, Permit, path};
use crate::clock;
use crate::node::{
    LEASE_API_VERSION, Lease, LeaseStep, LeaseWrite, NameConflict, NodeKind, NodeStep, ObjectVersion, WrittenLease,
};
use crate::pods::{MirrorWrite, PodRuntime, WriteKind, WriteOutcome};

/// What a loop does after a step.
enum Next {
    Continue,
    /// Until that time, or until something changes.
    Wait(Option<Duration>),
    /// Until that time, whatever changes.
    BackOff(Duration),
}

impl Next {
    async fn wait(self, wake: &Notify) {
        let (until, wakeable) = match self {
            Self::Continue => return,
            Self::Wait(until) => (until, true),
            Self::BackOff(until) => (Some(until), false),
        };
        tokio::select! {
            biased;
            () = wake.notified(), if wakeable => {}
            () = clock::sleep_until(until) => {}
        }
    }
}

async fn request_loop<'a, Acquiring: Future<Output = Permit<'a>>>(
    acquire: impl Fn() -> Acquiring,
    step: impl AsyncFn(&mut Backoff) -> Result<Next, NameConflict>,
    wake: &Notify,
) -> Result<Infallible, NameConflict> {
    let mut backoff = Backoff::default();
    loop {
        let permit = acquire().await;
        // Boxed, so that an idle agent does not hold the memory of a request.
        let next = Box::pin(step(&mut backoff)).await?;
        drop(permit);
        next.wait(wake).await;
    }
}

impl<R: PodRuntime> Agent<R> {
    /// Keeps the Node, its Lease and its pods, until something else turns out to be running a Node of that name.
    pub async fn run(&self, context: &AgentContext) -> NameConflict {
        tokio::select! {
            conflict = self.report(context) => conflict,
            never = self.run_pods(&context.recorder) => match never {},
        }
    }

    /// The part of [`Self::run`] that needs the API server.
    pub async fn report(&self, context: &AgentContext) -> NameConflict {
        let (limiter, wake) = (&context.limiter, &self.wake);
        let lease = async |backoff: &mut Backoff| {
            let is_deferred = self.state().node.deferred_lease().is_some();
            if is_deferred { Ok(Next::Wait(None)) } else { self.sync_lease(context, backoff).await }
        };
        let node = async |backoff: &mut Backoff| self.sync_node_status(context, backoff).await;
        let pods = async |backoff: &mut Backoff| Ok(self.sync_pod_status(context, backoff).await);
        let Err(conflict) = tokio::select! {
            outcome = request_loop(|| limiter.heartbeat(), lease, &wake.lease) => outcome,
            outcome = request_loop(|| limiter.other(), node, &wake.node_status) => outcome,
            outcome = request_loop(|| limiter.other(), pods, &wake.pod_status) => outcome,
        };
        conflict
    }

    /// The part of [`Self::run`] that makes no request, so pods go on before there is an API server, and through its outages.
    pub async fn run_pods(&self, recorder: &EventRecorder) -> Infallible {
        loop {
            let next = {
                let sync = self.state().sync_pods(clock::now());
                if sync.pressure_changed {
                    self.wake.node_status.notify_one();
                    self.wake.pods.notify_one();
                }
                if sync.may_need_write {
                    self.wake.pod_status.notify_one();
                }
                if self.state().pods.has_backlog() {
                    recorder.defer(clock::steady());
                }
                self.record(recorder, sync.events);
                sync.next
            };
            tokio::select! {
                biased;
                () = self.wake.pods.notified() => {}
                () = poll_fn(|task| self.state().pods.poll_runtime(task)) => {}
                () = clock::sleep_until(next) => {}
            }
        }
    }

    /// Whether something else is running a Node of this name. Only reads.
    pub async fn check_name(&self, api: &Api, instance: &str) -> Result<Option<NameConflict>, ApiError> {
        let (name, now) = (self.name(), clock::now());
        let node: Node = match api.get(&path::node(name.as_str())).await {
            Err(error) if error.is_not_found() => return Ok(None),
            outcome => outcome?,
        };
        let uid = node.metadata.uid.clone();
        let (lease, server) = read_lease(api, &name, now).await?;
        let state = &mut self.state().node;
        state.observe_node(node, true);
        Ok(state.conflict().or_else(|| state.lease_read(&uid, instance, lease, server).err()))
    }

    async fn sync_lease(&self, context: &AgentContext, backoff: &mut Backoff) -> Result<Next, NameConflict> {
        let (api, began) = (&context.api, clock::now());
        let Some((uid, step)) = self.state().node.next_lease_step(&context.instance, began) else {
            return Ok(Next::Wait(None));
        };
        let outcome = match step {
            LeaseStep::Wait(until) => return Ok(Next::Wait(Some(until))),
            LeaseStep::Write(lease) => write_lease(api, *lease).await,
            LeaseStep::Read => match read_lease(api, &self.name(), began).await {
                Ok((lease, server)) => {
                    self.state().node.lease_read(&uid, &context.instance, lease, server)?;
                    self.wake_all();
                    return Ok(Next::Continue);
                }
                Err(error) => Err(error),
            },
        };
        match outcome {
            Ok(written) => {
                self.state().node.lease_written(&uid, written, began.steady, context.limiter.is_saturated());
                context.heartbeats.succeeded(clock::steady() - began.steady);
                context.lease_errors.succeeded();
                backoff.reset();
                Ok(Next::Continue)
            }
            Err(error) => {
                let stale = error.is_conflict() || error.is_not_found();
                if stale && let Some(present) = self.state().node.present_with_uid(&uid) {
                    present.lease.forget();
                }
                context.heartbeats.failed();
                // Counted from the attempt's start, so that a time-out is retried at once on the new connection.
                Ok(Next::BackOff(began.steady + context.failed(&context.lease_errors, backoff, &error)))
            }
        }
    }

    /// If it fails, the Lease's own loop goes on from there.
    async fn claim_deferred_lease(&self, context: &AgentContext) -> Result<(), NameConflict> {
        if !self.state().node.knows_its_pods() {
            return Ok(());
        }
        let Some(uid) = self.state().node.deferred_lease() else { return Ok(()) };
        Box::pin(self.sync_lease(context, &mut Backoff::default())).await?;
        if let Some(present) = self.state().node.present_with_uid(&uid) {
            present.lease.is_deferred = false;
        }
        self.wake.lease.notify_one();
        Ok(())
    }

    async fn sync_node_status(&self, context: &AgentContext, backoff: &mut Backoff) -> Result<Next, NameConflict> {
        self.claim_deferred_lease(context).await?;
        let (api, began) = (&context.api, clock::now());
        let step = {
            let state = &mut self.state().node;
            let (was_claimed, pressure_changed) = (state.claimed_node().is_some(), state.update_pressure(began.steady));
            let step = state.next_node_step(began);
            // A Node that already holds our status is claimed without a write, and pods may be waiting for that.
            if pressure_changed || was_claimed != state.claimed_node().is_some() {
                self.wake.pods.notify_one();
            }
            step
        };
        let waiting = std::mem::take(&mut self.state().node.events);
        self.record(&context.recorder, waiting);
        let own = path::node(self.name().as_str());
        let outcome = match step? {
            NodeStep::Wait(until) => return Ok(Next::Wait(until)),
            NodeStep::Create(node, events) => {
                let outcome = api.create(path::NODES, &node).await;
                let state = &mut self.state().node;
                let outcome = outcome.map(|node| state.created(node, clock::steady()));
                state.creation_ended(outcome.as_ref().err(), clock::steady());
                outcome.map(|()| events)
            }
            NodeStep::Status { uid, patch, events } => {
                let outcome = api.patch(&format!("{own}/status"), Patch::Strategic, &patch).await;
                let state = &mut self.state().node;
                if outcome.as_ref().is_err_and(ApiError::is_not_found) && state.present_with_uid(&uid).is_some() {
                    state.observe_deletion();
                    return Ok(Next::Continue);
                }
                outcome.map(|node| state.reported(node, clock::steady())).map(|()| events)
            }
            NodeStep::Taints { uid, patch, change } => {
                match api.patch(&own, Patch::Json, &patch).await {
                    Ok(node) => self.state().node.patched(node, clock::steady()),
                    Err(error) => {
                        let pause = match error.is_forbidden() {
                            true => Duration::ZERO,
                            false => context.failed(&context.node_errors, backoff, &error),
                        };
                        self.state().node.taints_failed(&uid, &change, &error, clock::steady() + pause);
                    }
                }
                return Ok(Next::Continue);
            }
        };
        self.wake_all();
        Ok(match outcome {
            Ok(events) => {
                self.record(&context.recorder, events);
                context.node_errors.succeeded();
                backoff.reset();
                Next::Continue
            }
            Err(error) => {
                self.state().node.is_reconfiguring &= error.is_conflict();
                Next::BackOff(began.steady + context.failed(&context.node_errors, backoff, &error))
            }
        })
    }

    async fn sync_pod_status(&self, context: &AgentContext, backoff: &mut Backoff) -> Next {
        let (api, began) = (&context.api, clock::now());
        let mirror_write = self.state().next_mirror_write(began.steady);
        if let Some(write) = mirror_write {
            write_mirror(context, write).await;
            return Next::Continue;
        }
        let write = self.state().next_pod_write(began);
        let Some(write) = write else { return Next::Wait(self.state().pods.next_write_retry(began.steady)) };
        let pod = path::pod(&write.namespace, &write.name);
        let response = match &write.kind {
            WriteKind::Status(patch) => api
                .patch_briefly(&format!("{pod}/status"), Patch::Strategic, patch)
                .await
                .map(|pod: PatchedPod| WriteOutcome::Patched { resource_version: pod.metadata.resource_version }),
            WriteKind::Delete { uid } => api.delete(&pod, Some(uid)).await.map(|()| WriteOutcome::Deleted),
        };
        let (outcome, next) = match response {
            Ok(outcome) => {
                context.pod_errors.succeeded();
                backoff.reset();
                (outcome, Next::Continue)
            }
            Err(error) if is_about_another_pod(&error) => (WriteOutcome::Gone, Next::Continue),
            Err(error) if error.is_conflict() => (WriteOutcome::Conflict, Next::Continue),
            Err(error) => {
                let retry_at = began.steady + context.failed(&context.pod_errors, backoff, &error);
                if error.code().is_some() && !error.asks_to_wait() && !error.is_unauthorized() {
                    (WriteOutcome::Refused { retry_at }, Next::Continue)
                } else {
                    (WriteOutcome::Failed, Next::BackOff(retry_at))
                }
            }
        };
        self.state().pods.write_finished(&outcome);
        if outcome == WriteOutcome::Gone {
            self.wake.pods.notify_one();
        }
        next
    }

    fn name(&self) -> NodeName {
        self.state().node.config.machine.name.clone()
    }

    fn record(&self, recorder: &EventRecorder, events: Vec<Event>) {
        let kind = self.state().node.config.kind;
        for event in events.into_iter().filter(|event| kind == NodeKind::Host || !event.routine) {
            recorder.record(self.name(), event, clock::now());
        }
    }
}

async fn write_mirror(context: &AgentContext, write: MirrorWrite) {
    let (MirrorWrite::Create { namespace, name, .. } | MirrorWrite::Delete { namespace, name, .. }) = &write;
    let outcome = match &write {
        MirrorWrite::Create { pod, .. } => {
            context.api.create::<IgnoredAny>(&path::pods(namespace), pod).await.map(drop)
        }
        MirrorWrite::Delete { uid, .. } => match context.api.delete(&path::pod(namespace, name), Some(uid)).await {
            Err(error) if is_about_another_pod(&error) => Ok(()),
            outcome => outcome,
        },
    };
    match outcome {
        Ok(()) => context.mirror_errors.succeeded(),
        Err(error) => context.mirror_errors.failed(&format_args!("{namespace}/{name}: {error}")),
    }
}

#[derive(Deserialize)]
struct PatchedPod {
    metadata: PatchedMeta,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PatchedMeta {
    resource_version: String,
}

async fn write_lease(api: &Api, lease: LeaseWrite) -> Result<ObjectVersion, ApiError> {
    let (method, path) = match lease.stored {
        Some(_) => (Method::PUT, path::lease(&lease.name)),
        None => (Method::POST, path::LEASES.to_owned()),
    };
    if api.is_thrifty() {
        return api
            .write_protobuf(method, &path, [LEASE_API_VERSION, "Lease"], lease.into_message())
            .await
            .map(Into::into);
    }
    let written: WrittenLease = match method {
        Method::PUT => api.put(&path, &lease.to_json()).await?,
        _ => api.create(&path, &lease.to_json()).await?,
    };
    Ok(written.metadata)
}

/// The Lease if there is one, and the time by the server's clock.
async fn read_lease(api: &Api, name: &NodeName, now: Moment) -> Result<(Option<Lease>, Moment), ApiError> {
    match api.get_dated(&path::lease(name.as_str())).await {
        Ok((lease, date)) => Ok((Some(lease), Moment { wall: date.unwrap_or(now.wall), ..now })),
        Err(error) if error.is_not_found() => Ok((None, now)),
        Err(error) => Err(error),
    }
}

/// The pod is gone, or one of the same name has taken its place.
fn is_about_another_pod(error: &ApiError) -> bool {
    let names_uid = |message: &str| message.contains("metadata.uid") || message.contains("UID");
    error.is_not_found() || matches!(error, ApiError::Status { code: 409 | 422, message, .. } if names_uid(message))
}
