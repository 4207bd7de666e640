//! One TLS connection's state, over any socket that blocks or says that it would.
//!
//! Records are decrypted where they were read and encrypted from the caller's slices, through buffers
//! that belong to the thread. So one system call moves many records, and the connection itself keeps only
//! what a call left over.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;

use millrace_budget::{Budget, Charge};
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use rustls::server::UnbufferedServerConnection;
use rustls::{ClientConfig, CommonState, ServerConfig};
use tokio::io::ReadBuf;

use crate::error::failed;
use crate::records::{
    Leftovers, MAX_UNFINISHED_BYTES, RECORD_BYTES, SCRATCH, STEP_BYTES, Scratch, Then,
};

/// What rustls keeps for a connection, mostly keys and the other end's certificates.
const STATE_BYTES: usize = 4 << 10;

enum End {
    Server(UnbufferedServerConnection),
    Client(UnbufferedClientConnection),
}

pub struct Session {
    end: End,
    /// Ciphertext that waits for the rest of its record or message.
    unfinished: Vec<u8>,
    left: Leftovers,
    /// Plaintext that was encrypted, and not yet reported as written.
    owed: usize,
    /// rustls must then not be asked again: `unfinished` is no longer what it has seen.
    has_failed: bool,
    memory: Option<(Budget, Charge, usize)>,
}

impl Session {
    pub(crate) fn server(config: Arc<ServerConfig>) -> io::Result<Self> {
        Ok(Self::new(End::Server(UnbufferedServerConnection::new(config).map_err(failed)?)))
    }

