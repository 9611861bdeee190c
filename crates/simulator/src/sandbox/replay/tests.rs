use serde_json::json;

use super::*;

const NODE: &str = "{apiVersion: v1, kind: Node, metadata: {name: n}}";

fn read(objects: &[&str]) -> Result<Replay> {
    Replay::of(&Document::from_bytes("dump.yaml", objects.iter().map(|it| format!("---\n{it}\n")).collect::<String>())?)
}

fn find<'a>(replay: &'a Replay, kind: &str) -> &'a serde_json::Value {
    &replay.objects.iter().find(|object| object.built_in_kind() == kind).unwrap().0
}

#[test]
fn a_dump_that_cannot_be_used_is_refused_with_the_object() {
    for (object, message) in [
        ("hello", "dump.yaml: object number 2 is not a Kubernetes object"),
        ("{kind: Pod}", "object number 2 has no apiVersion"),
        ("{apiVersion: v1, kind: Pod, metadata: 7}", "is a \"Pod\" with no name"),
        (
            "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {overhead: {cpu: lots}}}",
            "Pod \"default/p\": \"lots\"",
        ),
        ("{apiVersion: v1, kind: Node, metadata: {name: a_b}}", "Node \"a_b\": \"a_b\" cannot name a node"),
    ] {
        let error = read(&[NODE, object]).err().unwrap().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert!(read(&["{apiVersion: v1, kind: List, items: []}"]).err().unwrap().to_string().contains("holds no Node"));
}

#[test]
fn no_shape_of_a_field_makes_it_panic() {
    let kinds =
        ["Job", "CronJob", "Service", "Secret", "PersistentVolume", "PersistentVolumeClaim", "Deployment", "DaemonSet"];
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: p, labels: {pod-template-hash: h}, \
               ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: x-h, controller: true}]}}";
    for (kind, odd) in kinds.iter().flat_map(|kind| {
        ["7", "[7]", "null", "{selector: 7, template: [7], ports: [7], conditions: 7}"].map(|it| (kind, it))
    }) {
        let object = format!(
            "{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: x, annotations: {odd}}}, spec: {odd}, status: {odd}, data: {odd}}}"
        );
        assert_eq!(read(&[NODE, pod, &object]).unwrap().nodes, 1);
    }
}

#[test]
fn a_finished_job_stays_finished_and_a_volume_keeps_its_zone_and_loses_its_server() {
    let replay = read(&[
        NODE,
        "{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {selector: {}, ttlSecondsAfterFinished: 5}, \
          status: {succeeded: 1, conditions: [{type: Complete, status: 'True'}]}}",
        "{apiVersion: v1, kind: PersistentVolume, metadata: {name: v}, \
          spec: {nfs: {server: 192.0.2.1}, nodeAffinity: {required: {}}, claimRef: {name: c, uid: old}}}",
        "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {nodeName: gone}}",
    ]);
    let replay = replay.unwrap();
    let job = find(&replay, "Job");
    assert_eq!(job["spec"], json!({"selector": {}, "manualSelector": true}));
    assert_eq!(job["status"]["conditions"][0]["type"], "SuccessCriteriaMet");
    let volume =
        json!({"hostPath": {"path": "/nonexistent"}, "nodeAffinity": {"required": {}}, "claimRef": {"name": "c"}});
    assert_eq!(find(&replay, "PersistentVolume")["spec"], volume);
    assert_eq!(replay.notes[1], "Left out: Pod whose Node is not in the dump (1).");
}
