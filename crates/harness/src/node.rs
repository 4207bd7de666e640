//! A Millrace node, run from the real binary.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use crate::{Port, Server};

/// One `millrace serve` process. It is a [`Server`] with an HTTP listener.
#[derive(Debug)]
pub struct Node {
    server: Server,
    http: Port,
}

impl Node {
    /// Starts `binary` with `settings` over its defaults, and waits until it serves.
    #[track_caller]
    pub fn start(binary: impl AsRef<Path>, settings: &[(&str, &str)]) -> Self {
        let server = Server::new("Millrace", binary.as_ref(), |server| {
            server.log_of_this_run().contains("Millrace is ready")
        });
        let mut node = Self { server, http: Port::reserve() };
        node.server.command.arg("serve");
        node.set("listeners", &format!("PLAINTEXT://{}", node.bootstrap()));
        node.set("http.listener", &node.http.address().to_string());
        node.set("log.dirs", &node.data_dir().to_string_lossy());
        for (key, value) in settings {
            node.set(key, value);
        }
        node.restart();
        node
    }

    /// Overrides a setting from the next restart on.
    pub fn set(&mut self, key: &str, value: &str) {
        self.server.command.arg("--override").arg(format!("{key}={value}"));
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
