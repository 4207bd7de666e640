//! Walks the records of a batch.
//!
//! Records come from a run of blocks: one for a plain batch, any number for a compressed one.
//! Those that lie within a block are parsed in place. One that crosses into the next is either
//! gathered ([`read`]) or passed over field by field ([`skim`]), so skimming needs no memory
//! however large a record is.

use std::ops::ControlFlow;

use crate::codec::{Inflater, Limits};
use crate::{BatchError, BatchHeader, Codec, Offset, Timestamp, varint};

const MALFORMED: BatchError = BatchError::Invalid("a record is malformed or missing");
const OVERSIZED: BatchError =
    BatchError::Invalid("a record is larger than max.decompressed.message.bytes");
const SURPLUS: BatchError = BatchError::Invalid("bytes are left after its last record");

/// One record. `Field` is how its bytes are held: as slices, or as `()` when only skimmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fields<Field, List> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Field>,
    pub value: Option<Field>,
    pub headers: List,
}

/// One record, borrowed from its batch.
pub type Record<'a> = Fields<&'a [u8], Headers<'a>>;

/// A record without its bytes.
pub(crate) type Outline = Fields<(), ()>;

/// A header's name and value. Names may repeat.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// The headers of a record, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers<'a> {
    pub(crate) count: usize,
    pub(crate) encoded: &'a [u8],
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        self.count = self.count.checked_sub(1)?;
        self.encoded.header()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Headers<'_> {}

