//! The certificate that the port shows: given in files, or self-signed.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nodeling_model::names::NodeName;
use rcgen::{CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;

use super::watched::{Watched, read_pem};
use crate::apiserver::credentials::{Certificate, new_key, write_private};
use crate::apiserver::crypto_provider;

/// The kubelet's names, in the certificate directory.
const SELF_SIGNED: [&str; 2] = ["kubelet.crt", "kubelet.key"];
const SELF_SIGNED_LIFE: Duration = Duration::from_hours(365 * 24);
/// Allows for a client's clock being behind.
const BACKDATING: Duration = Duration::from_hours(1);

pub struct ServingCertificate {
    pub key: Arc<CertifiedKey>,
    pub certificate: Certificate,
    /// The host names and addresses that it is valid for.
    pub names: BTreeSet<String>,
}

impl ServingCertificate {
    pub fn parse(certificate_pem: &[u8], key_pem: &[u8]) -> Result<Self, &'static str> {
        const NOT_PEM: &str = "the certificate is not a PEM certificate";
        let chain: Vec<_> = CertificateDer::pem_slice_iter(certificate_pem).flatten().collect();
        let (_, leaf) = x509_parser::parse_x509_certificate(chain.first().ok_or(NOT_PEM)?).map_err(|_| NOT_PEM)?;
        let key = PrivateKeyDer::from_pem_slice(key_pem).map_err(|_| "the key is not an unencrypted PEM key")?;
        let key = crypto_provider().key_provider.load_private_key(key);
        let key = key.map_err(|_| "the key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")?;
        if key.public_key().as_deref() != Some(leaf.public_key().raw) {
            return Err("the key does not belong to the certificate");
        }
        let names = leaf.subject_alternative_name().ok().flatten();
        let names = names.iter().flat_map(|names| &names.value.general_names).filter_map(name_text).collect();
        let certificate = Certificate::parse(certificate_pem).ok_or(NOT_PEM)?;
        Ok(Self { key: Arc::new(CertifiedKey::new(chain, key)), certificate, names })
    }

    /// Blocks.
    pub fn watch(setting: &'static str, files: [PathBuf; 2]) -> Result<Watched<Self>, String> {
        Watched::read(setting, files.into(), |paths| {
            let shown = format!("{} and {}", paths[0].display(), paths[1].display());
            let found = Self::parse(&read_pem(&paths[0])?, &read_pem(&paths[1])?);
            let found = found.map_err(|why| format!("cannot serve with {shown}: {why}; replace them"))?;
            if found.certificate.not_after < Timestamp::now() {
                tracing::warn!("{shown} have expired, so clients that verify them will fail; replace them");
            }
            Ok(found)
        })
    }
}

fn name_text(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    }
}

pub fn self_signed_files(dir: &Path) -> [PathBuf; 2] {
    SELF_SIGNED.map(|name| dir.join(name))
}

/// A certificate and its key, as PEM. A key that is already there is kept, since it is written first.
pub fn self_sign(node: &NodeName, key_file: &Path) -> Result<[String; 2], rcgen::Error> {
    let key = std::fs::read_to_string(key_file).ok().and_then(|pem| KeyPair::from_pem(&pem).ok());
    let key = key.map_or_else(new_key, Ok)?;
    let now = Timestamp::now().as_second().unsigned_abs();
    let mut subject = CertificateParams::new([node.to_string()])?;
    subject.distinguished_name = DistinguishedName::new();
    subject.distinguished_name.push(DnType::CommonName, format!("{node}@{now}"));
    subject.not_before = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now).saturating_sub(BACKDATING);
    subject.not_after = subject.not_before + SELF_SIGNED_LIFE;
    subject.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    subject.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok([subject.self_signed(&key)?.pem(), key.serialize_pem()])
}

pub fn save(files: &[PathBuf; 2], pems: &[String; 2]) -> std::io::Result<()> {
    files.iter().zip(pems).rev().try_for_each(|(path, pem)| write_private(path, pem))
}
