//! Whether a file is what a kubelet made a running pod from. The pod's UID cannot tell, being a hash of a Go structure.
//!
//! The runtime's record can prove an edit, and the mirror pod can prove that there was none. A mirror that differs proves
//! little, since admission may have changed it. What is left open is settled by the file's age.

use std::path::Path;

use nodeling_model::names::Labels;
use nodeling_model::quantity::Quantity;
use serde_json::Value;

use super::defaults::CONTAINER_LISTS;
use super::directory;
use super::found::FoundStaticPod;
use super::manifest::Manifest;

/// The API server sets these in a mirror. They do not reach a container.
const SET_BY_ADMISSION: [&str; 3] = ["priority", "preemptionPolicy", "tolerations"];
/// The fields that the API server leaves out when they are `false` or zero. In any other, that differs from unset.
const OMITTED_IF_ZERO: [&str; 9] =
    ["hostNetwork", "hostPID", "hostIPC", "readOnly", "stdin", "stdinOnce", "tty", "hostPort", "initialDelaySeconds"];
const OMITTED_IF_EMPTY: [&str; 4] = ["resources", "limits", "requests", "nodeSelector"];

/// From the weakest claim on a pod to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Edited,
    /// It has been written since the pod began, and nothing shows that it says the same.
    Unknown,
    Untouched,
    Mirrored,
}

pub fn likeness(manifest: &Manifest, found: &FoundStaticPod) -> Likeness {
    let pod: Value = serde_json::from_str(manifest.pod.get()).unwrap_or_default();
    let spec = &pod["spec"];
    let metadata = [("labels", &found.labels), ("annotations", &found.annotations)].map(|(key, running)| {
        let written: Labels = serde_json::from_value(pod["metadata"][key].clone()).unwrap_or_default();
        (without_the_agents(&written), without_the_agents(running))
    });
    let has_gained_metadata = metadata.iter().any(|(written, running)| written.iter().any(|it| !running.contains(it)));
    let has_container = |name: &String| containers(spec).any(|container| container["name"] == **name);
    let runs_otherwise = |mirror| {
        containers(spec).any(|own| {
            let theirs = containers(mirror).find(|theirs| theirs["name"] == own["name"]).unwrap_or(&Value::Null);
            ["name", "command", "args"].into_iter().any(|key| !is_same(key, &own[key], &theirs[key]))
        })
    };
    if has_gained_metadata
        || !found.containers.iter().all(has_container)
        || found.mirror_spec.iter().any(runs_otherwise)
    {
        return Likeness::Edited;
    }
    if metadata.iter().all(|(written, running)| written == running)
        && found.mirror_spec.as_ref().is_some_and(|mirror| is_same("spec", spec, mirror))
    {
        return Likeness::Mirrored;
    }
    match directory::changed_at(Path::new(&manifest.file)) {
        Some(changed_at) if Some(changed_at) <= found.seen => Likeness::Untouched,
        _ => Likeness::Unknown,
    }
}

fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().filter_map(|list| spec[list].as_array()).flatten()
}

fn without_the_agents(labels: &Labels) -> Vec<(String, String)> {
    let is_own = |key: &str| !key.starts_with("io.kubernetes.") && !key.starts_with("kubernetes.io/config.");
    labels.clone().into_iter().filter(|(key, _)| is_own(key)).collect()
}

/// Whether the API server would store `written` as `stored`. `key` is their field's name.
fn is_same(key: &str, written: &Value, stored: &Value) -> bool {
    match (written, stored) {
        (Value::Object(ours), Value::Object(theirs)) => ours.keys().chain(theirs.keys()).all(|field| {
            let kind = if matches!(key, "limits" | "requests") { "quantity" } else { field };
            (key == "spec" && SET_BY_ADMISSION.contains(&kind)) || is_same(kind, &written[field], &stored[field])
        }),
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| is_same("", ours, theirs))
        }
        (Value::String(ours), Value::String(theirs)) if matches!(key, "quantity" | "sizeLimit") => {
            ours.parse::<Quantity>().is_ok_and(|ours| theirs.parse().ok() == Some(ours))
        }
        (Value::Null, only) | (only, Value::Null) => is_omitted(key, only),
        _ => written == stored,
    }
}

fn is_omitted(key: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty() && OMITTED_IF_EMPTY.contains(&key),
        _ => (*value == false || *value == 0) && OMITTED_IF_ZERO.contains(&key),
    }
}
