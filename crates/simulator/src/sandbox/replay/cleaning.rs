//! Turns a saved object into one to create: without the old cluster's identity, addresses or secrets, and in a state that
//! its controller will leave alone.

use std::collections::HashSet;

use ipnet::Ipv4Subnets;
use nodeling_agent::fleet_file::POOL_LABEL;
use nodeling_model::names::{HOSTNAME_LABEL, SANDBOX_PROVISIONER};
use nodeling_model::pod::ANNOTATION_PREFIX;
use serde_json::{Value, json};

use super::object::{Object, items, remove, retain, set, text};
use crate::sandbox::component::POD_RANGE;
use crate::sandbox::volumes::PROVISIONED_BY_ANNOTATION;

/// The sandbox's fleet adopts the Nodes that have it.
pub const REPLAYED_LABEL: &str = "nodeling/replayed";
/// The control plane adds these back for as long as they hold.
const CONDITION_TAINTS: [&str; 6] =
    ["not-ready", "unreachable", "memory-pressure", "disk-pressure", "pid-pressure", "network-unavailable"];
const FAULTS: [(&str, &str); 4] = [
    ("MemoryPressure", "memory-pressure"),
    ("DiskPressure", "disk-pressure"),
    ("PIDPressure", "pid-pressure"),
    ("NetworkUnavailable", "network-unavailable"),
];
const FOR_GOOD: &str = "87600h";

pub struct Cleaner {
    addresses: HashSet<String>,
    volumes: HashSet<String>,
    pod_ranges: Ipv4Subnets,
}

pub fn is_ready_node(node: &Object) -> bool {
    node.condition("Ready").is_none_or(|status| status == "True")
}

impl Cleaner {
    pub fn new(objects: &[Object]) -> Self {
        let addresses = objects.iter().map(|object| &object.0["status"]).flat_map(|status| {
            let of_node =
                items(&status["addresses"]).filter(|it| text(&it["type"]).ends_with("IP")).map(|it| &it["address"]);
            let listed = items(&status["podIPs"]).chain(items(&status["loadBalancer"]["ingress"])).map(|it| &it["ip"]);
            of_node.chain(listed).chain([&status["podIP"]]).filter_map(Value::as_str).map(str::to_owned)
        });
        let volumes =
            objects.iter().filter(|it| it.built_in_kind() == "PersistentVolume").map(|it| it.name().to_owned());
        let pod_ranges = Ipv4Subnets::new(POD_RANGE.network(), POD_RANGE.broadcast(), 24);
        Self { addresses: addresses.collect(), volumes: volumes.collect(), pod_ranges }
    }

