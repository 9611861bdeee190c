//! The pods that come from files: replacing one version with the next, and keeping a mirror pod for each.

use std::borrow::Borrow;
use std::time::Duration;

use nodeling_model::fit::NodeInfo;
use nodeling_model::moment::Moment;
use nodeling_model::names::{Labels, NodeName};
use nodeling_model::node::{self, Node};
use nodeling_model::pod::{Pod, PodMeta};
use nodeling_model::release::KubernetesVersion;
use nodeling_model::resources::Resources;
use serde_json::value::RawValue;

use super::mirrors::{Attempts, Mirror, MirrorWrite, mirror_of};
use super::record::{PodRecord, PodState, StaticRecord};
use super::runtime::PodRuntime;
use super::status_cache::StatusCache;
use crate::node::NodeConfig;

/// An edit makes a new pod, with another UID.
pub struct StaticPod<S> {
    pub spec: S,
    /// The same pod as a JSON object, from which its mirror is made.
    pub manifest: Box<RawValue>,
}

/// All that the files ask for.
pub struct StaticPodSet<S> {
    /// No two have the same namespace and name.
    pub wanted: Vec<StaticPod<S>>,
    /// Pods that the runtime holds, and whose file changed or went while the agent was down.
    pub left_over: Vec<S>,
    /// False while a file that cannot be read may stand for a pod that is running.
    pub is_complete: bool,
}

/// Only a node with static pods or mirror pods has this.
pub struct StaticPods<R: PodRuntime> {
    /// Wanted pods that have no record yet. Each waits until the last of its name has stopped.
    waiting: Vec<StaticPod<R::Spec>>,
    mirrors: Vec<Mirror>,
    pub is_complete: bool,
    /// There is no API server, so the files are the only source of pods.
    pub is_standalone: bool,
    pub initial_node: Option<InitialNode>,
    version: KubernetesVersion,
}

/// The Node as it would be registered. Static pods are admitted against it until the Node is known.
pub struct InitialNode {
    name: NodeName,
    labels: Labels,
    allocatable: Resources,
}

impl InitialNode {
    fn of(config: &NodeConfig) -> Self {
        let defaults = node::default_labels(&config.machine).map(|(key, value)| (key.to_owned(), value.to_owned()));
        let labels = defaults.into_iter().chain(node::labels(&config.policy)).collect();
        Self { name: config.machine.name.clone(), labels, allocatable: config.allocation.allocatable() }
    }

    /// Neither taints nor pressure keep a static pod out.
    pub fn info(&self) -> NodeInfo<'_> {
        let Self { name, labels, allocatable } = self;
        NodeInfo { name: name.as_str(), labels, taints: &[], allocatable, pressures: &[] }
    }
}

impl<R: PodRuntime> Default for StaticPods<R> {
    fn default() -> Self {
        Self {
            waiting: Vec::new(),
            mirrors: Vec::new(),
            is_complete: true,
            is_standalone: false,
            initial_node: None,
            version: KubernetesVersion::default(),
        }
    }
}

fn metadata<S: Borrow<Pod>>(pod: &StaticPod<S>) -> &PodMeta {
    &pod.spec.borrow().metadata
}

impl<R: PodRuntime> StaticPods<R> {
    /// A pod that is not wanted is stopped as a deleted one would be.
    pub fn set(&mut self, set: StaticPodSet<R::Spec>, pods: &mut Vec<PodRecord<R>>, runtime: &mut R, now: Moment) {
        for spec in set.left_over {
            let mut record = PodRecord::new(runtime, &spec, true, self.version, now);
            record.static_pod = Some(StaticRecord::new(Box::default()));
            record.summary.terminating = true;
            pods.push(record);
        }
        (self.waiting, self.is_complete) = (set.wanted, set.is_complete);
        for record in pods.iter_mut().filter(|record| record.is_static() && !record.summary.terminating) {
            match self.waiting.iter().position(|pod| metadata(pod).uid == *record.summary.uid) {
                Some(index) => drop(self.waiting.remove(index)),
                None => record.summary.terminating = true,
            }
        }
    }

    pub fn set_node(&mut self, config: &NodeConfig, node: Option<&Node>, pods: &[PodRecord<R>]) {
        self.version = config.version;
        let is_pending = |record: &PodRecord<R>| record.is_static() && record.is_pending_admission();
        let is_needed = node.is_none() && (!self.waiting.is_empty() || pods.iter().any(is_pending));
        self.initial_node = is_needed.then(|| InitialNode::of(config));
    }

    /// Whether the runtime has been told of every pod that the files ask for.
    pub fn are_all_added(&self) -> bool {
        self.is_complete && self.waiting.is_empty()
    }

