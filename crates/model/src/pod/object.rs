//! The Pod object and its metadata.

use std::fmt;

use jiff::Timestamp;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::spec::PodSpec;
use super::status::PodStatus;
use crate::names::Labels;

/// The prefix of the annotations that nodeling reads.
pub const ANNOTATION_PREFIX: &str = "nodeling/";
/// Marks a mirror pod, and holds the UID of its static pod.
pub const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
/// Marks a pod that Helm runs and waits for.
pub const HELM_HOOK_ANNOTATION: &str = "helm.sh/hook";
/// The priority of `system-cluster-critical`, the lower of the two built-in classes.
pub(super) const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: PodMeta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodMeta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub labels: Labels,
    /// Only nodeling's own, and those that mark a mirror pod and a Helm hook.
    #[serde(deserialize_with = "wanted_annotations")]
    pub annotations: Labels,
    pub owner_references: Vec<OwnerReference>,
    #[serde(deserialize_with = "crate::timestamp::saturating")]
    pub creation_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "crate::timestamp::saturating")]
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub finalizers: Vec<IgnoredAny>,
    /// Not read from an annotation, which anyone who creates a pod could write.
    #[serde(skip)]
    pub from_file: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct OwnerReference {
    pub kind: String,
    pub name: String,
}

impl Pod {
    /// A finished pod holds no resources and no ports.
    pub fn is_finished(&self) -> bool {
        self.status.phase.is_final()
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Deleted with no grace period and no finalizer, so the API server is about to remove it.
    pub fn is_force_deleted(&self) -> bool {
        self.is_terminating()
            && self.metadata.deletion_grace_period_seconds == Some(0)
            && self.metadata.finalizers.is_empty()
    }

    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.metadata.owner_references.iter().any(|owner| owner.kind == kind)
    }

    /// Whether it comes from a file on its node.
    pub fn is_static(&self) -> bool {
        self.metadata.from_file
    }

    /// Whether it stands for a static pod in the API server.
    pub fn is_mirror(&self) -> bool {
        self.metadata.annotations.contains_key(MIRROR_ANNOTATION)
    }

    pub fn priority(&self) -> i32 {
        self.spec.priority.unwrap_or(0)
    }

    /// A critical pod is admitted under pressure, displaces others and is never evicted.
    pub fn is_critical(&self) -> bool {
        self.is_static() || self.is_mirror() || self.priority() >= CRITICAL_PRIORITY
    }

    #[cfg(any(test, feature = "testing"))]
    pub fn from_yaml(text: &str) -> Self {
        serde_json::from_value(serde_saphyr::from_str(text).unwrap()).unwrap()
    }
}

/// Skips every annotation that nodeling does not read, since those can be larger than the rest of the pod.
fn wanted_annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    struct AnnotationVisitor;

    impl<'de> Visitor<'de> for AnnotationVisitor {
        type Value = Labels;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("a map of annotations")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Labels, A::Error> {
            let mut wanted = Labels::new();
            while let Some(key) = entries.next_key::<String>()? {
                if key.starts_with(ANNOTATION_PREFIX) || key == MIRROR_ANNOTATION || key == HELM_HOOK_ANNOTATION {
                    wanted.insert(key, entries.next_value()?);
                } else {
                    entries.next_value::<IgnoredAny>()?;
                }
            }
            Ok(wanted)
        }
    }

    deserializer.deserialize_map(AnnotationVisitor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_the_annotations_that_it_reads() {
        let pod = Pod::from_yaml("metadata: {annotations: {nodeling/run-time: 5s, example.com/large: text}}");
        assert_eq!(pod.metadata.annotations.keys().collect::<Vec<_>>(), ["nodeling/run-time"]);
    }

    #[test]
    fn critical_means_static_or_mirror_or_a_system_priority() {
        let mut pod = Pod::from_yaml("metadata: {fromFile: true, annotations: {kubernetes.io/config.source: file}}");
        assert!(!pod.is_critical());
        pod.metadata.from_file = true;
        assert!(pod.is_critical());
        assert!(Pod::from_yaml("metadata: {annotations: {kubernetes.io/config.mirror: abc}}").is_critical());
        assert!(Pod::from_yaml("spec: {priority: 2000000000}").is_critical());
        assert!(!Pod::from_yaml("spec: {priority: 1999999999}").is_critical());
    }
}
