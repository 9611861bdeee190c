//! The only ways between the node's network and the host's. On the host they listen on loopback or a private socket.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use http::uri::Authority;
use nodeling_agent::apiserver::connect_as_environment_says;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener};
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::network::Network;

const LONGEST_REQUEST: u64 = 16 * 1024;
/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// They stop listening when this is dropped.
pub struct Relays {
    network: Network,
    runtime: Handle,
    stop: CancellationToken,
    _guard: DropGuard,
}

impl Relays {
    pub fn new(network: Network) -> Self {
        let stop = CancellationToken::new();
        Self { network, runtime: Handle::current(), _guard: stop.clone().drop_guard(), stop }
    }

    /// What connects to `address` in the node reaches `target` on the host.
    pub fn node_to_host(&self, address: SocketAddr, target: SocketAddr) -> io::Result<()> {
        let listener = self.network.enter(|| std::net::TcpListener::bind(address))??;
        self.serve_tcp(listener, move |client| async move {
            join(client, without_delay(TcpStream::connect(target).await?)).await
        })
    }

    /// What connects to `address` on the host reaches the same address in the node.
    pub fn host_to_node(&self, address: SocketAddr) -> io::Result<()> {
        let network = self.network.clone();
        self.serve_tcp(std::net::TcpListener::bind(address)?, move |client| {
            let server = connect_in(network.clone(), address);
            async move { join(client, server.await?).await }
        })
    }

    /// An HTTP proxy on the node's loopback, which connects from the host and through its proxy. Returns its address.
    pub fn proxy_out_of_node(&self) -> io::Result<SocketAddr> {
        let listener = self.network.enter(|| std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))??;
        let address = listener.local_addr()?;
        self.serve_tcp(listener, |client| {
            tunnel(client, |target| async move { connect_as_environment_says(target).await.map_err(io::Error::other) })
        })?;
        Ok(address)
    }

    /// An HTTP proxy on a socket of the host, which connects from the node.
    pub fn proxy_into_node(&self, socket: &Path) -> io::Result<()> {
        let (listener, network) = (UnixListener::bind(socket)?, self.network.clone());
        self.spawn(async move {
            loop {
                let Ok((client, _)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_RETRY_INTERVAL).await;
                    continue;
                };
                let network = network.clone();
                tokio::spawn(tunnel(client, |target| async move {
                    let address = target.as_str().parse().map_err(|_| io::Error::other("the sandbox has no DNS"))?;
                    connect_in(network, address).await
                }));
            }
        });
        Ok(())
    }

    fn serve_tcp<F: Future<Output = io::Result<()>> + Send + 'static>(
        &self,
        listener: std::net::TcpListener,
        handle: impl Fn(TcpStream) -> F + Send + 'static,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        self.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => drop(tokio::spawn(handle(without_delay(client)))),
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY_INTERVAL).await,
                }
            }
        });
        Ok(())
    }

    fn spawn(&self, serve: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.stop.clone().run_until_cancelled_owned(serve));
    }
}

async fn connect_in(network: Network, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = network.enter(if address.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 })??;
    socket.connect(address).await.map(without_delay)
}

fn without_delay(stream: TcpStream) -> TcpStream {
    let _ = stream.set_nodelay(true);
    stream
}

trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

async fn join(mut client: impl Stream, mut server: impl Stream) -> io::Result<()> {
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// Answers one CONNECT request.
async fn tunnel<S: Stream, F: Future<Output = io::Result<S>>>(
    client: impl Stream,
    connect: impl FnOnce(Authority) -> F,
) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let Some(target) = read_target(&mut client).await? else {
        return client.write_all(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n").await;
    };
    match connect(target).await {
        Ok(server) => {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            join(client, server).await
        }
        // Go reports only the status line, so the cause goes there, and from there into the pod's Events.
        Err(error) => {
            let why = error.to_string().replace(char::is_control, " ");
            client.write_all(format!("HTTP/1.1 502 {why}\r\nContent-Length: 0\r\n\r\n").as_bytes()).await
        }
    }
}

async fn read_target(client: &mut BufReader<impl Stream>) -> io::Result<Option<Authority>> {
    let (mut request, mut limited) = (String::new(), client.take(LONGEST_REQUEST));
    while !request.ends_with("\r\n\r\n") {
        if limited.read_line(&mut request).await? == 0 {
            return Ok(None);
        }
    }
    let target = request.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next());
    Ok(target.and_then(|target| target.parse().ok()))
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    /// What the client reads, when the server at `registry.test:443` echoes and no other can be reached.
    async fn answer(request: &str) -> String {
        let (mut client, proxy) = duplex(1 << 16);
        client.write_all(request.as_bytes()).await.unwrap();
        client.shutdown().await.unwrap();
        let connect = |target: Authority| async move {
            if target != "registry.test:443" {
                return Err(io::Error::other("no such\r\nhost"));
            }
            let (near, far) = duplex(64);
            let (mut read, mut write) = tokio::io::split(far);
            tokio::spawn(async move { tokio::io::copy(&mut read, &mut write).await });
            Ok(near)
        };
        tunnel(proxy, connect).await.unwrap();
        let mut answer = String::new();
        client.read_to_string(&mut answer).await.unwrap();
        answer
    }

    #[tokio::test]
    async fn a_tunnel_carries_the_bytes_that_came_with_the_request() {
        let request = "CONNECT registry.test:443 HTTP/1.1\r\nHost: registry.test:443\r\n\r\nhello";
        assert_eq!(answer(request).await, "HTTP/1.1 200 OK\r\n\r\nhello");
    }

    #[tokio::test]
    async fn a_failure_is_told_in_the_status_line() {
        assert!(answer("CONNECT other.test:443 HTTP/1.1\r\n\r\n").await.starts_with("HTTP/1.1 502 no such  host\r\n"));
        let endless = format!("CONNECT registry.test:443 HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(20_000));
        for request in ["GET / HTTP/1.1\r\n\r\n", "CONNECT registry.test:443 HTTP/1.1\r\n", "", &endless] {
            assert!(answer(request).await.starts_with("HTTP/1.1 400 "));
        }
    }
}
