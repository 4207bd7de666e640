//! A non-blocking connection that sends with few system calls and reads into a borrowed buffer.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::ops::Range;

use millrace_tls::BlockingStream;
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use crate::security::Stream;

/// The size of the buffer that all connections read into. It stays in the processor's cache.
pub const READ_BYTES: usize = 256 << 10;

/// Shorter runs of shared bytes cost less to copy than to describe to the kernel.
const COPY_BELOW: usize = 512;
const MAX_SLICES: usize = 1024;

/// Bytes to send are either the link's own, or ranges of one shared buffer that is lent to each call.
pub struct Link {
    stream: BlockingStream<TcpStream>,
    own: Vec<u8>,
    /// How much of `own` the queue has taken.
    own_queued: usize,
    queue: VecDeque<Piece>,
    /// The socket is full, and an event will say when it no longer is.
    blocked: bool,
    /// The end of the last read, which was too short to parse.
    unparsed: Vec<u8>,
}

struct Piece {
    is_own: bool,
    range: Range<usize>,
}

impl Link {
    pub fn new(stream: impl Into<Stream>, registry: &Registry, token: Token) -> io::Result<Self> {
        let stream: Stream = stream.into();
        let stream = stream.map_socket(|socket| {
            socket.set_nonblocking(true)?;
            socket.set_nodelay(true)?;
            let mut socket = TcpStream::from_std(socket);
            registry.register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
            Ok(socket)
        })?;
        Ok(Self {
            stream,
            own: Vec::new(),
            own_queued: 0,
            queue: VecDeque::new(),
            blocked: false,
            unparsed: Vec::new(),
        })
    }

    pub fn stream(&self) -> &TcpStream {
        self.stream.socket()
    }

    /// Append to this to send.
    pub fn out(&mut self) -> &mut Vec<u8> {
        &mut self.own
    }

    /// Sends `shared[range]` next.
    pub fn push_shared(&mut self, shared: &[u8], range: Range<usize>) {
        if range.len() < COPY_BELOW {
            self.own.extend_from_slice(&shared[range]);
        } else {
            self.queue_own();
            self.queue.push_back(Piece { is_own: false, range });
        }
    }

    fn queue_own(&mut self) {
        if self.own_queued < self.own.len() {
            self.queue.push_back(Piece { is_own: true, range: self.own_queued..self.own.len() });
            self.own_queued = self.own.len();
        }
    }

    /// Notes whether the socket takes bytes again.
    pub fn unblock(&mut self, event: &Event) {
        self.blocked &= !event.is_writable();
    }

    /// Sends as much as the socket takes.
    pub fn flush(&mut self, shared: &[u8]) -> io::Result<()> {
        self.queue_own();
        while !self.blocked && !self.queue.is_empty() {
            match self.write(shared) {
                Ok(written) => self.advance(written),
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.blocked = true,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.forget_sent();
        Ok(())
    }

    fn write(&mut self, shared: &[u8]) -> io::Result<usize> {
        let bytes = |piece: &Piece| {
            let source = if piece.is_own { &self.own } else { shared };
            &source[piece.range.clone()]
        };
        if self.queue.len() == 1 {
            return self.stream.write(bytes(&self.queue[0]));
        }
        let slices = self.queue.iter().take(MAX_SLICES).map(|piece| IoSlice::new(bytes(piece)));
        self.stream.write_vectored(&slices.collect::<Vec<_>>())
    }

    fn advance(&mut self, mut written: usize) {
        while let Some(Piece { range, .. }) = self.queue.front_mut() {
            if written < range.len() {
                range.start += written;
                return;
            }
            written -= range.len();
            self.queue.pop_front();
        }
    }

    /// Keeps `own` from growing on a socket that never quite drains.
    fn forget_sent(&mut self) {
        let first_unsent = self.queue.iter().find(|piece| piece.is_own);
        let sent = first_unsent.map_or(self.own.len(), |piece| piece.range.start);
        if sent >= self.own.len() - sent {
            self.own.drain(..sent);
            self.own_queued -= sent;
            for Piece { range, .. } in self.queue.iter_mut().filter(|piece| piece.is_own) {
                *range = range.start - sent..range.end - sent;
            }
        }
    }

    /// Reads all that has arrived. `parse` advances past what it can use, and sees the rest again
    /// in front of the next read.
    pub fn on_event<E: From<io::Error>>(
        &mut self,
        event: &Event,
        buffer: &mut [u8],
        mut parse: impl FnMut(&mut &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.unblock(event);
        let closing = event.is_read_closed() || event.is_error();
        if !event.is_readable() && !closing {
            return Ok(());
        }
        loop {
            let kept = self.unparsed.len();
            buffer[..kept].copy_from_slice(&self.unparsed);
            let end = match self.stream.read(&mut buffer[kept..]) {
                Ok(0) => {
                    let why = "the broker closed a connection";
                    return Err(io::Error::new(ErrorKind::UnexpectedEof, why).into());
                }
                Ok(read) => kept + read,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error.into()),
            };
            let mut bytes = &buffer[..end];
            parse(&mut bytes)?;
            self.unparsed.clear();
            self.unparsed.extend_from_slice(bytes);
            // A short read has emptied the socket, which saves the read that would say so. TLS reads in steps.
            if end < buffer.len() && !closing && !self.stream.is_encrypted() {
                return Ok(());
            }
        }
    }
}
