//! A pod with all of its spec, which running it for real takes.

use std::borrow::{Borrow, Cow};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use nodeling_model::event::{Event, InvolvedObject};
use nodeling_model::names::Labels;
use nodeling_model::pod::{Pod, PodMeta, ResourceRequirements};
use nodeling_model::resize::{ContainerResources, Size};
use nodeling_model::resources::{CPU, Resources};
use serde::{Deserialize, Deserializer, de};
use serde_ignored::Path;
use serde_json::value::RawValue;

pub const SOURCE_ANNOTATION: &str = "kubernetes.io/config.source";
pub const SEEN_ANNOTATION: &str = "kubernetes.io/config.seen";

#[derive(Debug, Clone)]
pub struct WholePod {
    /// What the agent reads, with the metadata and the status.
    pub trimmed: Pod,
    pub annotations: Labels,
    pub spec: PodSpec,
    /// The paths of fields that are newer than `PodSpec`, such as `spec.volumes[0].emptyDir.mode`.
    pub unknown_fields: Vec<String>,
    /// An ephemeral container has a container's fields, and a target.
    ephemeral_containers: Vec<Container>,
}

/// Why a container cannot start yet, as its status gives it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Waiting {
    pub reason: &'static str,
    pub message: String,
}

impl WholePod {
    pub fn metadata(&self) -> &PodMeta {
        &self.trimmed.metadata
    }

    /// Init containers, then regular ones, then ephemeral ones. A container's `index` is its place here.
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().flatten().chain(&self.spec.containers).chain(&self.ephemeral_containers)
    }

    /// No container is ever taken out of a pod, so an index stays valid.
    pub fn container(&self, index: usize) -> &Container {
        self.containers().nth(index).expect("the index is from an earlier version of this pod")
    }

    /// Whether the container is a regular one or a sidecar.
    pub fn is_lasting(&self, index: usize) -> bool {
        let init = &self.trimmed.spec.init_containers;
        init.get(index).map_or(!self.is_ephemeral(index), |container| container.is_sidecar())
    }

    pub fn is_ephemeral(&self, index: usize) -> bool {
        index >= self.trimmed.spec.all_containers().count()
    }

    /// The index of the container whose processes this ephemeral container is to see.
    pub fn target_of(&self, index: usize) -> Option<usize> {
        let name = &self.containers().nth(index)?.name;
        let ephemeral = self.spec.ephemeral_containers.as_ref()?.iter().find(|container| container.name == *name)?;
        let target = ephemeral.target_container_name.as_ref()?;
        self.containers().position(|container| container.name == *target)
    }

    /// With the annotations that the kubelet adds when it first sees a pod, which containers can read.
    pub fn seen_at(&self, now: Timestamp) -> Self {
        let mut pod = self.clone();
        // A static pod got them when its file was read.
        if !pod.trimmed.is_static() {
            pod.annotations.insert(SOURCE_ANNOTATION.to_owned(), "api".to_owned());
            pod.annotations.insert(SEEN_ANNOTATION.to_owned(), format!("{now:.9}"));
        }
        pod
    }

    /// A later version with this one's own annotations. `None` if only its status has changed.
    pub fn updated_to(&self, later: &Self) -> Option<Self> {
        let mut annotations = later.annotations.clone();
        for key in [SOURCE_ANNOTATION, SEEN_ANNOTATION] {
            annotations.extend(self.annotations.get(key).map(|value| (key.to_owned(), value.clone())));
        }
        let (old, new) = (self.metadata(), later.metadata());
        let same = (&old.labels, old.deletion_grace_period_seconds) == (&new.labels, new.deletion_grace_period_seconds);
        if same && annotations == self.annotations && self.spec == later.spec {
            return None;
        }
        let mut pod = Self { annotations, ..later.clone() };
        // A patch may put a new ephemeral container before the others, and each of those must keep its index.
        let place = |name: &str| self.containers().position(|known| known.name == name).unwrap_or(usize::MAX);
        pod.ephemeral_containers.sort_by_key(|container| place(&container.name));
        pod.trimmed.spec.ephemeral_containers.sort_by_key(|container| place(&container.name));
        Some(pod)
    }

    /// The same pod with its containers at other sizes.
    pub fn with_resources(&self, resources: &ContainerResources) -> Cow<'_, Self> {
        if resources.matches(&self.trimmed.spec) {
            return Cow::Borrowed(self);
        }
        let spelled = |list: &Resources| {
            let amounts = list.iter().map(|(name, amount)| (name.clone(), Quantity(amount.to_string())));
            if list.is_empty() { None } else { Some(amounts.collect()) }
        };
        let mut pod = self.clone();
        resources.apply_to(&mut pod.trimmed.spec);
        for container in pod.spec.init_containers.iter_mut().flatten().chain(&mut pod.spec.containers) {
            if let Some(own) = resources.0.get(&container.name) {
                let whole = container.resources.get_or_insert_default();
                (whole.requests, whole.limits) = (spelled(&own.requests), spelled(&own.limits));
            }
        }
        Cow::Owned(pod)
    }

    /// An ephemeral container has none.
    pub fn resources(&self, index: usize) -> Option<&ResourceRequirements> {
        Some(&self.trimmed.spec.all_containers().nth(index)?.resources)
    }

    pub fn size(&self, index: usize) -> Size {
        self.resources(index).map(Size::of).unwrap_or_default()
    }

    /// Whether the container's `resizePolicy` keeps it from going from this size to the spec's while it runs.
    pub fn restarts_to_leave(&self, index: usize, from: Size) -> bool {
        let (to, mut policies) = (self.size(index), self.container(index).resize_policy.iter().flatten());
        policies.any(|policy| {
            let changes = if policy.resource_name == CPU { from.cpu != to.cpu } else { from.memory != to.memory };
            changes && policy.restart_policy == "RestartContainer"
        })
    }

    /// As the kubelet names a pod in messages: `NAME_NAMESPACE(UID)`.
    pub fn describe(&self) -> String {
        let PodMeta { name, namespace, uid, .. } = self.metadata();
        format!("{name}_{namespace}({uid})")
    }

    pub fn involved_object(&self) -> InvolvedObject {
        let PodMeta { name, namespace, uid, .. } = self.metadata();
        InvolvedObject::Pod { namespace: namespace.clone(), name: name.clone(), uid: uid.clone() }
    }

    /// A Normal Event about one container.
    pub fn normal(&self, index: usize, reason: &str, message: impl Into<String>) -> Event {
        let init = self.spec.init_containers.as_ref().map_or(0, Vec::len);
        let list = match index.checked_sub(init) {
            None => "initContainers",
            Some(place) if place < self.spec.containers.len() => "containers",
            Some(_) => "ephemeralContainers",
        };
        let field_path = format!("spec.{list}{{{}}}", self.container(index).name);
        Event { field_path: Some(field_path), ..Event::normal(self.involved_object(), reason, message) }
    }

    /// A Warning about one container.
    pub fn warning(&self, index: usize, reason: &str, message: impl Into<String>) -> Event {
        Event { warning: true, ..self.normal(index, reason, message) }
    }

    #[cfg(test)]
    pub fn from_yaml(text: &str) -> Self {
        serde_json::from_str(&serde_saphyr::from_str::<serde_json::Value>(text).unwrap().to_string()).unwrap()
    }
}

