//! One set of credentials for the API server, with every secret read into memory.
//!
//! Left to itself, kube would read files and run a credential plugin on the heartbeat's thread. Making a client may still
//! read the system's CA certificates, so that is done on the file thread too.

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::HeaderValue;
use jiff::Timestamp;
use kube::Config;
use kube::config::AuthInfo;
use nodeling_model::text::printable;
use secrecy::ExposeSecret;
use serde::de::IgnoredAny;

use super::certificate::Certificate;
use super::exec_plugin::{self, PluginMode};
use super::file_thread::FileThread;
use super::watched_files::WatchedFiles;
use crate::apiserver::{Api, ApiError, kubeconfig};
use crate::document::warn;
use crate::error::{Error, Result};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Identity {
    pub config: Config,
    pub certificate: Option<Certificate>,
    pub from_plugin: bool,
    /// When to run the plugin again.
    pub refresh_at: Option<Timestamp>,
    origin: String,
}

impl Identity {
    pub async fn resolve(config: Config, origin: &str, files: &FileThread, mode: PluginMode) -> Result<Self> {
        let name = origin.to_owned();
        let mut config = files.run(move |files| with_files_inlined(config, &name, files)).await?;
        let auth = &mut config.auth_info;
        let mut exec = auth.exec.take();
        if auth.token.is_some() || auth.client_certificate_data.is_some() || auth.username.is_some() {
            exec = None;
        }
        let mut refresh_at = None;
        if let Some(exec) = &exec {
            let credential = exec_plugin::run(exec, files, mode).await?;
            refresh_at = credential.refresh_time(Timestamp::now());
            auth.token = credential.token.map(Into::into);
            auth.client_certificate_data = credential.client_certificate_data.map(|pem| BASE64.encode(pem));
            auth.client_key_data = credential.client_key_data.map(|pem| BASE64.encode(pem).into());
        }
        Ok(Self { from_plugin: exec.is_some(), refresh_at, ..Self::new(config, origin, files).await? })
    }

    /// Another identity for the same cluster, from a certificate and its key.
    pub async fn from_pem(cluster: &Config, pem: &[u8], origin: &str, files: &FileThread) -> Result<Self> {
        let auth_info = AuthInfo {
            client_certificate_data: Some(BASE64.encode(pem)),
            client_key_data: Some(BASE64.encode(pem).into()),
            ..AuthInfo::default()
        };
        let mut config = cluster.clone();
        config.auth_info = auth_info;
        Self::new(config, origin, files).await
    }

    async fn new(mut config: Config, origin: &str, files: &FileThread) -> Result<Self> {
        if let Some(token) = &mut config.auth_info.token {
            *token = token.expose_secret().trim().into();
            if HeaderValue::from_str(token.expose_secret()).is_err() {
                return Err(Error::input(format!(
                    "the token from {origin} has a line break or a control character in it; keep it on one line"
                )));
            }
        }
        let pem = config.auth_info.client_certificate_data.as_ref().and_then(|data| BASE64.decode(data.trim()).ok());
        let certificate = pem.and_then(|pem| Certificate::parse(&pem));
        let identity = Self { config, certificate, from_plugin: false, refresh_at: None, origin: origin.to_owned() };
        identity.connect(files).await.map_err(|error| Error::input(format!("{origin}: {error}")))?;
        Ok(identity)
    }

    /// A new client with this identity.
    pub async fn connect(&self, files: &FileThread) -> Result<Api> {
        let config = self.config.clone();
        files.run(move |_| Api::new(config)).await
    }

    /// Makes an existing client use this identity.
    pub async fn install(&self, api: &Api, files: &FileThread) -> Result<()> {
        let (api, config) = (api.clone(), self.config.clone());
        files.run(move |_| api.replace(config)).await?;
        tracing::info!("now using {self}");
        Ok(())
    }

