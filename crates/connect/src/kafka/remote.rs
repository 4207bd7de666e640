//! The source cluster: its topics and leaders, and the requests that follow them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, MetadataRequest, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use millrace_settings::Address;
use millrace_wire::{Offset, PartitionId, TopicId};
use uuid::Uuid;

use super::link::{Access, Link, accepted};
use crate::Failure;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const READ_COMMITTED: i8 = 1;

/// The source's brokers by id.
pub type Brokers = BTreeMap<i32, Address>;

pub struct Layout {
    pub cluster_id: String,
    pub topics: Vec<SourceTopic>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct SourceTopic {
    pub name: String,
    /// Nil before Kafka 2.8.
    pub id: Uuid,
    /// Each partition's leader and leader epoch, by index.
    pub leaders: Vec<(i32, i32)>,
}

/// A partition of the source under one leadership, and its copy here.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    /// Its topic is nil while there is no copy.
    pub here: PartitionId,
    pub topic: Arc<str>,
    pub topic_id: Uuid,
    pub leader: i32,
    /// Every request names it, so a change of leader, which may truncate, never goes unnoticed.
    pub epoch: i32,
    pub compacted: bool,
}

impl Pair {
    pub fn has_copy(&self) -> bool {
        self.here.topic != TopicId::default()
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.here.index)
    }
}

/// The offsets of a partition of the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub earliest: Offset,
    /// Where the oldest open transaction begins, or else `latest`.
    pub stable: Offset,
    pub latest: Offset,
}

/// A client with at most one connection to each broker.
pub struct Remote {
    access: Access,
    pub brokers: Brokers,
    links: BTreeMap<Address, Link>,
}

impl Remote {
    pub fn new(access: Access, brokers: Brokers) -> Self {
        Self { access, brokers, links: BTreeMap::new() }
    }

    /// A link is out of the map during its call, so one that fails or is cancelled is closed.
    async fn call_at<R: Request>(
        &mut self,
        address: Address,
        request: &R,
    ) -> Result<R::Response, Failure> {
        let mut link = match self.links.remove(&address) {
            Some(link) => link,
            None => Link::open(&self.access, &address).await?,
        };
        let answer = link.call(request).await?;
        self.links.insert(address, link);
        Ok(answer)
    }

    pub async fn call<R: Request>(&mut self, id: i32, request: &R) -> Result<R::Response, Failure> {
        let address = self.brokers.get(&id).cloned();
        let address = address.ok_or_else(|| Failure::retry("the source has no leader for it"))?;
        self.call_at(address, request).await
    }

    /// At a broker that is connected, or else at the first that answers.
    pub async fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response, Failure> {
        let known = self.links.keys().chain(&self.access.bootstrap).chain(self.brokers.values());
        let mut failure = Failure::retry("the source has no address");
        for address in Vec::from_iter(known.cloned()) {
            match self.call_at(address, request).await {
                Err(why @ Failure::Retry(_)) => failure = why,
                outcome => return outcome,
            }
        }
        Err(failure)
    }

