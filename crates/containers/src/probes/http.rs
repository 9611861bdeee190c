//! The GET of a probe or a hook: the kubelet's headers, its redirects and its limit on the body.

use std::error::Error as _;
use std::io;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::{self, BoxFuture};
use http::header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, HOST, LOCATION, REFERER, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::api::core::v1::HTTPGetAction;
use nodeling_agent::apiserver::tls_without_verification;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_util::io::InspectReader;

use super::dial::{Address, in_go_words};
use super::url::Url;
use super::{RELEASE, Target};
use crate::downward::go_quoted;

const MAX_BODY_BYTES: usize = 10 << 10;
const MAX_REQUESTS: usize = 10;
const PLAIN_HTTP: &str = "http: server gave HTTP response to HTTPS client";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Probe,
    Hook,
}

#[derive(Clone)]
pub struct Request {
    url: Url,
    headers: HeaderMap,
    purpose: Purpose,
}

pub struct Response {
    pub status: u16,
    /// Its start, or why that could not be read.
    pub body: Result<Vec<u8>, String>,
}

pub struct RequestError {
    pub message: String,
    /// The fault is this host's, and says nothing about the container.
    pub is_ours: bool,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Must be polled for the response's body to come, and never ends. Dropping it closes the connection.
type Driver = BoxFuture<'static, std::convert::Infallible>;

impl RequestError {
    fn theirs(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_ours: false }
    }

    fn ours(error: impl ToString) -> Self {
        Self { message: error.to_string(), is_ours: true }
    }

    fn at(self, url: &str) -> Self {
        Self { message: format!("Get {}: {}", go_quoted(url), self.message), ..self }
    }

    pub fn server_has_no_tls(&self) -> bool {
        self.message.ends_with(PLAIN_HTTP)
    }
}

impl Request {
    pub fn new(target: Target<'_>, action: &HTTPGetAction, purpose: Purpose) -> Result<Self, String> {
        let address = Address::of(target, action.host.as_deref(), &action.port)?;
        let url =
            Url::new(action.scheme.as_deref() == Some("HTTPS"), address, action.path.as_deref().unwrap_or_default());
        let mut headers = HeaderMap::new();
        for header in action.http_headers.iter().flatten() {
            // The value may be a secret.
            let invalid = || format!("net/http: invalid header field value for {}", go_quoted(&header.name));
            let name = HeaderName::try_from(&header.name).map_err(|_| invalid())?;
            let value = HeaderValue::try_from(header.value.trim_matches([' ', '\t'])).map_err(|_| invalid())?;
            headers.try_append(name, value).map_err(|error| error.to_string())?;
        }
        let agent = format!("kube-{}/{RELEASE}", if purpose == Purpose::Probe { "probe" } else { "lifecycle" });
        for (name, default) in [(USER_AGENT, agent.as_str()), (ACCEPT, "*/*"), (HOST, "")] {
            if !headers.contains_key(&name) {
                set(&mut headers, name.clone(), default);
            }
            if headers.get(&name).is_some_and(HeaderValue::is_empty) {
                headers.remove(name);
            }
        }
        if purpose == Purpose::Hook && !headers.contains_key(ACCEPT_ENCODING) {
            set(&mut headers, ACCEPT_ENCODING, "gzip");
        }
        Ok(Self { url, headers, purpose })
    }

    /// The same request in the clear, and so without its credentials.
    pub fn without_tls(mut self) -> Self {
        self.url.tls = false;
        self.headers.remove(AUTHORIZATION);
        self
    }

    /// Follows redirects to the same host name, and returns any other redirect as the response.
    pub async fn send(&self, deadline: Option<Instant>) -> Result<Response, RequestError> {
        let mut request = self.clone();
        let has_referer = self.headers.contains_key(REFERER);
        let mut sent = 0;
        loop {
            let failed = |error: RequestError| error.at(&request.url.to_string());
            let late =
                || RequestError::theirs("context deadline exceeded (Client.Timeout exceeded while awaiting headers)");
            let (response, driver) =
                until(deadline, request.exchange()).await.unwrap_or_else(|| Err(late())).map_err(failed)?;
            sent += 1;
            let status = response.status().as_u16();
            let location = response.headers().get(LOCATION).map(|value| String::from_utf8_lossy(value.as_bytes()));
            if let (301..=303 | 307 | 308, Some(location)) = (status, location)
                && !location.is_empty()
                && let Some((next, is_relative)) = request.url.join(&location)
                && next.address.host == self.url.address.host
            {
                if sent == MAX_REQUESTS {
                    return Err(RequestError::theirs("stopped after 10 redirects").at(&location));
                }
                if !is_relative {
                    request.headers.remove(HOST);
                }
                if !has_referer {
                    request.headers.remove(REFERER);
                    if next.tls || !request.url.tls {
                        set(&mut request.headers, REFERER, &request.url.to_string());
                    }
                }
                request.url = next;
                continue;
            }
            let late = "context deadline exceeded (Client.Timeout or context cancellation while reading body)";
            let body = until(deadline, read_body(response.into_body(), driver)).await;
            return Ok(Response { status, body: body.unwrap_or_else(|| Err(late.to_owned())) });
        }
    }

