use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionEntry,
    DescribeTopicPartitionsResponseTopic as TopicEntry,
};
use kafka_protocol::messages::{
    BrokerId, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse,
};
use millrace_access::Resource;
use millrace_metadata::{Partition, is_internal_topic};
use millrace_wire::NodeId;

use super::Call;
use super::admin::{broker_ids, operations_if, text};
use super::metadata::{leader, offline_replicas, reachable, shown};
use crate::{Broker, Error, TopicKey, TopicResult};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let cursor = request.cursor.as_ref();
    let (first_topic, first_index) =
        cursor.map_or(("", 0), |at| (at.topic_name.as_str(), at.partition_index));
    let names: BTreeSet<_> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    if first_index < 0 || cursor.is_some() && !names.is_empty() && !names.contains(first_topic) {
        let refused = request.topics.iter().map(|topic| {
            let entry = TopicEntry::default().with_name(Some(topic.name.clone()));
            entry.with_error_code(ResponseError::InvalidRequest.code())
        });
        return DescribeTopicPartitionsResponse::default().with_topics(refused.collect());
    }
    let image = broker.image();
    let limit = (request.response_partition_limit.max(0) as usize)
        .min(broker.settings().max_request_partition_size_limit);
    let page = Page {
        broker,
        call,
        first_topic,
        first_index: first_index as usize,
        limit: limit.max(1),
        reachable: reachable(&image, call),
    };
    if names.is_empty() {
        let topics = image.listed_topics_from(first_topic);
        let shown = topics.filter(|it| broker.shows_topic(&call.caller, TopicKey::Name(&it.name)));
        page.fill(shown.map(|topic| (&*topic.name, Ok(topic.clone()))))
    } else {
        page.fill(
            names
                .range(first_topic..)
                .map(|name| (*name, broker.describe_topic(&call.caller, name))),
        )
    }
}

struct Page<'a> {
    broker: &'a Broker,
    call: &'a Call,
    first_topic: &'a str,
    first_index: usize,
    /// Of partitions.
    limit: usize,
    reachable: Vec<NodeId>,
}

impl Page<'_> {
    fn fill<'a>(
        &self,
        topics: impl Iterator<Item = (&'a str, TopicResult)>,
    ) -> DescribeTopicPartitionsResponse {
        let (mut response, mut room) = (DescribeTopicPartitionsResponse::default(), self.limit);
        for (name, topic) in topics {
            let resume_at = |index: usize| {
                Some(
                    Cursor::default()
                        .with_topic_name(text(name))
                        .with_partition_index(index as i32),
                )
            };
            if room == 0 {
                return response.with_next_cursor(resume_at(0));
            }
            let is_shown = !matches!(topic, Err(Error::Denied(_)));
            let operations = operations_if(is_shown, self.broker, self.call, Resource::Topic(name));
            let entry = TopicEntry::default()
                .with_name(Some(text(name)))
                .with_is_internal(is_shown && is_internal_topic(name))
                .with_topic_authorized_operations(operations);
            let topic = match topic {
                Ok(topic) => topic,
                Err(error) => {
                    response.topics.push(entry.with_error_code(error.code().code()));
                    continue;
                }
            };
            let start = if name == self.first_topic { self.first_index } else { 0 };
            let indexes = start..topic.partitions.len().min(start + room);
            room -= indexes.len();
            let partitions =
                indexes.clone().map(|index| self.partition(index, &topic.partitions[index]));
            response
                .topics
                .push(entry.with_topic_id(topic.id.0).with_partitions(partitions.collect()));
            if indexes.end < topic.partitions.len() {
                return response.with_next_cursor(resume_at(indexes.end));
            }
        }
        response
    }

    fn partition(&self, index: usize, partition: &Partition) -> PartitionEntry {
        let partition = &*shown(partition, &self.reachable);
        PartitionEntry::default()
            .with_partition_index(index as i32)
            .with_leader_id(leader(partition.leader, &self.reachable).unwrap_or(BrokerId(-1)))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.isr))
            .with_eligible_leader_replicas(Some(broker_ids(&partition.eligible)))
            .with_last_known_elr(Some(broker_ids(&partition.last_known)))
            .with_offline_replicas(offline_replicas(partition, &self.reachable))
    }
}
