//! Parses the settings of the kubelet's API. Flags have the defaults of a KubeletConfiguration, which let no one in.

use nodeling_model::text::{quoted, suggest};
use nodeling_model::{Invalid, duration};

use super::api::{ApiSettings, TLS12_SUITES};
use super::parser::{SettingsParser, verbatim};
use super::{DiagnosticKind, Key, values};

/// As in Go, these are always on.
const TLS13_SUITES: [&str; 3] = ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"];
/// Go has these, and rustls leaves them out as weak.
const WEAK_SUITES: &str = "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256 \
    TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA TLS_ECDHE_ECDSA_WITH_RC4_128_SHA TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA \
    TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256 TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA \
    TLS_ECDHE_RSA_WITH_RC4_128_SHA TLS_RSA_WITH_3DES_EDE_CBC_SHA TLS_RSA_WITH_AES_128_CBC_SHA \
    TLS_RSA_WITH_AES_128_CBC_SHA256 TLS_RSA_WITH_AES_128_GCM_SHA256 TLS_RSA_WITH_AES_256_CBC_SHA \
    TLS_RSA_WITH_AES_256_GCM_SHA384 TLS_RSA_WITH_RC4_128_SHA";
const TLS_VERSIONS: [&str; 4] = ["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"];

impl SettingsParser<'_> {
    pub fn api(&mut self) -> ApiSettings {
        let defaults = ApiSettings::default();
        ApiSettings {
            enabled: self.value(Key::EnableServer, values::boolean),
            address: self.optional(Key::Address, values::address).unwrap_or(defaults.address),
            port: self.value(Key::Port, port),
            read_only_port: Some(self.value(Key::ReadOnlyPort, values::number)).filter(|port| *port != 0),
            debugging_handlers: self.value(Key::EnableDebuggingHandlers, values::boolean),
            streaming_idle_timeout: self
                .optional(Key::StreamingIdleTimeout, duration::parse)
                .filter(|it| !it.is_zero()),
            tls_files: self.tls_files(),
            request_certificate: self.value(Key::RotateServerCertificates, values::boolean),
            tls12_suites: self.tls12_suites().unwrap_or(defaults.tls12_suites),
            client_ca_file: self.optional(Key::ClientCaFile, verbatim),
            anonymous: self.value(Key::AnonymousAuth, values::boolean),
            token_webhook: self.value(Key::TokenWebhook, values::boolean),
            token_cache_ttl: self.value(Key::TokenCacheTtl, duration::parse),
            always_allow: self.value(Key::AuthorizationMode, is_always_allow),
            authorized_cache_ttl: self.value(Key::AuthorizedCacheTtl, duration::parse),
            unauthorized_cache_ttl: self.value(Key::UnauthorizedCacheTtl, duration::parse),
        }
    }

    fn tls_files(&mut self) -> Option<[std::path::PathBuf; 2]> {
        let (stated, missing) = match [Key::TlsCertFile, Key::TlsKeyFile].map(|key| self.optional(key, verbatim)) {
            [Some(certificate), Some(key)] => return Some([certificate, key]),
            [None, None] => return None,
            [Some(_), None] => (Key::TlsCertFile, Key::TlsKeyFile),
            [None, Some(_)] => (Key::TlsKeyFile, Key::TlsCertFile),
        };
        let why = format!("a certificate and its key go together; set {} too", missing.name());
        self.check(stated, DiagnosticKind::Invalid, Err(Invalid(why)));
        None
    }

    /// `None` for all of them.
    fn tls12_suites(&mut self) -> Option<Vec<u16>> {
        let named: Vec<String> = self.collection(Key::TlsCipherSuites, |_, text| cipher_suite(text));
        let weak: Vec<&str> = named.iter().map(String::as_str).filter(|name| is_weak(name)).collect();
        if !weak.is_empty() {
            let why = format!("nodeling never uses {}; remove them", weak.join(", "));
            self.check(Key::TlsCipherSuites, DiagnosticKind::NoEffect, Err(Invalid(why)));
        }
        match self.value(Key::TlsMinVersion, tls_version) {
            "VersionTLS13" => return Some(Vec::new()),
            "VersionTLS12" => {}
            older => {
                let why = format!("nodeling has nothing older than TLS 1.2; write VersionTLS12 in place of {older}");
                self.check(Key::TlsMinVersion, DiagnosticKind::NoEffect, Err(Invalid(why)));
            }
        }
        if named.is_empty() {
            return None;
        }
        let chosen = TLS12_SUITES.into_iter().filter(|(name, _)| named.iter().any(|each| each == name));
        Some(chosen.map(|(_, number)| number).collect())
    }
}