    /// Any path will do, since the server authenticates before it authorises. Only a 401 counts, not a missing response.
    pub async fn is_unauthorized(&self, files: &FileThread) -> Result<bool> {
        let response = self.connect(files).await?.within(REQUEST_TIMEOUT).get::<IgnoredAny>("/version").await;
        Ok(response.as_ref().is_err_and(ApiError::is_unauthorized))
    }

    /// Its certificate, followed by the key.
    pub fn pem(&self) -> Option<String> {
        let decode = |data: &str| String::from_utf8(BASE64.decode(data.trim()).ok()?).ok();
        let user = &self.config.auth_info;
        let certificate = decode(user.client_certificate_data.as_ref()?)?;
        let key = decode(user.client_key_data.as_ref()?.expose_secret())?;
        Some(if certificate == key { key } else { format!("{}\n{key}", certificate.trim_end()) })
    }

    pub fn is_expired(&self) -> bool {
        self.certificate.as_ref().is_some_and(|certificate| certificate.not_after < Timestamp::now())
    }

    pub fn is_same(&self, other: &Self) -> bool {
        fn compared_fields(config: &Config) -> impl PartialEq {
            let user = serde_json::to_value(&config.auth_info).ok();
            let server = (&config.cluster_url, &config.proxy_url, &config.tls_server_name);
            (server, &config.root_cert, config.accept_invalid_certs, user)
        }
        compared_fields(&self.config) == compared_fields(&other.config)
    }
}

fn uses_tls(config: &Config) -> bool {
    config.cluster_url.scheme_str() == Some("https")
}

/// Keeps the credentials that client-go would use, and reads those that are in files.
fn with_files_inlined(mut config: Config, origin: &str, files: &mut WatchedFiles) -> Result<Config> {
    if !uses_tls(&config) {
        let user = std::mem::take(&mut config.auth_info);
        let tokens = [user.token.is_some(), user.token_file.is_some(), user.exec.is_some(), user.username.is_some()];
        let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
        if (has_certificate || tokens.contains(&true)) && !files.is_reloading() {
            warn(format!(
                "the server in {origin} does not start with https://, so it is reached over plain HTTP and is sent no \
                 credentials"
            ));
        }
        let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } = user;
        config.auth_info = AuthInfo {
            impersonate,
            impersonate_uid,
            impersonate_groups,
            impersonate_user_extra,
            ..AuthInfo::default()
        };
        return Ok(config);
    }
    let auth = &mut config.auth_info;
    let mut read = |path: String| kubeconfig::read_named(&path, origin, &mut |path| files.open(path));
    if let Some(path) = auth.client_certificate.take()
        && auth.client_certificate_data.is_none()
    {
        auth.client_certificate_data = Some(BASE64.encode(read(path)?));
    }
    let key_path = auth.client_key.take();
    if auth.client_certificate_data.is_none() {
        auth.client_key_data = None;
    } else if let (Some(path), None) = (key_path, &auth.client_key_data) {
        auth.client_key_data = Some(BASE64.encode(read(path)?).into());
    }
    match auth.token_file.take().map(read) {
        Some(Ok(token)) => auth.token = Some(String::from_utf8_lossy(&token).as_ref().into()),
        Some(Err(error)) if auth.token.is_none() => return Err(error),
        // `token` stands in for a file that is missing or empty.
        _ => {}
    }
    if auth.username.is_some() && auth.token.is_none() {
        auth.password.get_or_insert_with(|| "".into());
    }
    Ok(config)
}

impl fmt::Display for Identity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plugin = if self.from_plugin { "the plugin in " } else { "" };
        match &self.certificate {
            Some(Certificate { user, not_after, .. }) => {
                let tense = if self.is_expired() { "expired at" } else { "valid until" };
                write!(out, "the certificate of {} from {plugin}{}, {tense} {not_after}", printable(user), self.origin)
            }
            None if self.config.auth_info.token.is_some() => write!(out, "the token from {plugin}{}", self.origin),
            None if !uses_tls(&self.config) => write!(out, "{}, over plain HTTP", self.origin),
            None => write!(out, "{}, which holds no certificate or token", self.origin),
        }
    }
}
