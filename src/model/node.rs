//! What a node says about itself, apart from its conditions.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Invalid;
use super::allocatable::Allocation;
use super::machine::Machine;
use super::names::{ARCH_LABEL, BETA_ARCH_LABEL, BETA_OS_LABEL, HOSTNAME_LABEL, Labels, OS_LABEL};
use super::policy::{Policy, RuntimeKind};
use super::taint::Taint;
use super::text::quoted;

pub const GUARD_TAINT: &str = "nodeling/no-runtime";
pub const GUARD_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const CLOUD_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const DEFAULT_ANNOTATION: (&str, &str) = ("volumes.kubernetes.io/controller-managed-attach-detach", "true");
/// Holds the settings last applied to the Node.
pub const APPLIED_ANNOTATION: &str = "nodeling/applied";
const NODE_IP_ANNOTATION: &str = "alpha.kubernetes.io/provided-node-ip";
const VERSION_MARK: &str = "+nodeling";
const OUR_VERSION: &str = env!("CARGO_PKG_VERSION");

/// The Kubernetes release that a node reports, so as to stay within its API server's skew.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Release {
    minor: u16,
    patch: u16,
}

/// The release whose kubelet we match.
impl Default for Release {
    fn default() -> Self {
        Self { minor: 34, patch: 0 }
    }
}

impl Release {
    /// The first of its series, which no API server of that series is older than.
    pub fn series(self) -> Self {
        Self { patch: 0, ..self }
    }
}

/// Reads `1.33`, `v1.33.2` and `v1.33.2-eks-1a2b`.
impl FromStr for Release {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let core = text.strip_prefix('v').unwrap_or(text).split(['-', '+']).next().unwrap_or_default();
        match core.split('.').map(str::parse).collect::<Result<Vec<u16>, _>>().as_deref() {
            Ok(&[1, minor]) => Ok(Self { minor, patch: 0 }),
            Ok(&[1, minor, patch]) => Ok(Self { minor, patch }),
            _ => Err(Invalid(format!("{} is not a Kubernetes version; write one such as \"v1.34.0\"", quoted(text)))),
        }
    }
}

/// As a `kubeletVersion`.
impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "v1.{}.{}{VERSION_MARK}.{OUR_VERSION}", self.minor, self.patch)
    }
}

pub fn is_nodeling_version(kubelet_version: &str) -> bool {
    kubelet_version.contains(VERSION_MARK)
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    #[serde(rename = "machineID")]
    pub machine_id: String,
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
    #[serde(rename = "bootID")]
    pub boot_id: String,
    pub kernel_version: String,
    pub os_image: String,
    pub operating_system: String,
    pub architecture: String,
    pub container_runtime_version: String,
    pub kubelet_version: String,
    pub kube_proxy_version: String,
}

impl NodeInfo {
    pub fn new(machine: &Machine, runtime: RuntimeKind, release: Release) -> Self {
        let system = machine.system.clone();
        let runtime = match runtime {
            RuntimeKind::None => "none",
            RuntimeKind::Simulated => "simulated",
        };
        Self {
            machine_id: system.machine_id,
            system_uuid: system.system_uuid,
            boot_id: system.boot_id,
            kernel_version: system.kernel_version,
            os_image: system.os_image,
            operating_system: "linux".to_owned(),
            architecture: system.architecture,
            container_runtime_version: format!("{runtime}://{OUR_VERSION}"),
            kubelet_version: release.to_string(),
            kube_proxy_version: String::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeAddress {
    #[serde(rename = "type")]
    pub kind: String,
    pub address: String,
}

impl NodeAddress {
    pub const INTERNAL: &str = "InternalIP";

    fn new(kind: &str, address: impl ToString) -> Self {
        Self { kind: kind.to_owned(), address: address.to_string() }
    }
}

/// Under an external cloud provider, only addresses that the settings give: the provider supplies the rest.
pub fn addresses(machine: &Machine, policy: &Policy) -> Vec<NodeAddress> {
    let known = machine.addresses.configured || !policy.external_cloud;
    let internal = machine.addresses.internal.iter().filter(|_| known);
    internal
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
pub fn labels(policy: &Policy) -> Labels {
    let mut labels = policy.labels.clone();
    if policy.guard {
        labels.entry(GUARD_LABEL.to_owned()).or_insert_with(|| "true".to_owned());
    }
    labels
}

/// Those that come from the settings.
pub fn annotations(machine: &Machine, policy: &Policy) -> Labels {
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
pub fn taints(policy: &Policy) -> Vec<Taint> {
    with_taint(policy.taints.clone(), policy.guard.then(guard_taint))
}

fn with_taint(mut taints: Vec<Taint>, extra: Option<Taint>) -> Vec<Taint> {
    taints.extend(extra.filter(|extra| !taints.iter().any(|taint| taint.collides_with(extra))));
    taints
}

/// The v1 Node to register, without conditions.
pub fn describe(machine: &Machine, policy: &Policy, allocation: &Allocation) -> Value {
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
            "nodeInfo": NodeInfo::new(machine, policy.runtime, Release::default()),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_providers_version_becomes_ours() {
        let reported = "v1.31.7-eks-1a2b".parse::<Release>().unwrap().series().to_string();
        assert!(reported.starts_with("v1.31.0+nodeling.") && is_nodeling_version(&reported));
        assert!(!is_nodeling_version("v1.31.7+k3s1"));
        for text in ["", "1", "2.0", "1.x", "1.2.3.4"] {
            assert!(text.parse::<Release>().is_err(), "{text}");
        }
    }
}
