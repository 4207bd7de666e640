//! How a connection is opened and protected, by a Kafka client's properties.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use kafka_protocol::messages::{ApiKey, SaslAuthenticateRequest, SaslHandshakeRequest};
use millrace_access::sasl::Login;
use millrace_settings::{Mechanism, SecurityProtocol, TlsSettings, jaas_options};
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

#[derive(Clone)]
struct Account {
    mechanism: Mechanism,
    user: String,
    password: String,
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", self.user, self.mechanism)
    }
}

impl Security {
    /// From `security.protocol`, `ssl.*` and `sasl.*`. Of two values for one key, the later wins.
    pub fn new(properties: &[(String, String)]) -> Result<Self, LoadError> {
        let value = |key: &str| {
            properties.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.trim())
        };
        let protocol = SecurityProtocol::parse(value("security.protocol").unwrap_or("PLAINTEXT"));
        let protocol = protocol.ok_or_else(|| {
            invalid("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
        })?;
        let connector = || {
            Connector::new(&TlsSettings::of_client(properties).map_err(invalid)?).map_err(invalid)
        };
        let account = || -> Result<Account, LoadError> {
            let mechanism = value("sasl.mechanism").and_then(Mechanism::named);
            let mechanism =
                mechanism.filter(|it| *it != Mechanism::OAuthBearer).ok_or_else(|| {
                    invalid("sasl.mechanism must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
                })?;
            let entry = value("sasl.jaas.config").map(jaas_options).transpose();
            let mut entry = entry.map_err(|why| invalid(format!("sasl.jaas.config: {why}")))?;
            // The second way is librdkafka's.
            let mut option = |name: &str| {
                let in_entry = entry.as_mut().and_then(|entry| entry.remove(name));
                let given = value(&format!("sasl.{name}")).map(str::to_owned).or(in_entry);
                given.ok_or_else(|| invalid(format!("give sasl.jaas.config or sasl.{name}")))
            };
            Ok(Account { mechanism, user: option("username")?, password: option("password")? })
        };
        Ok(Self {
            tls: protocol.has_tls().then(connector).transpose()?,
            account: protocol.has_sasl().then(account).transpose()?,
        })
    }

    pub(crate) fn log_in(&self, broker: &mut Broker) -> Result<(), LoadError> {
        let Some(Account { mechanism, user, password }) = &self.account else { return Ok(()) };
        let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.name().into());
        accepted(ApiKey::SaslHandshake, broker.call_at(&handshake, 1)?.error_code)?;
        let failed = |why| invalid(format!("cannot log in by {mechanism}: {why}"));
        let mut login = Login::new(*mechanism, user, password, rand::random()).map_err(failed)?;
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
