//! The part of a pod that is kept for as long as the pod is on a node.

use std::time::Duration;

use crate::event::InvolvedObject;
use crate::fit::PodRequests;
use crate::pod::{Pod, QosClass, RestartPolicy};
use crate::release::KubernetesVersion;

const DEFAULT_GRACE_SECONDS: i64 = 30;

/// Much smaller than a [`Pod`], because a fleet holds tens of thousands.
#[derive(Debug, Clone)]
pub struct PodSummary {
    pub uid: Box<str>,
    pub namespace: Box<str>,
    pub name: Box<str>,
    /// Init containers and sidecars in their order, then the regular containers, then the ephemeral ones.
    pub containers: Box<[ContainerRef]>,
    pub restart_policy: RestartPolicy,
    pub host_network: bool,
    pub requests: PodRequests,
    pub priority: i32,
    pub critical: bool,
    pub qos: QosClass,
    /// The deletion's grace period once the pod is being deleted, and the spec's until then.
    pub grace_period: Duration,
    pub active_deadline_seconds: Option<u64>,
    pub generation: i64,
    /// Why its readiness gates keep it unready.
    pub readiness_gate_failure: Option<Box<str>>,
    /// False for a pod that was bound through `nodeName`, until the node adds the condition.
    pub has_scheduled_condition: bool,
    pub terminating: bool,
    pub force_deleted: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContainerRef {
    pub name: Box<str>,
    pub image: Box<str>,
    pub kind: ContainerType,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ContainerType {
    Init,
    /// An init container with `restartPolicy: Always`.
    Sidecar,
    Regular,
    /// Added to a running pod, as by `kubectl debug`. It is never restarted, and counts for neither phase nor readiness.
    Ephemeral,
}

impl PodSummary {
    pub fn of(pod: &Pod, version: KubernetesVersion) -> Self {
        let (metadata, spec) = (&pod.metadata, &pod.spec);
        let init = spec.init_containers.iter().map(|container| {
            (container, if container.is_sidecar() { ContainerType::Sidecar } else { ContainerType::Init })
        });
        let containers = init.chain(spec.containers.iter().map(|container| (container, ContainerType::Regular)));
        let containers =
            containers.chain(spec.ephemeral_containers.iter().map(|container| (container, ContainerType::Ephemeral)));
        let gates = spec.readiness_gates.iter();
        let failures: Vec<_> =
            gates.filter_map(|gate| pod.status.readiness_gate_failure(&gate.condition_type)).collect();
        let grace = metadata.deletion_grace_period_seconds.or(spec.termination_grace_period_seconds);
        Self {
            uid: metadata.uid.as_str().into(),
            namespace: metadata.namespace.as_str().into(),
            name: metadata.name.as_str().into(),
            containers: containers
                .map(|(container, kind)| ContainerRef {
                    name: container.name.as_str().into(),
                    image: container.image.as_str().into(),
                    kind,
                })
                .collect(),
            restart_policy: spec.restart_policy,
            host_network: spec.host_network,
            requests: PodRequests::of(pod, version),
            priority: pod.priority(),
            critical: pod.is_critical(),
            qos: spec.qos(),
            // The API server reads a negative period as one second.
            grace_period: Duration::from_secs(grace.unwrap_or(DEFAULT_GRACE_SECONDS).try_into().unwrap_or(1)),
            active_deadline_seconds: spec.active_deadline_seconds,
            generation: metadata.generation,
            readiness_gate_failure: if failures.is_empty() { None } else { Some(failures.join(", ").into()) },
            has_scheduled_condition: pod.status.is_true("PodScheduled"),
            terminating: pod.is_terminating(),
            force_deleted: pod.is_force_deleted(),
        }
    }

    /// A patch may put a new ephemeral container before the others, and each of those must keep its index.
    pub fn in_order_of(mut self, earlier: &Self) -> Self {
        let place = |name: &str| earlier.containers.iter().position(|known| *known.name == *name);
        let first = self.containers.partition_point(|container| container.kind != ContainerType::Ephemeral);
        self.containers[first..].sort_by_key(|container| place(&container.name).unwrap_or(usize::MAX));
        self
    }

    pub fn involved_object(&self) -> InvolvedObject {
        InvolvedObject::Pod {
            namespace: self.namespace.to_string(),
            name: self.name.to_string(),
            uid: self.uid.to_string(),
        }
    }

    pub fn has_init_containers(&self) -> bool {
        self.containers.iter().any(|container| container.kind.is_init())
    }

    /// As the kubelet names a pod in messages.
    pub fn describe(&self) -> String {
        format!("{}_{}({})", self.name, self.namespace, self.uid)
    }
}

impl ContainerRef {
    /// How an Event names it.
    pub fn field_path(&self) -> String {
        let list = match self.kind {
            ContainerType::Init | ContainerType::Sidecar => "initContainers",
            ContainerType::Regular => "containers",
            ContainerType::Ephemeral => "ephemeralContainers",
        };
        format!("spec.{list}{{{}}}", self.name)
    }
}

impl ContainerType {
    /// Whether it is one of `initContainers`.
    pub fn is_init(self) -> bool {
        matches!(self, Self::Init | Self::Sidecar)
    }

    /// Whether it runs for as long as the pod does, and so decides the pod's readiness.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Sidecar | Self::Regular)
    }
}
