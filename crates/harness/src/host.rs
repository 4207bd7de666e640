//! Where a server runs.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::process::Command;

use crate::Port;

/// This machine's loopback, or a network namespace with an address of its own.
#[derive(Clone, Debug)]
pub struct Host {
    pub(crate) address: IpAddr,
    pub(crate) namespace: Option<String>,
}

impl Host {
    pub fn loopback() -> Self {
        Self { address: Ipv4Addr::LOCALHOST.into(), namespace: None }
    }

    /// `ip` becomes the program, so signals reach it.
    pub(crate) fn command(&self, program: &Path) -> Command {
        let Some(namespace) = &self.namespace else { return Command::new(program) };
        let mut command = Command::new("ip");
        command.args(["netns", "exec", namespace]).arg(program);
        command
    }

    pub(crate) fn reserve_port(&self) -> Port {
        Port::reserve().moved_to(self.address)
    }
}
