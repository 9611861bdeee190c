//! Which request to make next for a node's pods: a status patch, or the final delete.
//!
//! There is no queue. A patch is built from the pod as it is when its turn comes, so an outage costs one write a pod.

use std::net::IpAddr;
use std::time::Duration;

use nodeling_model::digest::hash;
use nodeling_model::lifecycle::pod_status;
use nodeling_model::moment::Moment;
use nodeling_model::pod::Phase;
use serde_json::Value;

use super::record::{PodRecord, PodState};
use super::runtime::PodRuntime;
use super::status_cache::StatusDigest;
use super::status_patch;

/// How often a status that waits for a backlog is looked at again.
const BACKLOG_RECHECK: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, PartialEq)]
pub struct PodWrite {
    pub namespace: String,
    pub name: String,
    pub kind: WriteKind,
}

/// Both carry the pod's UID, so that neither can reach a replacement of the same name.
#[derive(Debug, Clone, PartialEq)]
pub enum WriteKind {
    /// A strategic merge patch of the status subresource, which applies only to the version of the pod that we know.
    Status(Value),
    /// The final delete, with no grace period.
    Delete { uid: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WriteOutcome {
    Patched {
        resource_version: String,
    },
    Deleted,
    /// No pod has that name and UID any more.
    Gone,
    /// The pod has changed. The watch will bring the change, and with it another write.
    Conflict,
    /// The server refused, perhaps only for this pod. It is tried again at this steady time, and others go first.
    Refused {
        retry_at: Duration,
    },
    Failed,
}

#[derive(Default)]
pub struct StatusManager {
    /// The UID of the pod whose request is in flight, and the status and details that it will then have.
    in_flight: Option<Box<(Box<str>, StatusDigest, u32)>>,
    /// When the pods whose last write was refused may be tried again.
    retry_at: Duration,
    /// Where the next search begins. Pods take turns, so one that keeps changing or failing holds up no other.
    next_index: usize,
    /// The last search passed over a status that can wait.
    has_deferred: bool,
}

impl StatusManager {
    pub fn next_write<R: PodRuntime>(
        &mut self,
        pods: &mut [PodRecord<R>],
        runtime: &R,
        host_ips: &[IpAddr],
        now: Moment,
    ) -> Option<PodWrite> {
        if self.in_flight.is_some() {
            return None;
        }
        let has_backlog = runtime.has_backlog();
        self.has_deferred = false;
        for refused in [false, true] {
            if refused && now.steady < self.retry_at {
                break;
            }
            let first = self.next_index.min(pods.len());
            for index in (first..pods.len()).chain(0..first) {
                let record = &mut pods[index];
                if !record.status.dirty || record.status.refused != refused {
                    continue;
                }
                if has_backlog && can_wait(record, runtime, now.steady) {
                    self.has_deferred = true;
                    continue;
                }
                record.status.dirty = false;
                let Some((mut kind, status, details)) = needed_write(record, runtime, host_ips, now) else { continue };
                if let (WriteKind::Status(patch), Some(version)) = (&mut kind, record.status.version) {
                    patch["metadata"]["resourceVersion"] = version.to_string().into();
                }
                let pod = &record.summary;
                self.next_index = index + 1;
                self.in_flight = Some(Box::new((pod.uid.clone(), status, details)));
                return Some(PodWrite { namespace: pod.namespace.to_string(), name: pod.name.to_string(), kind });
            }
        }
        None
    }

    /// When a refused or deferred write may be due, if one is waiting.
    pub fn next_retry(&self, now: Duration) -> Option<Duration> {
        let refused = (now < self.retry_at).then_some(self.retry_at);
        refused.into_iter().chain(self.has_deferred.then_some(now + BACKLOG_RECHECK)).min()
    }

    /// Returns the pod's UID if it turned out to be gone.
    pub fn write_finished<R: PodRuntime>(
        &mut self,
        pods: &mut [PodRecord<R>],
        outcome: &WriteOutcome,
    ) -> Option<Box<str>> {
        let (uid, status, details) = *self.in_flight.take()?;
        let cache = &mut pods.iter_mut().find(|record| record.summary.uid == uid)?.status;
        cache.refused = matches!(outcome, WriteOutcome::Refused { .. });
        if let WriteOutcome::Refused { retry_at } = outcome {
            self.retry_at = *retry_at;
        }
        match outcome {
            WriteOutcome::Patched { resource_version } => {
                cache.details = details;
                cache.written(status, resource_version);
            }
            WriteOutcome::Deleted => cache.deleted = true,
            WriteOutcome::Gone => return Some(uid),
            WriteOutcome::Conflict => {}
            WriteOutcome::Refused { .. } | WriteOutcome::Failed => cache.dirty = true,
        }
        None
    }
}

fn can_wait<R: PodRuntime>(record: &PodRecord<R>, runtime: &R, now: Duration) -> bool {
    matches!(record.state, PodState::Admitted)
        && record.kill_at.is_none()
        && runtime.status_can_wait(&record.handle, now)
}

fn needed_write<R: PodRuntime>(
    record: &PodRecord<R>,
    runtime: &R,
    host_ips: &[IpAddr],
    now: Moment,
) -> Option<(WriteKind, StatusDigest, u32)> {
    let (pod, stored) = (&record.summary, record.status.stored);
    match record.state {
        PodState::PendingAdmission(_) | PodState::NoRuntime | PodState::Foreign => None,
        _ if record.api_uid().is_none() => None,
        _ if pod.force_deleted && record.status.delete_after.is_none_or(|after| now.steady < after) => None,
        // A final phase is never changed again. A force-deleted pod is never patched: the API server answers such a
        // patch by deleting whichever pod has the name by then, without checking its UID.
        _ if record.is_final_in_source() || pod.force_deleted => {
            let can_be_deleted = pod.terminating && !record.status.deleted && !record.is_active(runtime);
            can_be_deleted.then(|| (WriteKind::Delete { uid: pod.uid.to_string() }, stored, 0))
        }
        PodState::Terminal if stored.phase == Phase::Failed => None,
        PodState::Terminal => {
            Some((WriteKind::Status(status_patch::never_started(record, now)), StatusDigest::failed(), 0))
        }
        PodState::Admitted => {
            let observed = runtime.observe(&record.handle);
            let status = pod_status(pod, &observed, record.kill_at.is_some(), record.failure.is_some());
            let digest = StatusDigest::of_computed(&status, observed.ips, host_ips);
            let details: Vec<_> =
                (0..status.containers.len()).map_while(|index| runtime.details(&record.handle, index)).collect();
            let resize = record.resize.as_ref().map(|resize| &resize.conditions);
            let details_hash = match details.is_empty() {
                true => 0,
                false => hash((&details, &pod.readiness_gate_failure, pod.generation, resize)) as u32,
            };
            if (digest, details_hash) == (stored, record.status.details) {
                return None;
            }
            let mut patch = status_patch::admitted(record, runtime, &status, &details, now);
            if digest.addresses != stored.addresses {
                status_patch::set_addresses(&mut patch, observed.ips, host_ips, stored.addresses.is_some());
            }
            Some((WriteKind::Status(patch), digest, details_hash))
        }
    }
}
