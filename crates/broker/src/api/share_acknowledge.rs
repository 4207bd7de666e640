//! ShareAcknowledge, and what ShareFetch has in common with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_acknowledge_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionData, ShareAcknowledgeTopicResponse,
};
use kafka_protocol::messages::{
    BrokerId, GroupId, ShareAcknowledgeRequest, ShareAcknowledgeResponse,
};
use kafka_protocol::protocol::StrBytes;
use millrace_coordinator::share::{Acknowledgements, ShareError};
use millrace_metadata::Node;
use millrace_wire::{NodeId, PartitionId, PartitionIndex, TopicId};
use uuid::Uuid;

use super::Call;
use super::admin::{code_and_message, text};
use crate::{Broker, Caller, Error, ShareRequest, TopicKey};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: ShareAcknowledgeRequest,
) -> ShareAcknowledgeResponse {
    let mut verdicts = Verdicts::new(request.is_renew_ack);
    for topic in &request.topics {
        for partition in &topic.partitions {
            let batches = partition.acknowledgement_batches.iter();
            let batches =
                batches.map(|it| ((it.first_offset, it.last_offset), &it.acknowledge_types[..]));
            verdicts.add(partition_id(topic.topic_id, partition.partition_index), batches);
        }
    }
    let answer = async {
        let ids = (request.group_id.as_ref(), request.member_id.as_deref());
        let request = verdicts.into_request(ids, request.share_session_epoch)?;
        broker.share_acknowledge(&call.caller, request).await
    };
    let response = ShareAcknowledgeResponse::default();
    let answer = match answer.await {
        Ok(answer) => answer,
        Err(error) => {
            let (code, message) = code_and_message::<()>(&Err(error.into()));
            return response.with_error_code(code).with_error_message(message);
        }
    };
    let mut leaders = Leaders::new(broker, &call.caller);
    let outcomes: Vec<_> = answer.acknowledged.into_iter().collect();
    let topics = outcomes.chunk_by(|(a, _), (b, _)| a.topic == b.topic).map(|outcomes| {
        let partitions = outcomes.iter().map(|(id, outcome)| {
            let (code, message) = code_and_message(outcome);
            PartitionData::default()
                .with_partition_index(id.index.0)
                .with_error_code(code)
                .with_error_message(message)
                .with_current_leader(leaders.after(*id, outcome.as_ref().err()))
        });
        ShareAcknowledgeTopicResponse::default()
            .with_topic_id(outcomes[0].0.topic.0)
            .with_partitions(partitions.collect())
    });
    response
        .with_acquisition_lock_timeout_ms(if call.version >= 2 { answer.lock_ms } else { 0 })
        .with_responses(topics.collect())
        .with_node_endpoints(leaders.endpoints())
}

pub(super) fn partition_id(topic: Uuid, index: i32) -> PartitionId {
    PartitionId { topic: TopicId(topic), index: PartitionIndex(index) }
}

/// The acknowledgements of a request, as they are decoded.
pub(super) struct Verdicts {
    may_renew: bool,
    by_partition: BTreeMap<PartitionId, Result<Acknowledgements, ShareError>>,
}

impl Verdicts {
    pub fn new(may_renew: bool) -> Self {
        Self { may_renew, by_partition: BTreeMap::new() }
    }

    pub fn add<'a>(
        &mut self,
        id: PartitionId,
        mut batches: impl ExactSizeIterator<Item = ((i64, i64), &'a [i8])>,
    ) {
        if batches.len() == 0 {
            return;
        }
        let entry = self.by_partition.entry(id).or_insert(Ok(Acknowledgements::default()));
        if let Ok(verdicts) = entry
            && let Err(error) =
                batches.try_for_each(|(at, types)| verdicts.push_batch(at, types, self.may_renew))
        {
            *entry = Err(error);
        }
    }

    pub fn into_request<'a>(
        self,
        (group, member): (Option<&'a GroupId>, Option<&'a str>),
        epoch: i32,
    ) -> Result<ShareRequest<'a>, ShareError> {
        Ok(ShareRequest {
            group: group.ok_or(ShareError::Invalid("the request names no group"))?.as_str(),
            member: member.unwrap_or_default(),
            epoch,
            acknowledgements: self.by_partition,
        })
    }
}

/// The leaders that an answer's errors name (KIP-951).
pub(super) struct Leaders<'a> {
    broker: &'a Broker,
    caller: &'a Caller,
    named: BTreeMap<NodeId, Arc<Node>>,
}

impl<'a> Leaders<'a> {
    pub fn new(broker: &'a Broker, caller: &'a Caller) -> Self {
        Self { broker, caller, named: BTreeMap::new() }
    }

    /// Clients look at this only when they are told that this node does not lead.
    pub fn after(&mut self, id: PartitionId, error: Option<&Error>) -> LeaderIdAndEpoch {
        let Some(error) = error.filter(|it| it.code() == ResponseError::NotLeaderOrFollower) else {
            return LeaderIdAndEpoch::default();
        };
        let leader =
            self.broker.current_leader(self.caller, TopicKey::Id(id.topic), id.index, error);
        let (node, epoch) = leader.as_ref().map_or((-1, -1), |it| (it.node.id.0, it.epoch.0));
        self.named.extend(leader.map(|leader| (leader.node.id, leader.node)));
        LeaderIdAndEpoch::default().with_leader_id(node).with_leader_epoch(epoch)
    }

    pub fn endpoints(&self) -> Vec<NodeEndpoint> {
        let endpoints = self.named.values().filter_map(|node| {
            let endpoint = node.endpoint(&self.caller.listener)?;
            let found = NodeEndpoint::default()
                .with_node_id(BrokerId(node.id.0))
                .with_host(text(&*endpoint.host))
                .with_port(endpoint.port.into())
                .with_rack(node.rack.as_deref().map(text::<StrBytes>));
            Some(found)
        });
        endpoints.collect()
    }
}
