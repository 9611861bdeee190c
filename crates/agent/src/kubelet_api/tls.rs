//! The port's TLS. A handshake only proves that the client holds its certificate's key. Whether that certificate is
//! believed is decided for each request, so a foreign one gets a 401, and an expiry or a new CA applies at once.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme, SupportedCipherSuite};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::serving_certificate::ServingCertificate;
use super::watched::Watched;
use crate::apiserver::crypto_provider;
use crate::settings::ApiSettings;

pub enum CertificateSource {
    Files(Watched<ServingCertificate>),
    /// A self-signed one that could not be saved.
    Memory(Arc<ServingCertificate>),
    None,
}

pub struct Tls {
    provider: Arc<CryptoProvider>,
    verifier: Arc<HoldsKey>,
    /// Used in place of `source` as soon as there is one.
    requested: watch::Receiver<Option<Arc<ServingCertificate>>>,
    source: CertificateSource,
}

impl Tls {
    pub fn new(
        settings: &ApiSettings,
        source: CertificateSource,
        requested: watch::Receiver<Option<Arc<ServingCertificate>>>,
    ) -> Self {
        let mut provider = Arc::unwrap_or_clone(crypto_provider());
        // As in Go, the suites of TLS 1.3 cannot be chosen.
        provider.cipher_suites.retain(|suite| {
            matches!(suite, SupportedCipherSuite::Tls13(_)) || settings.tls12_suites.contains(&suite.suite().into())
        });
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(HoldsKey { is_wanted: settings.client_ca_file.is_some(), algorithms });
        Self { provider: Arc::new(provider), verifier, requested, source }
    }

    /// `None` while there is no certificate.
    pub async fn acceptor(&self) -> Option<TlsAcceptor> {
        let requested = self.requested.borrow().clone();
        let certificate = match (requested, &self.source) {
            (Some(requested), _) => requested,
            (None, CertificateSource::Files(files)) => files.get().await,
            (None, CertificateSource::Memory(certificate)) => certificate.clone(),
            (None, CertificateSource::None) => return None,
        };
        let has_tls12 = self.provider.cipher_suites.iter().any(|suite| matches!(suite, SupportedCipherSuite::Tls12(_)));
        let versions: &[_] = if has_tls12 { &[&TLS13, &TLS12] } else { &[&TLS13] };
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(versions)
            .ok()?
            .with_client_cert_verifier(self.verifier.clone())
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(certificate.key.clone())));
        // Upgrades need HTTP/1.1, and with one request at a time, a limit on connections limits everything.
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Some(Arc::new(config).into())
    }
}

#[derive(Debug)]
struct HoldsKey {
    is_wanted: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for HoldsKey {
    fn offer_client_auth(&self) -> bool {
        self.is_wanted
    }

    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
