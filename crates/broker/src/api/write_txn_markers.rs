//! WriteTxnMarkers, by which an operator aborts a transaction. Coordinators use the node-to-node port.

use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use millrace_wire::{Marker, Outcome, PartitionId, PartitionIndex, ProducerId};
use tokio::time::timeout;

use super::Call;
use crate::{Broker, TopicKey};

/// The request names none.
const TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PROTOCOL_WITH_BUMPS: i8 = 2;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let results = request.markers.into_iter().map(|marker| write(broker, call, marker));
    WriteTxnMarkersResponse::default().with_markers(join_all(results).await)
}

async fn write(broker: &Broker, call: &Call, asked: WritableTxnMarker) -> WritableTxnMarkerResult {
    let marker = Marker {
        producer: ProducerId(asked.producer_id.0),
        epoch: asked.producer_epoch,
        coordinator_epoch: asked.coordinator_epoch,
        outcome: if asked.transaction_result { Outcome::Commit } else { Outcome::Abort },
    };
    let bumped = asked.transaction_version >= FIRST_PROTOCOL_WITH_BUMPS;
    let topics = asked.topics.into_iter().map(async |topic| {
        let indexes = topic.partition_indexes;
        let written = async {
            broker.authorize_markers(&call.caller).map_err(|error| error.code())?;
            let topic = broker.partitions.topic(TopicKey::Name(&topic.name));
            let topic = topic.map_err(|error| error.code())?.id;
            let id = |&index: &i32| PartitionId { topic, index: PartitionIndex(index) };
            let ids = Vec::from_iter(indexes.iter().map(id));
            let outcomes =
                timeout(TIMEOUT, broker.write_markers(&call.caller, marker, bumped, &ids));
            outcomes.await.map_err(|_| ResponseError::RequestTimedOut)
        };
        let codes = match written.await {
            Ok(outcomes) => {
                outcomes.iter().map(|it| it.as_ref().err().map_or(0, |e| e.code().code())).collect()
            }
            Err(code) => vec![code.code(); indexes.len()],
        };
        let partitions = indexes.iter().zip(codes).map(|(&index, code)| {
            let result = WritableTxnMarkerPartitionResult::default();
            result.with_partition_index(index).with_error_code(code)
        });
        let result = WritableTxnMarkerTopicResult::default().with_name(topic.name);
        result.with_partitions(partitions.collect())
    });
    let topics = join_all(topics).await;
    WritableTxnMarkerResult::default().with_producer_id(asked.producer_id).with_topics(topics)
}
