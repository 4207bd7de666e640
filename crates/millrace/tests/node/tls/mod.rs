//! Listeners, TLS on every port, and `millrace cluster check`.

mod endpoints;
mod kafka;
mod nodes;
mod stores;

use std::io;
use std::process::Command;

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_harness::{Authority, Client, Credential, MORE_LISTENERS, Node, Port};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const TOKEN: &str = "the-administrators-token";

/// A node with an SSL listener beside its plain one.
struct Secured {
    node: Node,
    port: Port,
    authority: Authority,
}

impl Secured {
    fn start(settings: &[(&str, &str)]) -> Self {
        let authority = Authority::new();
        let stores = authority.node_settings();
        Self::start_with(authority, &[&borrowed(&stores), settings].concat())
    }

    /// `settings` must name the keystore.
    fn start_with(authority: Authority, settings: &[(&str, &str)]) -> Self {
        let port = Port::reserve();
        let listener = format!("SSL://{}", port.address());
        let own = [(MORE_LISTENERS, listener.as_str()), ("http.admin.token", TOKEN)];
        Self { node: Node::start(BINARY, &[&own[..], settings].concat()), port, authority }
    }

    fn address(&self) -> String {
        self.port.address().to_string()
    }

    /// A connection that has been answered once.
    fn connect(&self, own: Option<&Credential>) -> io::Result<Client> {
        let mut client = Client::try_connect_tls(&self.address(), &self.authority.connector(own))?;
        client.try_call(0, &ApiVersionsRequest::default())?;
        Ok(client)
    }

    /// The subject of the certificate that a new connection is shown.
    fn subject(&self) -> String {
        self.connect(None).unwrap().broker_subject().unwrap()
    }
}

fn borrowed(settings: &[(String, String)]) -> Vec<(&str, &str)> {
    settings.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
}

/// What the command printed on both streams, as an error if it failed.
fn millrace(arguments: &str) -> Result<String, String> {
    let mut command = Command::new(BINARY);
    let output = command.args(arguments.split(' ')).env("MILLRACE_TOKEN", TOKEN).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(said) } else { Err(said) }
}

#[track_caller]
fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "{words:?} is not in: {text}");
}
