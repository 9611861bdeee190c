//! The labels and annotations that are the runtime's only record of a pod.

use k8s_openapi::api::core::v1::{Container, ContainerPort, LifecycleHandler};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use nodeling_model::names::Labels;

use crate::pod::WholePod;

pub const POD_UID: &str = "io.kubernetes.pod.uid";
pub const POD_NAME: &str = "io.kubernetes.pod.name";
pub const POD_NAMESPACE: &str = "io.kubernetes.pod.namespace";
pub const CONTAINER_NAME: &str = "io.kubernetes.container.name";
pub const HASH: &str = "io.kubernetes.container.hash";
pub const RESTART_COUNT: &str = "io.kubernetes.container.restartCount";
pub const TERMINATION_MESSAGE_PATH: &str = "io.kubernetes.container.terminationMessagePath";
pub const TERMINATION_MESSAGE_POLICY: &str = "io.kubernetes.container.terminationMessagePolicy";
pub const PRE_STOP_HANDLER: &str = "io.kubernetes.container.preStopHandler";
pub const PORTS: &str = "io.kubernetes.container.ports";
pub const DELETION_GRACE_PERIOD: &str = "io.kubernetes.pod.deletionGracePeriod";
pub const TERMINATION_GRACE_PERIOD: &str = "io.kubernetes.pod.terminationGracePeriod";

/// The value of [`HASH`]. A container whose hash differs from its spec's is replaced.
pub fn container_hash(container: &Container) -> String {
    let image = container.image.as_deref().unwrap_or_default();
    let json = object([("image", Some(string(image))), ("name", Some(string(&container.name)))]);
    let bytes: Vec<String> = json.bytes().map(|byte| byte.to_string()).collect();
    format!("{:x}", go_hash(&format!("([]uint8)[{}]", bytes.join(" "))))
}

