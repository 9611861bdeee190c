//! Stand-ins for the controllers of pods that a dump lacks, so that those pods are not collected, and are replaced when drained.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use nodeling_model::digest::number_of;
use nodeling_model::names::HOSTNAME_LABEL;
use serde_json::{Value, json};

use super::object::{Key, Object, items, remove, retain, set, text};

/// Selects a stand-in's pods and no others, whatever labels they share.
const OWNER_LABEL: &str = "nodeling/owner";
const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";
/// A controller gives these to each pod itself.
const PER_POD_LABELS: [&str; 6] = [
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-completion-index",
    "controller-revision-hash",
    "pod-template-generation",
    "statefulset.kubernetes.io/pod-name",
];
const KINDS: [(&str, &str); 5] = [
    ("apps", "ReplicaSet"),
    ("apps", "StatefulSet"),
    ("apps", "DaemonSet"),
    ("batch", "Job"),
    ("", "ReplicationController"),
];

pub fn stand_ins(objects: &mut [Object]) -> Vec<Object> {
    let present: HashMap<Key, usize> =
        objects.iter().enumerate().map(|(index, object)| (object.key(), index)).collect();
    let mut orphans: BTreeMap<Key, Vec<usize>> = BTreeMap::new();
    for (index, pod) in
        objects.iter().enumerate().filter(|(_, it)| it.built_in_kind() == "Pod" && !it.is_finished_pod())
    {
        let controller =
            pod.owners().find(|owner| owner["controller"] == true).map(|it| Key::of_owner(it, pod.namespace()));
        if let Some(key) =
            controller.filter(|key| KINDS.contains(&(&key.group, &key.kind)) && !present.contains_key(key))
        {
            orphans.entry(key).or_default().push(index);
        }
    }
    let nodes = objects.iter().filter(|object| object.built_in_kind() == "Node");
    let hostname =
        |node: &Object| node.0["metadata"]["labels"][HOSTNAME_LABEL].as_str().unwrap_or(node.name()).to_owned();
    let hostnames: HashMap<String, String> = nodes.map(|node| (node.name().to_owned(), hostname(node))).collect();
    let stand_in = |(key, indexes): (Key, Vec<usize>)| {
        let api_version = format!("{}/v1", key.group);
        let mut owner = Object::new(api_version.trim_start_matches('/'), &key.kind, &key.namespace, &key.name);
        let hash = text(&objects[indexes[0]].0["metadata"]["labels"][TEMPLATE_HASH_LABEL]).to_owned();
        let parent = key.name.strip_suffix(&format!("-{hash}")).filter(|_| key.kind == "ReplicaSet");
        let parent = parent.map(|name| Key { kind: "Deployment".to_owned(), name: name.to_owned(), ..key.clone() });
        if let Some(deployment) = parent.and_then(|parent| present.get(&parent)) {
            of_deployment(&mut owner, &objects[*deployment], &hash, indexes.len());
            return owner;
        }
        let mark = format!("{:08x}", number_of(&format!("{} {}", key.kind, key.name)));
        indexes
            .iter()
            .for_each(|index| set(&mut objects[*index].0, &["metadata", "labels", OWNER_LABEL], mark.clone()));
        let pods: Vec<&Object> = indexes.iter().map(|index| &objects[*index]).collect();
        owner.0["spec"] = spec(&key, &pods, json!({OWNER_LABEL: mark}), &hostnames);
        owner
    };
    orphans.into_iter().map(stand_in).collect()
}

/// With the Deployment's own template, which would otherwise roll out a second set.
fn of_deployment(set_of_pods: &mut Object, deployment: &Object, hash: &str, replicas: usize) {
    let (spec, set_of_pods) = (&deployment.0["spec"], &mut set_of_pods.0);
    set_of_pods["spec"] = json!({"replicas": replicas, "selector": spec["selector"], "template": spec["template"]});
    set(set_of_pods, &["spec", "selector", "matchLabels", TEMPLATE_HASH_LABEL], hash);
    set(set_of_pods, &["spec", "template", "metadata", "labels", TEMPLATE_HASH_LABEL], hash);
    set_of_pods["metadata"]["labels"] = set_of_pods["spec"]["template"]["metadata"]["labels"].clone();
    set_of_pods["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment.name(), "controller": true}]);
}

fn spec(key: &Key, pods: &[&Object], labels: Value, hostnames: &HashMap<String, String>) -> Value {
    let (first, count) = (&pods[0].0, pods.len());
    let mut template = json!({"metadata": {"labels": first["metadata"]["labels"]}, "spec": first["spec"]});
    let is_shared =
        |key: &str| pods.iter().all(|pod| pod.0["metadata"]["labels"][key] == first["metadata"]["labels"][key]);
    retain(&mut template, "/metadata/labels", |key| is_shared(key) && !PER_POD_LABELS.contains(&key));
    let by_others = [
        "nodeName",
        "hostname",
        "ephemeralContainers",
        "activeDeadlineSeconds",
        "priority",
        "preemptionPolicy",
        "overhead",
    ];
    remove(&mut template, "/spec", &by_others);
    let mut spec = match key.kind.as_str() {
        "ReplicationController" => return json!({"replicas": count, "selector": labels, "template": template}),
        "Job" => {
            set(&mut template, &["metadata", "annotations", "nodeling/run-time"], "forever");
            json!({"parallelism": count, "completions": count, "manualSelector": true})
        }
        "StatefulSet" => of_stateful_set(pods),
        "DaemonSet" => {
            // Each pod's own affinity names only its node, so the DaemonSet's is lost.
            remove(&mut template, "/spec/affinity", &["nodeAffinity"]);
            let hosts: BTreeSet<_> =
                pods.iter().filter_map(|pod| hostnames.get(text(&pod.0["spec"]["nodeName"]))).collect();
            if hosts.len() < hostnames.len() {
                let operator = if hosts.is_empty() { "DoesNotExist" } else { "In" };
                let term =
                    json!({"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": operator, "values": hosts}]});
                let required = ["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"];
                set(&mut template, &required, json!({"nodeSelectorTerms": [term]}));
            }
            json!({})
        }
        _ => json!({"replicas": count}),
    };
    (spec["selector"], spec["template"]) = (json!({"matchLabels": labels}), template);
    spec
}

/// A claim template only has to lead to the claims that exist.
fn of_stateful_set(pods: &[&Object]) -> Value {
    let ordinals = || pods.iter().filter_map(|pod| pod.name().rsplit('-').next()?.parse::<u32>().ok());
    let (start, last, first) = (ordinals().min().unwrap_or(0), ordinals().max().unwrap_or(0), pods[0]);
    let is_from_template = |volume: &&Value| {
        volume["persistentVolumeClaim"]["claimName"] == format!("{}-{}", text(&volume["name"]), first.name())
    };
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let templates = items(&first.0["spec"]["volumes"]).filter(is_from_template);
    json!({
        "replicas": u64::from(last - start) + 1,
        "ordinals": {"start": start},
        "podManagementPolicy": "Parallel",
        "serviceName": text(&first.0["spec"]["subdomain"]),
        "volumeClaimTemplates": templates.map(|it| json!({"metadata": {"name": it["name"]}, "spec": claim})).collect::<Value>(),
    })
}
