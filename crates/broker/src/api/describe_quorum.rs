use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, DescribeQuorumResponse};
use millrace_quorum::{Attendance, Census};
use millrace_wire::Timestamp;

use super::Call;
use super::admin::{code_and_message, text};
use crate::Broker;
use crate::topics::METADATA_TOPIC;

const FIRST_WITH_NODES: i16 = 2;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    let census = match broker.describe_quorum(&call.caller).await {
        Ok(census) => census,
        Err(error) => {
            let (code, message) = code_and_message::<()>(&Err(error));
            return DescribeQuorumResponse::default()
                .with_error_code(code)
                .with_error_message(message);
        }
    };
    let is_about_quorum = matches!(&request.topics[..], [topic]
        if topic.topic_name.as_str() == METADATA_TOPIC
            && matches!(&topic.partitions[..], [only] if only.partition_index == 0));
    if !is_about_quorum {
        return refusal(request, ResponseError::UnknownTopicOrPartition);
    }
    let Some(census) = census else {
        return refusal(request, ResponseError::NotLeaderOrFollower);
    };
    let states = |votes| {
        let members = census.members.iter().filter(|member| member.votes == votes);
        members.map(|member| state(member, &census, broker.now(), call.version)).collect()
    };
    let partition = PartitionData::default()
        .with_leader_id(BrokerId(census.leader.0))
        .with_leader_epoch(census.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(census.committed.cast_signed())
        .with_current_voters(states(true))
        .with_observers(states(false));
    let topic = TopicData::default().with_topic_name(text(METADATA_TOPIC));
    let voters = census.members.iter().filter(|it| it.votes && call.version >= FIRST_WITH_NODES);
    DescribeQuorumResponse::default()
        .with_topics(vec![topic.with_partitions(vec![partition])])
        .with_nodes(voters.map(node).collect())
}

fn state(member: &Attendance, census: &Census, now: Timestamp, version: i16) -> ReplicaState {
    let heard_at = member.silence.map(|silence| now.0 - silence.as_millis() as i64);
    let caught_up_at = heard_at.filter(|_| member.log_end >= Some(census.committed));
    let directory = (version >= FIRST_WITH_NODES).then_some(member.contact.directory.0);
    ReplicaState::default()
        .with_replica_id(BrokerId(member.contact.node.0))
        .with_replica_directory_id(directory.unwrap_or_default())
        .with_log_end_offset(member.log_end.map_or(-1, u64::cast_signed))
        .with_last_fetch_timestamp(heard_at.unwrap_or(-1))
        .with_last_caught_up_timestamp(caught_up_at.unwrap_or(-1))
}

fn node(Attendance { contact, .. }: &Attendance) -> Node {
    let listener = Listener::default()
        .with_name(text("CONTROLLER"))
        .with_host(text(&contact.address.host))
        .with_port(contact.address.port);
    Node::default().with_node_id(BrokerId(contact.node.0)).with_listeners(vec![listener])
}

fn refusal(request: DescribeQuorumRequest, error: ResponseError) -> DescribeQuorumResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            PartitionData::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(error.code())
        });
        TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
    });
    DescribeQuorumResponse::default().with_topics(topics.collect())
}
