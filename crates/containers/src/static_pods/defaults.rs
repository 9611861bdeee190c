//! What the API server fills in, which a pod from a file has never been through, and the kubelet's toleration.

use serde_json::{Value, json};

use crate::images::Reference;

pub const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];
pub const PROBES: [&str; 3] = ["startupProbe", "livenessProbe", "readinessProbe"];
pub const HOOKS: [&str; 2] = ["/lifecycle/postStart", "/lifecycle/preStop"];

/// The spec has a pod's types. Requests at the level of the pod are left to `Pod::apply_defaults`.
pub fn apply(spec: &mut Value) {
    fill(spec, "dnsPolicy", "ClusterFirst");
    fill(spec, "restartPolicy", "Always");
    fill(spec, "schedulerName", "default-scheduler");
    fill(spec, "securityContext", json!({}));
    fill(spec, "enableServiceLinks", true);
    fill(spec, "terminationGracePeriodSeconds", 30);
    if spec["terminationGracePeriodSeconds"].as_i64() < Some(0) {
        spec["terminationGracePeriodSeconds"] = 1.into();
    }
    let host_network = spec["hostNetwork"] == true;
    for list in CONTAINER_LISTS {
        each(spec, &format!("/{list}")).for_each(|it| container(it, host_network));
    }
    each(spec, "/volumes").for_each(volume);

    // So that the mirror pod is not evicted from a node in trouble.
    let toleration = json!({"operator": "Exists", "effect": "NoExecute"});
    let is_like_it = |other: &Value| {
        let is_unset = |key: &str| other[key].is_null() || other[key] == "";
        other["operator"] == "Exists" && other["effect"] == "NoExecute" && is_unset("key") && is_unset("value")
    };
    let mut tolerations: Vec<_> = each(spec, "/tolerations").map(Value::take).collect();
    match tolerations.iter().position(is_like_it) {
        Some(index) => tolerations[index] = toleration,
        None => tolerations.push(toleration),
    }
    spec["tolerations"] = tolerations.into();
}

fn container(container: &mut Value, host_network: bool) {
    let policy = pull_policy(&container["image"]);
    fill(container, "imagePullPolicy", policy);
    fill(container, "terminationMessagePath", "/dev/termination-log");
    fill(container, "terminationMessagePolicy", "File");
    for port in each(container, "/ports") {
        fill(port, "protocol", "TCP");
        if host_network {
            let number = port["containerPort"].as_i64().unwrap_or_default();
            fill_number(port, "hostPort", number);
        }
    }
    for (name, limit) in container["resources"]["limits"].as_object().cloned().unwrap_or_default() {
        fill(&mut container["resources"]["requests"], &name, limit);
    }
    each(container, "/env").for_each(|variable| fill_at(variable, "/valueFrom/fieldRef", "apiVersion", "v1"));
    for name in PROBES {
        let Some(probe) = container.get_mut(name) else { continue };
        let numbers = [("timeoutSeconds", 1), ("periodSeconds", 10), ("successThreshold", 1), ("failureThreshold", 3)];
        numbers.into_iter().for_each(|(key, number)| fill_number(probe, key, number));
        handler(probe);
        fill_at(probe, "/grpc", "service", "");
    }
    for hook in HOOKS {
        container.pointer_mut(hook).into_iter().for_each(handler);
    }
}

fn handler(handler: &mut Value) {
    fill_at(handler, "/httpGet", "path", "/");
    fill_at(handler, "/httpGet", "scheme", "HTTP");
}

fn volume(volume: &mut Value) {
    if volume.as_object().is_some_and(|fields| fields.keys().all(|key| key == "name")) {
        volume["emptyDir"] = json!({});
    }
    fill_at(volume, "/hostPath", "type", "");
    fill_at(volume, "/downwardAPI", "defaultMode", 0o644);
    fill_at(volume, "/projected", "defaultMode", 0o644);
    let policy = pull_policy(&volume["image"]["reference"]);
    fill_at(volume, "/image", "pullPolicy", policy);
    let fill_items = |source: &mut Value| {
        each(source, "/downwardAPI/items").for_each(|item| fill_at(item, "/fieldRef", "apiVersion", "v1"));
    };
    fill_items(volume);
    each(volume, "/projected/sources").for_each(fill_items);
}

fn pull_policy(image: &Value) -> &'static str {
    let image = Reference::parse(image.as_str().unwrap_or_default()).map(|parsed| parsed.image).unwrap_or_default();
    if image.split('@').next().is_some_and(|name| name.ends_with(":latest")) { "Always" } else { "IfNotPresent" }
}

fn each<'a>(object: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

/// As in Go, empty text counts as unset.
fn fill(object: &mut Value, key: &str, value: impl Into<Value>) {
    if object[key].is_null() || object[key] == "" {
        object[key] = value.into();
    }
}

/// For a field in which zero counts as unset.
fn fill_number(object: &mut Value, key: &str, number: i64) {
    if object[key].is_null() || object[key] == 0 {
        object[key] = number.into();
    }
}

/// Does nothing unless there is an object at `path`.
fn fill_at(object: &mut Value, path: &str, key: &str, value: impl Into<Value>) {
    if let Some(inner) = object.pointer_mut(path) {
        fill(inner, key, value);
    }
}