/// The kubelet hashes a value by taking the 32-bit FNV-1a hash of a debug print of it.
pub fn go_hash(printed: &str) -> u32 {
    printed.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

fn identity(pod: &WholePod) -> [(String, String); 3] {
    let metadata = pod.metadata();
    [(POD_NAME, &metadata.name), (POD_NAMESPACE, &metadata.namespace), (POD_UID, &metadata.uid)]
        .map(|(key, value)| (key.to_owned(), value.clone()))
}

/// A pod's own labels cannot pass it off as another pod.
pub(super) fn of_sandbox(pod: &WholePod) -> Labels {
    let mut labels = pod.metadata().labels.clone();
    labels.extend(identity(pod));
    labels
}

pub(super) fn of_container(pod: &WholePod, container: &Container) -> Labels {
    identity(pod).into_iter().chain([(CONTAINER_NAME.to_owned(), container.name.clone())]).collect()
}

/// They let an agent stop a container properly when its pod's spec is gone.
pub(super) fn container_annotations(pod: &WholePod, container: &Container, restart_count: u32) -> Labels {
    let pre_stop = container.lifecycle.as_ref().and_then(|lifecycle| lifecycle.pre_stop.as_ref());
    [
        (HASH, Some(container_hash(container))),
        (RESTART_COUNT, Some(restart_count.to_string())),
        (TERMINATION_MESSAGE_PATH, Some(container.termination_message_path.clone().unwrap_or_default())),
        (TERMINATION_MESSAGE_POLICY, Some(container.termination_message_policy.clone().unwrap_or_default())),
        (DELETION_GRACE_PERIOD, pod.metadata().deletion_grace_period_seconds.map(|seconds| seconds.to_string())),
        (TERMINATION_GRACE_PERIOD, pod.spec.termination_grace_period_seconds.map(|seconds| seconds.to_string())),
        (PRE_STOP_HANDLER, pre_stop.map(handler_json)),
        (PORTS, list(container.ports.as_deref(), port_json)),
    ]
    .into_iter()
    .filter_map(|(key, value)| Some((key.to_owned(), value?)))
    .collect()
}

// The JSON is written by hand to have Go's order of fields and Go's escapes.

fn handler_json(handler: &LifecycleHandler) -> String {
    let port = |port: &IntOrString| match port {
        IntOrString::Int(number) => Some(number.to_string()),
        IntOrString::String(name) => Some(string(name)),
    };
    let exec =
        handler.exec.as_ref().map(|exec| object([("command", list(exec.command.as_deref(), |word| string(word)))]));
    let http_get = handler.http_get.as_ref().map(|get| {
        let headers = list(get.http_headers.as_deref(), |header| {
            object([("name", Some(string(&header.name))), ("value", Some(string(&header.value)))])
        });
        object([
            ("path", get.path.as_deref().map(string)),
            ("port", port(&get.port)),
            ("host", get.host.as_deref().map(string)),
            ("scheme", get.scheme.as_deref().map(string)),
            ("httpHeaders", headers),
        ])
    });
    let tcp_socket = handler.tcp_socket.as_ref();
    let tcp_socket =
        tcp_socket.map(|tcp| object([("port", port(&tcp.port)), ("host", tcp.host.as_deref().map(string))]));
    let sleep = handler.sleep.as_ref().map(|sleep| object([("seconds", Some(sleep.seconds.to_string()))]));
    object([("exec", exec), ("httpGet", http_get), ("tcpSocket", tcp_socket), ("sleep", sleep)])
}

fn port_json(port: &ContainerPort) -> String {
    object([
        ("name", port.name.as_deref().map(string)),
        ("hostPort", port.host_port.map(|number| number.to_string())),
        ("containerPort", Some(port.container_port.to_string())),
        ("protocol", port.protocol.as_deref().map(string)),
        ("hostIP", port.host_ip.as_deref().map(string)),
    ])
}

fn object<const N: usize>(fields: [(&str, Option<String>); N]) -> String {
    let fields: Vec<String> =
        fields.iter().filter_map(|(key, json)| Some(format!("\"{key}\":{}", json.as_ref()?))).collect();
    format!("{{{}}}", fields.join(","))
}

/// `None` for an empty list, which Go leaves out.
fn list<T>(items: Option<&[T]>, json: impl Fn(&T) -> String) -> Option<String> {
    let items: Vec<String> = items?.iter().map(json).collect();
    if items.is_empty() { None } else { Some(format!("[{}]", items.join(","))) }
}

fn string(text: &str) -> String {
    let mut json = serde_json::Value::from(text).to_string();
    for character in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        json = json.replace(character, &format!("\\u{:04x}", u32::from(character)));
    }
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_the_kubelets_and_covers_only_the_name_and_image() {
        let pod = WholePod::from_yaml(
            "spec: {containers: [{name: main, image: '127.0.0.1:5000/busybox:1'}, \
             {name: main, image: '127.0.0.1:5000/busybox:1', command: [other]}]}",
        );
        assert_eq!(pod.containers().map(container_hash).collect::<Vec<_>>(), ["b0d5cb5b"; 2]);
    }

    #[test]
    fn a_pods_labels_cannot_replace_its_identity() {
        let pod = WholePod::from_yaml(
            "{metadata: {name: a, namespace: b, uid: c, labels: {app: x, io.kubernetes.pod.uid: other}}, \
             spec: {containers: [{name: main}]}}",
        );
        let values = |labels: Labels| labels.into_values().collect::<Vec<_>>();
        assert_eq!(values(of_sandbox(&pod)), ["x", "a", "b", "c"]);
        assert_eq!(values(of_container(&pod, pod.container(0))), ["main", "a", "b", "c"]);
    }

    #[test]
    fn hooks_and_ports_are_written_as_go_writes_them() {
        let pod = WholePod::from_yaml(
            "spec: {terminationGracePeriodSeconds: 30, containers: [
               {name: a, lifecycle: {preStop: {exec: {command: [sh, 'a && b > c']}}},
                ports: [{containerPort: 80, hostIP: '::1', hostPort: 8080, name: web, protocol: TCP}]},
               {name: b, lifecycle: {preStop: {httpGet: {host: h, httpHeaders: [{name: k, value: v}], path: /, port: web}}}},
               {name: c, lifecycle: {preStop: {sleep: {seconds: 0}}}}]}",
        );
        let [a, b, c] = [0, 1, 2].map(|index| container_annotations(&pod, pod.container(index), 3));
        assert_eq!(a[PRE_STOP_HANDLER], r#"{"exec":{"command":["sh","a \u0026\u0026 b \u003e c"]}}"#);
        assert_eq!(a[PORTS], r#"[{"name":"web","hostPort":8080,"containerPort":80,"protocol":"TCP","hostIP":"::1"}]"#);
        assert_eq!(
            b[PRE_STOP_HANDLER],
            r#"{"httpGet":{"path":"/","port":"web","host":"h","httpHeaders":[{"name":"k","value":"v"}]}}"#
        );
        assert_eq!(c[PRE_STOP_HANDLER], r#"{"sleep":{"seconds":0}}"#);
        assert_eq!([&c[RESTART_COUNT], &c[TERMINATION_GRACE_PERIOD]], ["3", "30"]);
        assert!(!c.contains_key(PORTS) && !c.contains_key(DELETION_GRACE_PERIOD));
    }
}
