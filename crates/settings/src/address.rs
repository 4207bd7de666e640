//! `HOST:PORT`, as settings spell it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    /// A name or an IP address, without brackets. Empty for every interface.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let plausible = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c));
        Some(Self { host: plausible.then(|| host.to_owned())?, port: port.parse().ok()? })
    }

    pub fn is_every_interface(&self) -> bool {
        self.host.is_empty() || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }

    /// Whether it says so itself. Names other than `localhost` are not looked up.
    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    }

    /// Calls `bind` on each of [`Self::bind_candidates`], up to the first that the machine has.
    pub fn bind_with<T>(&self, bind: impl Fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
        let mut failure = io::ErrorKind::AddrNotAvailable.into();
        for address in self.bind_candidates()? {
            match bind(address) {
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => failure = error,
                outcome => return outcome,
            }
        }
        Err(failure)
    }

    /// The socket addresses to try binding, in order; the first that the machine has is the one to use.
    ///
    /// An empty host is `[::]`, to be bound for IPv4 too, and then `0.0.0.0`. A name prefers IPv4, as Kafka does.
    pub fn bind_candidates(&self) -> io::Result<Vec<SocketAddr>> {
        if self.host.is_empty() {
            return Ok(vec![
                (Ipv6Addr::UNSPECIFIED, self.port).into(),
                (Ipv4Addr::UNSPECIFIED, self.port).into(),
            ]);
        }
        let mut candidates: Vec<_> = (self.host.as_str(), self.port).to_socket_addrs()?.collect();
        candidates.sort_by_key(SocketAddr::is_ipv6);
        Ok(candidates)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
