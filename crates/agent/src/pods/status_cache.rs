//! What the API server holds of a pod's status, in a few bytes: enough to tell whether it needs writing.

use std::net::IpAddr;
use std::time::Duration;

use nodeling_model::digest::hash;
use nodeling_model::lifecycle::{ComputedContainer, ComputedStatus, ReportedState};
use nodeling_model::pod::{ContainerStatus, Phase, Pod, PodStatus};

/// Equal for two statuses that differ only in timestamps and messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StatusDigest {
    pub phase: Phase,
    /// In the order of [`ComputedStatus::CONDITIONS`].
    pub conditions: [Option<bool>; 4],
    containers: u64,
    /// Of the pod's addresses and its host's. `None` if there are none.
    pub addresses: Option<u64>,
}

impl StatusDigest {
    pub fn of_stored(status: &PodStatus) -> Self {
        let container = |status: &ContainerStatus| {
            let state = match &status.state.waiting {
                Some(waiting) => waiting.reason.as_str(),
                None if status.state.running.is_some() => "running",
                None => "terminated",
            };
            hash((status.name.as_str(), state, status.restart_count, status.started == Some(true), status.ready))
        };
        let addresses = status.pod_ips.iter().chain(&status.host_ips).filter_map(|address| address.ip.parse().ok());
        Self {
            phase: status.phase,
            conditions: ComputedStatus::CONDITIONS.map(|kind| status.condition(kind)),
            containers: status.all_containers().map(container).fold(0, u64::wrapping_add),
            addresses: hash_addresses(addresses),
        }
    }

    pub fn of_computed(status: &ComputedStatus<'_>, pod_ips: &[IpAddr], host_ips: &[IpAddr]) -> Self {
        let container = |status: &ComputedContainer<'_>| {
            let state = match status.state {
                ReportedState::Waiting { reason } => reason,
                ReportedState::CrashLoopBackOff(_) => "CrashLoopBackOff",
                ReportedState::Running(_) => "running",
                ReportedState::Terminated(_) | ReportedState::NeverRan => "terminated",
            };
            hash((&*status.spec.name, state, status.restart_count, status.started, status.ready))
        };
        Self {
            phase: status.phase,
            conditions: status.conditions.each_ref().map(|condition| Some(condition.status)),
            containers: status.containers.iter().map(container).fold(0, u64::wrapping_add),
            addresses: hash_addresses(pod_ips.iter().chain(host_ips).copied()),
        }
    }

    pub fn failed() -> Self {
        Self { phase: Phase::Failed, ..Self::default() }
    }
}

fn hash_addresses(addresses: impl Iterator<Item = IpAddr>) -> Option<u64> {
    addresses.fold(None, |before, address| Some(hash((before, address))))
}

#[derive(Debug, Default)]
pub struct StatusCache {
    pub stored: StatusDigest,
    /// A hash of the details that were last written, which a trimmed pod does not show. Zero if there are none.
    pub details: u32,
    /// The resource version that `stored` is from.
    pub version: Option<u64>,
    /// A list has begun, and its copy of the pod has not come yet.
    relisting: bool,
    /// The pod or its stored status has changed since the two were last compared.
    pub dirty: bool,
    /// The final delete has succeeded, and the watch has yet to show it.
    pub deleted: bool,
    /// For a force-deleted pod, the steady time from which the final delete may be sent.
    pub delete_after: Option<Duration>,
    /// The server refused the last write.
    pub refused: bool,
}

impl StatusCache {
    /// A watch event from before our last write is ignored, so that it causes no second write.
    pub fn observe(&mut self, pod: &Pod) {
        let version = pod.metadata.resource_version.parse().ok();
        if std::mem::take(&mut self.relisting) || version.is_none() || version > self.version {
            (self.stored, self.version) = (StatusDigest::of_stored(&pod.status), version);
        }
        self.dirty = true;
    }

    /// The watch may already have shown a later version than the response does.
    pub fn written(&mut self, status: StatusDigest, resource_version: &str) {
        let version = resource_version.parse().ok();
        if version.is_none() || version >= self.version {
            (self.stored, self.version) = (status, version);
        }
        self.dirty = true;
    }

    /// A fresh list is believed even if its versions are older, as after a restore of etcd.
    pub fn begin_list(&mut self) {
        self.relisting = true;
    }
}
