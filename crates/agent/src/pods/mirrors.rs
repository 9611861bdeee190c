//! Mirror pods, which show a node's static pods in the API server. They are never run.

use std::time::Duration;

use nodeling_model::node::Node;
use nodeling_model::pod::{MIRROR_ANNOTATION, Pod};
use serde_json::value::RawValue;
use serde_json::{Value, json};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq)]
pub enum MirrorWrite {
    Create { namespace: String, name: String, pod: Value },
    Delete { namespace: String, name: String, uid: String },
}

/// A mirror pod as it was last watched.
pub struct Mirror {
    pub pod: Pod,
    pub deletion: Attempts,
}

impl Mirror {
    pub fn is_named(&self, namespace: &str, name: &str) -> bool {
        self.pod.metadata.namespace == namespace && self.pod.metadata.name == name
    }

    /// Whether it stands for that version of the static pod, and is not being deleted.
    pub fn is_current_for(&self, uid: &str) -> bool {
        self.pod.metadata.annotations.get(MIRROR_ANNOTATION).is_some_and(|of| of == uid) && !self.pod.is_terminating()
    }
}

/// Spaces out a request that is repeated until the watch shows its effect, so its response need not be waited for.
#[derive(Default)]
pub struct Attempts {
    /// The steady time from which the next may be made.
    pub due: Duration,
    pause: Duration,
}

impl Attempts {
    /// False if it is too soon.
    pub fn begin(&mut self, now: Duration) -> bool {
        if now < self.due {
            return false;
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.due = now + self.pause;
        true
    }
}

/// With the annotation and the owner without which the NodeRestriction admission plugin lets no node create a pod.
pub fn mirror_of(manifest: &RawValue, uid: &str, node: &Node) -> Value {
    let mut pod: Value = serde_json::from_str(manifest.get()).unwrap_or_default();
    let metadata = &mut pod["metadata"];
    metadata["uid"] = Value::Null;
    metadata["annotations"][MIRROR_ANNOTATION] = uid.into();
    metadata["ownerReferences"] = json!([
        {"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.metadata.uid, "controller": true},
    ]);
    pod
}
