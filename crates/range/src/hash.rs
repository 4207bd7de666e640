//! Where a record lies in the space that ranges divide. Stored data depends on all of this.

use std::fmt;
use std::str::FromStr;

use md5::{Digest, Md5};
use millrace_wire::Offset;
use serde::{Deserialize, Serialize};

const DIGITS: usize = 32;

/// A key's MD5, read as a big-endian number, and written as `md5sum` writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyHash(pub u128);

/// The hashes from `from` up to, and without, `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub from: KeyHash,
    pub to: KeyHash,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a hash is 32 hexadecimal digits, or its first few: 8 is the middle of all hashes")]
pub struct InvalidHash;

impl KeyHash {
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self::within_ranges(u128::from_be_bytes(Md5::digest(key).into()))
    }

    /// Steps of the golden ratio spread any run of offsets evenly.
    #[inline]
    pub(crate) fn of_keyless(lane: u8, offset: Offset) -> Self {
        const GOLDEN: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        let place = u128::from(lane) << 64 | u128::from(offset.0.cast_unsigned());
        Self::within_ranges(place.wrapping_mul(GOLDEN))
    }

    /// The highest number ends the last range, so it counts as the one before it.
    fn within_ranges(hash: u128) -> Self {
        Self(hash.min(u128::MAX - 1))
    }
}

impl fmt::Display for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0DIGITS$x}", self.0)
    }
}

impl FromStr for KeyHash {
    type Err = InvalidHash;

    fn from_str(text: &str) -> Result<Self, InvalidHash> {
        if text.len() > DIGITS || !text.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(InvalidHash);
        }
        let leading = u128::from_str_radix(text, 16).map_err(|_| InvalidHash)?;
        Ok(Self(leading << (4 * (DIGITS - text.len()))))
    }
}

impl KeyRange {
    pub const ALL: Self = Self { from: KeyHash(0), to: KeyHash(u128::MAX) };

    /// Number `place` of `count` equal ranges.
    pub(crate) fn share(place: usize, count: usize) -> Self {
        let count = count as u128;
        let (width, rest) = (u128::MAX / count, u128::MAX % count + 1);
        // `place * 2^128 / count`, whose last value is one too large for the type.
        let bound = |place: u128| KeyHash((width * place).saturating_add(rest * place / count));
        Self { from: bound(place as u128), to: bound(place as u128 + 1) }
    }

    #[inline]
    pub fn holds(self, hash: KeyHash) -> bool {
        self.from <= hash && hash < self.to
    }

    pub(crate) fn middle(self) -> KeyHash {
        KeyHash(self.from.0 + (self.to.0 - self.from.0).div_ceil(2))
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.from < other.to && other.from < self.to
    }

    pub(crate) fn adjoins(self, other: Self) -> bool {
        self.to == other.from || other.to == self.from
    }
}

impl fmt::Display for KeyRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.from, self.to)
    }
}