fn port(text: &str) -> Result<u16, Invalid> {
    match values::number(text) {
        Ok(port @ 1..) => Ok(port),
        _ => Err(Invalid(format!("{} is not a port; use 1 to 65535, or enable-server=false for none", quoted(text)))),
    }
}

fn is_always_allow(text: &str) -> Result<bool, Invalid> {
    match text {
        "AlwaysAllow" => Ok(true),
        "Webhook" => Ok(false),
        _ => Err(Invalid(format!("{} is not a mode; {}", quoted(text), suggest(text, &["Webhook", "AlwaysAllow"])))),
    }
}

fn tls_version(text: &str) -> Result<&'static str, Invalid> {
    let known = TLS_VERSIONS.into_iter().find(|version| *version == text);
    known.ok_or_else(|| Invalid(format!("{} is not a TLS version; use VersionTLS12 or VersionTLS13", quoted(text))))
}

fn is_weak(name: &str) -> bool {
    WEAK_SUITES.split(' ').any(|weak| weak == name)
}

fn cipher_suite(text: &str) -> Result<String, Invalid> {
    // Go keeps two older names that lack the hash.
    let name = if text.ends_with("_WITH_CHACHA20_POLY1305") { format!("{text}_SHA256") } else { text.to_owned() };
    let supported = TLS12_SUITES.map(|(name, _)| name);
    if !supported.contains(&&*name) && !TLS13_SUITES.contains(&&*name) && !is_weak(&name) {
        return Err(Invalid(format!("{} is not a cipher suite; {}", quoted(text), suggest(text, &supported))));
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::settings::tests::{drop_in, flags, main_file, toml};
    use crate::settings::{Defaults, Layer, ResolvedSettings, resolve};

    fn with_cri(layers: &[Layer]) -> ResolvedSettings {
        resolve(&[layers, &[flags("--runtime=cri")]].concat(), Defaults::Nodeling)
    }

    fn api(layers: &[Layer]) -> ApiSettings {
        with_cri(layers).checked().unwrap().settings.containers.unwrap().api
    }

    #[test]
    fn three_formats_say_the_same() {
        let expected = ApiSettings {
            enabled: false,
            address: [127, 0, 0, 1].into(),
            port: 1,
            read_only_port: Some(2),
            debugging_handlers: false,
            streaming_idle_timeout: Some(Duration::from_secs(3)),
            tls_files: Some(["/c".into(), "/k".into()]),
            request_certificate: true,
            tls12_suites: vec![0xcca8],
            client_ca_file: Some("/ca".into()),
            anonymous: true,
            token_webhook: false,
            token_cache_ttl: Duration::from_secs(4),
            always_allow: true,
            authorized_cache_ttl: Duration::from_secs(5),
            unauthorized_cache_ttl: Duration::from_secs(6),
        };
        let pairs = "enable-server=false address=127.0.0.1 port=1 read-only-port=2 enable-debugging-handlers=false \
            streaming-connection-idle-timeout=3s tls-cert-file=/c tls-private-key-file=/k \
            rotate-server-certificates=true tls-cipher-suites=TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305,TLS_AES_128_GCM_SHA256 \
            client-ca-file=/ca anonymous-auth=true authentication-token-webhook=false \
            authentication-token-webhook-cache-ttl=4s authorization-mode=AlwaysAllow \
            authorization-webhook-cache-authorized-ttl=5s authorization-webhook-cache-unauthorized-ttl=6s";
        let from_yaml = main_file(
            "enableServer: false\naddress: 127.0.0.1\nport: 1\nreadOnlyPort: 2\nenableDebuggingHandlers: false\n\
             streamingConnectionIdleTimeout: 3s\ntlsCertFile: /c\ntlsPrivateKeyFile: /k\nserverTLSBootstrap: true\n\
             tlsCipherSuites: [TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256]\nauthentication: {x509: {clientCAFile: /ca}, \
             anonymous: {enabled: true}, webhook: {enabled: false, cacheTTL: 4s}}\n\
             authorization: {mode: AlwaysAllow, webhook: {cacheAuthorizedTTL: 5s, cacheUnauthorizedTTL: 6s}}",
        );
        let from_flags = flags(&format!("--{}", pairs.replace(' ', " --")));
        let from_toml = toml(&format!("{}'", pairs.replace('=', " = '").replace(" = ", "=").replace(' ', "'\n")));
        for layers in [[from_yaml], [from_flags], [from_toml]] {
            assert_eq!((api(&layers), with_cri(&layers).diagnostics), (expected.clone(), Vec::new()));
        }
    }

    #[test]
    fn nested_fields_merge_one_by_one_and_default_to_letting_no_one_in() {
        let main = || main_file("authentication: {anonymous: {enabled: true}, webhook: {cacheTTL: 0s}}");
        let with_ca = [main(), drop_in("authentication: {x509: {clientCAFile: /ca}}")];
        let expected = ApiSettings { anonymous: true, client_ca_file: Some("/ca".into()), ..Default::default() };
        assert_eq!(api(&with_ca), expected);
        assert_eq!(
            with_cri(&with_ca).configz()["kubeletconfig"]["authentication"],
            serde_json::json!({
                "anonymous": {"enabled": true}, "x509": {"clientCAFile": "/ca"},
                "webhook": {"enabled": true, "cacheTTL": "2m"},
            })
        );
        for last in
            [drop_in("authentication: null"), drop_in("authentication: {anonymous: null}"), flags("--anonymous-auth=0")]
        {
            assert_eq!(api(&[main(), last]), ApiSettings::default());
        }
    }

    #[test]
    fn what_is_wrong_or_cannot_be_done_is_named() {
        for (layer, stops, expected) in [
            (flags("--port=0"), true, "--port: \"0\" is not a port"),
            (flags("--authorization-mode=webhook"), true, "--authorization-mode: \"webhook\" is not a mode"),
            (flags("--tls-cert-file=/c"), true, "--tls-cert-file: a certificate and its key go together"),
            (flags("--tls-cipher-suites=AES"), true, "--tls-cipher-suites: \"AES\" is not a cipher suite"),
            (flags("--tls-min-version=1.2"), true, "--tls-min-version: \"1.2\" is not a TLS version"),
            (
                main_file("authentication: {anonymous: true}"),
                true,
                "k.yaml:3: authentication.anonymous: expected a map",
            ),
            (flags("--tls-min-version=VersionTLS10"), false, "--tls-min-version: nodeling has nothing older"),
            (flags("--tls-cipher-suites=TLS_RSA_WITH_RC4_128_SHA"), false, "--tls-cipher-suites: nodeling never uses"),
        ] {
            let diagnostics = with_cri(&[layer]).diagnostics;
            let [only] = &diagnostics[..] else { panic!("{diagnostics:?}") };
            assert!(only.to_string().starts_with(expected) && only.stops_nodeling() == stops, "{only}");
        }
        assert_eq!(api(&[flags("--tls-min-version=VersionTLS13")]).tls12_suites, [0; 0]);
    }

    #[test]
    fn each_way_of_letting_more_in_has_a_warning() {
        for (line, expected) in [
            ("--anonymous-auth", "anonymous-auth is on, so"),
            ("--authorization-mode=AlwaysAllow", "authorization-mode is AlwaysAllow, so"),
            ("--anonymous-auth --authorization-mode=AlwaysAllow", "anyone who reaches port 10250 can run commands"),
            ("--read-only-port=10255 --enable-server=false", "anyone who reaches port 10255"),
            ("--client-ca-file=", "kubectl logs and exec will fail"),
        ] {
            let warnings = api(&[flags(&format!("--client-ca-file=/ca {line}"))]).warnings();
            assert!(warnings.len() == 1 && warnings[0].contains(expected), "{warnings:?}");
        }
        assert_eq!(api(&[flags("--client-ca-file=/ca")]).warnings(), [""; 0]);
    }
}
