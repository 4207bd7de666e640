//! Decompresses a payload block by block, under limits, into a buffer that each thread keeps.

use std::cell::Cell;
use std::io::Read;

use flate2::{Decompress, FlushDecompress, Status};
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{DCtx, get_frame_content_size};

use super::{Codec, Stall, Step, lz4, snappy};
use crate::{BatchError, BatchRules};

const MIB: usize = 1 << 20;
const MOST_BYTES: usize = i32::MAX as usize;
pub(super) const FIRST_BUFFER_BYTES: usize = 128 << 10;
/// The largest buffer that a thread keeps between batches.
const KEPT_BUFFER_BYTES: usize = 2 * MIB;
/// The largest window that is streamed: the 8 MiB that RFC 8878 asks encoders to stay within.
pub(super) const ZSTD_WINDOW_LOG: u32 = 23;
const GZIP_WINDOW_LOG: u8 = 15;

/// What decompressing one batch may cost.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// All the decompressed bytes. This bounds time.
    output_bytes: usize,
    /// The bytes that are held at once. This bounds memory.
    pub(crate) buffer_bytes: usize,
    /// One record, without its length.
    pub(crate) record_bytes: usize,
}

impl Limits {
    /// For a batch that passed the limits of its topic on its way in, whatever those were.
    pub(crate) const STORED: Self =
        Self { output_bytes: MOST_BYTES, buffer_bytes: MOST_BYTES, record_bytes: MOST_BYTES };

    pub(crate) fn produced(rules: &BatchRules) -> Self {
        let scaled = |times, least| rules.max_bytes.saturating_mul(times).clamp(least, MOST_BYTES);
        Self {
            output_bytes: scaled(16, 128 * MIB),
            buffer_bytes: scaled(4, 16 * MIB),
            record_bytes: rules.max_decompressed_record_bytes,
        }
    }

    /// What a network thread can afford for a batch of `size` bytes.
    pub(crate) fn light(rules: &BatchRules, size: usize) -> Self {
        let bytes = size.saturating_mul(128).min(KEPT_BUFFER_BYTES);
        Self { output_bytes: bytes, buffer_bytes: bytes, ..Self::produced(rules) }
    }
}

#[derive(Default)]
struct Scratch {
    buffer: Vec<u8>,
    zstd: Option<DCtx<'static>>,
}

thread_local! {
    static SCRATCH: Cell<Scratch> = Cell::default();
}

/// The decompressed form of a payload, as a run of blocks.
pub(crate) struct Inflater<'a> {
    codec: Codec,
    decoder: Decoder<'a>,
    scratch: Scratch,
    limits: Limits,
    output_left: usize,
    /// The part of the buffer that is yet to be consumed.
    start: usize,
    end: usize,
    failure: Option<BatchError>,
}

