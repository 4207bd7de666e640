//! Connections to PostgreSQL, and what its errors mean.

use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Url;
use serde::Deserialize;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::secrets::unescaped;
use crate::{Config, Failure, WriteError, with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Credentials {
    username: Option<String>,
    password: Option<String>,
}

pub(super) struct Database {
    settings: tokio_postgres::Config,
    tls: MakeRustlsConnect,
    /// There are no more than the runtime lets partitions write at once.
    idle: Mutex<Vec<Connection>>,
}

/// Dropping it closes the socket, and so ends whatever transaction it was in.
pub(super) struct Connection {
    pub client: Client,
    _socket: AbortOnDropHandle<()>,
}

impl Database {
    pub fn new(config: &Config, url: &str, credentials: Credentials) -> Result<Self, String> {
        let tls = millrace_tls::Connector::new(&config.tls).map_err(|why| why.to_string())?;
        Ok(Self {
            settings: settings(url, credentials, config.has_tls)?,
            tls: MakeRustlsConnect::new(tls.for_https()),
            idle: Mutex::default(),
        })
    }

    pub async fn connection(&self) -> Result<Connection, Failure> {
        self.idle.lock().retain(|it| !it.client.is_closed());
        if let Some(idle) = self.idle.lock().pop() {
            return Ok(idle);
        }
        let (client, socket) =
            in_time(self.settings.connect(self.tls.clone())).await?.map_err(|why| failure(&why))?;
        // The client is told of whatever ends the socket.
        let socket = tokio::spawn(async { _ = socket.await });
        Ok(Connection { client, _socket: AbortOnDropHandle::new(socket) })
    }

    pub fn keep(&self, connection: Connection) {
        self.idle.lock().push(connection);
    }

    /// Keeps the connection unless it is in doubt, and tells bad data from other errors.
    pub fn conclude<T>(
        &self,
        connection: Connection,
        outcome: Result<T, Error>,
    ) -> Result<T, WriteError> {
        let outcome = outcome.map_err(|error| match class(&error) {
            // Bad data, a broken constraint, a value past a limit, and a trigger's refusal.
            "22" | "23" | "54" | "P0" => WriteError::Refused(described(&error)),
            _ if error.code() == Some(&SqlState::GENERATED_ALWAYS) => {
                WriteError::Refused(described(&error))
            }
            _ => failure(&error).into(),
        });
        if !matches!(outcome, Err(WriteError::Failed(_))) {
            self.keep(connection);
        }
        outcome
    }
}

pub(super) async fn in_time<T>(call: impl Future<Output = T>) -> Result<T, Failure> {
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, call).await;
    answer.map_err(|_| Failure::retry(format!("PostgreSQL was silent for {ANSWER_TIMEOUT:?}")))
}

fn class(error: &Error) -> &str {
    error.code().and_then(|state| state.code().get(..2)).unwrap_or_default()
}

fn described(error: &Error) -> String {
    match error.as_db_error() {
        Some(said) => format!("PostgreSQL answered {}: {}", said.code().code(), said.message()),
        None => format!("cannot reach PostgreSQL: {}", with_causes(error)),
    }
}

pub(super) fn failure(error: &Error) -> Failure {
    match class(error) {
        // A missing feature, login, database, schema, column or right.
        "0A" | "28" | "3D" | "3F" | "42" => Failure::Fatal(described(error)),
        _ => Failure::Retry(described(error)),
    }
}

/// The driver's own parser is not used: its `host` and `hostaddr` would reach other addresses than
/// the one that was allowed, and sockets on the node.
fn settings(
    url: &str,
    credentials: Credentials,
    has_tls: bool,
) -> Result<tokio_postgres::Config, String> {
    let url = Url::parse(url).ok().filter(|it| matches!(it.scheme(), "postgres" | "postgresql"));
    let malformed = "url must be postgres://USER:PASSWORD@HOST:PORT/DATABASE";
    let url = url.ok_or(malformed)?;
    let host = url.host_str().filter(|host| !host.contains(['%', ','])).ok_or(malformed)?;
    let host = host.trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let mut settings = tokio_postgres::Config::new();
    settings.host(host).port(url.port().unwrap_or(5432)).connect_timeout(CONNECT_TIMEOUT);
    settings.application_name("millrace").user("postgres");
    settings.ssl_mode(if is_local && !has_tls { SslMode::Disable } else { SslMode::Require });
    let given = [
        ("dbname", Some(unescaped(url.path().trim_start_matches('/')))),
        ("user", Some(unescaped(url.username()))),
        ("password", url.password().map(unescaped)),
    ];
    let query = Vec::from_iter(url.query_pairs());
    let given = (given.into_iter())
        .chain(query.iter().map(|(key, value)| (&**key, Some(value.to_string()))))
        .chain([("user", credentials.username), ("password", credentials.password)]);
    for (key, value) in given {
        let Some(value) = value.filter(|it| !it.is_empty()) else { continue };
        match (key, value.as_str()) {
            ("dbname", name) => settings.dbname(name),
            ("user", user) => settings.user(user),
            ("password", password) => settings.password(password),
            ("application_name", name) => settings.application_name(name),
            ("sslmode", "require" | "verify-ca" | "verify-full") => {
                settings.ssl_mode(SslMode::Require)
            }
            ("sslmode", _) if has_tls => return Err("url: tls needs sslmode=require".to_owned()),
            ("sslmode", "prefer") => settings.ssl_mode(SslMode::Prefer),
            ("sslmode", "disable") => settings.ssl_mode(SslMode::Disable),
            ("sslmode", _) => return Err("url: sslmode is disable, prefer or require".to_owned()),
            _ => return Err(format!("url: the parameter {key:?} is not supported")),
        };
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> Result<tokio_postgres::Config, String> {
        settings(url, Credentials::default(), false)
    }

    #[test]
    fn tls_is_required_off_loopback_unless_the_url_says_otherwise() {
        let mode = |url| read(url).unwrap().get_ssl_mode();
        assert_eq!(mode("postgres://db.example.com/shop"), SslMode::Require);
        assert_eq!(mode("postgres://db.example.com/shop?sslmode=disable"), SslMode::Disable);
        assert_eq!(mode("postgresql://[::1]:5433/shop"), SslMode::Disable);
    }

    #[test]
    fn a_url_names_one_address() {
        for url in
            ["postgres://a/db?host=b", "postgres://a/db?hostaddr=::1", "postgres://%2Ftmp/db"]
        {
            assert!(read(url).is_err(), "{url}");
        }
        let settings = read("postgres://ann:p%40ss@a/db").unwrap();
        assert_eq!(settings.get_password(), Some(&b"p@ss"[..]));
    }
}
