use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use http::Uri;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::apiserver::credentials::new_key;
use crate::apiserver::scripted::{Reply, Request, ScriptedServer};
use crate::apiserver::tls_without_verification;
use crate::kubelet_api::serving_certificate::ServingCertificate;
use crate::kubelet_api::{ApiConfig, Backend, Body, Failure, KubeletApi, PodRef, Report, Session};
use crate::settings::ApiSettings;

pub type Stream = tokio_rustls::client::TlsStream<TcpStream>;
pub type Identity = Arc<CertifiedKey>;

pub struct Authority(pub CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut root = subject("ca", "operators");
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(root, new_key().unwrap()).unwrap())
    }

    /// A certificate and its key.
    pub fn pems(&self, subject: &CertificateParams) -> [String; 2] {
        let key = new_key().unwrap();
        [subject.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem()]
    }

    pub fn user(&self, name: &str) -> Identity {
        identity(&self.pems(&subject(name, "staff")))
    }
}

pub fn subject(user: &str, group: &str) -> CertificateParams {
    let mut subject = CertificateParams::default();
    subject.distinguished_name.push(DnType::CommonName, user);
    subject.distinguished_name.push(DnType::OrganizationName, group);
    subject
}

pub fn identity([certificate, key]: &[String; 2]) -> Identity {
    ServingCertificate::parse(certificate.as_bytes(), key.as_bytes()).unwrap().key
}

/// Notes each call. Its logs have one line, and never end.
#[derive(Clone, Default)]
pub struct Recorder {
    pub calls: Arc<Mutex<Vec<String>>>,
    pub streaming_server: Arc<Mutex<Option<Uri>>>,
}

impl Recorder {
    fn answer<T: Send + 'static>(&self, call: String, answer: Option<T>) -> BoxFuture<'_, Result<T, Failure>> {
        self.calls.lock().unwrap().push(call);
        std::future::ready(answer.ok_or_else(|| Failure::new(http::StatusCode::IM_A_TEAPOT, "no server"))).boxed()
    }
}

impl Backend for Recorder {
    fn report(&self, report: Report) -> BoxFuture<'_, Result<Body, Failure>> {
        self.answer(format!("{report:?}"), Some(stream::iter([Bytes::from("report")]).boxed()))
    }

    fn logs<'a>(&'a self, pod: &'a PodRef, container: &'a str, query: &'a str) -> BoxFuture<'a, Result<Body, Failure>> {
        let lines = stream::iter([Bytes::from("line\n")]).chain(stream::pending());
        self.answer(format!("{pod:?} {container} {query}"), Some(lines.boxed()))
    }

    fn prepare<'a>(&'a self, pod: &'a PodRef, session: Session) -> BoxFuture<'a, Result<Uri, Failure>> {
        self.answer(format!("{pod:?} {session:?}"), self.streaming_server.lock().unwrap().clone())
    }
}

/// The token `of-NAME` is that user's. `admin` may do anything, and `VERB:SUBRESOURCE` only that.
pub fn cluster(request: &Request) -> Reply {
    let spec = &request.body["spec"];
    if let Some(token) = spec["token"].as_str() {
        let user = token.strip_prefix("of-");
        return Reply::Json(
            json!({"status": {"authenticated": user.is_some(), "user": {"username": user.unwrap_or("")}}}),
        );
    }
    let [verb, subresource] = ["verb", "subresource"].map(|key| spec["resourceAttributes"][key].as_str().unwrap());
    Reply::Json(
        json!({"status": {"allowed": spec["user"] == "admin" || spec["user"] == format!("{verb}:{subresource}")}}),
    )
}

pub struct Setup {
    pub config: ApiConfig,
    pub authority: Authority,
    pub dir: TempDir,
}

pub struct Served {
    pub api: KubeletApi,
    pub address: SocketAddr,
    pub read_only: Option<SocketAddr>,
    pub backend: Recorder,
    pub cluster: ScriptedServer,
}

impl Setup {
    pub fn new() -> Self {
        let (dir, authority) = (tempfile::tempdir().unwrap(), Authority::new());
        let ca = dir.path().join("ca.crt");
        std::fs::write(&ca, format!("\u{feff}{}", authority.0.pem())).unwrap();
        let address = Ipv4Addr::LOCALHOST.into();
        let settings = ApiSettings { address, port: 0, client_ca_file: Some(ca), ..ApiSettings::default() };
        let config = ApiConfig { settings, node: "a".parse().unwrap(), cert_dir: dir.path().join("pki") };
        Self { config, authority, dir }
    }

    pub fn serve(&self, script: impl FnMut(&Request) -> Reply + Send + 'static) -> Served {
        let (prepared, backend) = (self.config.clone().prepare().unwrap(), Recorder::default());
        let [address, read_only] = prepared.addresses();
        let api = prepared.serve(Box::new(backend.clone()), Router::new().fallback(async |uri: Uri| uri.to_string()));
        let cluster = ScriptedServer::start(script);
        api.set_api(&cluster.api);
        Served { api, address: address.unwrap(), read_only, backend, cluster }
    }
}

impl Served {
    pub async fn connect(&self, identity: Option<&Identity>) -> std::io::Result<Stream> {
        let mut config = tls_without_verification().unwrap();
        if let Some(identity) = identity {
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity.clone()));
        }
        let stream = TcpStream::connect(self.address).await?;
        TlsConnector::from(Arc::new(config)).connect("a".try_into().unwrap(), stream).await
    }

    /// The status of a request such as `GET /pods`.
    pub async fn status(&self, line: &str, identity: Option<&Identity>, headers: &str) -> u16 {
        status_of(&send(&mut self.connect(identity).await.unwrap(), line, headers).await)
    }

    pub async fn serving_certificate(&self) -> Option<Vec<u8>> {
        Some(self.connect(None).await.ok()?.get_ref().1.peer_certificates()?[0].to_vec())
    }

    pub fn calls(&self) -> Vec<String> {
        std::mem::take(&mut self.backend.calls.lock().unwrap())
    }
}

pub fn token(token: &str) -> String {
    format!("Authorization: Bearer {token}\r\n")
}

/// Returns the response's head.
pub async fn send(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), line: &str, headers: &str) -> String {
    stream.write_all(format!("{line} HTTP/1.1\r\nHost: a\r\n{headers}\r\n").as_bytes()).await.unwrap();
    read_until(stream, "\r\n\r\n").await
}

pub async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(stream.read_u8().await.unwrap().into());
    }
    text
}

pub fn status_of(head: &str) -> u16 {
    head[9..12].parse().unwrap()
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.expect("it never came about");
}