enum Decoder<'a> {
    Gzip(Decompress, &'a [u8]),
    Snappy(snappy::Blocks<'a>),
    Lz4(lz4::Frame<'a>),
    /// All at once, which needs no window and saves a copy.
    Zstd(&'a [u8]),
    ZstdStream(zstd::Decoder<'static, &'a [u8]>),
    Done,
}

impl<'a> Inflater<'a> {
    pub(crate) fn new(codec: Codec, input: &'a [u8], limits: Limits) -> Result<Self, BatchError> {
        let decoder = match codec {
            Codec::None => Decoder::Done,
            Codec::Gzip => Decoder::Gzip(Decompress::new_gzip(GZIP_WINDOW_LOG), input),
            Codec::Snappy => Decoder::Snappy(snappy::Blocks::open(input)),
            Codec::Lz4 => {
                Decoder::Lz4(lz4::Frame::open(input).map_err(|_| BatchError::Undecodable(codec))?)
            }
            Codec::Zstd => Decoder::Zstd(input),
        };
        let mut scratch = SCRATCH.take();
        if scratch.buffer.is_empty() {
            scratch.buffer = vec![0; FIRST_BUFFER_BYTES];
        }
        let output_left = limits.output_bytes;
        Ok(Self { codec, decoder, scratch, limits, output_left, start: 0, end: 0, failure: None })
    }

    /// The bytes that come next. They are empty at the end, and after a failure.
    #[inline]
    pub(crate) fn block(&mut self) -> &[u8] {
        if self.start == self.end {
            self.refill();
        }
        &self.scratch.buffer[self.start..self.end]
    }

    #[inline]
    pub(crate) fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Reports whether the blocks ended in a failure, and gives the thread its buffer back.
    pub(crate) fn finish(mut self) -> Result<(), BatchError> {
        if self.scratch.buffer.len() > KEPT_BUFFER_BYTES {
            self.scratch.buffer = Vec::new();
        }
        SCRATCH.set(self.scratch);
        self.failure.map_or(Ok(()), Err)
    }

    fn refill(&mut self) {
        (self.start, self.end) = (0, 0);
        while self.end == 0 && !matches!(self.decoder, Decoder::Done) {
            if let Err(failure) = self.advance() {
                self.failure = Some(failure);
                self.decoder = Decoder::Done;
            }
        }
    }

    fn advance(&mut self) -> Result<(), BatchError> {
        // One byte more than is allowed tells a stream that ends at the limit from one that goes on.
        let room = self.scratch.buffer.len().min(self.output_left + 1);
        let too_far = BatchError::ExpandsTooFar { limit: self.limits.output_bytes };
        match self.decoder.step(&mut self.scratch.buffer[..room], &mut self.scratch.zstd) {
            Ok(Some(size)) => {
                self.output_left = self.output_left.checked_sub(size).ok_or(too_far)?;
                self.end = size;
            }
            Ok(None) => self.decoder = Decoder::Done,
            Err(Stall::NoRoom) if room >= self.output_left => return Err(too_far),
            Err(Stall::NoRoom) => self.make_room()?,
            Err(Stall::Malformed) => return Err(BatchError::Undecodable(self.codec)),
        }
        Ok(())
    }

    /// Doubles the buffer, so that failed attempts cost no more than the one that succeeds.
    fn make_room(&mut self) -> Result<(), BatchError> {
        let (size, limit) = (self.scratch.buffer.len(), self.limits.buffer_bytes);
        if size >= limit {
            return Err(BatchError::ExpandsTooFar { limit });
        }
        if let Decoder::Zstd(input) = self.decoder
            && size >= KEPT_BUFFER_BYTES
            && let Some(stream) = zstd_stream(input)
        {
            self.decoder = Decoder::ZstdStream(stream);
            return Ok(());
        }
        // The old buffer goes first, so that the two are never held together.
        self.scratch.buffer = Vec::new();
        self.scratch.buffer = vec![0; (size * 2).min(limit.max(KEPT_BUFFER_BYTES))];
        Ok(())
    }
}

impl Decoder<'_> {
    fn step(&mut self, out: &mut [u8], zstd: &mut Option<DCtx<'static>>) -> Step {
        match self {
            Self::Gzip(state, input) => {
                let (read, written) = (state.total_in() as usize, state.total_out());
                let status = state.decompress(&input[read..], out, FlushDecompress::None);
                let size = (state.total_out() - written) as usize;
                match (status, &input[state.total_in() as usize..]) {
                    (Ok(Status::Ok), _) => {}
                    (Ok(Status::StreamEnd), []) => *self = Self::Done,
                    (Ok(Status::StreamEnd), next_member) => {
                        *self = Self::Gzip(Decompress::new_gzip(GZIP_WINDOW_LOG), next_member);
                    }
                    _ => return Err(Stall::Malformed),
                }
                Ok(Some(size))
            }
            Self::Snappy(blocks) => blocks.next_block(out),
            Self::Lz4(frame) => frame.next_block(out),
            Self::Zstd(input) => {
                const NO_ROOM: usize =
                    (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();
                let size = zstd.get_or_insert_with(DCtx::create).decompress(out, input).map_err(
                    |code| if code == NO_ROOM { Stall::NoRoom } else { Stall::Malformed },
                )?;
                *self = Self::Done;
                Ok(Some(size))
            }
            Self::ZstdStream(stream) => {
                let size = stream.read(out).map_err(|_| Stall::Malformed)?;
                Ok((size > 0).then_some(size))
            }
            Self::Done => Ok(None),
        }
    }
}

/// A streaming decoder for `input`, if the window that it asks for is small enough.
fn zstd_stream(input: &[u8]) -> Option<zstd::Decoder<'static, &[u8]>> {
    const SINGLE_SEGMENT: u8 = 1 << 5;
    let &[_, _, _, _, flags, window_code, ..] = input else { return None };
    let window_bytes = if flags & SINGLE_SEGMENT != 0 {
        get_frame_content_size(input).ok()??
    } else {
        let power = 1 << (10 + (window_code >> 3));
        power + power / 8 * u64::from(window_code & 7)
    };
    if window_bytes > 1 << ZSTD_WINDOW_LOG {
        return None;
    }
    let mut stream = zstd::Decoder::with_buffer(input).ok()?;
    stream.window_log_max(ZSTD_WINDOW_LOG).ok()?;
    Some(stream)
}
