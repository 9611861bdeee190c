//! TLS settings: whom to trust, and which client certificate to present.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use kube::Config;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use secrecy::ExposeSecret;
use tower::BoxError;

use super::proxy::{Protocol, Proxy};
use super::verifier::{InsecureSkipVerify, Verifier};

pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "the alternative needs a second crypto library")]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Without a certificate authority of its own, a cluster is verified by the system's.
pub fn for_server(config: &Config) -> Result<ClientConfig, BoxError> {
    let provider = provider();
    let mut tls = trusting_nothing(provider.clone())?;
    if let (Some(certificate), Some(key)) =
        (&config.auth_info.client_certificate_data, &config.auth_info.client_key_data)
    {
        let identity = certified_key(certificate, key.expose_secret(), &provider)?;
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    if config.accept_invalid_certs {
        tls.dangerous().set_certificate_verifier(Arc::new(InsecureSkipVerify(provider)));
    } else if let Some(roots) = &config.root_cert {
        let roots = roots.iter().cloned().map(CertificateDer::from).collect();
        let verifier =
            Verifier::new(roots, provider).map_err(|_| "the certificate authority holds no PEM certificate")?;
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    } else if config.cluster_url.scheme_str() == Some("https") {
        let verifier = Verifier::new(rustls_native_certs::load_native_certs().certs, provider)
            .map_err(|_| "there is no certificate-authority, and the system has no CA certificates")?;
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    Ok(tls)
}

/// Accepts any server, as probes and hooks do.
pub fn without_verification() -> Result<ClientConfig, BoxError> {
    let provider = provider();
    let mut tls = trusting_nothing(provider.clone())?;
    tls.dangerous().set_certificate_verifier(Arc::new(InsecureSkipVerify(provider)));
    Ok(tls)
}

fn trusting_nothing(provider: Arc<CryptoProvider>) -> Result<ClientConfig, BoxError> {
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

/// Trusts the system's CAs and, as kubectl does, the cluster's. The proxy is never shown the client certificate.
pub fn for_proxy(proxy: &Proxy, config: &Config, provider: Arc<CryptoProvider>) -> Result<ClientConfig, BoxError> {
    let mut tls = trusting_nothing(provider.clone())?;
    if proxy.protocol == Protocol::Https {
        let mut roots = rustls_native_certs::load_native_certs().certs;
        roots.extend(config.root_cert.iter().flatten().cloned().map(CertificateDer::from));
        tls.dangerous().set_certificate_verifier(Arc::new(Verifier::new(roots, provider)?));
    }
    Ok(tls)
}

/// Compares the key with the certificate here, because rustls's own comparison cannot read X.509 version 1.
fn certified_key(certificate: &str, key: &str, provider: &CryptoProvider) -> Result<CertifiedKey, &'static str> {
    let decode = |data: &str| BASE64.decode(data.split_ascii_whitespace().collect::<String>());
    let certificate = decode(certificate).map_err(|_| "client-certificate-data is not base64")?;
    let key = decode(key).map_err(|_| "client-key-data is not base64")?;

    let chain: Vec<_> = CertificateDer::pem_slice_iter(&certificate).collect::<Result<_, _>>().unwrap_or_default();
    let leaf = chain.first().and_then(|leaf| x509_parser::parse_x509_certificate(leaf).ok());
    let (_, leaf) = leaf.ok_or("the client certificate is not a PEM certificate")?;
    let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| "the client key is not an unencrypted PEM key")?;
    let key = provider
        .key_provider
        .load_private_key(key)
        .map_err(|_| "the client key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")?;
    if key.public_key().as_deref() != Some(leaf.public_key().raw) {
        return Err("the client key does not belong to the client certificate");
    }
    Ok(CertifiedKey::new(chain, key))
}
