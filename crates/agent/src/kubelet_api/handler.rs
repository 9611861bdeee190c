//! One request: who sent it, whether they may, and then the answer.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::header::{CONNECTION, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS};
use http::uri::Authority;
use http::{HeaderValue, Method, Request, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use nodeling_model::names::NodeName;
use rustls::pki_types::CertificateDer;
use tower::ServiceExt;

use super::authentication::Authenticator;
use super::authorization::Authorizer;
use super::backend::{self, Backend, Failure, Nodes, PodRef, Report, Session};
use super::certificate_metrics::CertificateMetrics;
use super::connections::{Class, Slot};
use super::query::Query;
use super::reviews::User;
use super::route::{Path, Right, Route};
use super::tunnel::{self, Tunnel};

const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
/// The kubelet ends every response after this long. We end only one that is silent.
const RESPONSE_IDLE_TIMEOUT: Duration = Duration::from_hours(4);

pub struct Handler {
    pub authenticator: Authenticator,
    pub authorizer: Authorizer,
    pub nodes: Box<dyn Nodes>,
    /// The health server's routes. They run on the heartbeat's thread, so it is asked one thing at a time.
    pub status: tokio::sync::Mutex<Router>,
    pub certificates: CertificateMetrics,
    pub debugging_handlers: bool,
    pub streaming_idle_timeout: Duration,
}

/// The other end of one connection.
pub struct Peer {
    slot: Arc<Slot>,
    is_on_read_only_port: bool,
    /// Our own end.
    dialled: IpAddr,
    /// Not verified, except that the peer has the key of the first.
    pub certificates: Vec<CertificateDer<'static>>,
    tunnel: Mutex<Option<Tunnel>>,
}

impl Peer {
    pub fn new(slot: Arc<Slot>, is_on_read_only_port: bool, dialled: IpAddr) -> Self {
        Self { slot, is_on_read_only_port, dialled, certificates: Vec::new(), tunnel: Mutex::default() }
    }

    pub fn take_tunnel(&self) -> Option<Tunnel> {
        self.tunnel.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    fn begin_stream(&self, idle_timeout: Duration) -> Result<(), Failure> {
        if self.slot.promote(Class::Stream(idle_timeout)) {
            return Ok(());
        }
        let message = "this node has as many open logs, exec, attach and port-forward streams as it allows\n";
        Err(Failure::new(StatusCode::TOO_MANY_REQUESTS, message))
    }
}

impl Handler {
    pub async fn handle(&self, peer: &Peer, request: Request<Incoming>) -> Response {
        let mut keep_open = false;
        let response = Box::pin(self.answer(peer, request.map(drop), &mut keep_open)).await;
        let mut response = response.unwrap_or_else(|Failure { status, message }| {
            (status, [(CONTENT_TYPE, TEXT), (X_CONTENT_TYPE_OPTIONS, "nosniff")], message).into_response()
        });
        if !keep_open && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn answer(&self, peer: &Peer, request: Request<()>, keep_open: &mut bool) -> Result<Response, Failure> {
        let uri = request.uri().clone();
        let path = Path::new(uri.path());
        let (path, query) =
            (if self.nodes.are_many() { path.without_node() } else { path }, Query(uri.query().unwrap_or_default()));
        // A proxy may have changed the address that was dialled, and the API server's port-forward names its own host.
        let node = named_address(&request).into_iter().chain([peer.dialled]).find_map(|it| self.nodes.find(it));
        let is_aggregated = self.nodes.are_many() && path.is_aggregated();
        if !peer.is_on_read_only_port {
            let user = self.authenticator.authenticate(&peer.certificates, request.headers()).await;
            let user = user.ok_or_else(|| Failure::new(StatusCode::UNAUTHORIZED, "Unauthorized"))?;
            let name = node.as_ref().filter(|_| !is_aggregated).map(|(name, _)| name);
            self.authorize(&user, path.right(request.method()), name).await?;
        }
        if is_aggregated && request.method() == Method::GET {
            *keep_open = peer.slot.promote(Class::Client);
            return Ok(([(CONTENT_TYPE, "application/json")], self.nodes.aggregated(&uri).await?).into_response());
        }
        let (_, backend) =
            node.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "no simulated node has this address\n"))?;
        if path.is_for_debugging() && (peer.is_on_read_only_port || !self.debugging_handlers) {
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "Debug endpoints are disabled.\n"));
        }
        let route = path.route(query).ok_or_else(Failure::not_found)?;
        if !route.takes(request.method()) {
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "405: Method Not Allowed"));
        }
        if matches!(route, Route::Status(_) | Route::Report(_)) && !peer.is_on_read_only_port {
            *keep_open = peer.slot.promote(Class::Client);
        }
        let (pod, session) = match route {
            Route::Status(path) => return Ok(self.status(path).await),
            Route::Report(Report::KubeletMetrics) => return Box::pin(self.metrics(&*backend)).await,
            Route::Report(report) => return Ok(streamed(content_type(report), backend.report(report).await?)),
            Route::Logs(pod, container) => {
                peer.begin_stream(RESPONSE_IDLE_TIMEOUT)?;
                return Ok(streamed(TEXT, backend.logs(&pod, &container, query.0).await?));
            }
            Route::Exec(pod, container) => {
                (pod, Session::Exec { container, command: query.all("command").collect(), streams: query.streams()? })
            }
            Route::Attach(pod, container) => (pod, Session::Attach { container, streams: query.streams()? }),
            Route::PortForward(pod) => {
                let ports = if tunnel::is_websocket(request.headers()) { query.ports()? } else { Vec::new() };
                (pod, Session::PortForward { ports })
            }
        };
        Box::pin(self.connect(peer, request, &*backend, &pod, session)).await
    }

    /// A client that may use every node then costs one review, and not one for each.
    async fn authorize(&self, user: &User, right: Right, node: Option<&NodeName>) -> Result<(), Failure> {
        if self.nodes.are_many() && self.authorizer.authorize(user, right, None).await.is_ok() {
            return Ok(());
        }
        self.authorizer.authorize(user, right, node).await
    }

    async fn status(&self, path: &'static str) -> Response {
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = Uri::from_static(path);
        let router = self.status.lock().await;
        let Ok(response) = router.clone().oneshot(request).await;
        response
    }

    async fn metrics(&self, backend: &dyn Backend) -> Result<Response, Failure> {
        let own = self.status("/metrics").await;
        if own.status() != StatusCode::OK {
            return Ok(own);
        }
        let own = own.into_body().collect().await.map_err(Failure::internal)?.to_bytes();
        let certificates = self.certificates.render(crate::clock::now().wall);
        let of_pods = backend.report(Report::KubeletMetrics).await?;
        Ok(streamed(METRICS, stream::iter([own, certificates.into()]).chain(of_pods).boxed()))
    }

    async fn connect(
        &self,
        peer: &Peer,
        request: Request<()>,
        backend: &dyn Backend,
        pod: &PodRef,
        session: Session,
    ) -> Result<Response, Failure> {
        // The timeout is for a stream, and the runtime may take longer than a short one to prepare it.
        peer.begin_stream(RESPONSE_IDLE_TIMEOUT)?;
        let url = backend.prepare(pod, session).await?;
        let (response, tunnel) = tunnel::open(request, &url).await?;
        *peer.tunnel.lock().unwrap_or_else(PoisonError::into_inner) = tunnel;
        peer.slot.touch();
        peer.begin_stream(self.streaming_idle_timeout)?;
        Ok(response)
    }
}

fn named_address(request: &Request<()>) -> Option<IpAddr> {
    let host = Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok()?;
    host.host().trim_matches(['[', ']']).parse().ok()
}

fn content_type(report: Report) -> &'static str {
    match report {
        Report::Pods | Report::RunningPods | Report::Summary { .. } => "application/json",
        Report::ResourceMetrics | Report::CadvisorMetrics | Report::ProbeMetrics | Report::KubeletMetrics => METRICS,
    }
}

fn streamed(content_type: &'static str, body: backend::Body) -> Response {
    let headers = [(CONTENT_TYPE, content_type), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (headers, Body::from_stream(body.map(Ok::<_, Infallible>))).into_response()
}
