//! What the runtime is told to create: a pod's spec, translated as the kubelet translates it.

use std::net::IpAddr;

use crate::cluster::PodObjects;
use crate::cri;
use crate::dependencies::Dependencies;
use crate::pod::WholePod;
use crate::volumes::PodVolumes;

pub mod labels {
    //! The labels and annotations that are the runtime's only record of a pod.

    use k8s_openapi::api::core::v1::Container;

    pub const POD_UID: &str = "io.kubernetes.pod.uid";
    pub const POD_NAME: &str = "io.kubernetes.pod.name";
    pub const POD_NAMESPACE: &str = "io.kubernetes.pod.namespace";
    pub const CONTAINER_NAME: &str = "io.kubernetes.container.name";
    pub const HASH: &str = "io.kubernetes.container.hash";
    pub const RESTART_COUNT: &str = "io.kubernetes.container.restartCount";
    pub const TERMINATION_MESSAGE_PATH: &str = "io.kubernetes.container.terminationMessagePath";
    pub const TERMINATION_MESSAGE_POLICY: &str = "io.kubernetes.container.terminationMessagePolicy";

    /// The value of [`HASH`]. A container whose hash differs from its spec's is replaced.
    pub fn container_hash(_container: &Container) -> String {
        todo!()
    }
}

/// Fails unless every name that becomes part of a path is one plain file name.
pub fn check_names(_pod: &WholePod) -> Result<(), String> {
    todo!()
}

/// The reason and the message with which the node rejects a pod that it cannot run as asked.
pub fn rejection(_dependencies: &Dependencies, _pod: &WholePod) -> Option<(&'static str, String)> {
    todo!()
}

/// Also makes the pod's directories and its log directory. An error follows `Failed to create pod sandbox: `.
pub async fn sandbox(
    _dependencies: &Dependencies,
    _pod: &WholePod,
    _attempt: u32,
) -> Result<cri::PodSandboxConfig, String> {
    todo!()
}

/// One run of one container.
pub struct ContainerRequest<'a> {
    pub pod: &'a WholePod,
    pub index: usize,
    pub restart_count: u32,
    /// As [`crate::images`] gave it.
    pub image_ref: &'a str,
    /// The host's addresses for a pod on the host's network.
    pub pod_ips: &'a [IpAddr],
    /// The ID of the container that an ephemeral container targets.
    pub target_id: Option<&'a str>,
    pub objects: &'a PodObjects,
    pub volumes: &'a PodVolumes,
}

/// Also makes its log directory, its termination message file and the pod's hosts file. An error is the message of
/// `CreateContainerConfigError`.
pub async fn container(
    _dependencies: &Dependencies,
    _request: &ContainerRequest<'_>,
) -> Result<cri::ContainerConfig, String> {
    todo!()
}

pub fn unsupported(_pod: &WholePod) -> Option<String> {
    todo!()
}
