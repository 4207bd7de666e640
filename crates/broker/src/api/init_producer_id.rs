use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::Call;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let has_half_an_identity = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
    let id = match request.transactional_id {
        _ if has_half_an_identity => Err(ResponseError::InvalidRequest),
        Some(name) if name.is_empty() => Err(ResponseError::InvalidRequest),
        // There are no transactions. This is the refusal on which clients give up at once.
        Some(_) => Err(ResponseError::TransactionalIdAuthorizationFailed),
        // A producer that had an id starts afresh too. On this error, clients ask again.
        None => broker
            .new_producer_id(&call.caller)
            .await
            .map_err(|_| ResponseError::CoordinatorLoadInProgress),
    };
    let response = InitProducerIdResponse::default();
    match id {
        Ok(id) => response.with_producer_id(ProducerId(id.0)).with_producer_epoch(0),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    }
}
