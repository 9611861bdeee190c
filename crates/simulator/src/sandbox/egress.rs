//! Where the API server's connections go in a sandbox of simulated nodes.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use http::uri::Authority;
use ipnet::Ipv4Net;
use nix::ifaddrs::getifaddrs;
use nodeling_agent::error::Result;
use nodeling_agent::kubelet_api::NO_PORT;
use tokio::net::{TcpStream, UnixListener};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::component::{POD_RANGE, SERVICE_RANGE};
use super::tunnel::{route_api_server, serve, without_delay};
use super::workspace::with_short_path;
use super::{Builder, cannot};

const SOCKET: &str = "egress.sock";
const FALLBACK_POD_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(240, 0, 0, 0), 4);

#[derive(Clone, Copy)]
pub struct Egress {
    /// Where the simulated nodes answer.
    pub kubelet_port: u16,
    /// The one node is this host, which states that it has no port.
    pub is_host: bool,
    /// Nothing beyond this machine is reached.
    pub is_closed: bool,
}

impl Egress {
    pub fn configure(builder: Builder) -> Builder {
        route_api_server(builder, Path::new(SOCKET))
    }

    /// Must be called within a tokio runtime.
    pub fn start(self, dir: &Path) -> Result<DropGuard> {
        let listener = with_short_path(dir, SOCKET, UnixListener::bind).map_err(cannot("listen in", dir))?;
        let connect =
            move |target: Authority| async move { TcpStream::connect(self.route(&target)?).await.map(without_delay) };
        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(serve(listener, connect)));
        Ok(stop.drop_guard())
    }

    fn route(self, target: &Authority) -> io::Result<String> {
        let (host, port) = (target.host().trim_matches(['[', ']']), target.port_u16());
        let address = host.parse::<IpAddr>().ok();
        if port == Some(self.kubelet_port) || (self.is_host && port == Some(NO_PORT)) {
            let own = address.filter(|address| address.is_ipv4() && address.is_loopback());
            return Ok(format!("{}:{}", own.unwrap_or(Ipv4Addr::LOCALHOST.into()), self.kubelet_port));
        }
        let is_local = host == "localhost" || address.is_some_and(is_this_machines);
        let is_made_up =
            |address| [POD_RANGE, SERVICE_RANGE, FALLBACK_POD_RANGE].iter().any(|range| range.contains(&address));
        match address {
            _ if is_local => Ok(target.to_string()),
            Some(IpAddr::V4(address)) if is_made_up(address) => Err(io::Error::other("the address is simulated")),
            _ if self.is_closed => Err(io::Error::other("a replayed cluster reaches no other machine")),
            _ => Ok(target.to_string()),
        }
    }
}

fn is_this_machines(address: IpAddr) -> bool {
    let own = getifaddrs().into_iter().flatten().filter_map(|interface| interface.address);
    let mut own = own.filter_map(|it| {
        it.as_sockaddr_in().map(|it| it.ip().into()).or_else(|| Some(it.as_sockaddr_in6()?.ip().into()))
    });
    address.is_loopback() || own.any(|own: IpAddr| own == address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_simulated_address_is_dialled() {
        let routes = |egress: Egress| {
            let targets = ["192.0.2.9:20001", "192.0.2.9:1", "10.191.255.9:80", "127.0.0.1:9443", "hook.test:443"];
            targets.map(|target| egress.route(&target.parse().unwrap()).unwrap_or_default())
        };
        let (ours, local) = ("127.0.0.1:20001", "127.0.0.1:9443");
        let host = Egress { kubelet_port: 20001, is_host: true, is_closed: false };
        assert_eq!(routes(host), [ours, ours, "", local, "hook.test:443"]);
        assert_eq!(routes(Egress { is_host: false, is_closed: true, ..host }), [ours, "", "", local, ""]);
    }
}
