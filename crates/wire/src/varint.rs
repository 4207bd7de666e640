//! The zigzag varints that records are made of.

/// The most bytes that a varint has.
pub(crate) const MAX_BYTES: usize = 10;

/// Reads a 32-bit varint from the bytes that `next` gives.
#[inline(always)]
pub(crate) fn read_i32(next: impl FnMut() -> Option<u8>) -> Option<i32> {
    // Like Kafka, this drops the bits of a fifth byte that do not fit.
    let zigzag = read_unsigned::<5>(next)? as u32;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

/// Reads a 64-bit varint from the bytes that `next` gives.
#[inline(always)]
pub(crate) fn read_i64(next: impl FnMut() -> Option<u8>) -> Option<i64> {
    let zigzag = read_unsigned::<MAX_BYTES>(next)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline(always)]
pub(crate) fn read_unsigned<const BYTES: usize>(
    mut next: impl FnMut() -> Option<u8>,
) -> Option<u64> {
    let mut value = 0;
    for place in 0..BYTES {
        let byte = next()?;
        value |= u64::from(byte & 0x7f) << (7 * place);
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// A number in its encoded form, which is the same for both widths.
pub(crate) struct Varint {
    bytes: [u8; MAX_BYTES],
    len: usize,
}

impl Varint {
    pub(crate) fn new(value: i64) -> Self {
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        let (mut bytes, mut last) = ([0; MAX_BYTES], 0);
        while zigzag >= 0x80 {
            bytes[last] = zigzag as u8 | 0x80;
            zigzag >>= 7;
            last += 1;
        }
        bytes[last] = zigzag as u8;
        Self { bytes, len: last + 1 }
    }

    /// The length that goes before a field, which is -1 for null.
    pub(crate) fn length_of(field: Option<&[u8]>) -> Self {
        Self::new(field.map_or(-1, |bytes| bytes.len() as i64))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}
