//! A Node's `status.nodeInfo`, and the Kubernetes version in it.

use serde::{Deserialize, Serialize};

use crate::machine::Machine;
use crate::policy::RuntimeKind;
use crate::release::KubernetesVersion;

const VERSION_MARK: &str = "+nodeling";
const OUR_VERSION: &str = env!("CARGO_PKG_VERSION");

/// Such as `v1.34.0+nodeling.0.1.0`.
pub fn kubelet_version(KubernetesVersion { minor, patch }: KubernetesVersion) -> String {
    format!("v1.{minor}.{patch}{VERSION_MARK}.{OUR_VERSION}")
}

pub fn is_nodeling_version(kubelet_version: &str) -> bool {
    kubelet_version.contains(VERSION_MARK)
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSystemInfo {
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

impl NodeSystemInfo {
    pub fn new(machine: &Machine, runtime: RuntimeKind, release: KubernetesVersion) -> Self {
        let system = machine.system.clone();
        let runtime = match runtime {
            RuntimeKind::None => "none",
            RuntimeKind::Simulated => "simulated",
            RuntimeKind::Cri => "cri",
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
            kubelet_version: kubelet_version(release),
            kube_proxy_version: String::new(),
        }
    }

    /// Whether nodeling wrote this with `--runtime cri`.
    pub fn is_of_nodeling_with_containers(&self) -> bool {
        let runtime = self.container_runtime_version.split(':').next().unwrap_or_default();
        is_nodeling_version(&self.kubelet_version) && !["", "none", "simulated"].contains(&runtime)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_providers_version_becomes_ours() {
        let reported = kubelet_version("v1.31.7-eks-1a2b".parse::<KubernetesVersion>().unwrap().series());
        assert!(reported.starts_with("v1.31.0+nodeling.") && is_nodeling_version(&reported));
        assert!(!is_nodeling_version("v1.31.7+k3s1"));
        for text in ["", "1", "2.0", "1.x", "1.2.3.4"] {
            assert!(text.parse::<KubernetesVersion>().is_err(), "{text}");
        }
    }
}
