//! A link's frames: two lengths, a head of entries, and then the entries' batches as they are stored.

use std::io;

use bytes::{Buf, BufMut, Bytes};
use futures_util::Stream;
use futures_util::stream::unfold;
use millrace_budget::{Budget, Charge};
use millrace_wire::Batch;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};

use crate::net::Outbox;

const LENGTHS_BYTES: usize = 8;
/// A frame has about a megabyte, and then one more batch or snapshot of any size that can be stored.
const MAX_BYTES: usize = i32::MAX as usize;
/// One read takes this many bytes of small frames. Larger ones go straight to their own buffer.
const READ_BYTES: usize = 16 << 10;
/// What an entry usually takes of the head.
const ENTRY_BYTES: usize = 64;

pub(super) struct Frame<T> {
    pub head: T,
    pub batches: Bytes,
    /// All that it took on the link.
    pub size: u64,
}

/// Where a follower's memory for frames comes from.
#[derive(Clone)]
pub(super) struct Memory {
    node: Budget,
    /// Lets this much in although the node's budget is spent, so clients cannot starve replication.
    reserve: Budget,
}

/// A buffer that holds part of the reserve.
struct Reserved {
    buffer: Vec<u8>,
    _reserve: Option<Charge>,
}

/// Adds a frame whose `head` has so many `entries`, and returns its size.
pub(super) fn put(
    out: &mut Outbox,
    head: &impl Serialize,
    entries: usize,
    batches: &mut Vec<Batch>,
) -> io::Result<u64> {
    let copied: usize = batches.iter().map(Outbox::copied_bytes).sum();
    let batch_bytes: usize = batches.iter().map(Batch::size).sum();
    let mut buffer = std::mem::take(out.buffer());
    let start = buffer.len();
    buffer.reserve((1 + entries) * ENTRY_BYTES + copied);
    buffer.put_bytes(0, LENGTHS_BYTES);
    let mut buffer = postcard::to_extend(head, buffer).map_err(io::Error::other)?;
    let head_bytes = buffer.len() - start - LENGTHS_BYTES;
    let size = check_size(head_bytes, batch_bytes)?;
    let mut lengths = &mut buffer[start..];
    lengths.put_u32(head_bytes as u32);
    lengths.put_u32(batch_bytes as u32);
    *out.buffer() = buffer;
    batches.drain(..).for_each(|batch| out.put_batch(batch));
    Ok((LENGTHS_BYTES + size) as u64)
}

/// The frames that arrive. As a stream, so that waiting for one may be cancelled.
pub(super) fn frames<T: DeserializeOwned>(
    reader: impl AsyncRead + Unpin,
    memory: Memory,
) -> impl Stream<Item = io::Result<Frame<T>>> {
    let state = (BufReader::with_capacity(READ_BYTES, reader), memory);
    unfold(state, |(mut reader, memory)| async move {
        Some((read(&mut reader, &memory).await, (reader, memory)))
    })
}

async fn read<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    memory: &Memory,
) -> io::Result<Frame<T>> {
    let mut lengths = [0; LENGTHS_BYTES];
    reader.read_exact(&mut lengths).await?;
    let mut lengths = &lengths[..];
    let (head_bytes, batch_bytes) = (lengths.get_u32() as usize, lengths.get_u32() as usize);
    let size = check_size(head_bytes, batch_bytes)?;
    // Only batches are kept, so nothing else waits for memory.
    let charges = if batch_bytes > 0 { Some(memory.take(size).await) } else { None };
    let mut buffer = Vec::with_capacity(size);
    let mut rest = reader.take(size as u64);
    while buffer.len() < size {
        if rest.read_buf(&mut buffer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let head = postcard::from_bytes(&buffer[..head_bytes]).map_err(io::Error::other)?;
    let batches = charges.map_or_else(Bytes::new, |(charge, reserve)| {
        let mut bytes = charge.pin(Reserved { buffer, _reserve: reserve });
        bytes.advance(head_bytes);
        bytes
    });
    Ok(Frame { head, batches, size: (LENGTHS_BYTES + size) as u64 })
}

fn check_size(head_bytes: usize, batch_bytes: usize) -> io::Result<usize> {
    let size = head_bytes.checked_add(batch_bytes).filter(|&size| size <= MAX_BYTES);
    size.ok_or_else(|| io::Error::other("a frame is over the limit of 2 GiB"))
}

impl Memory {
    pub fn new(node: &Budget) -> Self {
        Self { node: node.clone(), reserve: Budget::new(node.limit() / 8) }
    }

    /// The node is charged either way, which presses the logs to write out and drop what they hold.
    async fn take(&self, bytes: usize) -> (Charge, Option<Charge>) {
        let mut charge = self.node.charge(0);
        if charge.try_grow(bytes) {
            return (charge, None);
        }
        tokio::select! {
            biased;
            reserve = self.reserve.reserve(bytes) => (self.node.charge(bytes), Some(reserve)),
            charge = self.node.reserve(bytes) => (charge, None),
        }
    }
}

impl AsRef<[u8]> for Reserved {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::{FutureExt, StreamExt};
    use millrace_wire::{BatchBuilder, Codec, Timestamp, split_batches};

    use super::*;

    const MIB: usize = 1 << 20;

    async fn wire(value_bytes: &[usize]) -> Vec<u8> {
        let batch = |&bytes: &usize| {
            let mut builder = BatchBuilder::new(Codec::None);
            builder.push(Timestamp(1), None, Some(&vec![7; bytes]), &[]);
            Batch::stored(builder.finish()).unwrap()
        };
        let (mut out, mut wire) = (Outbox::default(), Vec::new());
        let size = put(&mut out, &42_u64, 1, &mut value_bytes.iter().map(batch).collect()).unwrap();
        while !out.is_empty() {
            out.write_to(&mut wire).await.unwrap();
        }
        assert_eq!(size, wire.len() as u64);
        wire
    }

    #[tokio::test]
    async fn copied_and_spliced_batches_arrive_whole_and_are_charged_until_dropped() {
        let (wire, budget) = (wire(&[10, 50_000, 10]).await, Budget::new(MIB));
        let frame = read::<u64>(&mut &wire[..], &Memory::new(&budget)).await.unwrap();
        assert_eq!((frame.head, budget.used()), (42, wire.len() - LENGTHS_BYTES));
        assert_eq!(split_batches(frame.batches).flatten().count(), 3);
        assert_eq!(budget.used(), 0);
    }

    #[tokio::test]
    async fn a_frame_that_is_cut_short_or_too_large_is_an_error() {
        let (wire, memory) = (wire(&[10]).await, Memory::new(&Budget::new(MIB)));
        for len in 0..wire.len() {
            assert!(read::<u64>(&mut &wire[..len], &memory).await.is_err());
        }
        assert!(read::<u64>(&mut &[0xff; LENGTHS_BYTES][..], &memory).await.is_err());
    }

    #[tokio::test]
    async fn frames_come_in_while_clients_hold_all_memory_but_not_without_bound() {
        let (wire, budget) = (wire(&[MIB / 2]).await.repeat(10), Budget::new(16 * MIB));
        let _clients = (budget.charge(16 * MIB), budget.reserve(MIB).await);
        let mut frames = pin!(frames::<u64>(&wire[..], Memory::new(&budget)));
        let held: Vec<_> = std::iter::from_fn(|| frames.next().now_or_never()).collect();
        assert_eq!(held.len(), 4);
        drop(held);
        assert!(frames.next().await.unwrap().is_ok());
    }
}
