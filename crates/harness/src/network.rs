//! Hosts in network namespaces, on a bridge, with links that can be cut.
//!
//! The bridge has a namespace of its own, in which the test runs too. So nothing is added to the
//! machine's own network, and no packet has a way out.

use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, panic, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::Host;

/// Removes the namespaces at the end of a pipe that only the owner holds, however the owner ends.
const JANITOR: &str =
    r#"trap '' HUP INT TERM; read -r _; for name; do ip netns delete "$name"; done"#;
const NO_FAULTS: &str = "flush ruleset; add table ip faults; \
                         add chain ip faults input { type filter hook input priority 0; }";
const HUB: u8 = 254;

/// Hosts with the numbers 1, 2 and so on. The test and its clients can always reach all of them.
#[derive(Debug)]
pub struct Network {
    hub: String,
    hosts: Vec<Host>,
    janitor: Child,
}

impl Network {
    /// Runs `test` on a thread that is inside a new network, as are the threads and processes that
    /// it starts. Where namespaces cannot be made, that fails in CI, and is said plainly elsewhere.
    pub fn run(hosts: u8, test: impl FnOnce(&Self) + Send) {
        let network = match Self::make(hosts) {
            Ok(network) => network,
            Err(why) => {
                let name = thread::current().name().unwrap_or("a test").to_owned();
                let notice = format!(
                    "NOT TESTED: {name} needs iproute2, nftables and the right to make network \
                     namespaces (root): {why}"
                );
                assert!(env::var_os("CI").is_none(), "{notice}");
                // Past the test runner's capture, which hides the output of a test that passes.
                return writeln!(io::stderr(), "{notice}").expect("a standard error");
            }
        };
        let inside = || {
            enter(&network.hub);
            test(&network);
        };
        thread::scope(|scope| scope.spawn(inside).join())
            .unwrap_or_else(|it| panic::resume_unwind(it));
    }

    fn make(count: u8) -> io::Result<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let hub = format!("millrace-{}-{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let names: Vec<_> = (1..=count).map(|number| format!("{hub}-{number}")).collect();
        let janitor = Command::new("sh")
            .args(["-c", JANITOR, "janitor", &hub])
            .args(&names)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let mut network = Self { hub: hub.clone(), hosts: Vec::new(), janitor };

        ip(&format!("netns add {hub}"))?;
        ip(&format!("-n {hub} link add eth0 type bridge"))?;
        bring_up(&hub, HUB)?;
        for (number, name) in (1..).zip(names) {
            ip(&format!("netns add {name}"))?;
            ip(&format!("-n {hub} link add to{number} type veth peer name eth0 netns {name}"))?;
            ip(&format!("-n {hub} link set to{number} master eth0 up"))?;
            bring_up(&name, number)?;
            let host = Host { address: address(number), namespace: Some(name) };
            nft(&host, NO_FAULTS)?;
            network.hosts.push(host);
        }
        Ok(network)
    }

    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// Drops every packet on its way from one host to another. The other way stays open.
    #[track_caller]
    pub fn cut(&self, from: i32, to: i32) {
        self.drop_packets(from, to, "");
    }

    /// Cuts the connections that `from` makes to a port of `to`, and leaves those that `to` makes.
    #[track_caller]
    pub fn cut_port(&self, from: i32, to: i32, port: u16) {
        self.drop_packets(from, to, &format!("tcp dport {port}"));
    }

    /// Cuts both ways between two hosts.
    #[track_caller]
    pub fn sever(&self, one: i32, other: i32) {
        self.cut(one, other);
        self.cut(other, one);
    }

    #[track_caller]
    pub fn heal(&self) {
        self.hosts.iter().try_for_each(|host| nft(host, NO_FAULTS)).expect("new rules");
    }

    /// They are dropped on arrival, so that the sender gets no error.
    #[track_caller]
    fn drop_packets(&self, from: i32, to: i32, which: &str) {
        let [from, to] = [from, to].map(|number| &self.hosts[number as usize - 1]);
        let rule = format!("add rule ip faults input ip saddr {} {which} drop", from.address);
        nft(to, &rule).expect("a new rule");
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.janitor.wait();
    }
}

/// Moves this thread into the namespace.
fn enter(namespace: &str) {
    let file = File::open(Path::new("/run/netns").join(namespace)).expect("a namespace");
    move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network))
        .expect("the right to enter a namespace");
}

fn address(number: u8) -> IpAddr {
    Ipv4Addr::new(10, 77, 0, number).into()
}

fn bring_up(namespace: &str, number: u8) -> io::Result<()> {
    ip(&format!("-n {namespace} address add {}/24 dev eth0", address(number)))?;
    ip(&format!("-n {namespace} link set eth0 up"))?;
    ip(&format!("-n {namespace} link set lo up"))
}

fn ip(arguments: &str) -> io::Result<()> {
    run(Command::new("ip").args(arguments.split(' ')))
}

fn nft(host: &Host, script: &str) -> io::Result<()> {
    run(host.command(Path::new("nft")).arg(script))
}

fn run(command: &mut Command) -> io::Result<()> {
    let complaint = match command.output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(io::Error::other(format!("{command:?}: {complaint}")))
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;
    use crate::PATIENCE;

    fn socket_on(host: &Host) -> UdpSocket {
        let bind = || {
            enter(host.namespace.as_deref().unwrap());
            UdpSocket::bind((host.address, 0)).unwrap()
        };
        let socket = thread::scope(|scope| scope.spawn(bind).join().unwrap());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    #[test]
    fn a_cut_drops_one_way_until_it_is_healed() {
        Network::run(2, |network| {
            let [one, two] = [0, 1].map(|index| socket_on(&network.hosts()[index]));
            let next = |socket: &UdpSocket| {
                let mut byte = [0];
                socket.recv(&mut byte).map(|_| byte[0]).unwrap()
            };
            network.cut(1, 2);
            two.send_to(b"a", one.local_addr().unwrap()).unwrap();
            assert_eq!(next(&one), b'a');
            one.send_to(b"b", two.local_addr().unwrap()).unwrap();
            network.heal();
            one.send_to(b"c", two.local_addr().unwrap()).unwrap();
            assert_eq!(next(&two), b'c');
        });
    }
}
