//! Compresses a stream of bytes onto the end of a vector, in forms that every client reads.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use zstd::stream::raw::CParameter;

use super::Codec;
use super::snappy::XerialWriter;

/// Records arrive a few bytes at a time, and go to the compressor in runs of this size.
const RUN_BYTES: usize = 32 << 10;

const INFALLIBLE: &str = "compressing into memory fails only when memory runs out";

pub(crate) struct Deflater {
    encoder: Encoder,
    run: Vec<u8>,
}

enum Encoder {
    Plain(Vec<u8>),
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Snappy(Box<XerialWriter>),
    Lz4(Box<FrameEncoder<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Deflater {
    /// The memory that the largest compressor, zstd's, takes.
    pub(crate) const STATE_BYTES: usize = 4 << 20;

    /// `level` counts for gzip and zstd.
    pub(crate) fn new(codec: Codec, level: Option<i32>, out: Vec<u8>) -> Self {
        let encoder = match codec {
            Codec::None => Encoder::Plain(out),
            Codec::Gzip => {
                let level = level.map(|level| Compression::new(level.clamp(1, 9).unsigned_abs()));
                Encoder::Gzip(GzEncoder::new(out, level.unwrap_or_default()).into())
            }
            Codec::Snappy => Encoder::Snappy(XerialWriter::new(out).into()),
            Codec::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                Encoder::Lz4(FrameEncoder::with_frame_info(frame, out).into())
            }
            Codec::Zstd => Encoder::Zstd(zstd_encoder(level, out).expect(INFALLIBLE)),
        };
        Self { encoder, run: Vec::new() }
    }

    #[inline]
    pub(crate) fn write(&mut self, mut bytes: &[u8]) {
        if let Encoder::Plain(out) = &mut self.encoder {
            return out.extend_from_slice(bytes);
        }
        while let Some(part) = bytes.split_off(..RUN_BYTES - self.run.len()) {
            self.run.extend_from_slice(part);
            self.encoder.write(&self.run).expect(INFALLIBLE);
            self.run.clear();
        }
        self.run.extend_from_slice(bytes);
    }

    /// The length of the output so far.
    pub(crate) fn size(&self) -> usize {
        match &self.encoder {
            Encoder::Plain(out) => out.len(),
            Encoder::Gzip(encoder) => encoder.get_ref().len(),
            Encoder::Snappy(encoder) => encoder.out.len(),
            Encoder::Lz4(encoder) => encoder.get_ref().len(),
            Encoder::Zstd(encoder) => encoder.get_ref().len(),
        }
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        if !self.run.is_empty() {
            self.encoder.write(&self.run).expect(INFALLIBLE);
        }
        self.encoder.finish().expect(INFALLIBLE)
    }
}

/// A high level gets the time that it asks for, but not the memory, which would reach a gigabyte.
fn zstd_encoder(level: Option<i32>, out: Vec<u8>) -> io::Result<zstd::Encoder<'static, Vec<u8>>> {
    let level = level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL);
    let mut encoder = zstd::Encoder::new(out, level)?;
    if level > zstd::DEFAULT_COMPRESSION_LEVEL {
        for bound in [CParameter::WindowLog(20), CParameter::HashLog(17), CParameter::ChainLog(17)]
        {
            encoder.set_parameter(bound)?;
        }
    }
    Ok(encoder)
}

impl Encoder {
    fn write(&mut self, run: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(out) => out.write_all(run),
            Self::Gzip(encoder) => encoder.write_all(run),
            Self::Snappy(encoder) => encoder.write_block(run),
            Self::Lz4(encoder) => encoder.write_all(run),
            Self::Zstd(encoder) => encoder.write_all(run),
        }
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Plain(out) => Ok(out),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Snappy(encoder) => Ok(encoder.out),
            Self::Lz4(encoder) => Ok(encoder.finish()?),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}
