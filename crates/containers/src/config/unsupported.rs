//! What a pod can ask for that nodeling does not do. Such a pod waits, since it must not run with less than it asked for.

use nodeling_model::text::{printable, some_of};

use crate::pod::WholePod;

/// Under `spec`, the parts that are for the scheduler and for controllers. They ask nothing new of the node.
const NOT_FOR_THE_NODE: [&str; 7] = [
    "affinity",
    "evictionResponders",
    "schedulingGates",
    "schedulingGroup",
    "tolerations",
    "topologySpreadConstraints",
    "workloadRef",
];

/// Why the pod cannot start. An ephemeral container stops only itself, through [`of_container`].
pub fn unsupported(pod: &WholePod) -> Option<String> {
    let mut fields = Vec::new();
    if pod.spec.host_users == Some(false) {
        fields.push("spec.hostUsers: false".to_owned());
    }
    if is_set(pod.spec.resource_claims.as_deref()) {
        fields.push("spec.resourceClaims".to_owned());
    }
    let is_for_the_pod = |path: &&String| {
        let part = path.split(['.', '[']).nth(1).unwrap_or_default();
        !NOT_FOR_THE_NODE.contains(&part) && !matches!(part, "initContainers" | "containers" | "ephemeralContainers")
    };
    fields.extend(pod.unknown_fields.iter().filter(is_for_the_pod).cloned());
    fields.extend((0..pod.trimmed.spec.all_containers().count()).flat_map(|index| container_fields(pod, index)));
    message(&fields)
}

pub fn of_container(pod: &WholePod, index: usize) -> Option<String> {
    message(&container_fields(pod, index))
}

fn message(fields: &[String]) -> Option<String> {
    if fields.is_empty() {
        return None;
    }
    let fields = some_of(fields, 5);
    Some(format!(
        "nodeling does not support {}; remove that, or run the pod on a node with a kubelet",
        printable(&fields)
    ))
}

fn is_set<T>(list: Option<&[T]>) -> bool {
    list.is_some_and(|list| !list.is_empty())
}

fn container_fields(pod: &WholePod, index: usize) -> Vec<String> {
    let (init, regular) = (pod.trimmed.spec.init_containers.len(), pod.spec.containers.len());
    let path = match index.checked_sub(init) {
        None => format!("spec.initContainers[{index}]."),
        Some(place) if place < regular => format!("spec.containers[{place}]."),
        Some(place) => format!("spec.ephemeralContainers[{}].", place - regular),
    };
    let container = pod.container(index);
    let is_sidecar = index < init && container.restart_policy.as_deref() == Some("Always");
    let mut sources = container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref());
    let asked = [
        ("restartPolicy", container.restart_policy.is_some() && !is_sidecar),
        ("restartPolicyRules", is_set(container.restart_policy_rules.as_deref())),
        ("resources.claims", container.resources.as_ref().is_some_and(|resources| is_set(resources.claims.as_deref()))),
        ("env[].valueFrom.fileKeyRef", sources.any(|source| source.file_key_ref.is_some())),
        ("lifecycle.stopSignal", container.lifecycle.as_ref().is_some_and(|lifecycle| lifecycle.stop_signal.is_some())),
    ];
    let known = asked.iter().filter(|(_, asked)| *asked).map(|(field, _)| format!("{path}{field}"));
    known.chain(pod.unknown_fields.iter().filter(|field| field.starts_with(&path)).cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(container: &str, spec: &str) -> WholePod {
        WholePod::from_yaml(&format!(
            "{{metadata: {{generation: 1}}, status: {{qosClass: BestEffort}}, \
             spec: {{containers: [{{name: a}}, {{name: b, {container}}}], {spec}}}}}"
        ))
    }

    #[test]
    fn the_message_names_the_field() {
        for (container, spec, field) in [
            ("", "hostUsers: false", "hostUsers: false"),
            ("", "resourceClaims: [{name: gpu}]", "resourceClaims"),
            ("", "initContainers: [{name: i, restartPolicy: Never}]", "initContainers[0].restartPolicy"),
            ("restartPolicy: Always", "", "containers[1].restartPolicy"),
            ("restartPolicyRules: [{action: Restart}]", "", "containers[1].restartPolicyRules"),
            ("resources: {claims: [{name: gpu}]}", "", "containers[1].resources.claims"),
            (
                "env: [{name: A, valueFrom: {fileKeyRef: {key: A, path: p, volumeName: v}}}]",
                "",
                "containers[1].env[].valueFrom.fileKeyRef",
            ),
            ("lifecycle: {stopSignal: SIGUSR1}", "", "containers[1].lifecycle.stopSignal"),
            // From releases after 1.34.
            ("livenessProbe: {grpc: {port: 1, mode: TLS}}", "", "containers[1].livenessProbe.grpc.mode"),
            (
                "volumeMounts: [{name: v, mountPath: /v, bindMountOptions: [noexec]}]",
                "",
                "containers[1].volumeMounts[0].bindMountOptions",
            ),
            ("", "volumes: [{name: v, secret: {secretName: s, defaultUser: 5}}]", "volumes[0].secret.defaultUser"),
            ("", "securityContext: {notYetInvented: {a: 1}}", "securityContext.notYetInvented"),
        ] {
            let message = unsupported(&pod(container, spec)).unwrap();
            assert!(message.starts_with(&format!("nodeling does not support spec.{field}; ")), "{message}");
        }
    }

    #[test]
    fn what_is_built_or_is_not_the_nodes_concern_passes() {
        for spec in [
            "hostUsers: true, resourceClaims: []",
            "initContainers: [{name: i, restartPolicy: Always}]",
            "schedulingGroup: {podGroupName: g}, evictionResponders: [{name: r}], tolerations: [{newKey: 1}]",
        ] {
            assert_eq!(unsupported(&pod("", spec)), None, "{spec}");
        }
    }

    #[test]
    fn an_ephemeral_container_stops_only_itself() {
        let pod = pod("", "ephemeralContainers: [{name: e, targetContainerName: a}, {name: f, newKey: 1}]");
        assert_eq!((unsupported(&pod), of_container(&pod, 2)), (None, None));
        assert!(of_container(&pod, 3).unwrap().contains("spec.ephemeralContainers[1].newKey;"));
    }
}
