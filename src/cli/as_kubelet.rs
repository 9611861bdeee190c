//! `nodelingd` started under the name `kubelet`, as by a link that kubeadm finds on the path.

use std::ffi::OsString;

use nodeling_model::node::kubelet_version;
use nodeling_model::release::KubernetesVersion;

/// The line to print if the words ask for it. kubeadm accepts no other form.
pub fn version(words: &[OsString]) -> Option<String> {
    let is_asked = words.iter().skip(1).any(|word| word == "--version" || word == "--version=true");
    is_asked.then(|| format!("Kubernetes {}\n", kubelet_version(KubernetesVersion::default())))
}

/// It goes first, since the last of a repeated flag wins.
pub fn default_to_cri(words: &mut Vec<OsString>) {
    words.insert(1, "--runtime=cri".into());
}
