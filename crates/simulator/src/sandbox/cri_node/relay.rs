//! The only ways between the node's network and the host's. On the host they listen on loopback or a private socket.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use nodeling_agent::apiserver::connect_as_environment_says;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener};
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::network::Network;
use crate::sandbox::tunnel::{ACCEPT_RETRY_INTERVAL, join, serve, tunnel, without_delay};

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
        self.spawn(serve(listener, |target| async move {
            let address = target.as_str().parse().map_err(|_| io::Error::other("the sandbox has no DNS"))?;
            connect_in(network, address).await
        }));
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
