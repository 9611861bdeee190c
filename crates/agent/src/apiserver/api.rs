//! Requests to the API server. Each has a timeout, and none is retried behind the caller's back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, DATE};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use jiff::Timestamp;
use jiff::fmt::rfc2822;
use kube::client::Body;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::AbortHandle;

use super::transport::{Dialer, dialer};
use super::{ApiError, protobuf};
use crate::error::Result;

const JSON: &str = "application/json";
/// Asks for an object's metadata alone.
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
/// How many objects a list asks for at first.
pub(super) const FIRST_PAGE: usize = 500;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Far above a page of large objects.
pub(super) const MAX_RESPONSE_BYTES: usize = 1 << 30;

#[derive(Debug, Clone, Copy)]
pub enum Patch {
    Json,
    Strategic,
    Merge,
    /// Server-side apply. The path must name a `fieldManager`.
    Apply,
}

impl Patch {
    fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json-patch+json",
            Self::Strategic => "application/strategic-merge-patch+json",
            Self::Merge => "application/merge-patch+json",
            Self::Apply => "application/apply-patch+yaml",
        }
    }
}

/// One set of connections. Dropping it closes them.
pub(super) struct Connection {
    dialer: Dialer,
    client: kube::Client,
    responses: AtomicU64,
    first_request: Mutex<()>,
}

impl Connection {
    fn open(dialer: Dialer) -> Arc<Self> {
        Arc::new(Self { client: dialer(), dialer, responses: AtomicU64::new(0), first_request: Mutex::new(()) })
    }
}

/// The task that replaces one handle's connection whenever another's is replaced.
struct Follower(AbortHandle);

impl Drop for Follower {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A handle on one API server. Clones share its connections and credentials.
#[derive(Clone)]
pub struct Api {
    pub(super) connection: watch::Sender<Arc<Connection>>,
    follower: Option<Arc<Follower>>,
    rejections: Arc<Notify>,
    server: Arc<str>,
    timeout: Duration,
    pub(super) largest_page: usize,
    is_thrifty: bool,
}

impl Api {
    /// Connects at the first request. Needs a running event loop.
    pub fn new(config: kube::Config) -> Result<Self> {
        let authority = config.cluster_url.authority().map_or("", |authority| authority.as_str());
        let server = authority.rsplit('@').next().unwrap_or_default().into();
        Ok(Self::with_dialer(dialer(config)?, server))
    }

    pub(super) fn with_dialer(dialer: Dialer, server: Arc<str>) -> Self {
        let connection = watch::Sender::new(Connection::open(dialer));
        Self {
            connection,
            follower: None,
            rejections: Arc::default(),
            server,
            timeout: DEFAULT_TIMEOUT,
            largest_page: FIRST_PAGE,
            is_thrifty: false,
        }
    }

    /// Takes new credentials. Requests in flight finish with the old ones, and watches reopen.
    pub fn replace(&self, config: kube::Config) -> Result<()> {
        self.connection.send_replace(Connection::open(dialer(config)?));
        Ok(())
    }

    /// A handle with a connection of its own, which the caller's event loop drives.
    ///
    /// At a server's limit on streams, which can be as low as 100, hyper queues requests and opens no second connection. So
    /// many watches must be spread over such handles. Each reconnects when this one does: with new credentials, or because
    /// the heartbeat found the server silent.
    pub fn with_own_connection(&self) -> Self {
        let mut leader = self.connection.subscribe();
        let reopen = |leader: &mut watch::Receiver<Arc<Connection>>| {
            let dialer = leader.borrow_and_update().dialer.clone();
            Connection::open(dialer)
        };
        let connection = watch::Sender::new(reopen(&mut leader));
        let own = connection.clone();
        let task = tokio::spawn(async move {
            while leader.changed().await.is_ok() {
                own.send_replace(reopen(&mut leader));
            }
        });
        Self { connection, follower: Some(Arc::new(Follower(task.abort_handle()))), ..self.clone() }
    }

