//! EndTxn. From version 5 it speaks the second protocol.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};
use millrace_coordinator::transactions::End;
use millrace_wire::Outcome;

use super::Call;
use super::transactional::{code, producer};
use crate::Broker;

pub(super) async fn handle(broker: &Broker, call: &Call, request: EndTxnRequest) -> EndTxnResponse {
    let end = End {
        id: &request.transactional_id,
        producer: producer(request.producer_id, request.producer_epoch),
        outcome: if request.committed { Outcome::Commit } else { Outcome::Abort },
        bump: call.version >= 5,
    };
    let ended = broker.end_transaction(&call.caller, end).await;
    let response = EndTxnResponse::default().with_error_code(code(&ended, call.version >= 2));
    match ended {
        Ok(next) => response.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch),
        Err(_) => response,
    }
}
