//! Events, written in the background and dropped before they can hold anything up.

use std::convert::Infallible;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use nodeling_model::event::{Event, InvolvedObject};
use nodeling_model::moment::Moment;
use nodeling_model::names::NodeName;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};

use super::correlator::{EventCorrelator, EventSeries};
use super::{Api, ApiError, Backoff, Patch, RequestLimiter, ThrottledErrorLog, path};
use crate::clock;

const QUEUE: usize = 1000;
const ATTEMPTS: usize = 12;
/// Leaves room for the suffix in a name of 253 characters.
const LONGEST_STEM: usize = 230;
/// How long one call of [`EventRecorder::defer`] lasts, and the longest that such calls hold one Event back.
const DEFERRAL: Duration = Duration::from_secs(1);
const LONGEST_DEFERRAL: Duration = Duration::from_secs(10);

struct QueuedEvent {
    node: NodeName,
    event: Event,
    at: Timestamp,
    /// The steady time of `at`.
    queued: Duration,
    series: EventSeries,
}

#[derive(Default)]
struct Deferral {
    until: Duration,
    /// When the last warning was queued. Events keep their order, so none up to it waits.
    last_warning: Option<Duration>,
}

pub struct EventRecorder {
    correlator: std::sync::Mutex<EventCorrelator>,
    sender: mpsc::Sender<QueuedEvent>,
    receiver: Mutex<mpsc::Receiver<QueuedEvent>>,
    deferral: std::sync::Mutex<Deferral>,
    errors: ThrottledErrorLog,
}

impl Default for EventRecorder {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE);
        Self {
            correlator: Default::default(),
            sender,
            receiver: Mutex::new(receiver),
            deferral: Default::default(),
            errors: ThrottledErrorLog::new("record an Event"),
        }
    }
}

impl EventRecorder {
    pub fn record(&self, node: NodeName, mut event: Event, now: Moment) {
        let mut correlator = self.correlator.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(series) = correlator.correlate(&node, &mut event, now) else { return };
        if event.warning {
            self.deferral().last_warning = Some(now.steady);
        }
        if self
            .sender
            .try_send(QueuedEvent { node, event, at: now.wall_seconds(), queued: now.steady, series })
            .is_err()
        {
            self.errors.gave_up(&"too many are waiting");
        }
    }

    /// Holds back Normal Events for a moment.
    pub fn defer(&self, now: Duration) {
        self.deferral().until = now + DEFERRAL;
    }

    fn deferral(&self) -> MutexGuard<'_, Deferral> {
        self.deferral.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The steady time until which the Event waits, if it does.
    fn deferred_until(&self, entry: &QueuedEvent) -> Option<Duration> {
        let deferral = self.deferral();
        let until = deferral.until.min(entry.queued + LONGEST_DEFERRAL);
        let can_wait = deferral.last_warning < Some(entry.queued) && self.sender.capacity() > QUEUE / 2;
        (can_wait && clock::steady() < until).then_some(until)
    }

    pub async fn write(&self, api: &Api, limiter: &RequestLimiter) -> Infallible {
        let mut receiver = self.receiver.lock().await;
        while let Some(entry) = receiver.recv().await {
            while let Some(until) = self.deferred_until(&entry) {
                clock::sleep_until(Some(until)).await;
            }
            let mut backoff = Backoff::default();
            for attempt in 1..=ATTEMPTS {
                let permit = limiter.other().await;
                let outcome = entry.send(api).await;
                drop(permit);
                match outcome {
                    Err(error) if error.is_transient() && attempt < ATTEMPTS => {
                        tokio::time::sleep(backoff.after(&error)).await;
                        continue;
                    }
                    // A conflict is an earlier attempt that arrived.
                    Err(error) if !error.is_conflict() && !is_namespace_gone(&error) => self.errors.gave_up(&error),
                    _ => {}
                }
                break;
            }
        }
        std::future::pending().await
    }
}

/// The pods of a namespace that is being deleted still stop, and their Events have nowhere to go.
fn is_namespace_gone(error: &ApiError) -> bool {
    error.is_not_found()
        || matches!(error, ApiError::Status { code: 403, message, .. } if message.contains("is being terminated"))
}

impl QueuedEvent {
    async fn send(&self, api: &Api) -> Result<(), ApiError> {
        let (collection, name, object) = self.object();
        if self.series.count > 1 {
            let patch = json!({"count": self.series.count, "lastTimestamp": self.at, "message": self.event.message});
            let path = format!("{collection}/{}", path::escape(&name));
            match api.patch::<IgnoredAny>(&path, Patch::Strategic, &patch).await {
                // It has expired or was never written, or our role allows only creating Events.
                Err(error) if error.is_not_found() || error.is_forbidden() => {}
                outcome => return outcome.map(drop),
            }
        }
        api.create::<IgnoredAny>(&collection, &object).await.map(drop)
    }

    /// Its collection's path, its name, and the object.
    fn object(&self) -> (String, String, Value) {
        let node = self.node.as_str();
        let (namespace, name, involved) = match &self.event.involved_object {
            // kubectl describe finds a Node's Events by its name in place of a UID.
            InvolvedObject::Node => ("default", node, json!({"kind": "Node", "name": node, "uid": node})),
            InvolvedObject::Pod { namespace, name, uid } => {
                let pod = json!({
                    "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid,
                    "fieldPath": self.event.field_path,
                });
                (namespace.as_str(), name.as_str(), pod)
            }
            InvolvedObject::Claim { namespace, name, uid } => {
                let claim = json!({
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": uid,
                });
                (namespace.as_str(), name.as_str(), claim)
            }
        };
        let stem = name.get(..LONGEST_STEM).unwrap_or(name).trim_end_matches(['.', '-']);
        let name = format!("{stem}.{:x}", self.series.serial);
        let mut object = json!({
            "metadata": {"name": name},
            "involvedObject": involved,
            "type": if self.event.warning { "Warning" } else { "Normal" },
            "reason": self.event.reason,
            "message": self.event.message,
            "source": {"component": "kubelet", "host": node},
            "reportingComponent": "kubelet",
            "reportingInstance": node,
            "firstTimestamp": self.series.first,
            "lastTimestamp": self.at,
            "count": self.series.count,
        });
        for (key, value) in &self.event.annotations {
            object["metadata"]["annotations"][key] = value.as_str().into();
        }
        (path::events(namespace), name, object)
    }
}