    /// Returns once the server has refused our credentials.
    pub async fn rejected(&self) {
        self.rejections.notified().await;
    }

    /// A handle whose requests have another timeout.
    pub fn within(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// For a command that looks and exits, to which time matters more than memory.
    pub(super) fn with_large_pages(self) -> Self {
        Self { largest_page: 16 * FIRST_PAGE, ..self }
    }

    /// For a fleet, whose writes should cost the server little: Leases go as protobuf, and no body is searched for
    /// unknown fields.
    pub fn thrifty(self) -> Self {
        Self { is_thrifty: true, ..self }
    }

    pub(crate) fn is_thrifty(&self) -> bool {
        self.is_thrifty
    }

    /// Its host and port.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The namespace of the kubeconfig's context.
    pub fn namespace(&self) -> String {
        self.connection.borrow().client.default_namespace().to_owned()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        Ok(self.get_dated(path).await?.0)
    }

    /// With the time by the server's clock, if it gave one.
    pub async fn get_dated<T: DeserializeOwned>(&self, path: &str) -> Result<(T, Option<Timestamp>), ApiError> {
        let (head, body) = self.request_bytes(Method::GET, path, [JSON; 2], Vec::new()).await?.into_parts();
        let date = head.headers.get(DATE).and_then(|date| rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
        Ok((serde_json::from_slice(&body)?, date))
    }

    pub(super) async fn get_bytes(&self, path: &str) -> Result<Bytes, ApiError> {
        Ok(self.request_bytes(Method::GET, path, [JSON; 2], Vec::new()).await?.into_body())
    }

    pub async fn create<T: DeserializeOwned>(&self, path: &str, object: &impl Serialize) -> Result<T, ApiError> {
        self.write(Method::POST, path, [JSON; 2], serde_json::to_vec(object)?).await
    }

    pub async fn put<T: DeserializeOwned>(&self, path: &str, object: &impl Serialize) -> Result<T, ApiError> {
        self.write(Method::PUT, path, [JSON; 2], serde_json::to_vec(object)?).await
    }

    pub async fn patch<T: DeserializeOwned>(
        &self,
        path: &str,
        kind: Patch,
        patch: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.write(Method::PATCH, path, [kind.media_type(), JSON], serde_json::to_vec(patch)?).await
    }

    /// Like [`Self::patch`], for a caller that reads only the metadata of the result.
    pub async fn patch_briefly<T: DeserializeOwned>(
        &self,
        path: &str,
        kind: Patch,
        patch: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.write(Method::PATCH, path, [kind.media_type(), METADATA], serde_json::to_vec(patch)?).await
    }

    /// Writes an object of this API version and kind, and returns it as it was stored.
    pub(crate) async fn write_protobuf<T: prost::Message + Default>(
        &self,
        method: Method,
        path: &str,
        [api_version, kind]: [&str; 2],
        object: T,
    ) -> Result<T, ApiError> {
        let body = protobuf::encode(api_version, kind, &object);
        let response = self.request_bytes(method, path, [protobuf::MEDIA_TYPE; 2], body).await?;
        protobuf::decode(response.body()).ok_or_else(|| ApiError::Decode("it is not protobuf".to_owned()))
    }

    /// Deletes at once. Given a UID, it never deletes a later object of the same name.
    pub async fn delete(&self, path: &str, uid: Option<&str>) -> Result<(), ApiError> {
        let options = serde_json::json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        self.write::<IgnoredAny>(Method::DELETE, path, [JSON; 2], serde_json::to_vec(&options)?).await.map(drop)
    }

    async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        media: [&'static str; 2],
        body: Vec<u8>,
    ) -> Result<T, ApiError> {
        let unchecked = (self.is_thrifty && method != Method::DELETE && !path.contains('?'))
            .then(|| format!("{path}?fieldValidation=Ignore"));
        let response = self.request_bytes(method, unchecked.as_deref().unwrap_or(path), media, body).await?;
        Ok(serde_json::from_slice(response.body())?)
    }

    async fn request_bytes(
        &self,
        method: Method,
        path: &str,
        [sent, accepted]: [&'static str; 2],
        body: Vec<u8>,
    ) -> Result<Response<Bytes>, ApiError> {
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, sent).header(ACCEPT, accepted);
        // Boxed, so that thousands of idle nodes do not each hold the memory of a request.
        Box::pin(self.with_timeout(async |connection| {
            let (head, body) = send(connection, request, body).await?.into_parts();
            Ok(Response::from_parts(head, read_body(body).await?))
        }))
        .await
    }

    /// Starts a GET whose body goes on for as long as the server likes.
    pub(super) async fn open(&self, path: &str) -> Result<Body, ApiError> {
        let request = Request::get(path).header(ACCEPT, JSON);
        self.with_timeout(async |connection| Ok(send(connection, request, Vec::new()).await?.into_body())).await
    }

    /// If a request gets no response, and no other has had one meanwhile, the connection is replaced.
    async fn with_timeout<T>(&self, send: impl AsyncFnOnce(&Connection) -> Result<T, ApiError>) -> Result<T, ApiError> {
        let connection = self.connection.borrow().clone();
        let responses = connection.responses.load(Ordering::Relaxed);
        let send = async {
            // Until hyper knows that the server speaks HTTP/2, it makes a TLS handshake for each waiting request.
            let mut _alone = None;
            if self.follower.is_some() && responses == 0 {
                let turn = connection.first_request.lock().await;
                if connection.responses.load(Ordering::Relaxed) == 0 {
                    _alone = Some(turn);
                }
            }
            send(&connection).await
        };
        let outcome = tokio::time::timeout(self.timeout, send).await.unwrap_or(Err(ApiError::Timeout(self.timeout)));
        if outcome.as_ref().is_err_and(ApiError::is_unauthorized) {
            self.rejections.notify_one();
        }
        if !matches!(outcome, Err(ApiError::Timeout(_) | ApiError::Unreachable(_))) {
            connection.responses.fetch_add(1, Ordering::Relaxed);
        } else if connection.responses.load(Ordering::Relaxed) == responses
            && Arc::ptr_eq(&connection, &self.connection.borrow())
        {
            self.connection.send_replace(Connection::open(connection.dialer.clone()));
        }
        outcome
    }
}

async fn send(
    connection: &Connection,
    request: http::request::Builder,
    body: Vec<u8>,
) -> Result<Response<Body>, ApiError> {
    let request = request.body(body.into()).map_err(|error| ApiError::Decode(error.to_string()))?;
    let response = connection.client.send(request).await.map_err(|error| connection_error(&error))?;
    if response.status().is_success() {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    Err(ApiError::from_response(&head, &read_body(body).await?))
}

async fn read_body(mut body: Body) -> Result<Bytes, ApiError> {
    let mut bytes = Vec::new();
    while read_more(&mut body, &mut bytes).await? {}
    Ok(bytes.into())
}

/// Appends the body's next piece. False at its end.
pub(super) async fn read_more(body: &mut Body, bytes: &mut Vec<u8>) -> Result<bool, ApiError> {
    let Some(frame) = body.frame().await else {
        return Ok(false);
    };
    if let Some(data) = frame.map_err(|error| connection_error(&error))?.data_ref() {
        bytes.extend_from_slice(data);
    }
    if bytes.len() > MAX_RESPONSE_BYTES {
        return Err(ApiError::Decode("it is over 1 GiB".to_owned()));
    }
    Ok(true)
}

/// The outer layers of a connection error say nothing that its root cause does not.
fn connection_error(error: &kube::Error) -> ApiError {
    let root = std::iter::successors(std::error::Error::source(error), |cause| cause.source()).last();
    ApiError::Unreachable(root.map_or_else(|| error.to_string(), ToString::to_string))
}