    /// All topics but the source's internal ones, in order of name. It also learns the brokers.
    pub async fn layout(&mut self) -> Result<Layout, Failure> {
        let request =
            MetadataRequest::default().with_topics(None).with_allow_auto_topic_creation(false);
        let answer = self.call_any(&request).await?;
        self.brokers = Brokers::from_iter(answer.brokers.iter().filter_map(|it| {
            let address = Address { host: it.host.to_string(), port: it.port.try_into().ok()? };
            Some((it.node_id.0, address))
        }));
        let mut topics = Vec::new();
        for mut topic in answer.topics {
            let Some(name) = topic.name.filter(|_| !topic.is_internal) else { continue };
            topic.partitions.sort_by_key(|it| it.partition_index);
            let leaders = topic.partitions.iter().map(|it| (it.leader_id.0, it.leader_epoch));
            let (name, leaders) = (name.to_string(), leaders.collect());
            topics.push(SourceTopic { name, id: topic.topic_id, leaders });
        }
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Layout { cluster_id: answer.cluster_id.unwrap_or_default().to_string(), topics })
    }

    /// Those of `names` that the source refuses to speak of. [`Self::layout`] just leaves them out.
    pub async fn hidden(&mut self, names: &[Arc<str>]) -> Result<Vec<String>, Failure> {
        let topic = |name: &Arc<str>| {
            MetadataRequestTopic::default()
                .with_name(Some(StrBytes::from_string(name.to_string()).into()))
        };
        let request = MetadataRequest::default()
            .with_topics(Some(names.iter().map(topic).collect()))
            .with_allow_auto_topic_creation(false);
        let topics = self.call_any(&request).await?.topics.into_iter();
        let refused =
            topics.filter(|it| it.error_code == ResponseError::TopicAuthorizationFailed.code());
        Ok(refused.filter_map(|it| Some(it.name?.to_string())).collect())
    }

    /// One for each pair.
    pub async fn spans(&mut self, pairs: &[Pair]) -> Vec<Result<Span, Failure>> {
        let earliest = self.offsets(pairs, EARLIEST, 0).await;
        let stable = self.offsets(pairs, LATEST, READ_COMMITTED).await;
        let latest = self.offsets(pairs, LATEST, 0).await;
        let all = earliest.into_iter().zip(stable).zip(latest);
        all.map(|((earliest, stable), latest)| {
            Ok(Span { earliest: earliest?, stable: stable?, latest: latest? })
        })
        .collect()
    }

    async fn offsets(
        &mut self,
        pairs: &[Pair],
        time: i64,
        isolation: i8,
    ) -> Vec<Result<Offset, Failure>> {
        let mut by_leader = BTreeMap::<i32, BTreeMap<(&str, i32), usize>>::new();
        for (place, pair) in pairs.iter().enumerate() {
            by_leader
                .entry(pair.leader)
                .or_default()
                .insert((&*pair.topic, pair.here.index.0), place);
        }
        let mut offsets = vec![Err(Failure::retry("the source gives no offset")); pairs.len()];
        for (leader, places) in by_leader {
            let led = Vec::from_iter(places.values().map(|&place| &pairs[place]));
            let request = list_offsets(&led, time).with_isolation_level(isolation);
            let answer = match self.call(leader, &request).await {
                Ok(answer) => answer,
                Err(why) => {
                    places.values().for_each(|&place| offsets[place] = Err(why.clone()));
                    continue;
                }
            };
            for topic in &answer.topics {
                for it in &topic.partitions {
                    if let Some(&place) = places.get(&(topic.name.as_str(), it.partition_index)) {
                        offsets[place] = accepted(it.error_code, "to give its offsets")
                            .map(|()| Offset(it.offset.max(0)));
                    }
                }
            }
        }
        offsets
    }

    /// Reads what is committed, from partitions that have one leader. The answers come with their
    /// places in `wanted`.
    pub async fn fetch(
        &mut self,
        wanted: &[(Pair, Offset)],
        max_bytes: i32,
        max_wait_ms: i32,
    ) -> Result<Vec<(usize, PartitionData)>, Failure> {
        let Some((first, _)) = wanted.first() else { return Ok(Vec::new()) };
        let request = fetch(wanted, max_bytes).with_max_wait_ms(max_wait_ms);
        let answer = self.call(first.leader, &request).await?;
        accepted(answer.error_code, "to be read")?;
        // An answer names a topic either by its name or by its id.
        let mut places = BTreeMap::new();
        for (place, (pair, _)) in wanted.iter().enumerate() {
            places.insert((&*pair.topic, Uuid::nil(), pair.here.index.0), place);
            places.insert(("", pair.topic_id, pair.here.index.0), place);
        }
        let mut fetched = BTreeMap::new();
        for topic in answer.responses {
            for data in topic.partitions {
                let key = (topic.topic.as_str(), topic.topic_id, data.partition_index);
                fetched.extend(places.get(&key).map(|&place| (place, data)));
            }
        }
        Ok(fetched.into_iter().collect())
    }
}

fn name_of(pair: &Pair) -> TopicName {
    StrBytes::from_string(pair.topic.to_string()).into()
}

fn list_offsets(pairs: &[&Pair], time: i64) -> ListOffsetsRequest {
    let topics = pairs.chunk_by(|a, b| a.topic == b.topic).map(|pairs| {
        let partitions = pairs.iter().map(|pair| {
            ListOffsetsPartition::default()
                .with_partition_index(pair.here.index.0)
                .with_current_leader_epoch(pair.epoch)
                .with_timestamp(time)
        });
        ListOffsetsTopic::default()
            .with_name(name_of(pairs[0]))
            .with_partitions(partitions.collect())
    });
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics.collect())
}

fn fetch(wanted: &[(Pair, Offset)], max_bytes: i32) -> FetchRequest {
    let topics = wanted.chunk_by(|a, b| a.0.topic == b.0.topic).map(|wanted| {
        let partitions = wanted.iter().map(|(pair, from)| {
            FetchPartition::default()
                .with_partition(pair.here.index.0)
                .with_current_leader_epoch(pair.epoch)
                .with_fetch_offset(from.0)
                .with_partition_max_bytes(max_bytes)
        });
        FetchTopic::default()
            .with_topic(name_of(&wanted[0].0))
            .with_topic_id(wanted[0].0.topic_id)
            .with_partitions(partitions.collect())
    });
    FetchRequest::default()
        .with_isolation_level(READ_COMMITTED)
        .with_min_bytes(1)
        .with_max_bytes(max_bytes)
        .with_topics(topics.collect())
}
