//! The buffers that records pass through, and the answers to what rustls asks of them.

use std::cell::RefCell;
use std::io::{self, IoSlice};

use rustls::unbuffered::{ConnectionState, EncodeError, UnbufferedStatus, WriteTraffic};
use tokio::io::ReadBuf;

use crate::error::failed;

/// The most plaintext in a record.
pub(crate) const RECORD_BYTES: usize = 16 << 10;
/// The most that one system call moves. It stays in the processor's cache.
pub(crate) const STEP_BYTES: usize = 128 << 10;
/// The most that may wait for the rest of its handshake message. Java takes messages of 32 KiB.
pub(crate) const MAX_UNFINISHED_BYTES: usize = 48 << 10;

pub(crate) struct Scratch {
    pub(crate) ciphertext: Vec<u8>,
    /// Gathers short slices into one record.
    record: Vec<u8>,
}

thread_local! {
    pub(crate) static SCRATCH: RefCell<Scratch> = RefCell::new(Scratch {
        ciphertext: vec![0; MAX_UNFINISHED_BYTES + STEP_BYTES],
        record: Vec::with_capacity(RECORD_BYTES),
    });
}

#[derive(Default)]
pub(crate) struct Leftovers {
    pub(crate) unread: Backlog,
    pub(crate) unsent: Backlog,
    pub(crate) is_closed: bool,
}

/// Bytes that are taken from the front. It frees its memory when it empties.
#[derive(Default)]
pub(crate) struct Backlog {
    pub(crate) bytes: Vec<u8>,
    taken: usize,
}

/// What to do once all whole records are processed.
pub(crate) enum Then<'a, 'b> {
    Nothing,
    /// Encrypts the slices into the scratch space, and notes the bytes taken and made.
    Encrypt(&'a [IoSlice<'b>], &'a mut Scratch, &'a mut (usize, usize)),
    Close,
}

impl Leftovers {
    /// Does what rustls asks for. Returns the bytes to discard, and whether it has nothing more to ask.
    pub(crate) fn act<Data>(
        &mut self,
        status: UnbufferedStatus<'_, '_, Data>,
        out: &mut ReadBuf<'_>,
        then: &mut Then<'_, '_>,
    ) -> (usize, io::Result<bool>) {
        let state = status.state.map_err(failed);
        (status.discard, state.and_then(|state| self.act_on(state, out, then)))
    }

    fn act_on<Data>(
        &mut self,
        state: ConnectionState<'_, '_, Data>,
        out: &mut ReadBuf<'_>,
        then: &mut Then<'_, '_>,
    ) -> io::Result<bool> {
        match state {
            ConnectionState::ReadTraffic(mut traffic) => {
                while let Some(record) = traffic.next_record() {
                    let plaintext = record.map_err(failed)?.payload;
                    let (now, later) = plaintext.split_at(plaintext.len().min(out.remaining()));
                    out.put_slice(now);
                    self.unread.bytes.extend_from_slice(later);
                }
            }
            ConnectionState::EncodeTlsData(mut data) => {
                if let Err(EncodeError::InsufficientSize(size)) = data.encode(&mut []) {
                    let start = self.unsent.bytes.len();
                    self.unsent.bytes.resize(start + size.required_size, 0);
                    data.encode(&mut self.unsent.bytes[start..]).map_err(io::Error::other)?;
                }
            }
            ConnectionState::TransmitTlsData(data) => data.done(),
            ConnectionState::PeerClosed => self.is_closed = true,
            ConnectionState::WriteTraffic(mut traffic) => {
                match then {
                    Then::Nothing => {}
                    Then::Encrypt(slices, scratch, done) => {
                        **done = scratch.encrypt(&mut traffic, slices)?;
                    }
                    Then::Close => {
                        let mut alert = [0; 256];
                        let len =
                            traffic.queue_close_notify(&mut alert).map_err(io::Error::other)?;
                        self.unsent.bytes.extend_from_slice(&alert[..len]);
                    }
                }
                return Ok(true);
            }
            _ => return Ok(true),
        }
        Ok(false)
    }
}

impl Scratch {
    /// Makes full records of the first `STEP_BYTES` of `slices`. Returns the bytes taken and made.
    fn encrypt<Data>(
        &mut self,
        traffic: &mut WriteTraffic<'_, Data>,
        slices: &[IoSlice<'_>],
    ) -> io::Result<(usize, usize)> {
        let Self { ciphertext, record } = self;
        let (mut taken, mut made) = (0, 0);
        let mut seal = |plaintext: &[u8]| {
            let len = traffic.encrypt(plaintext, &mut ciphertext[made..]);
            len.map(|len| made += len).map_err(io::Error::other)
        };
        record.clear();
        for slice in slices {
            let mut rest = &slice[..slice.len().min(STEP_BYTES - taken)];
            taken += rest.len();
            while !rest.is_empty() {
                let (part, after) = rest.split_at(rest.len().min(RECORD_BYTES - record.len()));
                rest = after;
                if part.len() == RECORD_BYTES {
                    seal(part)?;
                    continue;
                }
                record.extend_from_slice(part);
                if record.len() == RECORD_BYTES {
                    seal(record)?;
                    record.clear();
                }
            }
        }
        seal(record)?;
        Ok((taken, made))
    }
}

impl Backlog {
    pub(crate) fn rest(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }

    pub(crate) fn advance(&mut self, len: usize) {
        self.taken += len;
        if self.taken == self.bytes.len() {
            *self = Self::default();
        }
    }
}
