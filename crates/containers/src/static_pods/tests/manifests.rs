//! Reading one file.

use nodeling_model::digest::id_of;
use serde_json::{Value, json};

use super::manifest;
use crate::static_pods::manifest::Manifest;

/// Shaped like a control plane's.
const SERVER: &str = "\
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: null
  labels: {tier: control-plane}
  name: server
  namespace: kube-system
spec:
  containers:
  - name: server
    image: example.test/server:v1
    command: [server, --port=6443]
    ports: [{containerPort: 6443, name: probe-port}]
    livenessProbe: {httpGet: {host: 192.0.2.7, port: probe-port, scheme: HTTPS}, failureThreshold: 8}
    resources: {limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 250m}}
    volumeMounts: [{name: certs, mountPath: /certs, readOnly: true}]
  hostNetwork: true
  priority: 2000001000
  priorityClassName: system-node-critical
  securityContext: {seccompProfile: {type: RuntimeDefault}}
  volumes: [{name: certs, hostPath: {path: /certs, type: DirectoryOrCreate}}]
status: {}
";

fn read(text: impl AsRef<[u8]>) -> (Result<Manifest, String>, Vec<String>) {
    let mut warnings = Vec::new();
    (Manifest::read("/m/pod.yaml".as_ref(), text.as_ref(), "node", &mut warnings), warnings)
}

#[track_caller]
fn pod(text: &str) -> Value {
    let (manifest, warnings) = read(text);
    assert_eq!(warnings, [""; 0]);
    serde_json::from_str(manifest.unwrap().to_pod().unwrap().manifest.get()).unwrap()
}

