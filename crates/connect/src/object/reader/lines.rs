//! JSON lines, as editors, shells and exporters save them.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use serde::de::IgnoredAny;

use super::child::{Object, Rows};
use super::{MAX_ROW_BYTES, Row};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const BUFFER_BYTES: usize = 64 << 10;

type Stream = Box<dyn Read>;

pub(super) fn read(object: Object, rows: &mut Rows) -> io::Result<()> {
    let mut text = BufReader::with_capacity(BUFFER_BYTES, as_utf8(unpacked(Box::new(object))?)?);
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if (&mut text).take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let is_ended = line.ends_with(b"\n");
        if !is_ended && line.len() > MAX_ROW_BYTES {
            text.skip_until(b'\n')?;
            rows.push(Row { number, value: line.clone().into(), flaw: None, is_torn: false })?;
            continue;
        }
        // Files that were joined have a mark at the start of each.
        let value = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii();
        if !value.is_empty() {
            let flaw = flaw(value);
            let is_torn = flaw.is_some() && !is_ended;
            rows.push(Row { number, value: Bytes::copy_from_slice(value), flaw, is_torn })?;
        }
    }
    Ok(())
}

fn flaw(line: &[u8]) -> Option<String> {
    let Ok(text) = str::from_utf8(line) else { return Some("it is not UTF-8".to_owned()) };
    let column = serde_json::from_str::<IgnoredAny>(text).err()?.column();
    Some(format!("the line is not one JSON value, at column {column}"))
}

/// Its first bytes, and all of it.
fn peeked(mut stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let mut start = Vec::new();
    (&mut stream).take(4).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

fn unpacked(stream: Stream) -> io::Result<Stream> {
    let (start, stream) = peeked(stream)?;
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(stream)),
        // The second is a skippable frame, with which pzstd starts a file.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::new(stream)?)
        }
        [b'P', b'A', b'R', b'1'] => return Err(io::Error::other("it is a Parquet file")),
        _ => stream,
    })
}

fn as_utf8(stream: Stream) -> io::Result<Stream> {
    let (start, stream) = peeked(stream)?;
    let unit: fn([u8; 2]) -> u16 = match start[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return Ok(stream),
    };
    Ok(Box::new(Utf16 { stream, unit, undecoded: Vec::new(), text: Cursor::default() }))
}

/// What Windows PowerShell writes. A unit that is no character becomes a byte that is no UTF-8.
struct Utf16 {
    stream: Stream,
    unit: fn([u8; 2]) -> u16,
    undecoded: Vec<u8>,
    text: Cursor<Vec<u8>>,
}

impl Read for Utf16 {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.text.fill_buf()?.is_empty() {
            let more =
                (&mut self.stream).take(BUFFER_BYTES as u64).read_to_end(&mut self.undecoded)?;
            let (pairs, odd) = self.undecoded.as_chunks::<2>();
            let mut units = Vec::from_iter(pairs.iter().copied().map(self.unit));
            let is_last = more < BUFFER_BYTES;
            units.pop_if(|first_half| !is_last && (0xd800..0xdc00).contains(first_half));
            let mut text = Vec::new();
            for decoded in char::decode_utf16(units.iter().copied()) {
                match decoded {
                    Ok(it) => text.extend_from_slice(it.encode_utf8(&mut [0; 4]).as_bytes()),
                    Err(_) => text.push(0xff),
                }
            }
            text.extend(odd.iter().map(|_| 0xff_u8));
            let decoded = 2 * units.len() + odd.len();
            self.undecoded.drain(..decoded);
            self.text = Cursor::new(text);
        }
        self.text.read(buffer)
    }
}
