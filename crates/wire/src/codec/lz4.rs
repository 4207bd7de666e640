//! Reads an LZ4 frame block by block.
//!
//! The library's frame reader clears a buffer of the declared block size for every frame, and Go
//! clients declare 4 MiB for a batch of any size. Like Kafka's reader, this one takes one frame of
//! independent blocks: Java consumers can read nothing else.

use std::hash::Hasher;

use bytes::Buf;
use lz4_flex::block::{DecompressError, decompress_into};
use twox_hash::XxHash32;

use super::{Stall, Step};

const MAGIC: u32 = 0x184d_2204;
/// Version 1, with independent blocks and no dictionary.
const REQUIRED_FLAGS: u8 = 0b0110_0000;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
/// Set in the size of a block that is not compressed.
const PLAIN_BLOCK: u32 = 1 << 31;

pub(super) struct Frame<'a> {
    input: &'a [u8],
    max_block_bytes: usize,
    block_checksums: bool,
    declared_bytes: Option<u64>,
    content_bytes: u64,
    content_hash: Option<XxHash32>,
}

impl<'a> Frame<'a> {
    pub(super) fn open(mut input: &'a [u8]) -> Result<Self, Stall> {
        require(input.try_get_u32_le()? == MAGIC)?;
        let descriptor = input;
        let (flags, block_code) = (input.try_get_u8()?, input.try_get_u8()?);
        require(flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED_FLAGS)?;
        require(matches!(block_code, 0x40 | 0x50 | 0x60 | 0x70))?;
        let declared_bytes =
            (flags & CONTENT_SIZE != 0).then(|| input.try_get_u64_le()).transpose()?;
        let hash = XxHash32::oneshot(0, &descriptor[..descriptor.len() - input.len()]);
        require(input.try_get_u8()? == (hash >> 8) as u8)?;
        Ok(Self {
            input,
            max_block_bytes: 1 << (8 + 2 * (block_code >> 4)),
            block_checksums: flags & BLOCK_CHECKSUMS != 0,
            declared_bytes,
            content_bytes: 0,
            content_hash: (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0)),
        })
    }

    pub(super) fn next_block(&mut self, out: &mut [u8]) -> Step {
        let mut input = self.input;
        let word = input.try_get_u32_le()?;
        if word == 0 {
            return self.close(input).map(|()| None);
        }
        let block = input.split_off(..(word & !PLAIN_BLOCK) as usize).ok_or(Stall::Malformed)?;
        require(block.len() <= self.max_block_bytes)?;
        require(!self.block_checksums || input.try_get_u32_le()? == XxHash32::oneshot(0, block))?;
        let size = if word & PLAIN_BLOCK != 0 {
            out.get_mut(..block.len()).ok_or(Stall::NoRoom)?.copy_from_slice(block);
            block.len()
        } else {
            decompress_into(block, out).map_err(|error| match error {
                DecompressError::OutputTooSmall { .. } if out.len() < self.max_block_bytes => {
                    Stall::NoRoom
                }
                _ => Stall::Malformed,
            })?
        };
        require(size <= self.max_block_bytes)?;
        if let Some(hash) = &mut self.content_hash {
            hash.write(&out[..size]);
        }
        self.content_bytes += size as u64;
        self.input = input;
        Ok(Some(size))
    }

    fn close(&self, mut trailer: &[u8]) -> Result<(), Stall> {
        if let Some(hash) = &self.content_hash {
            require(trailer.try_get_u32_le()? == hash.finish_32())?;
        }
        require(self.declared_bytes.is_none_or(|declared| declared == self.content_bytes))?;
        require(trailer.is_empty())
    }
}

fn require(condition: bool) -> Result<(), Stall> {
    if condition { Ok(()) } else { Err(Stall::Malformed) }
}
