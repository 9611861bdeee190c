//! The certificate that `kubeadm init` embeds in the node's kubeconfig. Nothing here makes a request.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::json;

use super::{CredentialConfig, Credentials};

/// Returns the certificate and its key.
fn embed(dir: &Path, user: &str) -> String {
    let mut subject = rcgen::CertificateParams::default();
    subject.distinguished_name.push(rcgen::DnType::CommonName, user);
    let key = rcgen::KeyPair::generate().unwrap();
    let pems = [subject.self_signed(&key).unwrap().pem(), key.serialize_pem()];
    let [certificate, key] = pems.each_ref().map(|pem| BASE64.encode(pem));
    let file = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1", "certificate-authority-data": certificate}}],
        "users": [{"name": "u", "user": {"client-certificate-data": certificate, "client-key-data": key}}],
    });
    fs::write(dir.join("kubelet.conf"), file.to_string()).unwrap();
    pems.concat()
}

async fn check(dir: &Path, rotate: bool, in_place_of_kubelet: bool) -> Credentials {
    let access = CredentialConfig {
        name: "a".parse().unwrap(),
        kubeconfig: Some(dir.join("kubelet.conf")),
        bootstrap_kubeconfig: Some(dir.join("bootstrap-kubelet.conf")),
        cert_dir: dir.join("pki"),
        rotate,
        in_place_of_kubelet,
    };
    Credentials::check(access).await.unwrap().unwrap()
}

#[tokio::test]
async fn an_embedded_certificate_becomes_the_current_one_and_never_replaces_another() {
    let dir = tempfile::tempdir().unwrap();
    let current = || fs::read_to_string(dir.path().join("pki/kubelet-client-current.pem")).ok();
    let first = embed(dir.path(), "system:node:a");
    let mut credentials = check(dir.path(), true, true).await;
    assert_eq!(current(), None, "a check writes nothing");
    credentials.connect().await.unwrap();
    assert_eq!(current().as_ref(), Some(&first));

    embed(dir.path(), "system:node:a");
    check(dir.path(), true, true).await.connect().await.unwrap();
    assert_eq!(current(), Some(first));
}

#[tokio::test]
async fn only_a_certificate_that_is_rotated_in_a_kubelets_place_is_copied() {
    for (user, rotate, in_place) in
        [("admin", true, true), ("system:node:a", false, true), ("system:node:a", true, false)]
    {
        let dir = tempfile::tempdir().unwrap();
        embed(dir.path(), user);
        check(dir.path(), rotate, in_place).await.connect().await.unwrap();
        assert!(!dir.path().join("pki").exists(), "{user}, {rotate}, {in_place}");
    }
}
