//! Which objects of a dump are left out, and why.

use std::collections::HashSet;

use super::object::{Object, text};

/// Each would have the control plane call something outside, refuse objects, or act on what is no longer so.
const LEFT_OUT: [&str; 21] = [
    "APIService",
    "CertificateSigningRequest",
    "ComponentStatus",
    "EndpointSlice",
    "Endpoints",
    "Event",
    "FlowSchema",
    "HorizontalPodAutoscaler",
    "IPAddress",
    "Lease",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "MutatingWebhookConfiguration",
    "NodeMetrics",
    "PodMetrics",
    "PriorityLevelConfiguration",
    "ServiceCIDR",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
    "VolumeAttachment",
];

/// The sandbox makes its own, with its own address and authority.
pub fn is_the_clusters_own(object: &Object) -> bool {
    matches!(
        (object.built_in_kind(), object.namespace(), object.name()),
        ("Service", "default", "kubernetes")
            | ("ConfigMap", _, "kube-root-ca.crt")
            | ("ConfigMap", "kube-system", "extension-apiserver-authentication")
    )
}

/// What it is counted as, if it is left out.
pub fn left_out_as(object: &Object, nodes: &HashSet<String>) -> Option<String> {
    let (kind, node) = (object.built_in_kind(), text(&object.0["spec"]["nodeName"]));
    match kind {
        _ if LEFT_OUT.contains(&kind) => Some(kind.to_owned()),
        "Pod" if !object.0["metadata"]["deletionTimestamp"].is_null() => Some("Pod that was being deleted".to_owned()),
        "Pod" if !node.is_empty() && !nodes.contains(node) => Some("Pod whose Node is not in the dump".to_owned()),
        _ => None,
    }
}
