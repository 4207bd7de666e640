//! The compression formats of record batches.

mod deflater;
mod inflater;
mod lz4;
mod snappy;

use std::fmt;

pub(crate) use deflater::Deflater;
pub(crate) use inflater::{Inflater, Limits};

/// How the records of a batch are compressed. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The codec's name in a producer's `compression.type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    #[inline]
    pub(crate) fn from_id(id: u16) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    /// The most bytes that one compressed byte can stand for.
    pub(crate) fn max_ratio(self) -> usize {
        match self {
            Self::None => 1,
            Self::Gzip => 1032,
            Self::Snappy => 22,
            Self::Lz4 => 255,
            Self::Zstd => 1 << 19,
        }
    }

    /// The memory that decompression takes whatever the size of the data.
    pub(crate) fn decoder_bytes(self) -> usize {
        match self {
            Self::None => 0,
            Self::Gzip | Self::Snappy | Self::Lz4 => 2 * inflater::FIRST_BUFFER_BYTES,
            Self::Zstd => (1 << inflater::ZSTD_WINDOW_LOG) + (1 << 20),
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Why a decoder gave no block.
enum Stall {
    /// The block is larger than the room for it. The decoder has not moved.
    NoRoom,
    Malformed,
}

/// The size of the block that a decoder wrote, or `None` at the end of its input.
type Step = Result<Option<usize>, Stall>;

impl From<bytes::TryGetError> for Stall {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Malformed
    }
}
