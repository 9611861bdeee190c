//! Starting the API: its files, its ports and its thread.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use nodeling_model::names::NodeName;
use nodeling_model::node::NodeAddress;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use super::authentication::Authenticator;
use super::authorization::Authorizer;
use super::backend::{Backend, Nodes};
use super::certificate_metrics::CertificateMetrics;
use super::client_ca::ClientCa;
use super::handler::Handler;
use super::listener;
use super::rotation::{self, Rotation};
use super::serving_certificate::{ServingCertificate, save, self_sign, self_signed_files};
use super::tls::{CertificateSource, Tls};
use super::watched::Watched;
use crate::apiserver::Api;
use crate::apiserver::credentials::Expiry;
use crate::error::{Error, Result};
use crate::event_loop;
use crate::settings::ApiSettings;

/// For certificates, logs and statistics.
const MAX_FILE_THREADS: usize = 8;

#[derive(Clone)]
pub struct ApiConfig {
    pub settings: ApiSettings,
    pub node: NodeName,
    pub cert_dir: PathBuf,
}

/// Has its files, its ports and its thread, and serves nothing yet.
pub struct PreparedApi {
    config: ApiConfig,
    files: Files,
    listener: Option<TcpListener>,
    read_only_listener: Option<TcpListener>,
    tasks: Handle,
    keep_thread: oneshot::Sender<()>,
}

/// Dropping it closes the ports and every connection.
pub struct KubeletApi {
    tasks: Handle,
    api: watch::Sender<Option<Api>>,
    names: watch::Sender<BTreeSet<String>>,
    client_expiry: Arc<OnceLock<Expiry>>,
    _keep_thread: oneshot::Sender<()>,
}

struct Files {
    client_ca: Option<Watched<ClientCa>>,
    certificate: CertificateSource,
    requested: Option<ServingCertificate>,
}

impl ApiConfig {
    /// Reads the files and logs the warnings, and writes nothing. Blocks.
    pub fn check(&self) -> Result<()> {
        self.read_files().map(drop)
    }

    /// Blocks.
    pub fn prepare(self) -> Result<PreparedApi> {
        let (settings, mut files) = (&self.settings, self.read_files()?);
        let (tasks, keep_thread) = event_loop::start("kubelet-api", "api-files", MAX_FILE_THREADS)?;
        let bind = |flag: &str, port: u16| {
            let (address, _on_its_thread) = (SocketAddr::new(settings.address, port), tasks.enter());
            listener::bind(address).map_err(|error| {
                Error::runtime(format!(
                    "cannot serve the kubelet API on {address}: {error}; stop what is listening there, or change \
                     --address or {flag}"
                ))
            })
        };
        let listener = settings.enabled.then(|| bind("--port", settings.port)).transpose()?;
        let read_only_listener = settings.read_only_port.map(|port| bind("--read-only-port", port)).transpose()?;
        if settings.enabled && !settings.request_certificate && matches!(files.certificate, CertificateSource::None) {
            files.certificate = self.sign_own_certificate()?;
        }
        Ok(PreparedApi { config: self, files, listener, read_only_listener, tasks, keep_thread })
    }

    fn read_files(&self) -> Result<Files> {
        let settings = &self.settings;
        settings.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let mut files = Files { client_ca: None, certificate: CertificateSource::None, requested: None };
        if !settings.enabled {
            return Ok(files);
        }
        files.client_ca = settings.client_ca_file.clone().map(ClientCa::watch).transpose().map_err(Error::input)?;
        let self_signed = self_signed_files(&self.cert_dir);
        let watched = match &settings.tls_files {
            Some(given) => Some(ServingCertificate::watch("tls-cert-file", given.clone())),
            None if settings.request_certificate || !self_signed[0].exists() => None,
            None => Some(ServingCertificate::watch("cert-dir", self_signed)),
        };
        if let Some(watched) = watched {
            files.certificate = CertificateSource::Files(watched.map_err(Error::input)?);
        }
        if settings.request_certificate {
            files.requested = rotation::stored(&self.cert_dir);
        }
        Ok(files)
    }

    fn sign_own_certificate(&self) -> Result<CertificateSource> {
        let paths = self_signed_files(&self.cert_dir);
        let pems = self_sign(&self.node, &paths[1]).map_err(Error::runtime)?;
        if let Err(error) = save(&paths, &pems) {
            tracing::warn!("cannot write {}: {error}; the next start will make another", paths[0].display());
            let certificate = ServingCertificate::parse(pems[0].as_bytes(), pems[1].as_bytes());
            return Ok(CertificateSource::Memory(Arc::new(certificate.map_err(Error::runtime)?)));
        }
        ServingCertificate::watch("cert-dir", paths).map(CertificateSource::Files).map_err(Error::runtime)
    }
}

impl PreparedApi {
    /// The port and the read-only port, as they were bound.
    #[cfg(test)]
    pub(super) fn addresses(&self) -> [Option<SocketAddr>; 2] {
        [&self.listener, &self.read_only_listener].map(|listener| listener.as_ref()?.local_addr().ok())
    }

