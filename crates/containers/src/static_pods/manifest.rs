//! One file's pod, with all that the API server and the kubelet would add to it.

use std::path::Path;

use nodeling_agent::clock;
use nodeling_agent::document::{Document, Tree};
use nodeling_agent::error::{Error, Result};
use nodeling_agent::pods::StaticPod;
use nodeling_model::digest::id_of;
use nodeling_model::names::Labels;
use nodeling_model::pod::MIRROR_ANNOTATION;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{defaults, spec, validation};
use crate::pod::{SEEN_ANNOTATION, SOURCE_ANNOTATION, WholePod};

pub const FILE_SOURCE: &str = "file";
const HASH_ANNOTATION: &str = "kubernetes.io/config.hash";

/// It is stored as it is, so later releases must go on reading these fields.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub file: String,
    pub node: String,
    pub namespace: String,
    /// With the node's name after it.
    pub name: String,
    /// Of what the file says, however it is laid out. It leaves out the defaults, so that a new one restarts no pod.
    pub digest: String,
    /// The digest, unless the pod was adopted from a kubelet.
    pub uid: String,
    /// Without its UID.
    pub pod: Box<RawValue>,
}

/// The rest is the API server's to set.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    namespace: String,
    labels: Labels,
    annotations: Labels,
}

impl Manifest {
    pub fn read(file: &Path, bytes: &[u8], node: &str, warnings: &mut Vec<String>) -> Result<Self, String> {
        let mut own_warnings = Vec::new();
        let manifest = Self::parse(&file.to_string_lossy(), bytes, node, &mut own_warnings);
        // A misspelt key often explains an error, so that one line is enough.
        match (manifest, own_warnings.first()) {
            (Err(error), Some(warning)) => Err(format!("{error} ({warning})")),
            (manifest, _) => {
                warnings.append(&mut own_warnings);
                manifest.map_err(|error| error.to_string())
            }
        }
    }

    fn parse(file: &str, bytes: &[u8], node: &str, warnings: &mut Vec<String>) -> Result<Self> {
        let trees = Document::from_bytes(file, bytes)?.trees()?;
        let Some(tree) = trees.first() else {
            return Err(Error::input(format!("{file} is empty; write a Pod in it, or remove it")));
        };
        require(tree, "kind", "Pod")?;
        require(tree, "apiVersion", "v1")?;
        if let Some(second) = trees.get(1) {
            warnings.push(format!("{}: only the first pod in a file is run; give this its own file", second.place()));
        }
        let Metadata { name, mut namespace, labels, mut annotations } =
            tree.get("metadata").map(Tree::parse).transpose()?.unwrap_or_default();
        if namespace.is_empty() {
            namespace = "default".to_owned();
        }
        // A file may have been saved from a mirror pod.
        for key in [MIRROR_ANNOTATION, HASH_ANNOTATION, SOURCE_ANNOTATION, SEEN_ANNOTATION] {
            annotations.remove(key);
        }
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"annotations": annotations, "labels": labels, "name": name, "namespace": namespace},
            "spec": spec::read(tree.get("spec"), warnings)?,
        });
        pod["spec"]["nodeName"] = node.into();
        pod.sort_all_objects();
        let digest = id_of(&pod.to_string());

        defaults::apply(&mut pod["spec"]);
        validation::check(&pod, tree, node)?;
        let in_spec = |error: String| tree.get("spec").unwrap_or(tree).place().error(format!("spec: {error}"));
        let mut trimmed = static_pod(&pod.to_string()).map_err(in_spec)?.trimmed;
        trimmed.apply_defaults();
        trimmed.check().map_err(|error| in_spec(error.to_string()))?;
        if !trimmed.spec.resources.requests.is_empty() {
            pod["spec"]["resources"]["requests"] = json!(trimmed.spec.resources.requests);
        }

        let name = format!("{name}-{node}");
        pod["metadata"]["name"] = name.as_str().into();
        pod["metadata"]["annotations"][SOURCE_ANNOTATION] = FILE_SOURCE.into();
        pod["metadata"]["annotations"][SEEN_ANNOTATION] = format!("{:.9}", clock::now().wall).into();
        let pod = to_raw_value(&pod).map_err(Error::input)?;
        Ok(Self { file: file.to_owned(), node: node.to_owned(), namespace, name, uid: digest.clone(), digest, pod })
    }

    /// `None` only for a stored copy that has been damaged.
    pub fn to_pod(&self) -> Option<StaticPod<WholePod>> {
        let mut pod: Value = serde_json::from_str(self.pod.get()).ok()?;
        let metadata = pod.get_mut("metadata")?.as_object_mut()?;
        metadata.insert("uid".to_owned(), self.uid.as_str().into());
        metadata.get_mut("annotations")?.as_object_mut()?.insert(HASH_ANNOTATION.to_owned(), self.uid.as_str().into());
        let manifest = to_raw_value(&pod).ok()?;
        Some(StaticPod { spec: static_pod(manifest.get()).ok()?, manifest })
    }

    pub fn is_named(&self, namespace: &str, name: &str) -> bool {
        self.namespace == namespace && self.name == name
    }

    pub fn is_named_as(&self, other: &Self) -> bool {
        self.is_named(&other.namespace, &other.name)
    }

    pub fn describe(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

pub fn static_pod(json: &str) -> Result<WholePod, String> {
    let mut pod: WholePod = serde_json::from_str(json).map_err(|error| {
        // The position is in our own JSON, and not in the file.
        error.to_string().split(" at line ").next().unwrap_or_default().to_owned()
    })?;
    pod.trimmed.metadata.from_file = true;
    Ok(pod)
}

fn require(tree: &Tree, key: &str, wanted: &str) -> Result<()> {
    let (place, found) = match tree.get(key) {
        Some(value) if value.text() == Some(wanted) => return Ok(()),
        Some(value) => (value.place(), value.describe()),
        None => (tree.place(), "missing".to_owned()),
    };
    Err(place.error(format!("{key} is {found}; write \"{key}: {wanted}\", or move the file out if it is not a pod")))
}