    async fn exchange(&self) -> Result<(http::Response<Incoming>, Driver), RequestError> {
        let dialled = self.url.address.dial().await;
        let tcp = dialled.map_err(|error| RequestError { message: error.message, is_ours: error.is_ours })?;
        // Closing with a reset leaves nothing in TIME_WAIT on either side. By then the response has been read.
        tcp.set_zero_linger().map_err(RequestError::ours)?;
        let (stream, is_http2) = if self.url.tls { self.start_tls(tcp).await? } else { (Box::new(tcp) as _, false) };
        let broken = |error: hyper::Error| RequestError::theirs(self.describe(&error));

        let mut request = http::Request::new(Empty::<Bytes>::new());
        let mut headers = self.headers.clone();
        let host = match headers.remove(HOST) {
            Some(host) => String::from_utf8_lossy(host.as_bytes()).into_owned(),
            None => self.url.address.to_string(),
        };
        let origin = if is_http2 { format!("https://{host}") } else { String::new() };
        let uri = format!("{origin}{}", self.url.path_and_query()).parse::<http::Uri>();
        *request.uri_mut() = uri.map_err(|error| RequestError::theirs(error.to_string()))?;
        if is_http2 {
            *request.headers_mut() = headers;
            let (mut sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.map_err(broken)?;
            return drive(sender.send_request(request), connection).await.map_err(broken);
        }
        set(request.headers_mut(), HOST, &host);
        request.headers_mut().extend(headers);
        if self.purpose == Purpose::Probe {
            set(request.headers_mut(), CONNECTION, "close");
        }
        let mut builder = http1::Builder::new();
        builder.title_case_headers(true).allow_obsolete_multiline_headers_in_responses(true);
        builder.allow_spaces_after_header_name_in_responses(true);
        let (mut sender, connection) = builder.handshake(TokioIo::new(stream)).await.map_err(broken)?;
        drive(sender.send_request(request), connection).await.map_err(broken)
    }

    /// Also tells whether the server chose HTTP/2.
    async fn start_tls(&self, tcp: TcpStream) -> Result<(Box<dyn Stream>, bool), RequestError> {
        tcp.set_nodelay(true).map_err(RequestError::ours)?;
        let mut config = tls_without_verification().map_err(RequestError::ours)?;
        config.resumption = Resumption::disabled();
        if self.purpose == Purpose::Probe {
            config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        }
        let name = ServerName::try_from(self.url.address.host.clone()).map_err(RequestError::ours)?;
        let is_http = Arc::new(OnceLock::new());
        let first_bytes = is_http.clone();
        let tcp = InspectReader::new(tcp, move |bytes: &[u8]| {
            first_bytes.get_or_init(|| bytes.starts_with(b"HTTP/"));
        });
        match TlsConnector::from(Arc::new(config)).connect(name, tcp).await {
            Ok(stream) => {
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                Ok((Box::new(stream), is_http2))
            }
            Err(_) if is_http.get() == Some(&true) => Err(RequestError::theirs(PLAIN_HTTP)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(RequestError::theirs(format!("tls: {error}")))
            }
            Err(error) => Err(RequestError::theirs(self.describe_io(&error))),
        }
    }

    fn describe(&self, error: &hyper::Error) -> String {
        match std::iter::successors(error.source(), |&cause| cause.source()).find_map(|cause| cause.downcast_ref()) {
            Some(error) => self.describe_io(error),
            None if error.is_parse() => format!("net/http: HTTP/1.x transport connection broken: {error}"),
            None if error.is_incomplete_message() || error.is_canceled() => "EOF".to_owned(),
            None => error.to_string(),
        }
    }

    /// Go also gives the local port, which would keep repeated Events from being counted as one.
    fn describe_io(&self, error: &io::Error) -> String {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => "EOF".to_owned(),
            _ => format!("read tcp {}: read: {}", self.url.address, in_go_words(error)),
        }
    }
}

fn set(headers: &mut HeaderMap, name: HeaderName, value: &str) {
    if let Ok(value) = HeaderValue::try_from(value) {
        headers.try_insert(name, value).ok();
    }
}

async fn until<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(deadline) => timeout_at(deadline, work).await.ok(),
        None => Some(work.await),
    }
}

/// The connection is polled here and not as a task, so that it cannot outlive a probe that is dropped.
async fn drive(
    response: impl Future<Output = hyper::Result<http::Response<Incoming>>>,
    connection: impl Future<Output = hyper::Result<()>> + Send + 'static,
) -> hyper::Result<(http::Response<Incoming>, Driver)> {
    let mut driver: Driver = Box::pin(async {
        // Its error reaches the response too.
        connection.await.ok();
        future::pending().await
    });
    tokio::select! {
        biased;
        never = &mut driver => match never {},
        response = response => Ok((response?, driver)),
    }
}

async fn read_body(mut body: Incoming, mut driver: Driver) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_BODY_BYTES {
        let frame = tokio::select! {
            biased;
            never = &mut driver => match never {},
            frame = body.frame() => frame,
        };
        match frame {
            Some(Ok(frame)) => bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
            // Go takes the end of a TLS connection without its closing message for an ordinary end, as many servers expect.
            Some(Err(error)) if lacks_only_close_notify(&error, &body) => break,
            Some(Err(_)) => return Err("unexpected EOF".to_owned()),
            None => break,
        }
    }
    bytes.truncate(MAX_BODY_BYTES);
    Ok(bytes)
}

fn lacks_only_close_notify(error: &hyper::Error, body: &Incoming) -> bool {
    let has_length = hyper::body::Body::size_hint(body).exact().is_some();
    !has_length && error.source().is_some_and(|cause| cause.to_string().contains("close_notify"))
}
