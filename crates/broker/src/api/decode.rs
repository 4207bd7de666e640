//! Decoding a request, and paying for the memory that it and its response take.

use bytes::Bytes;
use kafka_protocol::protocol::Decodable;
use millrace_budget::Charge;
use millrace_wire::request::decode_body;

use crate::Broker;
use crate::net::Close;

/// A request that takes no more than this is not counted, so the usual ones touch no shared state.
const FREE_BYTES: usize = 16 << 10;
/// A request that takes more than this names thousands of partitions.
const WIDE_BYTES: usize = 1 << 20;

/// Counts a decoded request until it drops. Hold it until the response is encoded.
pub(super) struct Held {
    _charges: Option<Box<(Charge, Option<Charge>)>>,
}

/// A wide request that finds no room is refused, and its client connects and asks again. It cannot
/// wait for room, since its frame may hold the memory that others need in order to finish.
pub(super) fn decode<T: Decodable>(
    broker: &Broker,
    body: Bytes,
    version: i16,
) -> Result<(T, Held), Close> {
    let wide = &broker.wide_requests;
    let (request, bytes) = decode_body(body, version, wide.limit())?;
    if bytes <= FREE_BYTES {
        return Ok((request, Held { _charges: None }));
    }
    let share = (bytes > WIDE_BYTES).then(|| wide.charge(bytes));
    if share.is_some() && wide.used() > wide.limit() {
        return Err(Close::Crowded);
    }
    Ok((request, Held { _charges: Some(Box::new((broker.budget.charge(bytes), share))) }))
}
