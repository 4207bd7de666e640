//! Connections on each of which one request at a time waits for its answer.

use std::io;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;
use mio::event::Event;
use mio::{Registry, Token};

use crate::broker::{decode_answer, encode_request};
use crate::security::Stream;
use crate::{Link, LoadError};

pub(super) struct Exchanges<O>(Vec<Exchange<O>>);

struct Exchange<O> {
    owner: O,
    link: Link,
    /// The last request, and what has come of its answer.
    sent: Vec<u8>,
    received: Vec<u8>,
}

pub(super) struct Answer {
    pub(super) connection: Token,
    frame: Bytes,
}

impl Answer {
    pub(super) fn to<R: Request>(self) -> Result<R::Response, LoadError> {
        decode_answer::<R>(self.frame, version_of::<R>())
    }
}

/// The first versions of the second protocol, and the Fetch that other loads use.
fn version_of<R: Request>() -> i16 {
    match ApiKey::try_from(R::KEY) {
        Ok(ApiKey::Produce) => 12,
        Ok(ApiKey::EndTxn) => 5,
        _ => 11,
    }
}

impl<O> Default for Exchanges<O> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<O: Copy> Exchanges<O> {
    pub(super) fn add(
        &mut self,
        owner: O,
        stream: Stream,
        registry: &Registry,
    ) -> io::Result<Token> {
        let token = Token(self.0.len());
        let link = Link::new(stream, registry, token)?;
        self.0.push(Exchange { owner, link, sent: Vec::new(), received: Vec::new() });
        Ok(token)
    }

    pub(super) fn send<R: Request>(
        &mut self,
        connection: Token,
        request: &R,
    ) -> Result<(), LoadError> {
        self.0[connection.0].sent = encode_request(request, version_of::<R>())?;
        self.send_again(connection)
    }

    pub(super) fn send_again(&mut self, connection: Token) -> Result<(), LoadError> {
        let Exchange { link, sent, .. } = &mut self.0[connection.0];
        link.out().extend_from_slice(sent);
        Ok(link.flush(&[])?)
    }

    /// Adds the connection's answer to `answers`, if it is whole now.
    pub(super) fn receive(
        &mut self,
        event: &Event,
        buffer: &mut [u8],
        answers: &mut Vec<(O, Answer)>,
    ) -> io::Result<()> {
        let Exchange { owner, link, received, .. } = &mut self.0[event.token().0];
        link.on_event(event, buffer, |bytes| {
            received.extend_from_slice(std::mem::take(bytes));
            io::Result::Ok(())
        })?;
        let mut frame = &received[..];
        if frame.try_get_u32().is_ok_and(|size| size as usize <= frame.len()) {
            let frame = Bytes::from(std::mem::take(received)).slice(4..);
            answers.push((*owner, Answer { connection: event.token(), frame }));
        }
        link.flush(&[])
    }
}
