//! All the pods of one node. What was watched goes in, and each sync moves every pod on.

use std::borrow::Borrow;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use ipnet::IpNet;
use nodeling_model::allocatable::Allocation;
use nodeling_model::event::Event;
use nodeling_model::fit::NodeInfo;
use nodeling_model::moment::Moment;
use nodeling_model::node::Node;
use nodeling_model::pod::{Phase, Pod};
use nodeling_model::policy::RuntimeKind;
use nodeling_model::pressure::ThresholdMet;
use nodeling_model::release::KubernetesVersion;
use nodeling_model::signal::Usage;

use super::admission::{self, admit_pending};
use super::eviction::EvictionManager;
use super::record::PodRecord;
use super::resize;
use super::runtime::{PodRuntime, SyncContext};
use super::status_manager::{PodWrite, StatusManager, WriteOutcome};
use crate::node::NodeConfig;

/// Events wait here only while the Node is not ours to write for.
const MAX_WAITING_EVENTS: usize = 1000;

/// The node as it is now.
#[derive(Debug, Clone, Copy)]
pub struct NodeContext<'a> {
    /// `None` until the Node is ours and says what it has room for. New pods wait for it, and running ones do not.
    pub info: Option<NodeInfo<'a>>,
    pub pod_cidrs: &'a [IpNet],
    pub host_ips: &'a [IpAddr],
    /// In the order of eviction, and worked out from the latest [`PodManager::usage`].
    pub thresholds_met: &'a [ThresholdMet],
    pub max_pod_grace: Duration,
    /// The machine is shutting down, not just the agent.
    pub shutting_down: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PodCounts {
    pub pending: usize,
    pub running: usize,
    pub succeeded: usize,
    pub failed: usize,
}

/// Holds nothing on the heap while the node has no pods.
pub struct PodManager<R: PodRuntime> {
    runtime: R,
    /// False under `--runtime none`, where the runtime is asked only who started each pod.
    runs_pods: bool,
    pods: Vec<PodRecord<R>>,
    /// Admission and eviction compare pods, so they wait for the first whole list.
    listed: bool,
    allocation: Option<Arc<Allocation>>,
    eviction: EvictionManager,
    status: StatusManager,
    events: Vec<Event>,
}

impl<R: PodRuntime> PodManager<R> {
    pub fn new(runtime: R, kind: RuntimeKind) -> Self {
        Self {
            runtime,
            runs_pods: kind != RuntimeKind::None,
            pods: Vec::new(),
            listed: false,
            allocation: None,
            eviction: EvictionManager::default(),
            status: StatusManager::default(),
            events: Vec::new(),
        }
    }

    /// Takes in a pod that was listed, added or changed.
    pub fn apply(&mut self, spec: &R::Spec, version: KubernetesVersion, now: Moment) {
        let pod: &Pod = spec.borrow();
        if let Some(record) = self.pods.iter_mut().find(|record| *record.summary.uid == pod.metadata.uid) {
            return record.update(&mut self.runtime, spec, version);
        }
        // Most nodes hold a handful of pods, and doubling would waste more than they use.
        if self.pods.len() == self.pods.capacity() {
            self.pods.reserve_exact(1 + self.pods.len() / 8);
        }
        self.pods.push(PodRecord::new(&mut self.runtime, spec, self.runs_pods, version, now));
    }

    pub fn delete(&mut self, uid: &str) {
        self.remove_if(|other| other == uid);
    }

    pub fn begin_list(&mut self) {
        self.pods.iter_mut().for_each(|record| record.status.begin_list());
    }

    /// Removes the pods whose UID the list did not hold.
    pub fn end_list(&mut self, was_listed: impl Fn(&str) -> bool) {
        self.remove_if(|uid| !was_listed(uid));
        self.listed = true;
        self.runtime.pods_listed();
    }

    pub fn set_node(&mut self, config: &NodeConfig, node: Option<&Node>) {
        self.allocation = Some(config.allocation.clone());
        self.runtime.set_node(config, node);
    }

