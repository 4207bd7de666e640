//! Answers on their way out. Small things are copied into one buffer; large batches and file ranges
//! are spliced in, and sent from where they are.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use millrace_log::FileRange;
use millrace_wire::Batch;
use tokio::io::{AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use super::Close;
use super::transport::Transport;

/// A smaller batch is copied: that costs less than a slice of its own, and pins no request.
const SPLICE_BYTES: usize = 4 << 10;
/// The buffer that a connection keeps between answers.
const KEPT_BYTES: usize = 4 << 10;
/// How much of a file one call sends.
const FILE_STEP_BYTES: usize = 512 << 10;
/// How much of a file is encrypted at once.
const TLS_STEP_BYTES: usize = 128 << 10;
/// The least that every system takes in one vectored write.
const MAX_SLICES: usize = 1024;

#[derive(Default)]
pub(crate) struct Outbox {
    buffer: Vec<u8>,
    /// How much of `buffer` is sent.
    sent: usize,
    /// Each goes before the byte of `buffer` at its position.
    splices: VecDeque<(usize, Splice)>,
    /// Counts every byte ever spliced in.
    spliced_bytes: usize,
}

enum Splice {
    Bytes(Bytes),
    File(FileRange),
}

impl Outbox {
    pub fn answer<T: Encodable + HeaderVersion>(
        &mut self,
        correlation_id: i32,
        version: i16,
        body: &T,
    ) -> Result<(), Close> {
        self.frame(correlation_id, T::header_version(version) >= 1, |out| {
            body.encode(out.buffer(), version).map_err(|error| Close::Encode(error.to_string()))
        })
    }

    /// Adds a frame whose body `write` encodes.
    pub fn frame(
        &mut self,
        correlation_id: i32,
        has_tags: bool,
        write: impl FnOnce(&mut Self) -> Result<(), Close>,
    ) -> Result<(), Close> {
        let (start, spliced_before) = (self.buffer.len(), self.spliced_bytes);
        self.buffer.put_i32(0);
        self.buffer.put_i32(correlation_id);
        if has_tags {
            self.buffer.put_u8(0);
        }
        let written = write(self).and_then(|()| {
            let len = self.buffer.len() - start - 4 + self.spliced_bytes - spliced_before;
            i32::try_from(len).map_err(|error| Close::Encode(error.to_string()))
        });
        let len = written.inspect_err(|_| {
            self.buffer.truncate(start);
            self.splices.retain(|&(at, _)| at <= start);
        })?;
        self.buffer[start..start + 4].copy_from_slice(&len.to_be_bytes());
        Ok(())
    }

    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// The bytes that `put_batch` copies of `batch`.
    pub fn copied_bytes(batch: &Batch) -> usize {
        if batch.size() < SPLICE_BYTES { batch.size() } else { batch.prefix().len() }
    }

    pub fn put_batch(&mut self, batch: Batch) {
        self.buffer.put_slice(&batch.prefix());
        if batch.size() < SPLICE_BYTES {
            self.buffer.put_slice(batch.body());
        } else {
            self.spliced_bytes += batch.body().len();
            self.splices.push_back((self.buffer.len(), Splice::Bytes(batch.into_body())));
        }
    }

    pub fn put_file(&mut self, range: FileRange) {
        self.spliced_bytes += range.len;
        self.splices.push_back((self.buffer.len(), Splice::File(range)));
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// The size of the answers in it, none of which may have been sent in part.
    pub(super) fn answer_bytes(&self) -> usize {
        let spliced = self.splices.iter().map(|(_, splice)| match splice {
            Splice::Bytes(bytes) => bytes.len(),
            Splice::File(range) => range.len,
        });
        self.buffer.len() + spliced.sum::<usize>()
    }

    /// Changes a number in the first answer, before any splice.
    pub(super) fn overwrite(&mut self, position: usize, number: i32) {
        if let Some(field) = self.buffer.get_mut(position..position + 4) {
            field.copy_from_slice(&number.to_be_bytes());
        }
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        self.buffer.capacity()
    }

    /// Writes once, and says how many bytes went. It may be cancelled.
    pub(super) async fn write(&mut self, transport: &mut Transport) -> io::Result<usize> {
        match self.splices.front() {
            Some((at, Splice::File(range))) if *at == self.sent => {
                // A consumer that is catching up must not keep the thread from live traffic.
                tokio::task::yield_now().await;
                let sent = match transport {
                    Transport::Plain(socket) => {
                        let socket = &*socket;
                        socket.async_io(Interest::WRITABLE, || send_file(socket, range)).await?
                    }
                    Transport::Tls(stream) => {
                        poll_fn(|context| encrypt_file(stream, context, range)).await?
                    }
                };
                self.wrote(sent)
            }
            _ => self.write_to(transport).await,
        }
    }

    /// [`Self::write`] for any stream, when no file range comes next.
    pub async fn write_to(&mut self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<usize> {
        let written = if self.splices.is_empty() {
            stream.write(&self.buffer[self.sent..]).await?
        } else {
            stream.write_vectored(&self.slices()).await?
        };
        self.wrote(written)
    }

    fn wrote(&mut self, written: usize) -> io::Result<usize> {
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        self.advance(written);
        Ok(written)
    }

    /// What comes before the next file range.
    fn slices(&self) -> Vec<IoSlice<'_>> {
        let mut slices = Vec::with_capacity((2 * self.splices.len() + 1).min(MAX_SLICES));
        let mut from = self.sent;
        for (at, splice) in &self.splices {
            slices.push(IoSlice::new(&self.buffer[from..*at]));
            from = *at;
            match splice {
                Splice::Bytes(bytes) if slices.len() + 2 <= MAX_SLICES => {
                    slices.push(IoSlice::new(bytes))
                }
                _ => return slices,
            }
        }
        slices.push(IoSlice::new(&self.buffer[from..]));
        slices
    }

    fn advance(&mut self, mut written: usize) {
        while let Some((at, splice)) = self.splices.front_mut()
            && self.sent + written > *at
        {
            written -= *at - self.sent;
            self.sent = *at;
            let (taken, left) = splice.advance(written);
            written -= taken;
            if left == 0 {
                self.splices.pop_front();
            }
        }
        self.sent += written;
        if self.sent == self.buffer.len() && self.splices.is_empty() {
            self.sent = 0;
            self.buffer.clear();
            if self.buffer.capacity() > KEPT_BYTES {
                self.buffer = Vec::new();
            }
            self.splices.shrink_to(KEPT_BYTES / 64);
        }
    }
}

impl Splice {
    /// Passes up to `most` bytes. Returns how many they were, and how many are left.
    fn advance(&mut self, most: usize) -> (usize, usize) {
        match self {
            Self::Bytes(bytes) => {
                let taken = most.min(bytes.len());
                bytes.advance(taken);
                (taken, bytes.len())
            }
            Self::File(range) => {
                let taken = most.min(range.len);
                (range.position, range.len) = (range.position + taken as u64, range.len - taken);
                (taken, range.len)
            }
        }
    }
}

/// The bytes are read anew at each try, so that a slow client holds none of them.
fn encrypt_file(
    stream: &mut (impl AsyncWrite + Unpin),
    context: &mut Context<'_>,
    range: &FileRange,
) -> Poll<io::Result<usize>> {
    let mut bytes = vec![0; range.len.min(TLS_STEP_BYTES)];
    range.file.read_exact_at(&mut bytes, range.position)?;
    Pin::new(stream).poll_write(context, &bytes)
}

/// The range was just read to check it, so the page cache has it and this does not wait for the disk.
#[cfg(target_os = "linux")]
fn send_file(stream: &TcpStream, range: &FileRange) -> io::Result<usize> {
    Ok(rustix::fs::sendfile(
        stream,
        &*range.file,
        Some(&mut { range.position }),
        range.len.min(FILE_STEP_BYTES),
    )?)
}

#[cfg(not(target_os = "linux"))]
fn send_file(stream: &TcpStream, range: &FileRange) -> io::Result<usize> {
    let mut bytes = vec![0; range.len.min(FILE_STEP_BYTES)];
    range.file.read_exact_at(&mut bytes, range.position)?;
    Ok(rustix::io::write(stream, &bytes)?)
}
