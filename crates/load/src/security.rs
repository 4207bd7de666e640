//! How a connection is opened and protected, by a Kafka client's properties.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use kafka_protocol::messages::{ApiKey, SaslAuthenticateRequest, SaslHandshakeRequest};
use millrace_access::sasl::Login;
use millrace_settings::{Account, ClientSecurity};
use millrace_tls::{BlockingStream, Connector};

use crate::LoadError;
use crate::broker::Broker;
use crate::error::{accepted, explained};

pub(crate) type Stream = BlockingStream<TcpStream>;

/// The default is plain text, with no login.
#[derive(Clone, Debug, Default)]
pub struct Security {
    pub(crate) tls: Option<Connector>,
    account: Option<Account>,
}

impl Security {
    /// From `security.protocol`, `ssl.*` and `sasl.*`. Of two values for one key, the later wins.
    pub fn new(properties: &[(String, String)]) -> Result<Self, LoadError> {
        let ClientSecurity { tls, account } = ClientSecurity::read(properties).map_err(invalid)?;
        Ok(Self { tls: tls.as_ref().map(Connector::new).transpose().map_err(invalid)?, account })
    }

    pub(crate) fn log_in(&self, broker: &mut Broker) -> Result<(), LoadError> {
        let Some(Account { mechanism, user, password }) = &self.account else { return Ok(()) };
        let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.name().into());
        accepted(ApiKey::SaslHandshake, broker.call_at(&handshake, 1)?.error_code)?;
        let failed = |why| invalid(format!("cannot log in by {mechanism}: {why}"));
        let mut login =
            Login::new(*mechanism, user, password.reveal(), rand::random()).map_err(failed)?;
        let mut next = Some(login.first());
        while let Some(message) = next {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
            let answer = broker.call_at(&request, 1)?;
            let said = answer.error_message.as_deref();
            explained(ApiKey::SaslAuthenticate, answer.error_code, said)?;
            next = login.answer(&answer.auth_bytes).map_err(failed)?;
        }
        Ok(())
    }
}

fn invalid(why: impl ToString) -> LoadError {
    LoadError::Plan(why.to_string())
}

/// Connects to the first of `addresses` that answers.
pub(crate) fn open(
    addresses: impl Iterator<Item = SocketAddr>,
    timeout: Duration,
) -> io::Result<TcpStream> {
    let mut opened = Err(io::Error::from(ErrorKind::NotFound));
    for address in addresses {
        opened = opened.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let socket = opened?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket)
}

pub(crate) fn secure(socket: TcpStream, tls: Option<&Connector>, host: &str) -> io::Result<Stream> {
    let Some(tls) = tls else { return Ok(socket.into()) };
    Stream::handshake(socket, tls.session(host)?).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "TLS took too long"),
        _ => error,
    })
}
