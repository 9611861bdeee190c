//! The objects that a dump's pods need, and that it lacks.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::object::{Key, Object, items, text};

pub fn missing(objects: &[Object]) -> Vec<Object> {
    let mut present: HashSet<Key> = objects.iter().map(Object::key).collect();
    let mut made = Vec::new();
    let mut need = |mut object: Object, fields: Value| {
        let is_built_in = match object.built_in_kind() {
            "Namespace" => ["default", "kube-node-lease", "kube-public", "kube-system"].contains(&object.name()),
            "ServiceAccount" => object.name() == "default",
            "PriorityClass" => object.name().starts_with("system-"),
            _ => false,
        };
        if !object.name().is_empty() && !is_built_in && present.insert(object.key()) {
            fields.as_object().into_iter().flatten().for_each(|(key, value)| object.0[key] = value.clone());
            made.push(object);
        }
    };
    for object in objects {
        need(Object::new("v1", "Namespace", "", object.namespace()), Value::Null);
        let places = ["/spec/jobTemplate/spec/template/spec", "/spec/template/spec", "/spec"];
        let mut specs = places.iter().filter_map(|place| object.0.pointer(place));
        let Some(spec) = specs.find(|spec| spec["containers"].is_array()) else { continue };
        let name = |field: &str| text(&spec[field]);
        need(Object::new("v1", "ServiceAccount", object.namespace(), name("serviceAccountName")), Value::Null);
        // Only a pod tells a class's value and overhead.
        if object.built_in_kind() == "Pod" {
            let priority =
                json!({"value": spec["priority"].as_i64().unwrap_or(0), "preemptionPolicy": spec["preemptionPolicy"]});
            need(Object::new("scheduling.k8s.io/v1", "PriorityClass", "", name("priorityClassName")), priority);
            let overhead = spec.get("overhead").map(|overhead| json!({"podFixed": overhead}));
            let runtime = json!({"handler": "simulated", "overhead": overhead});
            need(Object::new("node.k8s.io/v1", "RuntimeClass", "", name("runtimeClassName")), runtime);
        }
    }
    made
}

/// How many claims of running pods are not in the dump, or lack their volume there.
pub fn incomplete_claims(objects: &[Object]) -> usize {
    let of_kind = |kind| objects.iter().filter(move |object| object.built_in_kind() == kind);
    let volumes: HashSet<&str> = of_kind("PersistentVolume").map(Object::name).collect();
    let is_whole = |claim: &&Object| claim.0["spec"]["volumeName"].as_str().is_none_or(|name| volumes.contains(name));
    let whole: HashSet<_> =
        of_kind("PersistentVolumeClaim").filter(is_whole).map(|it| (it.namespace(), it.name())).collect();
    let used = of_kind("Pod").filter(|pod| !pod.is_finished_pod()).flat_map(|pod| {
        items(&pod.0["spec"]["volumes"])
            .filter_map(|it| Some((pod.namespace(), it["persistentVolumeClaim"]["claimName"].as_str()?)))
    });
    used.filter(|claim| !whole.contains(claim)).collect::<HashSet<_>>().len()
}
