//! Loopback ports that stay reserved while their server is down.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use socket2::{Domain, Socket, Type};

/// Below the ephemeral ranges of Linux and macOS, so no outgoing connection takes one.
const CANDIDATES: Range<u16> = 12_000..32_000;

/// A TCP port on 127.0.0.1 that no other `Port`, in any process, has.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is the lock: exclusive, and freed when its process ends.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        // Moving on each time keeps the stray clients of a finished test away from the next one.
        static TRIED: AtomicUsize = AtomicUsize::new(0);
        let first = std::process::id() as usize * 101;
        CANDIDATES
            .filter_map(|_| {
                CANDIDATES
                    .clone()
                    .nth((first + TRIED.fetch_add(1, Ordering::Relaxed)) % CANDIDATES.len())
            })
            .find_map(|number| Self::claim((Ipv4Addr::LOCALHOST, number).into()).ok())
            .expect("a free loopback port")
    }

    fn claim(address: SocketAddr) -> std::io::Result<Self> {
        let lock = UdpSocket::bind(address)?;
        // The probe never listens, so a copy held for a moment by a forked child blocks no server.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        probe.set_reuse_address(true)?;
        probe.bind(&address.into())?;
        Ok(Self { address, _lock: lock })
    }

    /// The same number on a host that has a network namespace to itself.
    pub(crate) fn moved_to(mut self, host: IpAddr) -> Self {
        self.address.set_ip(host);
        self
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_reserved_port_can_be_served_but_not_reserved_again() {
        let port = Port::reserve();
        assert!(Port::claim(port.address()).is_err());
        assert!(TcpListener::bind(port.address()).is_ok());
    }

    #[test]
    fn a_port_that_a_stranger_listens_on_is_passed_over() {
        let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(Port::claim(stranger.local_addr().unwrap()).is_err());
    }
}
