//! Passing an upgraded connection through to the runtime's streaming server. SPDY and WebSocket are both just bytes.

use std::time::Duration;

use axum::body::Body;
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use http::uri::Scheme;
use http::{HeaderMap, Request, Response, StatusCode, Uri};
use hyper::client::conn::http1;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncWriteExt, copy, sink, split};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tower::BoxError;

use super::backend::Failure;
use crate::apiserver::tls_without_verification;
use crate::error::with_causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REFUSAL_BYTES: usize = 16 << 10;

pub struct Tunnel {
    client: OnUpgrade,
    server: Upgraded,
}

pub fn is_upgrade(headers: &HeaderMap) -> bool {
    let mut options = headers.get_all(CONNECTION).iter().flat_map(|value| value.to_str().unwrap_or("").split(','));
    headers.contains_key(UPGRADE) && options.any(|option| option.trim().eq_ignore_ascii_case("upgrade"))
}

pub fn is_websocket(headers: &HeaderMap) -> bool {
    is_upgrade(headers) && headers[UPGRADE].as_bytes().eq_ignore_ascii_case(b"websocket")
}

/// The server's response, and a tunnel if it has agreed to the upgrade.
pub async fn open(mut request: Request<()>, url: &Uri) -> Result<(Response<Body>, Option<Tunnel>), Failure> {
    if !is_upgrade(request.headers()) {
        return Err(Failure::internal("Upgrade request required\n"));
    }
    let client = hyper::upgrade::on(&mut request);
    match tokio::time::timeout(CONNECT_TIMEOUT, forward(request, url)).await {
        Ok(Ok((response, server))) => Ok((response, server.map(|server| Tunnel { client, server }))),
        Ok(Err(error)) => Err(Failure::internal(format!("error dialing backend: {}\n", with_causes(&*error)))),
        Err(_) => Err(Failure::internal("error dialing backend: the runtime's streaming server does not answer\n")),
    }
}

async fn forward(mut request: Request<()>, url: &Uri) -> Result<(Response<Body>, Option<Upgraded>), BoxError> {
    let authority = url.authority().ok_or("the runtime's URL has no host")?;
    for ours in [AUTHORIZATION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING] {
        request.headers_mut().remove(ours);
    }
    request.headers_mut().insert(HOST, authority.as_str().parse()?);
    *request.uri_mut() = url.path_and_query().cloned().map(Uri::from).unwrap_or_default();

    let (host, is_tls) = (authority.host().trim_matches(['[', ']']), url.scheme() == Some(&Scheme::HTTPS));
    let stream = TcpStream::connect((host, url.port_u16().unwrap_or(if is_tls { 443 } else { 80 }))).await?;
    stream.set_nodelay(true)?;
    let stream = if is_tls {
        // Like the kubelet: the runtime has just named this address, and has only a self-signed certificate.
        let connector = TlsConnector::from(std::sync::Arc::new(tls_without_verification()?));
        Either::Left(Box::new(connector.connect(ServerName::try_from(host.to_owned())?, stream).await?))
    } else {
        Either::Right(stream)
    };
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let exchange = async move {
        let mut response = sender.send_request(request.map(|()| Body::empty())).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let server = hyper::upgrade::on(&mut response).await?;
            return Ok((response.map(|_| Body::empty()), Some(server)));
        }
        let (mut head, body) = response.into_parts();
        head.headers.remove(TRANSFER_ENCODING);
        let body = axum::body::to_bytes(Body::new(body), MAX_REFUSAL_BYTES).await?;
        Ok((Response::from_parts(head, body.into()), None))
    };
    // If the connection fails, so does the exchange.
    tokio::join!(exchange, connection.with_upgrades()).0
}

impl Tunnel {
    /// Lasts until the client closes, since closing first could destroy output that it has yet to read.
    pub async fn run(self) {
        let Ok(client) = self.client.await else { return };
        let (mut from_client, mut to_client) = split(TokioIo::new(client));
        let (mut from_server, mut to_server) = split(TokioIo::new(self.server));
        let input = async {
            if copy(&mut from_client, &mut to_server).await.is_err() {
                let _ = copy(&mut from_client, &mut sink()).await;
            }
        };
        let output = async {
            let _ = copy(&mut from_server, &mut to_client).await;
            to_client.shutdown().await
        };
        tokio::select! {
            () = input => {}
            Err(_) = output => {}
        }
    }
}