    pub(crate) fn client(config: Arc<ClientConfig>, host: &str) -> io::Result<Self> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Self::new(End::Client(UnbufferedClientConnection::new(config, name).map_err(failed)?)))
    }

    fn new(end: End) -> Self {
        Self {
            end,
            unfinished: Vec::new(),
            left: Leftovers::default(),
            owed: 0,
            has_failed: false,
            memory: None,
        }
    }

    /// Counts the connection's buffers against `budget`.
    pub fn charged_to(mut self, budget: &Budget) -> Self {
        self.memory = Some((budget.clone(), budget.charge(STATE_BYTES), STATE_BYTES));
        self
    }

    /// The other end's own certificate, which has been verified.
    pub(crate) fn peer_certificate(&self) -> Option<&[u8]> {
        Some(self.state().peer_certificates()?.first()?.as_ref())
    }

    fn state(&self) -> &CommonState {
        match &self.end {
            End::Server(end) => end,
            End::Client(end) => end,
        }
    }

    pub(crate) fn handshake(&mut self, socket: &mut (impl Read + Write)) -> io::Result<()> {
        self.process_kept(Then::Nothing)?;
        loop {
            self.flush(socket)?;
            if !self.state().is_handshaking() {
                return Ok(());
            }
            // Only a long chain of certificates needs this much, and strangers must not hold the last memory.
            let is_short = self.memory.as_ref().is_some_and(|(budget, ..)| budget.is_exhausted());
            if is_short && self.unfinished.len() > RECORD_BYTES {
                return Err(ErrorKind::OutOfMemory.into());
            }
            if self.left.is_closed {
                let why = "it closed the connection during the TLS handshake";
                return Err(io::Error::new(ErrorKind::UnexpectedEof, why));
            }
            self.receive(socket, &mut ReadBuf::new(&mut []))?;
        }
    }

    /// Adds nothing to `out` only at the end of the stream. An end without `close_notify` is not an
    /// error: every protocol above has lengths of its own.
    pub(crate) fn read(
        &mut self,
        socket: &mut (impl Read + Write),
        out: &mut ReadBuf<'_>,
    ) -> io::Result<()> {
        let room = out.remaining();
        let kept = self.left.unread.rest();
        if !kept.is_empty() {
            let len = kept.len().min(room);
            out.put_slice(&kept[..len]);
            self.left.unread.advance(len);
            self.account();
        }
        while room > 0 && out.remaining() == room && !self.left.is_closed {
            self.receive(socket, out)?;
        }
        Ok(())
    }

    /// Reads once: enough to fill `out`, and to finish the record in which that ends.
    fn receive(
        &mut self,
        socket: &mut (impl Read + Write),
        out: &mut ReadBuf<'_>,
    ) -> io::Result<()> {
        let received = SCRATCH.with_borrow_mut(|Scratch { ciphertext, .. }| {
            let kept = self.unfinished.len();
            let wanted = out.remaining().saturating_add(RECORD_BYTES + 512).min(STEP_BYTES);
            let read = socket.read(&mut ciphertext[kept..kept + wanted])?;
            self.left.is_closed |= read == 0;
            ciphertext[..kept].copy_from_slice(&self.unfinished);
            let incoming = &mut ciphertext[..kept + read];
            Ok::<_, io::Error>(match self.process(incoming, out, Then::Nothing) {
                Ok(used) if incoming.len() - used > MAX_UNFINISHED_BYTES => {
                    Err(io::Error::new(ErrorKind::InvalidData, "its TLS handshake is too large"))
                }
                used => used.map(|used| self.unfinished = incoming[used..].to_vec()),
            })
        })?;
        // An alert may be due. It goes with a write that is under way, or else as far as it can now.
        if self.owed == 0 {
            let _ = self.flush(socket);
        }
        if received.is_err() {
            (self.has_failed, self.left.is_closed) = (true, true);
        }
        self.account();
        received
    }

    /// Bytes count as written only once their records have left, so nothing needs a flush. In return, a
    /// call that would block must be repeated with the same bytes in front.
    pub(crate) fn write(
        &mut self,
        socket: &mut impl Write,
        slices: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        let offered: usize = slices.iter().map(|slice| slice.len()).sum();
        if self.owed == 0 && offered > 0 {
            self.encrypt_and_send(socket, slices)?;
        }
        let flushed = self.flush(socket);
        let written = self.owed.saturating_sub(self.left.unsent.rest().len()).min(offered);
        match flushed {
            Err(error) if written == 0 || error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => {
                self.owed -= written;
                Ok(written)
            }
        }
    }

    fn encrypt_and_send(
        &mut self,
        socket: &mut impl Write,
        slices: &[IoSlice<'_>],
    ) -> io::Result<()> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut done = (0, 0);
            self.process_kept(Then::Encrypt(slices, &mut *scratch, &mut done))?;
            self.owed = done.0;
            let records = &scratch.ciphertext[..done.1];
            // An error shows again when the rest is flushed.
            let is_next = self.left.unsent.rest().is_empty();
            let sent = if is_next { socket.write(records).unwrap_or(0) } else { 0 };
            self.left.unsent.bytes.extend_from_slice(&records[sent..]);
            Ok(())
        })
    }

    pub(crate) fn flush(&mut self, socket: &mut impl Write) -> io::Result<()> {
        let mut flushed = Ok(());
        while flushed.is_ok() && !self.left.unsent.rest().is_empty() {
            flushed = match socket.write(self.left.unsent.rest()) {
                Ok(0) => Err(ErrorKind::WriteZero.into()),
                sent => sent.map(|sent| self.left.unsent.advance(sent)),
            };
        }
        self.account();
        flushed
    }

    /// Sends `close_notify`, once.
    pub(crate) fn close(&mut self, socket: &mut impl Write) -> io::Result<()> {
        self.process_kept(Then::Close)?;
        self.flush(socket)
    }

    /// rustls may refer to the start of an unfinished message, so it is shown those bytes every time.
    fn process_kept(&mut self, then: Then<'_, '_>) -> io::Result<()> {
        if self.has_failed {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let mut kept = std::mem::take(&mut self.unfinished);
        let used = self.process(&mut kept, &mut ReadBuf::new(&mut []), then);
        self.unfinished = kept;
        used.map(|used| drop(self.unfinished.drain(..used)))
    }

    /// Processes the whole records of `incoming`, and says how many bytes are done with.
    fn process(
        &mut self,
        incoming: &mut [u8],
        out: &mut ReadBuf<'_>,
        mut then: Then<'_, '_>,
    ) -> io::Result<usize> {
        let (mut used, mut failure) = (0, None);
        loop {
            // After an error, rustls is asked only for the alert that it has queued.
            if let Some(error) = failure.take_if(|_| !self.state().wants_write()) {
                return Err(error);
            }
            let rest = &mut incoming[used..];
            let (discard, is_over) = match &mut self.end {
                End::Server(end) => self.left.act(end.process_tls_records(rest), out, &mut then),
                End::Client(end) => self.left.act(end.process_tls_records(rest), out, &mut then),
            };
            used = (used + discard).min(incoming.len());
            match is_over {
                Ok(true) => return failure.map_or(Ok(used), Err),
                Ok(false) => {}
                Err(error) if failure.is_some() => return Err(error),
                Err(error) => failure = Some(error),
            }
        }
    }

    fn account(&mut self) {
        let Leftovers { unread, unsent, .. } = &self.left;
        let buffers = [&self.unfinished, &unread.bytes, &unsent.bytes].map(Vec::capacity);
        let held = STATE_BYTES + buffers.iter().sum::<usize>();
        if let Some((budget, charge, charged)) = &mut self.memory
            && *charged != held
        {
            (*charge, *charged) = (budget.charge(held), held);
        }
    }
}
