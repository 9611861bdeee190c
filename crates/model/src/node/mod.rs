//! What a node says about itself, apart from its conditions.

mod object;
mod runtime_status;
mod system_info;

use serde_json::{Value, json};

pub use self::object::{ADOPTED_ANNOTATION, Node, NodeAddress, NodeCondition, NodeMeta, NodeSpec, NodeStatus};
pub use self::runtime_status::{DeviceCount, NodeImage, RuntimeHandler, RuntimeStatus};
pub use self::system_info::{NodeSystemInfo, is_nodeling_version, kubelet_version};
use crate::allocatable::Allocation;
use crate::machine::Machine;
use crate::names::{ARCH_LABEL, BETA_ARCH_LABEL, BETA_OS_LABEL, HOSTNAME_LABEL, Labels, OS_LABEL};
use crate::policy::NodePolicy;
pub use crate::release::KubernetesVersion;
use crate::taint::Taint;

pub const GUARD_TAINT: &str = "nodeling/no-runtime";
pub const GUARD_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const CLOUD_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const DEFAULT_ANNOTATION: (&str, &str) = ("volumes.kubernetes.io/controller-managed-attach-detach", "true");
/// Holds the settings last applied to the Node.
pub const APPLIED_ANNOTATION: &str = "nodeling/applied";
const NODE_IP_ANNOTATION: &str = "alpha.kubernetes.io/provided-node-ip";

/// Under an external cloud provider, only addresses that the settings give: the provider supplies the rest.
pub fn addresses(machine: &Machine, policy: &NodePolicy) -> Vec<NodeAddress> {
    if machine.addresses.missing().is_some() {
        return Vec::new();
    }
    let known = machine.addresses.configured || !policy.external_cloud;
    let internal = if known { machine.addresses.internal.as_slice() } else { &[] };
    internal
        .iter()
        .map(|address| NodeAddress::new(NodeAddress::INTERNAL, address))
        .chain(machine.addresses.external.iter().map(|address| NodeAddress::new("ExternalIP", address)))
        .chain([NodeAddress::new("Hostname", &machine.name)])
        .collect()
}

pub fn default_labels(machine: &Machine) -> [(&'static str, &str); 5] {
    let architecture = machine.system.architecture.as_str();
    [
        (HOSTNAME_LABEL, machine.name.as_str()),
        (OS_LABEL, "linux"),
        (BETA_OS_LABEL, "linux"),
        (ARCH_LABEL, architecture),
        (BETA_ARCH_LABEL, architecture),
    ]
}

/// Those that come from the settings, the guard's included. They may override the defaults.
pub fn labels(policy: &NodePolicy) -> Labels {
    let mut labels = policy.labels.clone();
    if policy.guard {
        labels.entry(GUARD_LABEL.to_owned()).or_insert_with(|| "true".to_owned());
    }
    labels
}

/// Those that come from the settings.
pub fn annotations(machine: &Machine, policy: &NodePolicy) -> Labels {
    let mut annotations = policy.annotations.clone();
    if policy.external_cloud && machine.addresses.configured {
        let provided: Vec<String> = machine.addresses.internal.iter().map(ToString::to_string).collect();
        annotations.insert(NODE_IP_ANNOTATION.to_owned(), provided.join(","));
    }
    annotations
}

fn over_defaults(defaults: &[(&str, &str)], configured: Labels) -> Labels {
    defaults.iter().map(|(key, value)| (key.to_string(), value.to_string())).chain(configured).collect()
}

pub fn guard_taint() -> Taint {
    Taint::well_known(GUARD_TAINT, "")
}

/// The configured taints and the guard, which are ours to change later.
pub fn taints(policy: &NodePolicy) -> Vec<Taint> {
    with_taint(policy.taints.clone(), policy.guard.then(guard_taint))
}

fn with_taint(mut taints: Vec<Taint>, extra: Option<Taint>) -> Vec<Taint> {
    taints.extend(extra.filter(|extra| !taints.iter().any(|taint| taint.collides_with(extra))));
    taints
}

/// The v1 Node to register, without conditions.
pub fn describe(machine: &Machine, policy: &NodePolicy, allocation: &Allocation) -> Value {
    let mut spec = json!({});
    let taints = with_taint(taints(policy), policy.external_cloud.then(|| Taint::well_known(CLOUD_TAINT, "true")));
    if !taints.is_empty() {
        spec["taints"] = json!(taints);
    }
    if let Some(provider_id) = &machine.provider_id {
        spec["providerID"] = json!(provider_id);
    }
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": machine.name.as_str(),
            "labels": over_defaults(&default_labels(machine), labels(policy)),
            "annotations": over_defaults(&[DEFAULT_ANNOTATION], annotations(machine, policy)),
        },
        "spec": spec,
        "status": {
            "capacity": allocation.capacity(),
            "allocatable": allocation.allocatable(),
            "addresses": addresses(machine, policy),
            "nodeInfo": NodeSystemInfo::new(machine, policy.runtime, allocation.version),
        },
    })
}
