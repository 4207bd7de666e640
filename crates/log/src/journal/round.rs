//! The stored form of a commit round. All numbers are little-endian.
//!
//! ```text
//! header | its entries | the entries of the round before | each entry's bytes | zeros | witness
//! ```
//!
//! The header's checksum covers both lists. The second list tells whose bytes a round held when its
//! own header is destroyed.
//!
//! The last round has no successor to tell of it. So a round with entries ends with a witness, in a
//! block that holds nothing of the header and the lists: whichever block is destroyed, another shows
//! that the round was written. Older rounds have none.

use bytes::{Buf, BufMut, Bytes};
use millrace_disk::BLOCK;
use millrace_wire::{Offset, Timestamp, crc32c};

use crate::tail::Run;

const MAGIC: [u8; 4] = *b"MRJ1";
const HEADER_BYTES: usize = 48;
const CHECKED_FROM: usize = 8;
/// The salt, the round's number, and their checksum.
const WITNESS_BYTES: usize = 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub generation: u32,
    /// The segment's base offset.
    pub segment: Offset,
    pub position: u32,
    pub len: u32,
    /// The segment holds whole batches up to here. The rest belongs to one that a later round ends.
    pub whole_to: u32,
    /// Whether the segment file was synced up to `position` before this was written.
    pub follows_synced: bool,
    pub crc: u32,
}

/// An entry's bytes: some that were read back from its segment, then some from memory.
#[derive(Default)]
pub(crate) struct Payload {
    pub read_back: Bytes,
    pub run: Run,
}

/// A round that is about to be written.
pub(crate) struct Draft {
    pub header: Header,
    pub entries: Vec<Entry>,
    pub payloads: Vec<Payload>,
    pub previous: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub salt: u64,
    pub number: u64,
    /// Rounds up to this one were synced before this was written. A bad one among them is not torn.
    pub synced_through: u64,
    pub time: Timestamp,
}

/// A round whose header and lists are intact.
pub(crate) struct Round {
    pub header: Header,
    pub entries: Vec<Entry>,
    pub previous: Vec<Entry>,
}

impl Entry {
    pub const BYTES: usize = 29;

    fn encode(&self, out: &mut &mut [u8]) {
        out.put_u32_le(self.generation);
        out.put_i64_le(self.segment.0);
        out.put_u32_le(self.position);
        out.put_u32_le(self.len);
        out.put_u32_le(self.whole_to);
        out.put_u8(self.follows_synced.into());
        out.put_u32_le(self.crc);
    }

    fn decode(bytes: &mut &[u8]) -> Self {
        Self {
            generation: bytes.get_u32_le(),
            segment: Offset(bytes.get_i64_le()),
            position: bytes.get_u32_le(),
            len: bytes.get_u32_le(),
            whole_to: bytes.get_u32_le(),
            follows_synced: bytes.get_u8() != 0,
            crc: bytes.get_u32_le(),
        }
    }
}

fn lists_end(entries: usize, previous: usize) -> usize {
    HEADER_BYTES + (entries + previous) * Entry::BYTES
}

fn payload_bytes(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| entry.len as usize).sum()
}

fn witness(salt: u64, number: u64) -> [u8; WITNESS_BYTES] {
    let mut bytes = [0; WITNESS_BYTES];
    let (checked, crc) = bytes.split_at_mut(WITNESS_BYTES - 4);
    checked[..8].copy_from_slice(&salt.to_le_bytes());
    checked[8..].copy_from_slice(&number.to_le_bytes());
    crc.copy_from_slice(&crc32c(checked).to_le_bytes());
    bytes
}

/// The round of the run `salt` whose witness ends the first block of `bytes`.
pub(super) fn witnessed(bytes: &[u8], salt: u64) -> Option<u64> {
    let found = bytes.get(BLOCK - WITNESS_BYTES..BLOCK)?;
    let number = (&found[8..]).get_u64_le();
    (found == witness(salt, number)).then_some(number)
}

impl Draft {
    pub fn new(
        salt: u64,
        number: u64,
        synced_through: u64,
        time: Timestamp,
        previous: Vec<Entry>,
    ) -> Self {
        let header = Header { salt, number, synced_through, time };
        Self { header, entries: Vec::new(), payloads: Vec::new(), previous }
    }

    pub fn len(&self) -> usize {
        let lists_end = lists_end(self.entries.len(), self.previous.len());
        let mut end = (lists_end + self.payload_bytes()).max(lists_end.next_multiple_of(BLOCK));
        if !self.entries.is_empty() {
            end += WITNESS_BYTES;
        }
        end.next_multiple_of(BLOCK)
    }

    pub fn payload_bytes(&self) -> usize {
        payload_bytes(&self.entries)
    }

    pub fn encode(mut self, out: &mut [u8]) {
        let (lists, mut rest) =
            out.split_at_mut(lists_end(self.entries.len(), self.previous.len()));
        for (entry, payload) in self.entries.iter_mut().zip(&self.payloads) {
            let bytes;
            (bytes, rest) = rest.split_at_mut(entry.len as usize);
            let (read_back, run) = bytes.split_at_mut(payload.read_back.len());
            read_back.copy_from_slice(&payload.read_back);
            payload.run.copy_to(run);
            entry.crc = crc32c(bytes);
        }
        rest.fill(0);
        if let Some(end) = rest.last_chunk_mut().filter(|_| !self.entries.is_empty()) {
            *end = witness(self.header.salt, self.header.number);
        }

        let mut out = &mut lists[CHECKED_FROM..];
        out.put_u64_le(self.header.salt);
        out.put_u64_le(self.header.number);
        out.put_u64_le(self.header.synced_through);
        out.put_i64_le(self.header.time.0);
        out.put_u32_le(self.entries.len() as u32);
        out.put_u32_le(self.previous.len() as u32);
        self.entries.iter().chain(&self.previous).for_each(|entry| entry.encode(&mut out));
        let crc = crc32c(&lists[CHECKED_FROM..]);
        lists[..4].copy_from_slice(&MAGIC);
        lists[4..CHECKED_FROM].copy_from_slice(&crc.to_le_bytes());
    }
}

impl Header {
    /// The header at the start of `bytes`, unchecked, and where its lists end.
    pub fn peek(bytes: &[u8]) -> Option<(Self, usize)> {
        let mut fields =
            bytes.get(CHECKED_FROM..HEADER_BYTES).filter(|_| bytes.starts_with(&MAGIC))?;
        let header = Self {
            salt: fields.get_u64_le(),
            number: fields.get_u64_le(),
            synced_through: fields.get_u64_le(),
            time: Timestamp(fields.get_i64_le()),
        };
        Some((header, lists_end(fields.get_u32_le() as usize, fields.get_u32_le() as usize)))
    }
}

impl Round {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (header, lists_end) = Header::peek(bytes)?;
        if crc32c(bytes.get(CHECKED_FROM..lists_end)?).to_le_bytes() != bytes[4..CHECKED_FROM] {
            return None;
        }
        let mut counts = &bytes[HEADER_BYTES - 8..];
        let mut lists = &bytes[HEADER_BYTES..];
        let mut list = || (0..counts.get_u32_le()).map(|_| Entry::decode(&mut lists)).collect();
        Some(Self { header, entries: list(), previous: list() })
    }

    /// Where its first entry's bytes are, from its start.
    pub fn payload_start(&self) -> usize {
        lists_end(self.entries.len(), self.previous.len())
    }

    /// Without a last block that holds only the witness.
    pub fn len(&self) -> usize {
        (self.payload_start() + payload_bytes(&self.entries)).next_multiple_of(BLOCK)
    }
}