    /// `status` answers `/healthz`, `/configz` and `/metrics`.
    pub fn serve(self, backend: Box<dyn Backend>, status: Router) -> KubeletApi {
        let (node, settings) = (self.config.node.clone(), &self.config.settings);
        if settings.enabled {
            tracing::info!("serving the kubelet API on https://{}", SocketAddr::new(settings.address, settings.port));
        }
        self.serve_nodes(Box::new((node, Arc::<dyn Backend>::from(backend))), status)
    }

    fn serve_nodes(self, nodes: Box<dyn Nodes>, status: Router) -> KubeletApi {
        let Self { config: ApiConfig { settings, node, cert_dir }, files, tasks, .. } = self;
        let (api, names) = (watch::Sender::new(None), watch::Sender::new(BTreeSet::new()));
        let (client_expiry, current) = (Arc::new(OnceLock::new()), watch::Sender::new(files.requested.map(Arc::new)));
        let handler = Arc::new(Handler {
            authenticator: Authenticator::new(&settings, files.client_ca, api.subscribe()),
            authorizer: Authorizer::new(&settings, api.subscribe()),
            nodes,
            status: status.into(),
            certificates: CertificateMetrics { client: client_expiry.clone(), requested: current.subscribe() },
            debugging_handlers: settings.debugging_handlers,
            streaming_idle_timeout: settings.streaming_idle_timeout.unwrap_or(Duration::MAX),
        });
        if let Some(listener) = self.read_only_listener {
            tasks.spawn(listener::serve(listener, None, handler.clone()));
        }
        if let Some(listener) = self.listener {
            let tls = Tls::new(&settings, files.certificate, current.subscribe());
            tasks.spawn(listener::serve(listener, Some(Arc::new(tls)), handler));
            if settings.request_certificate {
                let (api, names) = (api.subscribe(), names.subscribe());
                tasks.spawn(Rotation { node, dir: cert_dir, api, names, current }.run());
            }
        }
        KubeletApi { tasks, api, names, client_expiry, _keep_thread: self.keep_thread }
    }
}

impl KubeletApi {
    /// One port for simulated nodes, with a certificate of its own that is never saved. `nodes` is given a client that
    /// runs on the port's thread.
    pub fn on_loopback(
        port: u16,
        client_ca_file: Option<PathBuf>,
        api: &Api,
        nodes: impl FnOnce(Api) -> Box<dyn Nodes>,
    ) -> Result<Self> {
        let client_ca = client_ca_file.clone().map(ClientCa::watch).transpose().map_err(Error::input)?;
        let node: NodeName = "localhost".parse().map_err(Error::runtime)?;
        let [certificate, key] = self_sign(&node, Path::new("")).map_err(Error::runtime)?;
        let certificate = ServingCertificate::parse(certificate.as_bytes(), key.as_bytes()).map_err(Error::runtime)?;
        let (tasks, keep_thread) = event_loop::start("kubelet-api", "api-files", MAX_FILE_THREADS)?;
        let _on_its_thread = tasks.enter();
        let listener = listener::bind_all_of_loopback(port)
            .map_err(|error| Error::runtime(format!("cannot serve the kubelet API on port {port}: {error}")))?;
        let settings = ApiSettings { port, client_ca_file, ..ApiSettings::default() };
        let prepared = PreparedApi {
            config: ApiConfig { settings, node, cert_dir: PathBuf::new() },
            files: Files { client_ca, certificate: CertificateSource::Memory(certificate.into()), requested: None },
            listener: Some(listener),
            read_only_listener: None,
            tasks: tasks.clone(),
            keep_thread,
        };
        let status = Router::new().route("/healthz", axum::routing::get("ok"));
        let serving = prepared.serve_nodes(nodes(api.with_own_connection()), status);
        serving.set_api(api);
        Ok(serving)
    }

    /// Until this is called, whatever needs a review is refused.
    pub fn set_api(&self, api: &Api) {
        // Reviews get a connection of their own, so that no flood of them is in the heartbeat's way.
        let _on_its_thread = self.tasks.enter();
        self.api.send_replace(Some(api.with_own_connection()));
    }

    /// For `/metrics`.
    pub fn set_client_expiry(&self, expiry: &Expiry) {
        self.client_expiry.get_or_init(|| expiry.clone());
    }

    /// The Node's, for which a requested certificate must be valid. Like the kubelet, it waits for an IP address.
    pub fn set_addresses(&self, addresses: &[NodeAddress]) {
        let ip = |address: &NodeAddress| address.address.parse::<IpAddr>().ok();
        if addresses.iter().any(|address| ip(address).is_some()) {
            let name = |address: &NodeAddress| ip(address).map_or_else(|| address.address.clone(), |ip| ip.to_string());
            let new: BTreeSet<String> = addresses.iter().map(name).filter(|name| !name.is_empty()).collect();
            self.names.send_if_modified(|names| std::mem::replace(names, new) != *names);
        }
    }
}
