//! The sandbox's certificate authority, and kubeconfigs signed by it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use nodeling_agent::apiserver::credentials;
use nodeling_agent::error::{Error, Result};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};

use super::workspace::Workspace;

pub const CA_CERT: &str = "ca.crt";
pub const CA_KEY: &str = "ca.key";
pub const SERVER_CERT: &str = "apiserver.crt";
pub const SERVER_KEY: &str = "apiserver.key";
pub const KUBELET_CLIENT_CERT: &str = "apiserver-kubelet-client.crt";
pub const KUBELET_CLIENT_KEY: &str = "apiserver-kubelet-client.key";
/// For requests that the API server passes on to an aggregated API. Under the cluster's own authority, every client's
/// certificate would be verified twice.
pub const FRONT_PROXY_CA: &str = "front-proxy-ca.crt";
pub const FRONT_PROXY_CERT: &str = "front-proxy-client.crt";
pub const FRONT_PROXY_KEY: &str = "front-proxy-client.key";
/// Both authorities, since one port serves the simulated nodes and the metrics API.
pub const SIMULATED_NODES_CA: &str = "simulated-nodes-ca.crt";
pub const ACCOUNT_KEY: &str = "service-accounts.key";
pub const ACCOUNT_PUBLIC_KEY: &str = "service-accounts.pub";

pub const CLUSTER_NAME: &str = "nodeling-sandbox";
/// The last is the address of the `kubernetes` Service.
const SERVER_NAMES: [&str; 5] = ["127.0.0.1", "::1", "localhost", "kubernetes.default.svc", "10.96.0.1"];

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Result<Self> {
        let mut root = named(CertificateParams::default(), name);
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        CertifiedIssuer::self_signed(root, new_key()?).map(Self).map_err(failed)
    }

    /// Also writes every key and certificate that the components need.
    pub fn create(workspace: &Workspace) -> Result<Self> {
        let (authority, front_proxy) = (Self::new(CLUSTER_NAME)?, Self::new("front-proxy")?);
        let (proxy_certificate, proxy_key) = front_proxy.issue_to("front-proxy-client", "system:masters")?;
        let server = CertificateParams::new(SERVER_NAMES.map(String::from)).map_err(failed)?;
        let (certificate, key) =
            authority.issue(named(server, "kube-apiserver"), ExtendedKeyUsagePurpose::ServerAuth)?;
        let (client_certificate, client_key) = authority.issue_to("kube-apiserver-kubelet-client", "system:masters")?;
        let accounts = new_key()?;
        for (name, text) in [
            (CA_CERT, authority.0.pem()),
            (CA_KEY, authority.0.key().serialize_pem()),
            (SERVER_CERT, certificate),
            (SERVER_KEY, key),
            (KUBELET_CLIENT_CERT, client_certificate),
            (KUBELET_CLIENT_KEY, client_key),
            (FRONT_PROXY_CA, front_proxy.0.pem()),
            (FRONT_PROXY_CERT, proxy_certificate),
            (FRONT_PROXY_KEY, proxy_key),
            (SIMULATED_NODES_CA, authority.0.pem() + &front_proxy.0.pem()),
            (ACCOUNT_KEY, accounts.serialize_pem()),
            (ACCOUNT_PUBLIC_KEY, accounts.public_key_pem()),
        ] {
            workspace.write(name, &text)?;
        }
        Ok(authority)
    }

    pub fn kubeconfig(&self, url: &str, user: &str, group: &str) -> Result<Value> {
        let (certificate, key) = self.issue_to(user, group)?;
        let cluster = json!({"server": url, "certificate-authority-data": BASE64.encode(self.0.pem())});
        let identity =
            json!({"client-certificate-data": BASE64.encode(certificate), "client-key-data": BASE64.encode(key)});
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CLUSTER_NAME,
            "contexts": [{"name": CLUSTER_NAME, "context": {"cluster": CLUSTER_NAME, "user": user}}],
            "clusters": [{"name": CLUSTER_NAME, "cluster": cluster}],
            "users": [{"name": user, "user": identity}],
        }))
    }

    fn issue_to(&self, user: &str, group: &str) -> Result<(String, String)> {
        let mut subject = named(CertificateParams::default(), user);
        subject.distinguished_name.push(DnType::OrganizationName, group);
        self.issue(subject, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// A certificate and its key, as PEM.
    fn issue(&self, mut subject: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<(String, String)> {
        subject.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        subject.extended_key_usages = vec![purpose];
        subject.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        Ok((subject.signed_by(&key, &self.0).map_err(failed)?.pem(), key.serialize_pem()))
    }
}

fn named(mut subject: CertificateParams, name: &str) -> CertificateParams {
    subject.distinguished_name = DistinguishedName::new();
    subject.distinguished_name.push(DnType::CommonName, name);
    subject
}

fn new_key() -> Result<KeyPair> {
    credentials::new_key().map_err(failed)
}

fn failed(error: rcgen::Error) -> Error {
    Error::runtime(format!("cannot make a certificate: {error}"))
}