    /// Removes the unwanted pods that have stopped, and adds those that were waiting. True if it added any.
    pub fn replace(&mut self, pods: &mut Vec<PodRecord<R>>, runtime: &mut R, now: Moment) -> bool {
        while let Some(index) = pods.iter().position(|record| record.is_withdrawn() && !record.is_active(runtime)) {
            runtime.remove(pods.remove(index).handle);
        }
        let is_due = |pod: &mut StaticPod<R::Spec>| {
            let PodMeta { namespace, name, .. } = metadata(pod);
            !pods.iter().any(|record| record.is_static_named(namespace, name))
        };
        let due: Vec<_> = self.waiting.extract_if(.., is_due).collect();
        let has_added = !due.is_empty();
        for StaticPod { spec, manifest } in due {
            let mut record = PodRecord::new(runtime, &spec, true, self.version, now);
            record.static_pod = Some(StaticRecord::new(manifest));
            record.start_time = Some(now.wall_seconds());
            for mirror in &self.mirrors {
                link(&mut record, runtime, mirror);
            }
            pods.push(record);
        }
        has_added
    }

    pub fn apply_mirror(&mut self, pod: &Pod, pods: &mut [PodRecord<R>], runtime: &mut R) {
        let known = self.mirrors.iter().position(|mirror| mirror.pod.metadata.uid == pod.metadata.uid);
        let deletion = known.map(|index| self.mirrors.remove(index).deletion).unwrap_or_default();
        let mirror = Mirror { pod: pod.clone(), deletion };
        pods.iter_mut().for_each(|record| link(record, runtime, &mirror));
        self.mirrors.push(mirror);
    }

    pub fn remove_mirrors_if(&mut self, is_gone: impl Fn(&str) -> bool, pods: &mut [PodRecord<R>]) {
        self.mirrors.retain(|mirror| !is_gone(&mirror.pod.metadata.uid));
        for own in pods.iter_mut().filter_map(|record| record.static_pod.as_mut()) {
            own.mirror_uid.take_if(|uid| is_gone(uid));
        }
    }

    /// Call it only once the API server has listed the node's pods.
    pub fn next_write(&mut self, pods: &mut [PodRecord<R>], node: &Node, now: Duration) -> Option<MirrorWrite> {
        for mirror in &mut self.mirrors {
            let PodMeta { namespace, name, uid, .. } = &mirror.pod.metadata;
            let records = pods.iter().filter(|record| record.is_static_named(namespace, name));
            let waiting = self.waiting.iter().map(metadata).filter(|pod| mirror.is_named(&pod.namespace, &pod.name));
            let mut owners = records.map(|record| &*record.summary.uid).chain(waiting.map(|pod| &*pod.uid)).peekable();
            let is_stale = match owners.peek() {
                Some(_) => !owners.any(|owner| mirror.is_current_for(owner)),
                None => self.is_complete,
            };
            if is_stale && mirror.deletion.begin(now) {
                return Some(MirrorWrite::Delete {
                    namespace: namespace.clone(),
                    name: name.clone(),
                    uid: uid.clone(),
                });
            }
        }
        for PodRecord { summary: pod, state, static_pod, .. } in pods {
            if let (Some(own), PodState::Admitted, false) = (static_pod, state, pod.terminating)
                && !self.mirrors.iter().any(|mirror| mirror.is_named(&pod.namespace, &pod.name))
                && own.creation.begin(now)
            {
                let (namespace, name) = (pod.namespace.to_string(), pod.name.to_string());
                return Some(MirrorWrite::Create { namespace, name, pod: mirror_of(&own.manifest, &pod.uid, node) });
            }
        }
        None
    }

    /// When a request that has had no effect yet will be due again.
    pub fn next_retry(&self, pods: &[PodRecord<R>], now: Duration) -> Option<Duration> {
        let creations = pods.iter().filter_map(|record| Some(record.static_pod.as_ref()?.creation.due));
        creations.chain(self.mirrors.iter().map(|mirror| mirror.deletion.due)).filter(|due| *due > now).min()
    }
}

/// If the mirror is this pod's, the pod's status goes to it from here on.
fn link<R: PodRuntime>(record: &mut PodRecord<R>, runtime: &mut R, mirror: &Mirror) {
    let (Some(own), summary, pod) = (&mut record.static_pod, &mut record.summary, &mirror.pod) else { return };
    if !mirror.is_named(&summary.namespace, &summary.name) {
        return;
    }
    if !mirror.is_current_for(&summary.uid) {
        own.mirror_uid = None;
        return;
    }
    if own.mirror_uid.as_deref() != Some(&pod.metadata.uid) {
        (own.mirror_uid, own.creation) = (Some(pod.metadata.uid.as_str().into()), Attempts::default());
        record.status = StatusCache::default();
        runtime.take_in_mirror(&mut record.handle, pod);
    }
    summary.has_scheduled_condition = pod.status.is_true("PodScheduled");
    record.start_time = pod.status.start_time.or(record.start_time);
    record.status.observe(pod);
}
