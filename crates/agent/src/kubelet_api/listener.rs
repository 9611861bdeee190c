//! Accepting connections, and serving HTTP/1.1 on each for as long as it keeps its place.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::either::Either;

use super::connections::{Connections, Slot};
use super::handler::{Handler, Peer};
use super::tls::Tls;

const BACKLOG: u32 = 1024;
/// A request's line and headers. The command of an exec is in its line.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_STREAMS: u64 = 256;
/// Finds a client that has vanished from a quiet stream.
const KEEPALIVE_SECONDS: u32 = 60;
/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(200);

/// As for the kubelet, `0.0.0.0` and `::` both mean every address of either family.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    if !address.ip().is_unspecified() {
        return listen(if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?, address);
    }
    match TcpSocket::new_v6() {
        Ok(socket) => {
            setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
            listen(socket, (Ipv6Addr::UNSPECIFIED, address.port()).into())
        }
        Err(_) => listen(TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, address.port()).into()),
    }
}

/// Every IPv4 address, and only by way of the loopback interface. Without root, it needs Linux 5.7.
pub fn bind_all_of_loopback(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.bind_device(Some(b"lo"))?;
    listen(socket, (Ipv4Addr::UNSPECIFIED, port).into())
}

fn listen(socket: TcpSocket, address: SocketAddr) -> io::Result<TcpListener> {
    socket.set_reuseaddr(true)?;
    // The address may come up after the agent does.
    setsockopt(&socket, sockopt::IpFreebind, &true)?;
    socket.set_keepalive(true)?;
    setsockopt(&socket, sockopt::TcpKeepIdle, &KEEPALIVE_SECONDS)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Without `tls`, it is the read-only port.
pub async fn serve(listener: TcpListener, tls: Option<Arc<Tls>>, handler: Arc<Handler>) -> Infallible {
    // A stream holds up to three descriptors, and most of them must be left for the pods.
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    let connections = Connections::new((descriptors / 8).min(MAX_STREAMS) as usize);
    loop {
        // Those that were accepted get on, and one that was displaced closes, before the next comes in.
        tokio::task::yield_now().await;
        let Ok((stream, address)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        let slot = Arc::new(connections.admit(address.ip()).await);
        let (tls, handler) = (tls.clone(), handler.clone());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = slot.expired() => {}
                _ = serve_connection(Counted { stream, slot: slot.clone() }, tls.as_deref(), &handler) => {}
            }
        });
    }
}

/// A client's error is not logged, or any client could flood the log.
async fn serve_connection(counted: Counted, tls: Option<&Tls>, handler: &Handler) -> Option<()> {
    counted.stream.set_nodelay(true).ok()?;
    // A silent client costs no buffers.
    counted.stream.readable().await.ok()?;
    let mut peer = Peer::new(counted.slot.clone(), tls.is_none(), counted.stream.local_addr().ok()?.ip());
    let stream = match tls {
        Some(tls) => {
            let stream = Box::new(Box::pin(tls.acceptor().await?.accept(counted)).await.ok()?);
            peer.certificates = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
            Either::Left(stream)
        }
        None => Either::Right(counted),
    };
    let peer = &peer;
    let service = service_fn(|request| async move { Ok::<_, Infallible>(handler.handle(peer, request).await) });
    let mut options = http1::Builder::new();
    options.max_buf_size(MAX_HEAD_BYTES).header_read_timeout(None);
    Box::pin(options.serve_connection(TokioIo::new(stream), service).with_upgrades()).await.ok()?;
    Box::pin(peer.take_tunnel()?.run()).await;
    Some(())
}

/// Tells its slot whenever bytes move.
struct Counted {
    stream: TcpStream,
    slot: Arc<Slot>,
}

impl Counted {
    fn count<T>(&self, outcome: Poll<T>) -> Poll<T> {
        if outcome.is_ready() {
            self.slot.touch();
        }
        outcome
    }
}

impl AsyncRead for Counted {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_read(task, buffer);
        self.count(outcome)
    }
}

impl AsyncWrite for Counted {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(task, bytes);
        self.count(outcome)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
