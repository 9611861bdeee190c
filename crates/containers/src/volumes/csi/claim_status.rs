//! What a claim's status says about its expansion, and the patches that move it on.

use jiff::Timestamp;
use nodeling_model::quantity::Quantity;
use serde::Deserialize;
use serde_json::{Value, json};

const NOT_REQUIRED_ANNOTATION: &str = "volume.kubernetes.io/node-expansion-not-required";
const ERROR_CONDITION: &str = "NodeResizeError";
const RESIZE_CONDITIONS: [&str; 4] = ["Resizing", "FileSystemResizePending", "ControllerResizeError", ERROR_CONDITION];

/// A PersistentVolumeClaim.
pub struct ClaimStatus(pub Value);

#[derive(Debug, PartialEq, Eq)]
pub enum Plan {
    /// It is the resizer's turn.
    Wait,
    /// The volume has this size already.
    Skip(Quantity),
    Expand(Quantity),
}

/// Of a list of resources. Zero if it has none.
pub fn storage(resources: &Value) -> Quantity {
    Quantity::deserialize(&resources["storage"]).unwrap_or_default()
}

impl ClaimStatus {
    pub fn capacity(&self) -> Quantity {
        storage(&self.0["status"]["capacity"])
    }

    pub fn request(&self) -> Quantity {
        storage(&self.0["spec"]["resources"]["requests"])
    }

    fn step(&self) -> Option<&str> {
        self.0["status"]["allocatedResourceStatuses"]["storage"].as_str()
    }

    /// Older resizers do not record an expansion's steps, and the node then records none either.
    pub fn records_steps(&self) -> bool {
        self.step().is_some() || self.0["status"]["allocatedResources"].is_object()
    }

    /// For a volume that is smaller on this node than its PersistentVolume's `capacity`.
    pub fn plan(&self, capacity: Quantity) -> Plan {
        if !self.records_steps() {
            return Plan::Expand(capacity);
        }
        let size = storage(&self.0["status"]["allocatedResources"]);
        // The first node to finish updates the claim, and each of the others must still expand its own mount.
        let is_for_each_node = self.0["metadata"]["annotations"][NOT_REQUIRED_ANNOTATION].is_null()
            && items(&self.0["spec"]["accessModes"]).any(|mode| mode == "ReadWriteMany");
        match self.step() {
            Some("NodeResizePending" | "NodeResizeInProgress") => Plan::Expand(size),
            None if self.has(size) && is_for_each_node => Plan::Expand(size),
            None if self.has(size) => Plan::Skip(size),
            _ => Plan::Wait,
        }
    }

    /// Whether it shows a finished expansion to this size.
    pub fn has(&self, size: Quantity) -> bool {
        self.capacity() >= size && self.step().is_none()
    }

    fn conditions(&self) -> impl Iterator<Item = &str> {
        items(&self.0["status"]["conditions"]).filter_map(|condition| condition["type"].as_str())
    }

    /// It fails if the resizer has changed the claim since it was read.
    fn guarded(&self, status: Value) -> Value {
        json!({"metadata": {"resourceVersion": self.0["metadata"]["resourceVersion"]}, "status": status})
    }

    pub fn in_progress(&self) -> Value {
        self.guarded(json!({"allocatedResourceStatuses": {"storage": "NodeResizeInProgress"}}))
    }

    pub fn finished(&self, size: Quantity) -> Value {
        let mut status = json!({"capacity": {"storage": size}});
        if self.step().is_some() {
            status["allocatedResourceStatuses"] = json!({"storage": null});
        }
        let ended = self.conditions().filter(|kind| RESIZE_CONDITIONS.contains(kind));
        let ended: Vec<Value> = ended.map(|kind| json!({"type": kind, "$patch": "delete"})).collect();
        if !ended.is_empty() {
            status["conditions"] = ended.into();
        }
        self.guarded(status)
    }

    /// The condition keeps its first message.
    pub fn failed(&self, why: &str, is_infeasible: bool, now: Timestamp) -> Value {
        let mut status = json!({});
        if is_infeasible {
            status["allocatedResourceStatuses"] = json!({"storage": "NodeResizeInfeasible"});
        }
        if !self.conditions().any(|kind| kind == ERROR_CONDITION) {
            status["conditions"] = json!([{
                "type": ERROR_CONDITION,
                "status": "True",
                "lastTransitionTime": format!("{now:.0}"),
                "message": format!("failed to expand pvc with {why}"),
            }]);
        }
        json!({"status": status})
    }
}

fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(mode: &str, status: &str) -> ClaimStatus {
        let text =
            format!("{{metadata: {{resourceVersion: '7'}}, spec: {{accessModes: [{mode}]}}, status: {{{status}}}}}");
        ClaimStatus(serde_saphyr::from_str(&text).unwrap())
    }

    #[test]
    fn the_node_expands_when_it_is_its_turn_and_to_what_the_resizer_allocated() {
        let [two, three] = [2, 3].map(Quantity::count);
        let at = |step| format!("allocatedResources: {{storage: '2'}}, allocatedResourceStatuses: {{storage: {step}}}");
        let done = "allocatedResources: {storage: '2'}, capacity: {storage: '2'}";
        let cases = [
            ("ReadWriteOnce", "capacity: {storage: '1'}", Plan::Expand(three)),
            ("ReadWriteOnce", &at("NodeResizePending"), Plan::Expand(two)),
            ("ReadWriteOnce", &at("NodeResizeInProgress"), Plan::Expand(two)),
            ("ReadWriteOnce", &at("ControllerResizeInProgress"), Plan::Wait),
            ("ReadWriteOnce", &at("NodeResizeInfeasible"), Plan::Wait),
            ("ReadWriteOnce", done, Plan::Skip(two)),
            ("ReadWriteMany", done, Plan::Expand(two)),
        ];
        for (mode, status, expected) in cases {
            assert_eq!(claim(mode, status).plan(three), expected, "{mode} {status}");
        }
    }

    #[test]
    fn finishing_removes_only_the_conditions_of_a_resize() {
        let claim = claim("ReadWriteOnce", "conditions: [{type: ModifyingVolume}, {type: NodeResizeError}]");
        let status =
            json!({"capacity": {"storage": "2"}, "conditions": [{"type": "NodeResizeError", "$patch": "delete"}]});
        assert_eq!(claim.finished(Quantity::count(2)), json!({"metadata": {"resourceVersion": "7"}, "status": status}));
        assert_eq!(claim.failed("again", false, Timestamp::UNIX_EPOCH), json!({"status": {}}));
    }
}
