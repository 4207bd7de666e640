//! ListTransactions.

use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_coordinator::transactions::{Filter, State};
use millrace_wire::ProducerId;

use super::Call;
use super::admin::text;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let filter = Filter {
        states: request.state_filters.iter().map(StrBytes::as_str).collect(),
        producers: request.producer_id_filters.iter().map(|id| ProducerId(id.0)).collect(),
        older_than_ms: Some(request.duration_filter).filter(|ms| *ms >= 0),
    };
    let pattern = request.transactional_id_pattern.as_deref().filter(|it| !it.is_empty());
    let listed = match broker.list_transactions(&call.caller, &filter, pattern).await {
        Ok(listed) => listed,
        Err(error) => {
            return ListTransactionsResponse::default().with_error_code(error.code().code());
        }
    };
    let unknown = filter.states.iter().filter(|name| !State::is_name(name));
    let states = listed.into_iter().map(|summary| {
        TransactionState::default()
            .with_transactional_id(text(&*summary.id))
            .with_producer_id(summary.producer.0.into())
            .with_transaction_state(summary.state.name().into())
    });
    ListTransactionsResponse::default()
        .with_unknown_state_filters(unknown.map(|name| text(*name)).collect())
        .with_transaction_states(states.collect())
}
