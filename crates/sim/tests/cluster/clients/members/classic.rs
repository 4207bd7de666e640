//! A member's step in the classic protocol, as an eager consumer takes it.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use millrace_coordinator::{Claim, GroupError, Joiner};
use millrace_wire::PartitionId;

use super::{Fenced, GROUP, Member, TIMEOUT_MS};
use crate::clients::caller;
use crate::clients::committer::fetch;

impl Member<'_> {
    /// A heartbeat or, while its generation is 0, a join and a sync.
    pub async fn step_classic(&mut self) -> Result<(), Fenced> {
        if self.epoch > 0 {
            self.heartbeat().await?;
        }
        if self.epoch == 0 {
            self.read([]);
            // A consumer group takes a removed member's id for a newcomer's.
            self.life = self.group.ledger.lock().begin();
            if let Some(joined) = self.join().await? {
                self.sync(joined).await?;
            }
        }
        Ok(())
    }

    async fn heartbeat(&mut self) -> Result<(), Fenced> {
        let (id, generation, any) = (self.id.clone(), self.epoch, self.group.home);
        let overlaps = self.group.ledger.lock().overlaps();
        let answer = self.ask(async move |broker| {
            // A coordinator that is loading takes any heartbeat, so this first waits for the load.
            fetch(&broker, GROUP, any).await?;
            let claim = Claim { member_id: &id, instance_id: None, generation };
            broker.heartbeat(&caller(), GROUP, claim).await
        });
        match answer.await {
            None => return Ok(()),
            Some(Ok(())) => {}
            Some(Err(GroupError::Rebalancing)) => self.epoch = 0,
            Some(Err(_)) => return Err(Fenced),
        }
        self.group.ledger.lock().belongs(self.life, overlaps, self.route.epoch);
        Ok(())
    }

    async fn join(&mut self) -> Result<Option<JoinGroupResponse>, Fenced> {
        let topics = self.group.partitions.values().cloned().map(StrBytes::from);
        let wish = ConsumerProtocolSubscription::default().with_topics(topics.collect());
        let offer = JoinGroupRequestProtocol::default().with_name("range".into());
        let request = JoinGroupRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_member_id(self.id.clone().into())
            .with_session_timeout_ms(TIMEOUT_MS)
            .with_rebalance_timeout_ms(TIMEOUT_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![offer.with_metadata(versioned(&wish))]);
        let answer = self.ask(async move |broker| {
            let joiner = Joiner { request: &request, version: 9, client_id: "", client_host: "" };
            broker.join_group(&caller(), joiner).await
        });
        let Some(Ok(joined)) = answer.await else { return Ok(None) };
        if joined.error_code == GroupError::MemberIdRequired.code().code() {
            self.id = joined.member_id.to_string();
            return Ok(None);
        }
        Ok(is_granted(joined.error_code)?.then_some(joined))
    }

    /// A leader deals the partitions in turn, and starts elsewhere in each generation.
    async fn sync(&mut self, joined: JoinGroupResponse) -> Result<(), Fenced> {
        let plan = joined.members.iter().enumerate().map(|(place, member)| {
            let dealt = (self.group.partitions.iter().zip(joined.generation_id as usize..))
                .filter(|(_, turn)| turn % joined.members.len() == place)
                .map(|((id, name), _)| {
                    let topic =
                        TopicPartition::default().with_topic(TopicName(name.clone().into()));
                    topic.with_partitions(vec![id.index.0])
                });
            let grant =
                ConsumerProtocolAssignment::default().with_assigned_partitions(dealt.collect());
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(versioned(&grant))
        });
        let request = SyncGroupRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id)
            .with_assignments(plan.collect());
        let answer = self.ask(async move |broker| broker.sync_group(&caller(), &request).await);
        if let Some(Ok(synced)) = answer.await
            && is_granted(synced.error_code)?
        {
            self.epoch = joined.generation_id;
            self.read(self.granted(&synced.assignment));
        }
        Ok(())
    }

    fn granted(&self, assignment: &[u8]) -> Vec<PartitionId> {
        let Some(mut fields) = assignment.get(2..) else { return Vec::new() };
        let topics =
            ConsumerProtocolAssignment::decode(&mut fields, 0).unwrap().assigned_partitions;
        let is_listed = |id: &PartitionId, name: &str| {
            topics.iter().any(|it| it.topic.as_str() == name && it.partitions.contains(&id.index.0))
        };
        self.group
            .partitions
            .iter()
            .filter(|(id, name)| is_listed(id, name))
            .map(|it| *it.0)
            .collect()
    }
}

/// False if the member must join again as it is.
fn is_granted(code: i16) -> Result<bool, Fenced> {
    match code {
        0 => Ok(true),
        _ if code == GroupError::Rebalancing.code().code() => Ok(false),
        _ => Err(Fenced),
    }
}

fn versioned(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0).unwrap();
    bytes.freeze()
}
