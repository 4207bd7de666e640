//! AddOffsetsToTxn.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::Call;
use super::transactional::{code, producer};
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let (id, group) = (&request.transactional_id, &request.group_id);
    let producer = producer(request.producer_id, request.producer_epoch);
    let added = broker.add_group_to_transaction(&call.caller, id, producer, group).await;
    AddOffsetsToTxnResponse::default().with_error_code(code(&added, call.version >= 2))
}
