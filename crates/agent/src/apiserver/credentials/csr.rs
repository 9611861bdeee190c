//! One CertificateSigningRequest, from generating its key to its approval or denial.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD as BASE64, URL_SAFE_NO_PAD};
use nodeling_model::names::NodeName;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, PKCS_ECDSA_P256_SHA256};
use serde::Deserialize;
use serde_json::{Value, json};

use super::certificate::{Certificate, NODE_PREFIX};
use crate::apiserver::{Api, ApiError};
use crate::error::{Error, Result};

const CSR_PATH: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
/// Automatic approval takes far less than this.
const HINT_AFTER: Duration = Duration::from_secs(3);

/// P-256, as the kubelet's. The API server checks a client's certificate at every request, and with a CA on
/// rcgen's default curve, P-384, that is nearly half of its work.
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

pub enum CsrProgress {
    Waiting,
    /// The certificate and its key.
    Issued(String),
    Refused(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CsrObject {
    status: CsrStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CsrStatus {
    certificate: Option<String>,
    conditions: Vec<CsrCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CsrCondition {
    r#type: String,
    reason: String,
    message: String,
}

pub struct Csr {
    /// Derived from the key, so that submitting it twice creates one object.
    name: String,
    /// `client` or `serving`.
    purpose: &'static str,
    key: KeyPair,
    object: Value,
    since: Instant,
    submitted: bool,
    hinted: bool,
}

impl Csr {
    pub fn new(node: &NodeName, earlier_key: Option<String>) -> Result<Self> {
        let key = earlier_key.and_then(|pem| KeyPair::from_pem(&pem).ok());
        let key = key.map_or_else(new_key, Ok).map_err(Error::runtime)?;
        let signer = "kubernetes.io/kube-apiserver-client-kubelet";
        Self::of(node, key, CertificateParams::default(), ["client", signer, "client auth"])
    }

    /// For the kubelet API, at these host names and addresses.
    pub fn serving(node: &NodeName, names: &BTreeSet<String>) -> Result<Self> {
        let subject = CertificateParams::new(Vec::from_iter(names.iter().cloned())).map_err(Error::runtime)?;
        let key = new_key().map_err(Error::runtime)?;
        Self::of(node, key, subject, ["serving", "kubernetes.io/kubelet-serving", "server auth"])
    }

    fn of(
        node: &NodeName,
        key: KeyPair,
        mut subject: CertificateParams,
        [purpose, signer, usage]: [&'static str; 3],
    ) -> Result<Self> {
        let user = format!("{NODE_PREFIX}{}", node.as_str());
        let digest = ring::digest::digest(&ring::digest::SHA256, &[key.public_key_raw(), user.as_bytes()].concat());
        let name = format!("node-csr-{}", URL_SAFE_NO_PAD.encode(digest));

        subject.distinguished_name = DistinguishedName::new();
        subject.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        subject.distinguished_name.push(DnType::CommonName, user);
        let pem = subject.serialize_request(&key).and_then(|request| request.pem()).map_err(Error::runtime)?;
        let object = json!({
            "metadata": {"name": name},
            "spec": {
                "request": BASE64.encode(pem),
                "signerName": signer,
                "usages": ["digital signature", usage],
            },
        });
        Ok(Self { name, purpose, key, object, since: Instant::now(), submitted: false, hinted: false })
    }

    pub fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }

    /// How long to wait before polling: short at first, for an automatic approver, and longer for a person.
    pub fn next_poll(&self) -> Duration {
        (self.since.elapsed() / 2).clamp(Duration::from_millis(50), Duration::from_secs(3))
    }

    pub async fn advance(&mut self, api: &Api) -> Result<CsrProgress, ApiError> {
        if !self.submitted {
            match api.create::<CsrObject>(CSR_PATH, &self.object).await {
                Ok(_) => tracing::info!("asked for a {} certificate in the request {}", self.purpose, self.name),
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error),
            }
            self.submitted = true;
        }
        match api.get::<CsrObject>(&format!("{CSR_PATH}/{}", self.name)).await {
            Ok(response) => Ok(self.progress(response.status)),
            // The cluster removes requests that wait too long.
            Err(error) if error.is_not_found() => {
                self.submitted = false;
                Ok(CsrProgress::Waiting)
            }
            Err(error) => Err(error),
        }
    }

    fn progress(&mut self, status: CsrStatus) -> CsrProgress {
        let name = &self.name;
        let condition = |kind: &str| status.conditions.iter().find(|condition| condition.r#type == kind);
        if let Some(CsrCondition { r#type, reason, message }) = condition("Denied").or(condition("Failed")) {
            return CsrProgress::Refused(format!("the request {name} is {type} ({reason}: {message})"));
        }
        if let Some(issued) = &status.certificate {
            let pem = BASE64.decode(issued).unwrap_or_default();
            return match Certificate::parse(&pem) {
                Some(certificate) if certificate.public_key == self.key.public_key_raw() => {
                    CsrProgress::Issued(format!("{}\n{}", String::from_utf8_lossy(&pem).trim_end(), self.key_pem()))
                }
                _ => {
                    CsrProgress::Refused(format!("the request {name} was answered with a certificate for another key"))
                }
            };
        }
        if self.since.elapsed() > HINT_AFTER && !std::mem::replace(&mut self.hinted, true) {
            match condition("Approved") {
                Some(_) => tracing::warn!(
                    "the request {name} is approved but unsigned; check that kube-controller-manager is running and \
                     has a signing key"
                ),
                None => tracing::warn!(
                    "waiting for approval of the certificate request; an administrator can run: \
                     kubectl certificate approve {name}"
                ),
            }
        }
        CsrProgress::Waiting
    }
}

pub fn with_advice(error: &ApiError) -> String {
    if error.is_unauthorized() {
        format!("{error}; the credentials are wrong or have expired, so replace them, for example with a new token")
    } else if error.is_forbidden() {
        format!("{error}; apply bootstrap-rbac.yaml, and put the token in the group system:bootstrappers:nodeling")
    } else {
        error.to_string()
    }
}