impl Borrow<Pod> for WholePod {
    fn borrow(&self) -> &Pod {
        &self.trimmed
    }
}

/// Also returns the path of each field that `T` has no place for.
pub(crate) fn read_spec<T: de::DeserializeOwned>(text: &str) -> serde_json::Result<(T, Vec<String>)> {
    fn spelled(path: &Path<'_>) -> String {
        match path {
            Path::Root => "spec".to_owned(),
            Path::Seq { parent, index } => format!("{}[{index}]", spelled(parent)),
            Path::Map { parent, key } => format!("{}.{key}", spelled(parent)),
            Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => spelled(parent),
        }
    }
    let mut unknown = Vec::new();
    // One type of callback for every `T`, so that the code that reads a container is not there twice.
    let note: &mut dyn FnMut(Path<'_>) = &mut |path| unknown.push(spelled(&path));
    let value = serde_ignored::deserialize(&mut serde_json::Deserializer::from_str(text), note)?;
    Ok((value, unknown))
}

/// Not k8s-openapi's `Pod`, whose timestamps cannot hold every time that the API server gives.
impl<'de> Deserialize<'de> for WholePod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Parts<'a> {
            #[serde(default)]
            metadata: Metadata,
            #[serde(borrow)]
            spec: Option<&'a RawValue>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Metadata {
            annotations: Labels,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Ephemeral {
            ephemeral_containers: Vec<Container>,
        }
        let read = |text: &str| {
            let Parts { metadata, spec } = serde_json::from_str(text)?;
            let spec_text = spec.map_or("{}", RawValue::get);
            let (spec, unknown_fields) = read_spec::<PodSpec>(spec_text)?;
            let ephemeral_containers = match spec.ephemeral_containers {
                Some(_) => read_spec::<Ephemeral>(spec_text)?.0.ephemeral_containers,
                None => Vec::new(),
            };
            Ok(Self {
                trimmed: serde_json::from_str(text)?,
                annotations: metadata.annotations,
                spec,
                unknown_fields,
                ephemeral_containers,
            })
        };
        read(<&RawValue>::deserialize(deserializer)?.get()).map_err(|error: serde_json::Error| de::Error::custom(error))
    }
}
