//! Snappy as Kafka clients write it: one raw block, or blocks in the framing of xerial's library.

use std::io;

use bytes::{Buf, BufMut};

use super::{Codec, Stall, Step};

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The format's version, and the oldest version that can read it.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];

pub(super) struct Blocks<'a> {
    input: &'a [u8],
    framed: bool,
}

impl<'a> Blocks<'a> {
    pub(super) fn open(input: &'a [u8]) -> Self {
        let framed = after_xerial_header(input);
        Self { input: framed.unwrap_or(input), framed: framed.is_some() }
    }

    pub(super) fn next_block(&mut self, out: &mut [u8]) -> Step {
        let mut input = self.input;
        if input.is_empty() {
            return Ok(None);
        }
        let length = if self.framed { input.try_get_u32()? as usize } else { input.len() };
        let block = input.split_off(..length).ok_or(Stall::Malformed)?;
        let size = snap::raw::decompress_len(block).map_err(|_| Stall::Malformed)?;
        if size / Codec::Snappy.max_ratio() > block.len() {
            return Err(Stall::Malformed);
        }
        let out = out.get_mut(..size).ok_or(Stall::NoRoom)?;
        snap::raw::Decoder::new().decompress(block, out).map_err(|_| Stall::Malformed)?;
        self.input = input;
        Ok(Some(size))
    }
}

fn after_xerial_header(input: &[u8]) -> Option<&[u8]> {
    input.strip_prefix(XERIAL_MAGIC)?.get(XERIAL_VERSIONS.len()..)
}

/// Writes xerial's framing, with a block for each write.
pub(super) struct XerialWriter {
    encoder: snap::raw::Encoder,
    pub(super) out: Vec<u8>,
}

impl XerialWriter {
    pub(super) fn new(mut out: Vec<u8>) -> Self {
        out.put_slice(XERIAL_MAGIC);
        out.put_slice(&XERIAL_VERSIONS);
        Self { encoder: snap::raw::Encoder::new(), out }
    }

    pub(super) fn write_block(&mut self, bytes: &[u8]) -> io::Result<()> {
        let block = self.encoder.compress_vec(bytes)?;
        self.out.put_u32(block.len() as u32);
        self.out.put_slice(&block);
        Ok(())
    }
}