#[test]
fn a_manifest_gets_the_api_servers_defaults_and_the_kubelets_additions() {
    let pod = pod(SERVER);
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    assert_eq!([&metadata["name"], &metadata["namespace"]], ["server-node", "kube-system"]);
    assert_eq!(metadata["annotations"]["kubernetes.io/config.hash"], metadata["uid"]);
    assert_eq!(metadata["annotations"]["kubernetes.io/config.source"], "file");
    let container = json!({
        "name": "server", "image": "example.test/server:v1", "imagePullPolicy": "IfNotPresent",
        "command": ["server", "--port=6443"],
        "ports": [{"containerPort": 6443, "hostPort": 6443, "name": "probe-port", "protocol": "TCP"}],
        "livenessProbe": {
            "httpGet": {"host": "192.0.2.7", "path": "/", "port": "probe-port", "scheme": "HTTPS"},
            "failureThreshold": 8, "periodSeconds": 10, "successThreshold": 1, "timeoutSeconds": 1,
        },
        "resources": {"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "250m", "memory": "1Gi"}},
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
        "volumeMounts": [{"name": "certs", "mountPath": "/certs", "readOnly": true}],
    });
    let expected = json!({
        "containers": [container], "dnsPolicy": "ClusterFirst", "enableServiceLinks": true, "hostNetwork": true,
        "nodeName": "node", "priority": 2_000_001_000, "priorityClassName": "system-node-critical",
        "restartPolicy": "Always", "schedulerName": "default-scheduler", "terminationGracePeriodSeconds": 30,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "tolerations": [{"operator": "Exists", "effect": "NoExecute"}],
        "volumes": [{"name": "certs", "hostPath": {"path": "/certs", "type": "DirectoryOrCreate"}}],
    });
    assert_eq!(*spec, expected);
}

#[test]
fn values_are_read_by_their_field_and_filled_in_by_their_neighbours() {
    let downward =
        "volumes: [{name: v, downwardAPI: {items: [{path: a, mode: 0400, fieldRef: {fieldPath: metadata.name}}]}}]";
    for (spec, container, path, expected) in [
        ("", "args: [1.10, on, 007, true]", "/containers/0/args", json!(["1.10", "on", "007", "true"])),
        ("", "stdin: yes", "/containers/0/stdin", json!(true)),
        (
            "",
            "ports: [{containerPort: '80'}]",
            "/containers/0/ports/0",
            json!({"containerPort": 80, "protocol": "TCP"}),
        ),
        ("", "startupProbe: {tcpSocket: {port: 80}}", "/containers/0/startupProbe/tcpSocket/port", json!(80)),
        ("", "image: plain", "/containers/0/imagePullPolicy", json!("Always")),
        ("", "image: 'host:5000/a:latest'", "/containers/0/imagePullPolicy", json!("Always")),
        ("terminationGracePeriodSeconds: 0", "", "/terminationGracePeriodSeconds", json!(0)),
        ("terminationGracePeriodSeconds:", "", "/terminationGracePeriodSeconds", json!(30)),
        ("nodeName: other", "", "/nodeName", json!("node")),
        ("volumes: [{name: v}]", "", "/volumes/0/emptyDir", json!({})),
        (downward, "", "/volumes/0/downwardAPI/items/0/mode", json!(256)),
        (downward, "", "/volumes/0/downwardAPI/defaultMode", json!(420)),
        ("resources: {limits: {cpu: 2}}", "", "/resources/requests/cpu", json!("2")),
    ] {
        assert_eq!(pod(&manifest("a", spec, container))["spec"].pointer(path), Some(&expected), "{spec}{container}");
    }
}

#[test]
fn the_uid_follows_the_content_and_not_how_it_is_saved() {
    let uid = |bytes: &[u8]| read(bytes).0.unwrap().uid;
    let json = serde_saphyr::from_str::<Value>(SERVER).unwrap().to_string();
    let utf16: Vec<u8> = format!("\u{feff}{SERVER}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = format!("\u{feff}# Saved on Windows\n---\n{SERVER}").replace('\n', "\r\n");
    for other in [json.as_bytes(), &utf16, windows.as_bytes()] {
        assert_eq!(uid(other), uid(SERVER.as_bytes()));
    }
    assert_ne!(uid(SERVER.replace("--port=6443", "--port=6444").as_bytes()), uid(SERVER.as_bytes()));
    // Any change to what is hashed would restart every static pod at an upgrade.
    let hashed = r#"{"apiVersion":"v1","kind":"Pod","metadata":{"annotations":{},"labels":{},"name":"a","namespace":"default"},"spec":{"containers":[{"image":"present:1","name":"main"}],"nodeName":"node"}}"#;
    assert_eq!(uid(manifest("a", "", "").as_bytes()), id_of(hashed));
}

#[test]
fn a_mistake_gives_one_line_with_the_file_the_field_and_the_fix() {
    let in_spec = |text| manifest("a", text, "");
    let in_container = |text| manifest("a", "volumes: [{name: v}]", text);
    for (text, expected) in [
        (String::new(), " is empty; write a Pod"),
        (in_spec("").replace("Pod", "Deployment"), ":2: kind is \"Deployment\"; write \"kind: Pod\""),
        (manifest("../a", "", ""), ":4: metadata.name is \"../a\"; use lower-case"),
        (manifest(&"a".repeat(230), "", ""), "use at most 209 characters"),
        (manifest("a\n  namespace: ..", "", ""), ":5: metadata.namespace is \"..\"; use up to 63"),
        (in_spec("restartPolicy: always"), ":6: spec.restartPolicy is \"always\"; did you mean Always?"),
        (in_spec("hostNetwork: maybe"), ":6: spec.hostNetwork is \"maybe\"; write true or false"),
        (in_spec("serviceAccountName: s"), ":6: spec.serviceAccountName: a static pod cannot refer to API objects"),
        (in_spec("volumes: [{name: v, secret: {secretName: s}}]"), ":6: spec.volumes[0].secret: a static pod cannot"),
        (in_spec("volumes: [{name: ../v}]"), ":6: spec.volumes[0].name is \"../v\""),
        (in_spec("volumes: [{name: v, hostPath: {path: /a/../b}}]"), "hostPath.path is \"/a/../b\"; write it without"),
        (in_spec("volumes: [{name: v, downwardAPI: {items: [{path: ../x}]}}]"), "items[0].path is \"../x\""),
        (in_spec("initContainers: [{name: main, image: i}]"), ":8: spec.containers[0].name is \"main\"; it is taken"),
        (in_container("command: sleep 1"), ":10: spec.containers[0].command is \"sleep 1\"; write a list"),
        (in_container("envFrom: [{configMapRef: {name: c}}]"), "envFrom[0].configMapRef: a static pod cannot"),
        (in_container("ports: [{containerPort: 70000}]"), "containerPort is 70000; use 1 to 65535"),
        (in_container("resources: {limits: {memory: 1GB}}"), "limits.memory: \"1GB\" is not a quantity"),
        (in_container("resources: {limits: {cpu: 1}, requests: {cpu: 2}}"), "above its limit of 1; raise the limit"),
        (in_container("volumeMounts: [{name: w, mountPath: /w}]"), "name is \"w\"; name one of spec.volumes"),
        (in_container("volumeMounts: [{name: v, mountPath: /v, subPath: ../..}]"), "subPath is \"../..\""),
        (in_container("livenessProbe: {periodSeconds: 1}"), "livenessProbe: give it exactly one of exec"),
        (in_spec("").replace("image", "imgae"), "image is missing; give it a value (/m/pod.yaml:9: a pod has no spec"),
    ] {
        let (outcome, warnings) = read(&text);
        let error = outcome.expect_err(&text);
        assert!(error.starts_with("/m/pod.yaml") && error.contains(expected) && !error.contains('\n'), "{error}");
        assert_eq!(warnings, [""; 0]);
    }
}

#[test]
fn an_unknown_key_is_left_out_with_a_warning() {
    let (outcome, warnings) = read(manifest("a", "", "comand: [x]"));
    assert_eq!(outcome.unwrap().uid, read(manifest("a", "", "")).0.unwrap().uid);
    let warning = "/m/pod.yaml:10: a pod has no spec.containers[0].comand, so it is ignored; correct or remove it";
    assert_eq!(warnings, [warning]);
}

#[test]
fn aliases_cannot_make_a_small_file_large() {
    let text = manifest("a", "", &format!("args: [&a {}, {}]", "x".repeat(4096), ["*a"; 300].join(", ")));
    assert!(read(text).0.unwrap_err().contains("1 MiB of text, which is the limit"));
}

#[test]
fn no_damage_to_a_file_panics_or_gives_a_pod_that_cannot_be_run() {
    let mut random = fastrand::Rng::with_seed(16);
    let words: Vec<_> = SERVER.split_inclusive([' ', '\n', ',', '[', '{']).collect();
    for _ in 0..300 {
        let mut damaged = words.clone();
        let replacements = ["", "[] ", "{} ", "null ", "-1 ", "../x ", words[random.usize(..words.len())]];
        damaged[random.usize(..words.len())] = replacements[random.usize(..replacements.len())];
        if let Ok(manifest) = read(damaged.concat()).0 {
            assert_eq!(crate::config::check_names(&manifest.to_pod().unwrap().spec), Ok(()));
        }
    }
}
