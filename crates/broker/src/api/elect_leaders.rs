use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use millrace_access::Operation;
use millrace_metadata::{Election, Image};

use super::Call;
use super::admin::{code_and_message, text};
use crate::placement::on_partitions;
use crate::{Broker, Error};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;
const FIRST_WITH_ERROR: i16 = 1;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let image = match broker.fresh_image(&call.caller, Operation::Alter).await {
        Ok(image) => image,
        Err(denial) => return refusal(call, request, denial),
    };
    if request.topic_partitions.as_ref().is_some_and(Vec::is_empty) {
        return ElectLeadersResponse::default();
    }
    let election = match request.election_type {
        PREFERRED => Election::Preferred,
        UNCLEAN => Election::Unclean,
        other => {
            return refusal(
                call,
                request,
                Error::invalid(format!("there is no election type {other}")),
            );
        }
    };
    let topics = request.topic_partitions.unwrap_or_else(|| in_need(&image, election));
    let mut named = Vec::new();
    for asked in &topics {
        named.extend(asked.partitions.iter().map(|index| (asked.topic.as_str(), *index, ())));
    }
    let elect = |located: Vec<(_, ())>| {
        broker.elect_leaders(
            &call.caller,
            election,
            located.into_iter().map(|(id, ())| id).collect(),
        )
    };
    let outcomes = on_partitions(&image, named, elect).await;
    answer(topics, outcomes.into_iter())
}

fn refusal(call: &Call, request: ElectLeadersRequest, error: Error) -> ElectLeadersResponse {
    let code = if call.version >= FIRST_WITH_ERROR { error.code().code() } else { 0 };
    answer(request.topic_partitions.unwrap_or_default(), std::iter::repeat(Err(error)))
        .with_error_code(code)
}

/// Every topic, with the partitions that need the election.
fn in_need(image: &Image, election: Election) -> Vec<TopicPartitions> {
    let topics = image.topics().map(|topic| {
        let needy = topic.partitions_with_ids().filter(|(_, it)| election.is_needed(it));
        TopicPartitions::default()
            .with_topic(text(&*topic.name))
            .with_partitions(needy.map(|(id, _)| id.index.0).collect())
    });
    topics.collect()
}

fn answer(
    topics: Vec<TopicPartitions>,
    mut outcomes: impl Iterator<Item = Result<(), Error>>,
) -> ElectLeadersResponse {
    let results = topics.into_iter().map(|asked| {
        let partitions = asked.partitions.iter().zip(&mut outcomes).map(|(index, outcome)| {
            let (code, message) = code_and_message(&outcome);
            PartitionResult::default()
                .with_partition_id(*index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReplicaElectionResult::default()
            .with_partition_result(partitions.collect())
            .with_topic(asked.topic)
    });
    ElectLeadersResponse::default().with_replica_election_results(results.collect())
}
