//! One saved object, and reading a dump of them.

use nodeling_agent::document::Document;
use nodeling_agent::error::{Error, Result};
use nodeling_model::text::{printable, quoted};
use serde_json::{Value, json};

/// The built-in kinds that take a namespace, among those that are looked at before there is an API server to ask.
const NAMESPACED: [&str; 8] = [
    "Pod",
    "ReplicaSet",
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "ReplicationController",
    "PersistentVolumeClaim",
];

/// Its `apiVersion`, `kind` and `metadata.name` are text.
pub struct Object(pub Value);

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Keeps the entries of the map at this JSON pointer whose keys pass, if there is such a map.
pub fn retain(value: &mut Value, pointer: &str, keep: impl Fn(&str) -> bool) {
    value
        .pointer_mut(pointer)
        .and_then(Value::as_object_mut)
        .into_iter()
        .for_each(|map| map.retain(|key, _| keep(key)));
}

pub fn remove(value: &mut Value, pointer: &str, keys: &[&str]) {
    retain(value, pointer, |key| !keys.contains(&key));
}

/// Makes the maps on the way, in place of anything else that is there.
pub fn set(value: &mut Value, keys: &[&str], new: impl Into<Value>) {
    let place = keys.iter().fold(value, |outer, key| {
        if !outer.is_object() {
            *outer = json!({});
        }
        &mut outer[*key]
    });
    *place = new.into();
}

fn group_of(api_version: &Value) -> &str {
    text(api_version).split_once('/').map_or("", |(group, _)| group)
}

impl Key {
    pub fn core(kind: &str, namespace: &str, name: &str) -> Self {
        Self { group: String::new(), kind: kind.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of_owner(reference: &Value, namespace: &str) -> Self {
        let group = group_of(&reference["apiVersion"]).to_owned();
        Self { group, ..Self::core(text(&reference["kind"]), namespace, text(&reference["name"])) }
    }
}

impl Object {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}))
    }

    /// Empty for an operator's kind, which may have the name of a built-in one.
    pub fn built_in_kind(&self) -> &str {
        let group = group_of(&self.0["apiVersion"]);
        if !group.contains('.') || group.ends_with(".k8s.io") { text(&self.0["kind"]) } else { "" }
    }

    pub fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    pub fn namespace(&self) -> &str {
        text(&self.0["metadata"]["namespace"])
    }

    pub fn key(&self) -> Key {
        Key {
            group: group_of(&self.0["apiVersion"]).to_owned(),
            ..Key::core(text(&self.0["kind"]), self.namespace(), self.name())
        }
    }

    pub fn owners(&self) -> impl Iterator<Item = &Value> {
        items(&self.0["metadata"]["ownerReferences"])
    }

    pub fn is_finished_pod(&self) -> bool {
        ["Succeeded", "Failed"].contains(&text(&self.0["status"]["phase"]))
    }

    pub fn condition(&self, kind: &str) -> Option<&str> {
        items(&self.0["status"]["conditions"]).find(|it| it["type"] == kind).map(|it| text(&it["status"]))
    }

    pub fn error(&self, file: &str, why: impl std::fmt::Display) -> Error {
        let name = [self.namespace(), self.name()].join("/");
        Error::input(format!(
            "{file}: {} {}: {why}",
            printable(text(&self.0["kind"])),
            quoted(name.trim_start_matches('/'))
        ))
    }
}

pub fn read(document: &Document) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for value in document.documents::<Value>()? {
        flatten(value, [Value::Null, Value::Null], &mut objects).map_err(|why| {
            let fix = "save the dump with kubectl get nodes,pods -A -o yaml";
            Error::input(format!("{}: object number {} {why}; {fix}", document.name(), objects.len() + 1))
        })?;
    }
    Ok(objects)
}

/// The items of a typed list, such as a PodList, leave their version and kind to the list.
fn flatten(mut value: Value, implied: [Value; 2], objects: &mut Vec<Object>) -> Result<(), String> {
    let Some(fields) = value.as_object_mut() else {
        let Value::Array(list) = value else { return Err("is not a Kubernetes object".to_owned()) };
        return list.into_iter().try_for_each(|item| flatten(item, implied.clone(), objects));
    };
    for (key, implied) in ["apiVersion", "kind"].into_iter().zip(implied) {
        if text(fields.entry(key).or_insert(implied)).is_empty() {
            return Err(format!("has no {key}"));
        }
    }
    if let (Some(kind), Some(_)) = (text(&value["kind"]).strip_suffix("List"), value.get("items")) {
        let implied = [value["apiVersion"].clone(), kind.into()];
        return if value["items"].is_null() { Ok(()) } else { flatten(value["items"].take(), implied, objects) };
    }
    let mut object = Object(value);
    if object.name().is_empty() {
        return Err(format!("is a {} with no name", quoted(text(&object.0["kind"]))));
    }
    if object.namespace().is_empty() && NAMESPACED.contains(&object.built_in_kind()) {
        object.0["metadata"]["namespace"] = "default".into();
    }
    for pointer in ["/metadata/labels", "/metadata/annotations"] {
        let values =
            object.0.pointer_mut(pointer).and_then(Value::as_object_mut).into_iter().flat_map(|map| map.values_mut());
        values
            .filter(|value| value.is_number() || value.is_boolean())
            .for_each(|value| *value = value.to_string().into());
    }
    objects.push(object);
    Ok(())
}