    fn remove_if(&mut self, is_gone: impl Fn(&str) -> bool) {
        for record in self.pods.extract_if(.., |record| is_gone(&record.summary.uid)) {
            self.runtime.remove(record.handle);
        }
        if self.pods.len() <= self.pods.capacity() / 2 {
            self.pods.shrink_to_fit();
        }
    }

    /// Moves every pod on, admits new ones and starts an eviction if one is due. Returns when to sync again.
    pub fn sync(&mut self, node: &NodeContext<'_>, now: Moment) -> Option<Duration> {
        let usage = self.usage();
        let mut next_sync = self.sync_each(node, now);
        if let (true, Some(info)) = (self.listed, &node.info) {
            let rules = admission::Rules { node: info, runs_pods: self.runs_pods, shutting_down: node.shutting_down };
            if admit_pending(&mut self.pods, &self.runtime, &rules, now, &mut self.events) {
                next_sync = self.sync_each(node, now);
            }
            let room = resize::Room { node: info, allocation: self.allocation.as_deref() };
            if resize::sync(&mut self.pods, &mut self.runtime, &room, now, &mut self.events) {
                next_sync = self.sync_each(node, now);
            }
        }
        // The thresholds were judged by the usage before this sync, and may no longer be met.
        if self.usage() != usage {
            return Some(now.steady);
        }
        if !self.listed {
            return next_sync;
        }
        let (thresholds, max_grace) = (node.thresholds_met, node.max_pod_grace);
        let next_eviction =
            self.eviction.sync(&mut self.pods, &self.runtime, thresholds, max_grace, now, &mut self.events);
        next_sync.into_iter().chain(next_eviction).min()
    }

    fn sync_each(&mut self, node: &NodeContext<'_>, now: Moment) -> Option<Duration> {
        self.events.append(&mut self.runtime.take_events());
        self.events.truncate(MAX_WAITING_EVENTS);
        let mut context =
            SyncContext { now, pod_cidrs: node.pod_cidrs, host_ips: node.host_ips, events: &mut self.events };
        self.pods.iter_mut().filter_map(|record| record.sync(&mut self.runtime, &mut context)).min()
    }

    pub fn poll_runtime(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.runtime.poll_changed(context)
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Whether [`Self::next_write`] may have something.
    pub fn may_need_write(&self) -> bool {
        self.pods.iter().any(|record| record.status.dirty)
    }

    /// The next request to make. Its outcome must be given to [`Self::write_finished`] before there is another.
    pub fn next_write(&mut self, host_ips: &[IpAddr], now: Moment) -> Option<PodWrite> {
        self.status.next_write(&mut self.pods, &self.runtime, host_ips, now)
    }

    pub fn next_write_retry(&self, now: Duration) -> Option<Duration> {
        self.status.next_retry(now)
    }

    pub fn write_finished(&mut self, outcome: &WriteOutcome) {
        if let Some(uid) = self.status.write_finished(&mut self.pods, outcome) {
            self.delete(&uid);
        }
    }

    pub fn usage(&self) -> Usage {
        let each = self.pods.iter().filter_map(|record| record.usage(&self.runtime));
        each.fold(Usage::default(), |sum, usage| Usage {
            memory: sum.memory.saturating_add(usage.memory),
            storage: sum.storage.saturating_add(usage.storage),
            inodes: sum.inodes.saturating_add(usage.inodes),
            pids: sum.pids.saturating_add(usage.pids),
        })
    }

    /// By the phase that the API server holds.
    pub fn counts(&self) -> PodCounts {
        let count = |phase| self.pods.iter().filter(|record| record.status.stored.phase == phase).count();
        PodCounts {
            pending: count(Phase::Pending),
            running: count(Phase::Running),
            succeeded: count(Phase::Succeeded),
            failed: count(Phase::Failed),
        }
    }

    /// How many pods there is memory set aside for.
    pub fn capacity(&self) -> usize {
        self.pods.capacity()
    }
}