/// Visits each record with its bytes.
pub(crate) fn read(
    header: &BatchHeader,
    payload: &[u8],
    limits: Limits,
    mut visit: impl FnMut(Record<'_>) -> ControlFlow<()>,
) -> Result<(), BatchError> {
    let mut gathered = Vec::new();
    walk(header, payload, limits, |found| match found {
        Found::Whole(record) => Ok(visit(record)),
        Found::Crossing(mut body) => {
            if body.left > limits.buffer_bytes {
                return Err(BatchError::ExpandsTooFar { limit: limits.buffer_bytes });
            }
            gathered.clear();
            body.pass(body.left, |part| gathered.extend_from_slice(part)).ok_or(MALFORMED)?;
            parse(header, &mut &gathered[..]).map(&mut visit).ok_or(MALFORMED)
        }
    })
}

/// Visits the outline of each record.
#[inline]
pub(crate) fn skim(
    header: &BatchHeader,
    payload: &[u8],
    limits: Limits,
    mut visit: impl FnMut(Outline) -> ControlFlow<()>,
) -> Result<(), BatchError> {
    walk(
        header,
        payload,
        limits,
        #[inline(always)]
        |found| {
            Ok(visit(match found {
                Found::Whole(Record { offset, timestamp, key, value, .. }) => {
                    let (key, value) = (key.map(drop), value.map(drop));
                    Outline { offset, timestamp, key, value, headers: () }
                }
                Found::Crossing(body) => parse_crossing(header, body).ok_or(MALFORMED)?,
            }))
        },
    )
}

enum Found<'a, 'b> {
    Whole(Record<'a>),
    Crossing(Stream<'a, 'b>),
}

/// Finds exactly as many records as `header` counts, and then the end of the payload.
#[inline]
fn walk(
    header: &BatchHeader,
    payload: &[u8],
    limits: Limits,
    mut visit: impl FnMut(Found<'_, '_>) -> Result<ControlFlow<()>, BatchError>,
) -> Result<(), BatchError> {
    let mut left = usize::try_from(header.record_count).map_err(|_| MALFORMED)?;
    if header.codec == Codec::None {
        let mut block = payload;
        return match walk_block(header, usize::MAX, &mut block, &mut left, &mut visit)? {
            ControlFlow::Continue(()) if left > 0 => Err(MALFORMED),
            ControlFlow::Continue(()) if !block.is_empty() => Err(SURPLUS),
            _ => Ok(()),
        };
    }
    let mut inflater = Inflater::new(header.codec, payload, limits)?;
    let walked = (|| loop {
        let mut block = inflater.block();
        let available = block.len();
        if walk_block(header, limits.record_bytes, &mut block, &mut left, &mut visit)?.is_break() {
            return Ok(());
        }
        let used = available - block.len();
        inflater.consume(used);
        if left == 0 {
            return if inflater.block().is_empty() { Ok(()) } else { Err(SURPLUS) };
        }
        let mut stream = Stream { inflater: &mut inflater, left: varint::MAX_BYTES };
        stream.left = stream.count().ok_or(MALFORMED)?;
        if stream.left > limits.record_bytes {
            return Err(OVERSIZED);
        }
        left -= 1;
        if visit(Found::Crossing(stream))?.is_break() {
            return Ok(());
        }
    })();
    // To the walk, a failure to decompress looks like the end of the data.
    inflater.finish().and(walked)
}

/// Visits the records that lie wholly in `block`, `left` at most, and takes them off both.
#[inline(always)]
fn walk_block(
    header: &BatchHeader,
    max_record_bytes: usize,
    block: &mut &[u8],
    left: &mut usize,
    visit: &mut impl FnMut(Found<'_, '_>) -> Result<ControlFlow<()>, BatchError>,
) -> Result<ControlFlow<()>, BatchError> {
    while *left > 0 {
        let mut rest = *block;
        let Some(mut body) = rest.count().and_then(|size| rest.field(size)) else { break };
        if body.len() > max_record_bytes {
            return Err(OVERSIZED);
        }
        let Some(record) = parse(header, &mut body) else { return Err(MALFORMED) };
        if visit(Found::Whole(record))?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        *block = rest;
        *left -= 1;
    }
    Ok(ControlFlow::Continue(()))
}

/// Parses a record that fills `body` exactly.
#[inline(always)]
fn parse<I: Input>(header: &BatchHeader, body: &mut I) -> Option<Fields<I::Field, I::List>> {
    let _attributes = body.byte()?;
    let created = header.base_timestamp.0.wrapping_add(varint::read_i64(|| body.byte())?);
    let timestamp = if header.log_append_time { header.max_timestamp } else { Timestamp(created) };
    let offset = Offset(header.base_offset.0.wrapping_add(body.int()?.into()));
    let (key, value) = (body.nullable()?, body.nullable()?);
    let count = body.count()?;
    let headers = body.list(count);
    for _ in 0..count {
        body.header()?;
    }
    body.is_spent().then_some(Fields { offset, timestamp, key, value, headers })
}

#[cold]
fn parse_crossing(header: &BatchHeader, mut body: Stream<'_, '_>) -> Option<Outline> {
    parse(header, &mut body)
}

/// The bytes of one record. A method gives `None` when they run out or make no sense.
trait Input {
    type Field;
    type List;

    fn byte(&mut self) -> Option<u8>;
    fn field(&mut self, size: usize) -> Option<Self::Field>;
    /// What is left, as `count` headers.
    fn list(&self, count: usize) -> Self::List;
    fn is_spent(&self) -> bool;

    #[inline(always)]
    fn int(&mut self) -> Option<i32> {
        varint::read_i32(|| self.byte())
    }

    #[inline(always)]
    fn count(&mut self) -> Option<usize> {
        self.int()?.try_into().ok()
    }

    #[inline(always)]
    fn nullable(&mut self) -> Option<Option<Self::Field>> {
        match self.int()?.try_into() {
            Ok(size) => self.field(size).map(Some),
            Err(_negative) => Some(None),
        }
    }

    #[inline(always)]
    fn header(&mut self) -> Option<(Self::Field, Option<Self::Field>)> {
        Some((self.nullable()??, self.nullable()?))
    }
}

impl<'a> Input for &'a [u8] {
    type Field = &'a [u8];
    type List = Headers<'a>;

    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.split_off_first().copied()
    }

    #[inline(always)]
    fn field(&mut self, size: usize) -> Option<&'a [u8]> {
        let field;
        (field, *self) = self.split_at_checked(size)?;
        Some(field)
    }

    #[inline(always)]
    fn list(&self, count: usize) -> Headers<'a> {
        Headers { count, encoded: self }
    }

    #[inline(always)]
    fn is_spent(&self) -> bool {
        self.is_empty()
    }
}

/// The next `left` bytes of an inflater.
struct Stream<'a, 'b> {
    inflater: &'a mut Inflater<'b>,
    left: usize,
}

impl Stream<'_, '_> {
    /// Hands the next `size` bytes to `take`, in parts.
    #[inline]
    fn pass(&mut self, mut size: usize, mut take: impl FnMut(&[u8])) -> Option<()> {
        self.left = self.left.checked_sub(size)?;
        while size > 0 {
            let block = self.inflater.block();
            let part = size.min(block.len());
            if part == 0 {
                return None;
            }
            take(&block[..part]);
            self.inflater.consume(part);
            size -= part;
        }
        Some(())
    }
}

impl Input for Stream<'_, '_> {
    type Field = ();
    type List = ();

    fn byte(&mut self) -> Option<u8> {
        let mut byte = 0;
        self.pass(1, |part| byte = part[0])?;
        Some(byte)
    }

    fn field(&mut self, size: usize) -> Option<()> {
        self.pass(size, |_| {})
    }

    fn list(&self, _count: usize) {}

    fn is_spent(&self) -> bool {
        self.left == 0
    }
}
