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
use super::mirrors::MirrorWrite;
use super::record::PodRecord;
use super::resize;
use super::runtime::{PodRuntime, SyncContext};
use super::shutdown::Shutdown;
use super::static_pods::{StaticPodSet, StaticPods};
use super::status_manager::{PodWrite, StatusManager, WriteOutcome};
use crate::node::NodeConfig;
use crate::settings::ShutdownGracePeriod;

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
    /// Only real containers can be static pods. Other runtimes take a mirror pod for a pod like any other.
    keeps_mirrors: bool,
    pods: Vec<PodRecord<R>>,
    static_pods: Option<Box<StaticPods<R>>>,
    /// Admission and eviction compare pods, so they wait for the first whole list.
    listed: bool,
    allocation: Option<Arc<Allocation>>,
    eviction: EvictionManager,
    shutdown: Option<Box<Shutdown>>,
    status: StatusManager,
    events: Vec<Event>,
}

impl<R: PodRuntime> PodManager<R> {
    pub fn new(runtime: R, kind: RuntimeKind) -> Self {
        Self {
            runtime,
            runs_pods: kind != RuntimeKind::None,
            keeps_mirrors: kind == RuntimeKind::Cri,
            pods: Vec::new(),
            static_pods: None,
            listed: false,
            allocation: None,
            eviction: EvictionManager::default(),
            shutdown: None,
            status: StatusManager::default(),
            events: Vec::new(),
        }
    }

    /// Takes in a pod that was listed, added or changed.
    pub fn apply(&mut self, spec: &R::Spec, version: KubernetesVersion, now: Moment) {
        let pod: &Pod = spec.borrow();
        if self.keeps_mirrors && pod.is_mirror() {
            return self.static_pods.get_or_insert_default().apply_mirror(pod, &mut self.pods, &mut self.runtime);
        }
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
        self.tell_if_all_listed();
    }

    /// Files are a source of pods too, and the only one if `is_standalone`.
    pub fn expect_static_pods(&mut self, is_standalone: bool) {
        let static_pods = self.static_pods.get_or_insert_default();
        (static_pods.is_complete, static_pods.is_standalone) = (false, is_standalone);
    }

    pub fn set_static_pods(&mut self, set: StaticPodSet<R::Spec>, now: Moment) {
        let static_pods = self.static_pods.get_or_insert_default();
        static_pods.set(set, &mut self.pods, &mut self.runtime, now);
        self.listed |= static_pods.is_standalone;
    }

    fn tell_if_all_listed(&mut self) {
        if self.listed && self.static_pods.as_ref().is_none_or(|static_pods| static_pods.are_all_added()) {
            self.runtime.pods_listed();
        }
    }

    pub fn set_node(&mut self, config: &NodeConfig, node: Option<&Node>) {
        self.allocation = Some(config.allocation.clone());
        self.runtime.set_node(config, node);
        if let Some(static_pods) = &mut self.static_pods {
            static_pods.set_node(config, node, &self.pods);
        }
    }

    /// For what is gone from the API server, which never ends a static pod.
    fn remove_if(&mut self, is_gone: impl Fn(&str) -> bool) {
        if let Some(static_pods) = &mut self.static_pods {
            static_pods.remove_mirrors_if(&is_gone, &mut self.pods);
        }
        for record in self.pods.extract_if(.., |record| !record.is_static() && is_gone(&record.summary.uid)) {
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
        let has_added = self.replace_static_pods(now);
        if self.admit(node, now) || has_added {
            next_sync = self.sync_each(node, now);
        }
        if let (true, Some(info)) = (self.listed, &node.info) {
            let room = resize::Room { node: info, allocation: self.allocation.as_deref() };
            if resize::sync(&mut self.pods, &mut self.runtime, &room, now, &mut self.events) {
                next_sync = self.sync_each(node, now);
            }
        }
        let next_turn = self.shutdown.as_mut().and_then(|shutdown| shutdown.sync(&mut self.pods, &self.runtime, now));
        next_sync = next_sync.into_iter().chain(next_turn).min();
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

    /// The next syncs stop every pod, in the order of these periods. With none, they stop no more.
    pub fn shut_down(&mut self, periods: &[ShutdownGracePeriod]) {
        self.shutdown = (!periods.is_empty()).then(|| Box::new(Shutdown::new(periods)));
    }

    pub fn is_shutting_down(&self) -> bool {
        self.shutdown.as_ref().is_some_and(|shutdown| !shutdown.is_over())
    }

    /// Whether the API server has yet to hear of a pod's end in a shutdown.
    pub fn owes_final_status(&self) -> bool {
        self.shutdown.is_some() && self.pods.iter().any(super::shutdown::owes_final_status)
    }

    /// True if it added any.
    fn replace_static_pods(&mut self, now: Moment) -> bool {
        let Some(static_pods) = &mut self.static_pods else { return false };
        let has_added = static_pods.replace(&mut self.pods, &mut self.runtime, now);
        self.tell_if_all_listed();
        has_added
    }

    /// True if any pod was due.
    fn admit(&mut self, node: &NodeContext<'_>, now: Moment) -> bool {
        let initial = self.static_pods.as_ref().and_then(|static_pods| static_pods.initial_node.as_ref());
        let Some(info) = node.info.or(initial.map(|initial| initial.info())) else { return false };
        let rules = admission::Rules {
            node: &info,
            runs_pods: self.runs_pods,
            shutting_down: node.shutting_down,
            only_static: !self.listed || node.info.is_none(),
        };
        admit_pending(&mut self.pods, &self.runtime, &rules, now, &mut self.events)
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

    pub fn has_backlog(&self) -> bool {
        self.runtime.has_backlog()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Whether [`Self::next_write`] or [`Self::next_mirror_write`] may have something.
    pub fn may_need_write(&self) -> bool {
        self.static_pods.is_some() || self.pods.iter().any(|record| record.status.dirty)
    }

    /// The next request to make. Its outcome must be given to [`Self::write_finished`] before there is another.
    pub fn next_write(&mut self, host_ips: &[IpAddr], now: Moment) -> Option<PodWrite> {
        self.status.next_write(&mut self.pods, &self.runtime, host_ips, now)
    }

    /// It comes again, after a pause, until the watch shows its effect.
    pub fn next_mirror_write(&mut self, node: &Node, now: Duration) -> Option<MirrorWrite> {
        if !self.listed {
            return None;
        }
        self.static_pods.as_mut()?.next_write(&mut self.pods, node, now)
    }

    pub fn current_status(&self, uid: &str, host_ips: &[IpAddr], now: Moment) -> Option<serde_json::Value> {
        let record = self.pods.iter().find(|record| *record.summary.uid == *uid)?;
        Some(super::current_status::of(record, &self.runtime, host_ips, now))
    }

    pub fn next_write_retry(&self, now: Duration) -> Option<Duration> {
        let of_mirrors = self.static_pods.as_ref().and_then(|static_pods| static_pods.next_retry(&self.pods, now));
        self.status.next_retry(now).into_iter().chain(of_mirrors).min()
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

    pub fn counts(&self) -> PodCounts {
        let count = |phase| self.pods.iter().filter(|record| record.phase(&self.runtime) == phase).count();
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
