//! What the handlers of transactional requests share.

use kafka_protocol::{ResponseError, messages};
use millrace_coordinator::transactions::{Producer, TransactionError};
use millrace_wire::ProducerId;

pub(super) fn producer(id: messages::ProducerId, epoch: i16) -> Producer {
    Producer { id: ProducerId(id.0), epoch }
}

/// `knows_fenced` says whether the request's version has PRODUCER_FENCED.
pub(super) fn refusal(error: TransactionError, knows_fenced: bool) -> ResponseError {
    match error {
        TransactionError::Fenced if !knows_fenced => ResponseError::InvalidProducerEpoch,
        error => error.code(),
    }
}

/// What a response's `error_code` field holds for `result`.
pub(super) fn code<T>(result: &Result<T, TransactionError>, knows_fenced: bool) -> i16 {
    result.as_ref().map_or_else(|error| refusal(*error, knows_fenced).code(), |_| 0)
}
