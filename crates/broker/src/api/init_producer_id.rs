//! InitProducerId.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use millrace_coordinator::transactions::{Init, Producer};

use super::Call;
use super::transactional::{producer, refusal};
use crate::{Broker, Error};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let has_half_an_identity = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
    let given = match &request.transactional_id {
        _ if has_half_an_identity => Err(ResponseError::InvalidRequest),
        Some(id) => {
            let current = (request.producer_id.0 != -1)
                .then(|| producer(request.producer_id, request.producer_epoch));
            let init = Init { id, timeout_ms: request.transaction_timeout_ms, current };
            let given = broker.init_transactions(&call.caller, init).await;
            given.map_err(|error| refusal(error, call.version >= 4))
        }
        // A producer that had an id starts afresh too. On this error, clients ask again.
        None => (broker.new_producer_id(&call.caller).await)
            .map(|id| Producer { id, epoch: 0 })
            .map_err(|error| match error {
                Error::Denied(_) => error.code(),
                _ => ResponseError::CoordinatorLoadInProgress,
            }),
    };
    let response = InitProducerIdResponse::default();
    match given {
        Ok(it) => response.with_producer_id(it.id.0.into()).with_producer_epoch(it.epoch),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    }
}
