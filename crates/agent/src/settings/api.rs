//! The settings of the kubelet's API.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

/// The cipher suites of TLS 1.2 that rustls has, by Go's names, with their numbers.
pub const TLS12_SUITES: [(&str, u16); 6] = [
    ("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", 0xc02b),
    ("TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", 0xc02c),
    ("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca9),
    ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", 0xc02f),
    ("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", 0xc030),
    ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca8),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApiSettings {
    /// The read-only port does not depend on it.
    pub enabled: bool,
    pub address: IpAddr,
    pub port: u16,
    pub read_only_port: Option<u16>,
    pub debugging_handlers: bool,
    /// `None` for no limit.
    pub streaming_idle_timeout: Option<Duration>,
    /// The certificate and its key.
    pub tls_files: Option<[PathBuf; 2]>,
    pub request_certificate: bool,
    /// Empty for TLS 1.3 alone.
    pub tls12_suites: Vec<u16>,
    pub client_ca_file: Option<PathBuf>,
    pub anonymous: bool,
    pub token_webhook: bool,
    pub token_cache_ttl: Duration,
    pub always_allow: bool,
    pub authorized_cache_ttl: Duration,
    pub unauthorized_cache_ttl: Duration,
}

impl Default for ApiSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            address: Ipv4Addr::UNSPECIFIED.into(),
            port: 10250,
            read_only_port: None,
            debugging_handlers: true,
            streaming_idle_timeout: Some(Duration::from_hours(4)),
            tls_files: None,
            request_certificate: false,
            tls12_suites: TLS12_SUITES.map(|(_, number)| number).into(),
            client_ca_file: None,
            anonymous: false,
            token_webhook: true,
            token_cache_ttl: Duration::from_secs(120),
            always_allow: false,
            authorized_cache_ttl: Duration::from_secs(300),
            unauthorized_cache_ttl: Duration::from_secs(30),
        }
    }
}

impl ApiSettings {
    /// Whom these settings let in that they probably should not, and whom they keep out.
    pub fn warnings(&self) -> Vec<String> {
        let (port, mut warnings) = (self.port, Vec::new());
        let may = if self.debugging_handlers { "run commands in every pod" } else { "read every pod's spec" };
        match (self.anonymous, self.always_allow) {
            _ if !self.enabled => {}
            (true, true) => warnings.push(format!(
                "anonymous-auth is on and authorization-mode is AlwaysAllow, so anyone who reaches port {port} can \
                 {may}; remove both settings"
            )),
            (false, true) => warnings.push(format!(
                "authorization-mode is AlwaysAllow, so anyone with a valid certificate or token can {may}; use Webhook"
            )),
            (true, false) => warnings.push(format!(
                "anonymous-auth is on, so anyone who reaches port {port} has the rights of system:anonymous; turn it off"
            )),
            (false, false) => {}
        }
        if self.enabled && self.client_ca_file.is_none() && !(self.anonymous && self.always_allow) {
            warnings.push(
                "client-ca-file is not set, so the API server's certificate is refused, and kubectl logs and exec will \
                 fail; set it to the cluster's CA"
                    .to_owned(),
            );
        }
        if let Some(port) = self.read_only_port {
            warnings.push(format!(
                "read-only-port is set, so anyone who reaches port {port} can read every pod's spec; set it to 0"
            ));
        }
        warnings
    }
}
