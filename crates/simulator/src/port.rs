//! Reserving loopback ports, so that sandboxes side by side never pick the same one.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use nodeling_agent::error::{Error, Result};

/// Below the ports that Linux hands out by itself, one of which could be taken while a server restarts.
const RANGE: Range<u16> = 20_000..30_000;

/// A free loopback port that no other [`Port`], in any process, has until this one is dropped.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// An abstract socket: a lock that all users share, and that no crash leaves behind.
    _claim: UnixDatagram,
}

impl Port {
    /// Reserves a free port without binding it, so that a server can.
    pub fn reserve() -> Result<Self> {
        Self::reserve_from(fastrand::u32(..))
    }

    /// The same seed gives the same port, while that is free.
    pub(crate) fn reserve_from(seed: u32) -> Result<Self> {
        let first = RANGE.start + (seed as usize % RANGE.len()) as u16;
        let found = (first..RANGE.end).chain(RANGE.start..first).find_map(|number| Self::claim(number).ok());
        found.ok_or_else(|| Error::runtime(format!("no port in {RANGE:?} is free on 127.0.0.1; is loopback up?")))
    }

    fn claim(number: u16) -> std::io::Result<Self> {
        let claim = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("nodeling-port-{number}"))?)?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number))?;
        Ok(Self { number, _claim: claim })
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_or_listening_port_is_not_given_out() {
        let port = Port::reserve().unwrap();
        assert!(Port::claim(port.number()).is_err());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(Port::claim(listener.local_addr().unwrap().port()).is_err());
    }
}
