//! Registries on the host's loopback.
//!
//! containerd uses no proxy for a loopback address, and the node's loopback is not the host's. So a port gets a relay
//! once a pod's image names it, and the host's other ports stay out of the node's reach.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use http::uri::Authority;
use nodeling_agent::apiserver::path::PODS;
use nodeling_agent::apiserver::{Api, Selector, ThrottledErrorLog, WatchEvent};
use serde::Deserialize;

use super::relay::Relays;

const CONNECT_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct Pod {
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    image: String,
}

pub async fn relay(api: &Api, relays: &Relays) -> Infallible {
    let mut relayed = BTreeSet::new();
    let on_event = |event: WatchEvent<Pod>| {
        let WatchEvent::Apply(Pod { spec }) = event else { return };
        let containers = [spec.init_containers, spec.containers, spec.ephemeral_containers].into_iter().flatten();
        for address in containers.flat_map(|container| loopback_addresses(&container.image)) {
            // If the host has no such registry, a pod may be about to serve one. A failed pull brings us here again.
            if !relayed.contains(&address)
                && TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).is_ok()
                && relays.node_to_host(address, address).is_ok()
            {
                relayed.insert(address);
            }
        }
    };
    api.list_watch(PODS, &Selector::default(), None, ThrottledErrorLog::new("watch pods"), on_event).await
}

/// Where containerd may look for this image on loopback.
fn loopback_addresses(image: &str) -> Vec<SocketAddr> {
    let registry = image.split_once('/').and_then(|(registry, _)| registry.parse::<Authority>().ok());
    let Some(registry) = registry else { return Vec::new() };
    let ips: Vec<IpAddr> = match registry.host() {
        "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        host => host.trim_matches(['[', ']']).parse().into_iter().filter(IpAddr::is_loopback).collect(),
    };
    let ports = registry.port_u16().map_or(vec![80, 443], |port| vec![port]);
    ips.into_iter().flat_map(|ip| ports.iter().map(move |port| SocketAddr::new(ip, *port))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registry_on_loopback_is_relayed() {
        for (image, addresses) in [
            ("localhost:5000/team/app:1", "[127.0.0.1:5000, [::1]:5000]"),
            ("127.0.0.2/app", "[127.0.0.2:80, 127.0.0.2:443]"),
            ("[::1]:5000/app", "[[::1]:5000]"),
            ("localhost:5000", "[]"),
            ("team/localhost:5000", "[]"),
            ("localhost.test:5000/app", "[]"),
            ("192.0.2.1:5000/app", "[]"),
            ("/", "[]"),
        ] {
            assert_eq!(format!("{:?}", loopback_addresses(image)), addresses, "{image}");
        }
    }
}