    /// What is left in `status` is to be written too.
    pub fn clean(&mut self, object: &mut Object) {
        let status = match object.built_in_kind() {
            "Node" => Some(self.node(object)),
            "Pod" => pod(object),
            "Job" => Some(job(object)),
            "PersistentVolume" => Some(volume(&mut object.0)),
            "PersistentVolumeClaim" => self.claim(&mut object.0),
            _ => {
                Self::other(object);
                None
            }
        };
        let value = &mut object.0;
        remove(value, "", &["status"]);
        status.into_iter().for_each(|status| value["status"] = status);
        let kept = ["name", "generateName", "namespace", "labels", "annotations", "ownerReferences"];
        retain(value, "/metadata", |key| kept.contains(&key));
        if let Some(annotations) = value.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            // kubectl's holds the whole object again, a Secret's data included.
            annotations.retain(|key, it| !key.ends_with("/last-applied-configuration") && !self.has_address(text(it)));
        }
    }

    fn has_address(&self, text: &str) -> bool {
        let words = text.split(|it: char| !it.is_ascii_hexdigit() && it != '.' && it != ':');
        words
            .flat_map(|word| word.split(':').chain([word]))
            .any(|word| !word.is_empty() && self.addresses.contains(word))
    }

    fn node(&mut self, node: &mut Object) -> Value {
        let faults = FAULTS.iter().filter(|(kind, _)| node.condition(kind) == Some("True")).map(|(_, fault)| *fault);
        let faults = faults.chain((!is_ready_node(node)).then_some("not-ready")).collect::<Vec<_>>().join(",");
        let hostname = node.0["metadata"]["labels"][HOSTNAME_LABEL].as_str().unwrap_or(node.name()).to_owned();
        let node = &mut node.0;
        retain(node, "/metadata/annotations", |key| !key.starts_with(ANNOTATION_PREFIX));
        if !faults.is_empty() {
            set(node, &["metadata", "annotations", "nodeling/fault"], faults);
        }
        remove(node, "/metadata/labels", &[POOL_LABEL]);
        set(node, &["metadata", "labels", HOSTNAME_LABEL], hostname);
        set(node, &["metadata", "labels", REPLAYED_LABEL], "true");
        let is_lasting = |taint: &&Value| {
            text(&taint["key"]).strip_prefix("node.kubernetes.io/").is_none_or(|it| !CONDITION_TAINTS.contains(&it))
        };
        let (spec, status) = (&node["spec"], &node["status"]);
        let (taints, range) =
            (items(&spec["taints"]).filter(is_lasting).cloned().collect::<Value>(), self.pod_ranges.next());
        let status = json!({"capacity": status["capacity"], "allocatable": status["allocatable"], "nodeInfo": status["nodeInfo"]});
        node["spec"] = json!({
            "taints": taints, "unschedulable": spec["unschedulable"], "providerID": spec["providerID"],
            "podCIDR": range.map(|range| range.to_string()),
        });
        status
    }

    /// One whose volume is not in the dump is provisioned again.
    fn claim(&self, claim: &mut Value) -> Option<Value> {
        if self.volumes.contains(text(&claim["spec"]["volumeName"])) {
            retain(claim, "/status", |key| ["phase", "accessModes", "capacity"].contains(&key));
            return claim.get("status").cloned();
        }
        retain(claim, "/metadata/annotations", |key| !key.starts_with("pv.kubernetes.io/"));
        remove(claim, "/spec", &["volumeName"]);
        None
    }

    fn other(object: &mut Object) {
        let (kind, value) = (object.built_in_kind().to_owned(), &mut object.0);
        match kind.as_str() {
            // Their pods' revision hashes differ from one release to another, and would start a rollout.
            "DaemonSet" | "StatefulSet" => set(value, &["spec", "updateStrategy"], json!({"type": "OnDelete"})),
            "CronJob" => {
                set(value, &["spec", "suspend"], true);
                for limit in ["successfulJobsHistoryLimit", "failedJobsHistoryLimit"] {
                    set(value, &["spec", limit], i32::MAX);
                }
            }
            "Secret" => {
                let keys =
                    ["data", "stringData"].iter().filter_map(|field| value[field].as_object()).flat_map(|it| it.keys());
                let data: Value = keys.map(|key| (key.clone(), "")).collect();
                retain(value, "", |key| ["apiVersion", "kind", "metadata"].contains(&key));
                remove(value, "/metadata", &["annotations"]);
                value["data"] = data;
            }
            "ServiceAccount" => remove(value, "", &["secrets"]),
            "CustomResourceDefinition" => remove(value, "/spec", &["conversion"]),
            "Service" => service(value),
            _ => {}
        }
    }
}

