//! Cuts a connection's bytes into requests. The bulk of a Produce goes from the socket straight into
//! the journal, with no copy between.

use std::io::{ErrorKind, IoSliceMut, Read};
use std::ops::Range;

use anyhow::Result;
use kafka_protocol::messages::ApiKey;
use mio::net::TcpStream;

use super::journal::Journal;

/// A request's size and API key.
const LEAD_BYTES: usize = 6;
/// What is read without knowing where it belongs, and so may have to be copied.
const BLIND_BYTES: usize = 4096;

/// A whole request, without its size.
pub(super) enum Request<'a> {
    /// Its place in the journal.
    Produce(Range<usize>),
    Other(&'a [u8]),
}

#[derive(Default)]
pub(super) struct Inbox {
    /// Bytes that were read and are no whole request yet.
    unparsed: Vec<u8>,
    /// A Produce that has not arrived in full, and the position that it has reached.
    arriving: Option<(Range<usize>, usize)>,
}

pub(super) enum Socket {
    HasMore,
    Drained,
    Closed,
}

impl Inbox {
    /// Reads once, and passes on each request that is now whole.
    pub(super) fn read(
        &mut self,
        mut stream: &TcpStream,
        buffer: &mut [u8],
        journal: &mut Journal,
        mut take: impl FnMut(&mut Journal, Request<'_>) -> Result<()>,
    ) -> Result<Socket> {
        let (missing, blind) = match &self.arriving {
            Some((request, reached)) => (*reached..request.end, LEAD_BYTES),
            None if self.unparsed.len() >= LEAD_BYTES => (0..0, buffer.len()),
            None => (0..0, BLIND_BYTES),
        };
        let buffer = &mut buffer[..blind];
        let read = if missing.is_empty() {
            stream.read(buffer)
        } else {
            let rest = journal.reserved_mut(missing.clone());
            stream.read_vectored(&mut [IoSliceMut::new(rest), IoSliceMut::new(buffer)])
        };
        let read = match read {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Socket::Drained),
            Ok(0) | Err(_) => {
                self.arriving.take().inspect(|(request, _)| journal.arrived(request.start));
                return Ok(Socket::Closed);
            }
            Ok(read) => read,
        };
        if let Some((request, reached)) = self.arriving.take() {
            self.advance(request, reached + read.min(missing.len()), journal, &mut take)?;
        }

        let mut unparsed = std::mem::take(&mut self.unparsed);
        let mut bytes = &buffer[..read.saturating_sub(missing.len())];
        if !unparsed.is_empty() {
            unparsed.extend_from_slice(bytes);
            bytes = &unparsed;
        }
        while let Some(&[a, b, c, d, key_high, key_low]) = bytes.first_chunk::<LEAD_BYTES>() {
            let len = u32::from_be_bytes([a, b, c, d]) as usize;
            let (here, rest) = bytes[4..].split_at(len.min(bytes.len() - 4));
            if i16::from_be_bytes([key_high, key_low]) == ApiKey::Produce as i16 {
                let request = journal.reserve(len)?;
                let reached = request.start + here.len();
                journal.reserved_mut(request.start..reached).copy_from_slice(here);
                self.advance(request, reached, journal, &mut take)?;
            } else if here.len() == len {
                take(journal, Request::Other(here))?;
            } else {
                break;
            }
            bytes = rest;
        }
        self.unparsed = bytes.to_vec();
        Ok(if read < missing.len() + blind { Socket::Drained } else { Socket::HasMore })
    }

    fn advance(
        &mut self,
        request: Range<usize>,
        reached: usize,
        journal: &mut Journal,
        take: &mut impl FnMut(&mut Journal, Request<'_>) -> Result<()>,
    ) -> Result<()> {
        if reached < request.end {
            self.arriving = Some((request, reached));
            return Ok(());
        }
        journal.arrived(request.start);
        take(journal, Request::Produce(request))
    }
}
