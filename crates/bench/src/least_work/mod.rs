//! The limit: a server that does only what no durable broker can avoid. It checks each batch's
//! checksum, syncs it, acknowledges it, and serves it from memory.
//!
//! One thread serves the network, and one writes rounds with direct I/O. It serves the generator and
//! nothing else: one topic, one consumer, no sequences, no index and no recovery. Anything unexpected
//! ends it.

mod admin;
mod inbox;
mod journal;
mod topic;

use std::io::ErrorKind;
use std::net::SocketAddr;

use anyhow::Result;
use bytes::Buf;
use kafka_protocol::messages::ApiKey;
use millrace_load::{Link, READ_BYTES};
use mio::event::Event;
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Registry, Token, Waker};

use self::inbox::{Inbox, Request, Socket};
use self::journal::Journal;
use self::topic::Topic;

const LISTENER: Token = Token(usize::MAX);
const DISK: Token = Token(usize::MAX - 1);
/// This much is worth a round of its own, so the disk does not wait until every socket is read.
const EARLY_ROUND_BYTES: usize = 256 << 10;

struct Server {
    address: SocketAddr,
    journal: Journal,
    topic: Topic,
    /// By token. None is used twice, so a late answer cannot reach a stranger.
    connections: Vec<Option<(Link, Inbox)>>,
    to_flush: Vec<usize>,
    buffer: Vec<u8>,
}

pub(crate) fn serve(address: SocketAddr, journal_bytes: u64) -> Result<()> {
    let mut poll = Poll::new()?;
    let mut server = Server {
        address,
        journal: Journal::start(journal_bytes, Waker::new(poll.registry(), DISK)?)?,
        topic: Topic::default(),
        connections: Vec::new(),
        to_flush: Vec::new(),
        buffer: vec![0; READ_BYTES],
    };
    let mut listener = TcpListener::bind(address)?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let mut events = Events::with_capacity(1024);
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for event in &events {
            match event.token() {
                LISTENER => server.accept(&listener, poll.registry())?,
                DISK => {}
                _ => server.read(event)?,
            }
            if server.journal.waiting_bytes() >= EARLY_ROUND_BYTES {
                server.advance()?;
            }
        }
        server.advance()?;
    }
}

impl Server {
    fn accept(&mut self, listener: &TcpListener, registry: &Registry) -> Result<()> {
        loop {
            let stream = match listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                accepted => accepted?.0,
            };
            let link = Link::new(
                std::net::TcpStream::from(stream),
                registry,
                Token(self.connections.len()),
            )?;
            self.connections.push(Some((link, Inbox::default())));
        }
    }

    fn read(&mut self, event: &Event) -> Result<()> {
        let Self { address, journal, topic, connections, to_flush, buffer } = self;
        let connection = event.token().0;
        let Some((link, inbox)) = &mut connections[connection] else { return Ok(()) };
        link.unblock(event);
        to_flush.push(connection);
        let mut answers = Vec::new();
        loop {
            let socket =
                inbox.read(link.stream(), buffer, journal, |journal, request| match request {
                    Request::Produce(positions) => topic.produce(connection, journal, positions),
                    Request::Other(mut fetch)
                        if fetch.starts_with(&(ApiKey::Fetch as i16).to_be_bytes()) =>
                    {
                        let (_api_and_version, correlation) =
                            (fetch.try_get_i32()?, fetch.try_get_i32()?);
                        topic.fetch = Some((connection, correlation));
                        Ok(())
                    }
                    Request::Other(request) => {
                        admin::answer(request, *address, topic, &mut answers)
                    }
                })?;
            match socket {
                Socket::Drained if !event.is_read_closed() => break,
                Socket::Drained | Socket::HasMore => {}
                Socket::Closed => {
                    connections[connection] = None;
                    return Ok(());
                }
            }
        }
        link.out().append(&mut answers);
        Ok(())
    }

    /// Feeds the disk, then sends what it has made durable.
    fn advance(&mut self) -> Result<()> {
        let Self { journal, topic, connections, to_flush, .. } = self;
        journal.hand_over()?;
        topic.commit(journal.durable(), |connection, answer| {
            if let Some((link, _)) = &mut connections[connection] {
                link.out().extend_from_slice(answer);
                to_flush.push(connection);
            }
        });
        if let Some((connection, correlation)) = topic.take_fetch()
            && let Some((link, _)) = &mut connections[connection]
        {
            topic.answer_fetch(correlation, link, journal.ring());
            to_flush.push(connection);
        }
        for connection in to_flush.drain(..) {
            if let Some((link, _)) = &mut connections[connection] {
                link.flush(journal.ring())?;
            }
        }
        Ok(())
    }
}
