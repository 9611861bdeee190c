//! The settings that say where a node's credentials are.

use std::path::PathBuf;

use nodeling_model::names::NodeName;

pub struct CredentialConfig {
    pub name: NodeName,
    pub kubeconfig: Option<PathBuf>,
    pub bootstrap_kubeconfig: Option<PathBuf>,
    pub cert_dir: PathBuf,
    /// Whether to request a new client certificate before the current one expires.
    pub rotate: bool,
    /// Keep the certificate as the kubelet does, so that either can take the other's place.
    pub in_place_of_kubelet: bool,
}
