//! Pods, trimmed to the fields that decide where they fit and how they run.
//!
//! These types are hand-written because k8s-openapi's `Pod` keeps every field, and a fleet or a large cluster has over
//! 100,000 pods. Deserialising skips the other fields, which are most of a pod, without allocating.

mod affinity;
mod defaults;
mod limit_range;
mod object;
mod requests;
mod runtime_class;
mod selector;
mod spec;
mod status;
mod toleration;
mod volume;

pub use self::affinity::{
    NodeInclusionPolicy, NodeSelectorTerm, NodeTerms, PodAffinityTerm, TopologySpreadConstraint, WhenUnsatisfiable,
};
pub use self::limit_range::LimitRangeSpec;
pub use self::object::{ANNOTATION_PREFIX, HELM_HOOK_ANNOTATION, MIRROR_ANNOTATION, OwnerReference, Pod, PodMeta};
pub use self::requests::QosClass;
pub use self::runtime_class::RuntimeClass;
pub use self::selector::Selector as LabelSelector;
pub use self::spec::{PodResourceClaim, PodSpec, ResourceRequirements, RestartPolicy};
pub use self::status::{ContainerStatus, Phase, PodCondition, PodStatus, StateDetails};
pub use self::volume::{ClaimSpec, ClaimTemplate, Volume, VolumeSource};