/// One that had not finished stays as it was: running, unready or Pending.
fn pod(pod: &mut Object) -> Option<Value> {
    remove(&mut pod.0, "/spec", &["ephemeralContainers"]);
    let status = &pod.0["status"];
    if pod.is_finished_pod() {
        let container = |it: &Value| json!({"name": it["name"], "image": it["image"], "restartCount": it["restartCount"], "state": it["state"]});
        let containers: Value = items(&status["containerStatuses"]).map(container).collect();
        return Some(json!({"phase": status["phase"], "reason": status["reason"], "containerStatuses": containers}));
    }
    if text(&pod.0["spec"]["nodeName"]).is_empty() {
        return None;
    }
    let has_its_own = |name: &str| pod.0["metadata"]["annotations"].get(format!("{ANNOTATION_PREFIX}{name}")).is_some();
    let is_meant_to_exit = pod.0["spec"]["restartPolicy"].as_str().is_some_and(|policy| policy != "Always");
    let lacks_image =
        items(&status["containerStatuses"]).any(|it| text(&it["state"]["waiting"]["reason"]).contains("ImagePull"));
    let behaviour = [
        Some(("skip-admission", "true")),
        (is_meant_to_exit && !has_its_own("run-time")).then_some(("run-time", "forever")),
        (status["phase"] == "Pending").then_some(if lacks_image {
            ("pull-error", "true")
        } else {
            ("start-delay", FOR_GOOD)
        }),
        (status["phase"] != "Pending" && pod.condition("ContainersReady").or(pod.condition("Ready")) == Some("False"))
            .then_some(("ready", "false")),
    ];
    let is_gate = |it: &&Value| items(&pod.0["spec"]["readinessGates"]).any(|gate| gate["conditionType"] == it["type"]);
    let gates: Vec<Value> = items(&status["conditions"]).filter(is_gate).cloned().collect();
    for (name, value) in behaviour.into_iter().flatten() {
        set(&mut pod.0, &["metadata", "annotations", &format!("{ANNOTATION_PREFIX}{name}")], value);
    }
    (!gates.is_empty()).then(|| json!({"conditions": gates}))
}

/// Its selector holds its old UID, and without its status it would run again.
fn job(job: &mut Object) -> Value {
    let mut status = job.0["status"].clone();
    let ends = [("Complete", "SuccessCriteriaMet"), ("Failed", "FailureTarget")];
    if let Some((_, interim)) = ends.into_iter().find(|(end, _)| job.condition(end) == Some("True")) {
        // Later releases refuse a final condition without the one that leads to it.
        if let (None, Some(conditions)) = (job.condition(interim), status["conditions"].as_array_mut()) {
            conditions.insert(0, json!({"type": interim, "status": "True"}));
        }
        remove(&mut status, "", &["uncountedTerminatedPods", "active", "ready", "terminating"]);
    } else {
        retain(&mut status, "", |key| ["succeeded", "failed", "completedIndexes", "failedIndexes"].contains(&key));
    }
    remove(&mut job.0, "/spec", &["ttlSecondsAfterFinished"]);
    if !job.0["spec"]["selector"].is_null() {
        job.0["spec"]["manualSelector"] = true.into();
    }
    status
}

fn service(service: &mut Value) {
    let is_headless = service["spec"]["clusterIP"] == "None";
    let own = [
        "clusterIP",
        "clusterIPs",
        "ipFamilies",
        "ipFamilyPolicy",
        "externalIPs",
        "loadBalancerIP",
        "healthCheckNodePort",
    ];
    remove(service, "/spec", &own);
    if is_headless {
        service["spec"]["clusterIP"] = "None".into();
    }
    if let Some(name) = service.pointer_mut("/spec/externalName") {
        *name = "replaced.invalid".into();
    }
    let ports = service.pointer_mut("/spec/ports").and_then(Value::as_array_mut);
    ports.into_iter().flatten().for_each(|port| remove(port, "", &["nodePort"]));
}

/// A CSI volume keeps its driver, by which the scheduler counts it against a node's limit.
fn volume(volume: &mut Value) -> Value {
    let is_dynamic = !volume["metadata"]["annotations"][PROVISIONED_BY_ANNOTATION].is_null();
    let (driver, name) = (volume["spec"]["csi"]["driver"].clone(), volume["metadata"]["name"].clone());
    let kept = [
        "accessModes",
        "capacity",
        "claimRef",
        "nodeAffinity",
        "persistentVolumeReclaimPolicy",
        "storageClassName",
        "volumeMode",
    ];
    retain(volume, "/spec", |key| kept.contains(&key));
    remove(volume, "/spec/claimRef", &["uid", "resourceVersion"]);
    retain(volume, "/metadata/annotations", |key| !key.starts_with("pv.kubernetes.io/"));
    if is_dynamic {
        set(volume, &["metadata", "annotations", PROVISIONED_BY_ANNOTATION], SANDBOX_PROVISIONER);
    }
    match driver {
        Value::Null => set(volume, &["spec", "hostPath", "path"], "/nonexistent"),
        driver => set(volume, &["spec", "csi"], json!({"driver": driver, "volumeHandle": name})),
    }
    json!({"phase": volume["status"]["phase"]})
}
