//! Decodes a request frame, in bounded memory.
//!
//! The generated decoders allocate for every element and tagged field that a frame declares, so
//! four bytes can turn into five hundred. They read here through a buffer that has a fixed amount
//! of fuel and runs dry when that is spent. Record bytes are sliced, not read, so a large Produce
//! burns no more than a small one.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use crate::varint;

/// A partition of Produce, Fetch or OffsetCommit burns 7 to 11, so 100,000 of them fit.
const FUEL: usize = 1_200_000;
/// A slice may be a tagged field, and the first of those in an element allocates a tree node.
const SLICE_FUEL: usize = 6;
/// The most memory that a unit of fuel can turn into.
const BYTES_PER_FUEL: usize = 55;
/// The longest array. Room for one is reserved before its first element is read.
const MAX_ELEMENTS: usize = 200_000;

/// Why a frame is not a request. Kafka closes the connection on each of these.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    #[error("the request header is malformed")]
    Header,
    #[error(
        "the request has too many elements: the limit is about 100,000 partitions, or fewer if memory.max.bytes is under 128 MiB"
    )]
    TooManyElements,
    #[error("the request is malformed: {0}")]
    Body(String),
}

/// What every request starts with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
    /// A slice of the frame: copy it to keep it.
    pub client_id: Option<Bytes>,
}

/// Takes the header off the front of `frame`, which has no length prefix.
///
/// Of an unknown API or version only the fields that all headers share are taken, which is enough
/// to answer or to log it.
pub fn parse_header(frame: &mut Bytes) -> Result<RequestHeader, RequestError> {
    let mut rest = &frame[..];
    let header = read_header(frame, &mut rest).ok_or(RequestError::Header)?;
    frame.advance(frame.len() - rest.len());
    Ok(header)
}

fn read_header(frame: &Bytes, rest: &mut &[u8]) -> Option<RequestHeader> {
    let (api_key, version) = (rest.try_get_i16().ok()?, rest.try_get_i16().ok()?);
    let correlation_id = rest.try_get_i32().ok()?;
    let client_id = match usize::try_from(rest.try_get_i16().ok()?) {
        Ok(length) => Some(frame.slice_ref(rest.split_off(..length)?)),
        Err(_negative) => None,
    };
    let has_tags = ApiKey::try_from(api_key).is_ok_and(|api| {
        version <= api.valid_versions().max && api.request_header_version(version) >= 2
    });
    if has_tags {
        let number = |rest: &mut &[u8]| varint::read_unsigned::<5>(|| rest.try_get_u8().ok());
        for _ in 0..number(rest)? {
            let (_tag, size) = (number(rest)?, number(rest)?);
            rest.split_off(..usize::try_from(size).ok()?)?;
        }
    }
    Some(RequestHeader { api_key, version, correlation_id, client_id })
}

/// Decodes what follows the header, and says how much memory the result may take.
///
/// That is at most `max_bytes`, and under 64 MiB in any case. Bytes that are left over are
/// ignored, as Kafka ignores them.
pub fn decode_body<T: Decodable>(
    body: Bytes,
    version: i16,
    max_bytes: usize,
) -> Result<(T, usize), RequestError> {
    let fuel = FUEL.min(max_bytes / BYTES_PER_FUEL);
    let mut metered = Metered { body, fuel };
    match T::decode(&mut metered, version) {
        Ok(request) => Ok((request, (fuel - metered.fuel) * BYTES_PER_FUEL)),
        Err(_) if metered.fuel < metered.body.len().min(MAX_ELEMENTS) => {
            Err(RequestError::TooManyElements)
        }
        Err(error) => Err(RequestError::Body(error.to_string().trim_end().to_owned())),
    }
}

struct Metered {
    body: Bytes,
    fuel: usize,
}

impl Buf for Metered {
    /// Decoders ask this before they read a number, and before they reserve room for an array.
    #[inline]
    fn remaining(&self) -> usize {
        self.body.len().min(self.fuel).min(MAX_ELEMENTS)
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.body[..self.remaining()]
    }

    #[inline]
    fn advance(&mut self, bytes: usize) {
        // Two bytes may be a null string, and that may be a whole element.
        self.fuel = self.fuel.saturating_sub(if bytes == 2 { 2 } else { 1 });
        self.body.advance(bytes);
    }
}

impl ByteBuf for Metered {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.body.slice(range)
    }

    #[inline]
    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.fuel = self.fuel.saturating_sub(SLICE_FUEL);
        self.body.split_to(size)
    }

    #[inline]
    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        if size > self.body.len() || self.fuel < SLICE_FUEL {
            return Err(NotEnoughBytesError);
        }
        Ok(self.get_bytes(size))
    }
}
