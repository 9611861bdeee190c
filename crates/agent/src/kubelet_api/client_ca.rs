//! The authorities whose client certificates are believed.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, Error, RootCertStore};
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::AttributeTypeAndValue;

use super::reviews::User;
use super::watched::{Watched, read_pem};
use crate::apiserver::crypto_provider;

pub struct ClientCa {
    roots: Vec<CertificateDer<'static>>,
    webpki: Arc<dyn ClientCertVerifier>,
}

impl ClientCa {
    /// Blocks.
    pub fn watch(path: PathBuf) -> Result<Watched<Self>, String> {
        Watched::read("client-ca-file", vec![path], |paths| {
            let roots: Vec<_> = CertificateDer::pem_slice_iter(&read_pem(&paths[0])?).flatten().collect();
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            match WebPkiClientVerifier::builder_with_provider(Arc::new(store), crypto_provider()).build() {
                Ok(webpki) => Ok(Self { roots, webpki }),
                Err(_) => Err(format!("{} holds no PEM certificate; name the cluster's CA", paths[0].display())),
            }
        })
    }

    /// The common name is the user, and the organizations are its groups.
    pub fn subject_of(&self, der: &CertificateDer<'_>, intermediates: &[CertificateDer<'_>]) -> Result<User, Error> {
        // Go accepts a certificate that is itself among the trusted ones, and rustls does not.
        let is_root = self.roots.iter().any(|root| root == der);
        if is_root {
            ParsedCertificate::try_from(der)?;
        } else {
            self.webpki.verify_client_cert(der, intermediates, UnixTime::now())?;
        }
        // Only now, so that a stranger's bytes never reach this second parser.
        let (_, certificate) = x509_parser::parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
        if is_root {
            verify_trusted(&certificate)?;
        }
        let text = |part: &AttributeTypeAndValue<'_>| part.as_str().map(str::to_owned).ok();
        let subject = certificate.subject();
        let username = subject.iter_common_name().last().and_then(text).filter(|name| !name.is_empty());
        let username = username.ok_or_else(|| Error::General("it has no common name".to_owned()))?;
        Ok(User { username, groups: subject.iter_organization().filter_map(text).collect(), ..User::default() })
    }
}

fn verify_trusted(certificate: &X509Certificate<'_>) -> Result<(), CertificateError> {
    if !certificate.validity().is_valid() {
        return Err(CertificateError::Expired);
    }
    let usage = certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    if usage.is_some_and(|usage| !usage.value.client_auth && !usage.value.any) {
        return Err(CertificateError::InvalidPurpose);
    }
    Ok(())
}
