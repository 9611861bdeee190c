//! A TCP connection to a container, never through a proxy. Errors are in Go's words, which users search for.

use std::net::{IpAddr, SocketAddr};
use std::{fmt, io};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rustix::io::Errno;
use tokio::net::{TcpStream, lookup_host};

use super::Target;
use crate::downward::go_quoted;

/// What this host, and not the container, has run out of: descriptors, memory, ports or epoll's watches.
const EXHAUSTION: [Errno; 7] =
    [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS, Errno::ADDRNOTAVAIL, Errno::AGAIN, Errno::NOSPC];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// A name, or an IP address without brackets.
    pub host: String,
    pub port: u16,
}

#[derive(Debug)]
pub struct DialError {
    pub message: String,
    /// The fault is this host's, and says nothing about the container.
    pub is_ours: bool,
}

impl Address {
    /// Without a `host`, it is the pod's.
    pub fn of(target: Target<'_>, host: Option<&str>, port: &IntOrString) -> Result<Self, String> {
        let number = match port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                let mut ports = target.pod.container(target.index).ports.iter().flatten();
                match ports.find(|port| port.name.as_ref() == Some(name)) {
                    Some(port) => port.container_port,
                    None => name
                        .parse()
                        .map_err(|_| format!("strconv.Atoi: parsing {}: invalid syntax", go_quoted(name)))?,
                }
            }
        };
        let Ok(port @ 1..) = u16::try_from(number) else {
            return Err(format!("invalid port number: {number}"));
        };
        let host = match (host, target.pod_ip) {
            (Some(host), _) if !host.is_empty() => host.to_owned(),
            (_, Some(ip)) => ip.to_string(),
            _ => return Err("the pod has no IP address".to_owned()),
        };
        Ok(Self { host, port })
    }

    pub async fn dial(&self) -> Result<TcpStream, DialError> {
        let addresses: Vec<SocketAddr> = match self.host.parse::<IpAddr>() {
            Ok(ip) => vec![(ip, self.port).into()],
            Err(_) => lookup_host((self.host.as_str(), self.port))
                .await
                .map_err(|error| self.unresolved(Some(&error)))?
                .collect(),
        };
        let mut first_error = None;
        for address in addresses {
            match TcpStream::connect(address).await {
                Ok(stream) => return Ok(stream),
                Err(error) => first_error.get_or_insert_with(|| DialError {
                    message: format!("dial tcp {address}: connect: {}", in_go_words(&error)),
                    is_ours: is_exhaustion(&error),
                }),
            };
        }
        Err(first_error.unwrap_or_else(|| self.unresolved(None)))
    }

    fn unresolved(&self, error: Option<&io::Error>) -> DialError {
        // The resolver can take a lack of descriptors for a lack of the name.
        let fault = std::os::unix::net::UnixDatagram::unbound().err();
        let fault = error.into_iter().chain(&fault).find(|error| is_exhaustion(error));
        let cause = fault.map_or_else(|| "no such host".to_owned(), in_go_words);
        DialError { message: format!("dial tcp: lookup {}: {cause}", self.host), is_ours: fault.is_some() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}

fn is_exhaustion(error: &io::Error) -> bool {
    Errno::from_io_error(error).is_some_and(|errno| EXHAUSTION.contains(&errno))
}

/// Such as `connection refused`.
pub fn in_go_words(error: &io::Error) -> String {
    let text = error.to_string();
    match text.split_once(" (os error") {
        Some((words, _)) => words.to_ascii_lowercase(),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_this_host_lacks_is_our_fault() {
        assert!(is_exhaustion(&Errno::MFILE.into()) && is_exhaustion(&Errno::ADDRNOTAVAIL.into()));
        assert!(!is_exhaustion(&Errno::CONNREFUSED.into()) && !is_exhaustion(&Errno::HOSTUNREACH.into()));
    }
}
