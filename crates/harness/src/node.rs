//! A Millrace node, run from the real binary.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use crate::{Host, MORE_LISTENERS, Port, Server, wait_for_some};

/// One `millrace serve` process. It is a [`Server`] with an HTTP listener.
#[derive(Debug)]
pub struct Node {
    server: Server,
    http: Port,
    /// `None` leaves the choice of the node-to-node port to the node.
    peer_port: Option<Port>,
}

impl Node {
    /// Starts `binary` with `settings` over its defaults, and waits until it serves.
    #[track_caller]
    pub fn start(binary: impl AsRef<Path>, settings: &[(&str, &str)]) -> Self {
        let mut node = Self::new(&Host::loopback(), binary.as_ref());
        node.set_all(settings);
        node.restart();
        node
    }

    pub(crate) fn new(host: &Host, binary: &Path) -> Self {
        let server = Server::new("Millrace", host, binary, |server| {
            server.log_of_this_run().contains("Millrace is ready")
        });
        let mut node = Self { server, http: Port::reserve(), peer_port: None };
        node.server.command.arg("serve");
        node.set("listeners", &format!("PLAINTEXT://{}", node.bootstrap()));
        node.set("http.listener", &node.http.address().to_string());
        node.set("log.dirs", &node.data_dir().to_string_lossy());
        node
    }

    /// A node for a cluster, which has not been started.
    pub(crate) fn member(host: &Host, binary: &Path, id: i32) -> Self {
        let mut node = Self { peer_port: Some(host.reserve_port()), ..Self::new(host, binary) };
        let (clients, peers) = (node.bootstrap(), node.peer_address());
        node.set("node.id", &id.to_string());
        node.set("controller.listener.names", "CONTROLLER");
        node.set("listeners", &format!("PLAINTEXT://{clients},CONTROLLER://{peers}"));
        node
    }

    /// A node with `--join address`, which has not been started.
    pub fn joiner(
        binary: impl AsRef<Path>,
        id: i32,
        address: &str,
        settings: &[(&str, &str)],
    ) -> Self {
        let mut node = Self::member(&Host::loopback(), binary.as_ref(), id);
        node.server.command.args(["--join", address]);
        node.set_all(settings);
        node
    }

    /// `HOST:PORT` of the node-to-node port.
    #[track_caller]
    pub fn peer_address(&self) -> String {
        let announced = || {
            let log = self.log_of_this_run();
            Some(log.split_once("Other nodes join at ")?.1.split_once('\n')?.0.to_owned())
        };
        self.peer_port
            .as_ref()
            .map_or_else(|| wait_for_some(announced), |port| port.address().to_string())
    }

    pub(crate) fn set_all(&mut self, settings: &[(&str, &str)]) {
        settings.iter().for_each(|(key, value)| self.set(key, value));
    }

    /// Overrides a setting from the next restart on.
    pub fn set(&mut self, key: &str, value: &str) {
        if key == MORE_LISTENERS {
            let for_nodes =
                self.peer_port.as_ref().map(|it| format!(",CONTROLLER://{}", it.address()));
            let usual =
                format!("PLAINTEXT://{}{}", self.bootstrap(), for_nodes.unwrap_or_default());
            return self.set("listeners", &format!("{usual},{value}"));
        }
        self.server.command.arg("--override").arg(format!("{key}={value}"));
    }

    /// Gives `millrace serve` one more argument from the next restart on.
    pub fn add_argument(&mut self, argument: &str) {
        self.server.command.arg(argument);
    }

    /// `http://HOST:PORT`, with no slash at the end.
    pub fn http_url(&self) -> String {
        format!("http://{}", self.http.address())
    }
}

impl Deref for Node {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}
