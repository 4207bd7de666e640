//! A member's step in the classic protocol. A leader plans nothing, since the coordinator does.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, GroupId, JoinGroupRequest,
    SyncGroupRequest, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable};
use millrace_coordinator::{Claim, GroupError, Joiner};
use millrace_wire::{PartitionId, PartitionIndex};

use super::{GROUP, Member, Protocol, TIMEOUT_MS, TOPIC};
use crate::clients::caller;

impl Member {
    pub(super) async fn stay_classic(&mut self) -> Result<(), GroupError> {
        if self.epoch > 0 {
            let (id, generation) = (self.id.clone(), self.epoch);
            let answer = self.ask(async move |broker| {
                let claim = Claim { member_id: &id, instance_id: None, generation };
                broker.heartbeat(&caller(), GROUP, claim).await
            });
            match answer.await {
                Some(Err(GroupError::Rebalancing)) => self.epoch = 0,
                answer => return answer.unwrap_or(Ok(())),
            }
        }
        if self.protocol == Protocol::Eager {
            self.owned.clear();
        }
        // An error leaves the member to try again, unless it says that the member was removed.
        match self.join_and_sync().await {
            Some(code) if code == GroupError::UnknownMember.code().code() => {
                Err(GroupError::UnknownMember)
            }
            _ => Ok(()),
        }
    }

    /// Gives the last answer's error code.
    async fn join_and_sync(&mut self) -> Option<i16> {
        let offer = JoinGroupRequestProtocol::default().with_name("any".into());
        let request = JoinGroupRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_member_id(self.id.clone().into())
            .with_session_timeout_ms(TIMEOUT_MS)
            .with_rebalance_timeout_ms(TIMEOUT_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![offer.with_metadata(self.subscription())]);
        let answer = self.ask(async move |broker| {
            let joiner = Joiner { request: &request, version: 9, client_id: "", client_host: "" };
            broker.join_group(&caller(), joiner).await
        });
        let joined = answer.await?.ok()?;
        if joined.error_code == GroupError::MemberIdRequired.code().code() {
            self.id = joined.member_id.to_string();
        }
        if joined.error_code != 0 {
            return Some(joined.error_code);
        }
        let request = SyncGroupRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_member_id(joined.member_id)
            .with_generation_id(joined.generation_id);
        let answer = self.ask(async move |broker| broker.sync_group(&caller(), &request).await);
        let synced = answer.await?.ok()?;
        if synced.error_code == 0 {
            let grant = ConsumerProtocolAssignment::decode(&mut synced.assignment.slice(2..), 0);
            let topics = grant.unwrap().assigned_partitions.into_iter();
            let (topic, indexes) = (self.topic, topics.flat_map(|it| it.partitions));
            self.adopt(indexes.map(|index| PartitionId { topic, index: PartitionIndex(index) }));
            self.epoch = joined.generation_id;
        }
        Some(synced.error_code)
    }

    fn subscription(&self) -> Bytes {
        let owned = TopicPartition::default()
            .with_topic(TopicName(TOPIC.into()))
            .with_partitions(self.owned.keys().map(|id| id.index.0).collect());
        let wish = ConsumerProtocolSubscription::default()
            .with_topics(vec![TOPIC.into()])
            .with_owned_partitions(vec![owned]);
        let mut bytes = BytesMut::new();
        bytes.put_i16(1);
        wish.encode(&mut bytes, 1).unwrap();
        bytes.freeze()
    }
}
