//! Frames: checksummed runs of whole blocks, so that a torn write cannot reach an earlier frame.
//!
//! A frame is written only after the one before it was synced. So a valid header proves that all before
//! it was once whole, and a bad frame is a torn write only if no header follows it. To extend that proof
//! to the last frame, an empty one, the *seal*, is written behind it; the next frame overwrites it.
//!
//! | bytes | field, big-endian |
//! |---|---|
//! | 4 | `MRQ1` |
//! | 8 | generation: counts checkpoints, and tells frames from those of the file's earlier use |
//! | 8 | length of the payload |
//! | 4 | CRC-32C of the payload |
//! | 4 | CRC-32C of the directory id, the frame's position and the fields above |

use bytes::{Buf, BufMut};
use millrace_disk::BLOCK;
use millrace_metadata::DirectoryId;
use millrace_wire::crc32c;

const MAGIC: &[u8; 4] = b"MRQ1";
const FIELDS_BYTES: usize = 24;
const HEADER_BYTES: usize = FIELDS_BYTES + 4;

/// The space that a frame takes.
pub(super) fn size(payload_bytes: usize) -> usize {
    (HEADER_BYTES + payload_bytes).next_multiple_of(BLOCK)
}

pub(super) fn encode(
    directory: DirectoryId,
    generation: u64,
    position: usize,
    payload: &[u8],
) -> Vec<u8> {
    let mut frame = Vec::with_capacity(size(payload.len()));
    frame.put_slice(MAGIC);
    frame.put_u64(generation);
    frame.put_u64(payload.len() as u64);
    frame.put_u32(crc32c(payload));
    frame.put_u32(header_checksum(directory, position, &frame));
    frame.put_slice(payload);
    frame.resize(size(payload.len()), 0);
    frame
}

/// Clients never learn the directory id, so no payload of their making can pass for a header.
fn header_checksum(directory: DirectoryId, position: usize, fields: &[u8]) -> u32 {
    crc32c(&[directory.0.as_bytes(), &(position as u64).to_be_bytes()[..], fields].concat())
}

struct Frame<'a> {
    position: usize,
    generation: u64,
    /// `None` if only the header is whole.
    payload: Option<&'a [u8]>,
}

fn decode(directory: DirectoryId, file: &[u8], position: usize) -> Option<Frame<'_>> {
    let (header, rest) = file[position..].split_at_checked(HEADER_BYTES)?;
    let mut fields = header.strip_prefix(MAGIC)?;
    let (generation, len, checksum) = (fields.get_u64(), fields.get_u64(), fields.get_u32());
    (fields.get_u32() == header_checksum(directory, position, &header[..FIELDS_BYTES])).then(|| {
        let payload = rest.get(..len as usize).filter(|payload| crc32c(payload) == checksum);
        Frame { position, generation, payload }
    })
}

/// What a file holds of the latest generation that was written to it.
#[derive(Default)]
pub(super) struct Scan<'a> {
    pub generation: u64,
    /// The unbroken run of payloads from the start, each with its position.
    pub payloads: Vec<(usize, &'a [u8])>,
    /// Where that run ends.
    pub end: usize,
    pub sealed: bool,
    /// Where the last valid header is: everything before it was synced.
    pub synced: usize,
}

impl<'a> Scan<'a> {
    pub fn of(file: &'a [u8], directory: DirectoryId) -> Self {
        let blocks = (0..file.len()).step_by(BLOCK);
        let frames: Vec<_> = blocks.filter_map(|at| decode(directory, file, at)).collect();
        let generation = frames.iter().map(|frame| frame.generation).max().unwrap_or(0);
        let mut scan = Self { generation, ..Self::default() };
        for frame in frames.iter().filter(|frame| frame.generation == generation) {
            scan.synced = frame.position;
            match frame.payload.filter(|_| frame.position == scan.end) {
                Some([]) => scan.sealed = true,
                Some(payload) => {
                    scan.payloads.push((frame.position, payload));
                    scan.end += size(payload.len());
                }
                None => {}
            }
        }
        scan
    }

    /// Whether the checkpoint and every frame that is known to have been synced are there.
    pub fn is_whole(&self) -> bool {
        !self.payloads.is_empty() && self.synced <= self.end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Data directories hold these bytes. If this test fails, change the code, not the test.
    #[test]
    fn the_bytes_of_a_frame_stay_as_they_are() {
        let frame = encode(DirectoryId(uuid::Uuid::max()), 2, BLOCK, b"123456789");
        let fields = b"MRQ1\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x09\xe3\x06\x92\x83";
        let checksum = crc32c(&[&[0xff; 16][..], b"\0\0\0\0\0\0\x10\0", fields].concat());
        let mut expected = [&fields[..], &checksum.to_be_bytes(), b"123456789"].concat();
        expected.resize(BLOCK, 0);
        assert_eq!(frame, expected);
    }
}
