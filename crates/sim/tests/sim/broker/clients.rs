//! Clients that use a broker's operations, and remember what it told them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use millrace_broker::{Acks, Broker, Caller, OffsetQuery, OffsetToCommit, Receipt, TopicKey};
use millrace_coordinator::{Claim, Commit};
use millrace_metadata::{NewTopic, TopicRef};
use millrace_sim::Random;
use millrace_wire::{BatchBuilder, Codec, LeaderEpoch, Offset, PartitionIndex, TopicId};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::timeline::Timeline;

const GROUP: &str = "readers";
pub const FIRST: PartitionIndex = PartitionIndex(0);

#[derive(Clone, Default)]
pub struct Promises {
    /// Topics that exist, unless their deletion has begun.
    topics: BTreeMap<TopicId, Arc<Topic>>,
    deleted: BTreeSet<TopicId>,
}

/// What is promised of a topic's one partition.
#[derive(Clone)]
struct Topic {
    deleting: bool,
    /// The keys of the records that were acknowledged with `acks=all`, or that a consumer saw.
    records: BTreeMap<Offset, String>,
    /// From what was confirmed to what was asked for.
    start: RangeInclusive<Offset>,
    cursor: RangeInclusive<Option<Offset>>,
}

pub struct Client<'a> {
    pub broker: &'a Broker,
    pub timeline: &'a Timeline<Promises>,
}

pub fn caller() -> Caller {
    Caller {
        host: Ipv4Addr::LOCALHOST.into(),
        listener: "PLAINTEXT".into(),
        principal: millrace_access::Principal::anonymous(),
    }
}

/// A key names its topic and its value's length, and the value repeats it.
fn value_of(key: &str) -> Option<Vec<u8>> {
    let len: usize = key.rsplit(' ').next()?.parse().ok()?;
    Some(key.repeat(len / key.len()).into_bytes())
}

impl Client<'_> {
    fn topic<T>(&self, id: TopicId, change: impl FnOnce(&mut Topic) -> T) -> T {
        let new = || Topic {
            deleting: false,
            records: BTreeMap::new(),
            start: Offset(0)..=Offset(0),
            cursor: None..=None,
        };
        self.timeline.update(|promises| {
            change(Arc::make_mut(promises.topics.entry(id).or_insert_with(|| Arc::new(new()))))
        })
    }

    fn note_deleted(&self, id: TopicId) {
        self.timeline.update(|promises| {
            promises.topics.remove(&id);
            promises.deleted.insert(id);
        });
    }

    pub async fn create(&self, name: &str) -> Result<TopicId> {
        let overrides = [("durability".to_owned(), "fsync".to_owned())].into_iter().collect();
        let topics = vec![NewTopic { overrides, ..NewTopic::named(name) }];
        let id = self.broker.create_topics(&caller(), topics, false).await.remove(0)?.id;
        self.topic(id, |_| ());
        Ok(id)
    }

    /// Returns the receipt and the key of one record.
    pub async fn append(
        &self,
        id: TopicId,
        nonce: u64,
        len: usize,
        acks: Acks,
    ) -> Result<(Receipt, String)> {
        let (key, mut batch) = (format!("{id} {nonce} {len}"), BatchBuilder::new(Codec::None));
        batch.push(self.broker.now(), Some(key.as_bytes()), value_of(&key).as_deref(), &[]);
        let topic = self.broker.writable(&caller(), TopicKey::Id(id))?;
        Ok((self.broker.append(&topic, FIRST, batch.finish(), acks).await?, key))
    }

    /// Does one thing with the topic `name`, which no other client uses.
    pub async fn act(&self, name: &str, random: &mut Random) -> Result<()> {
        let Some(id) = self.broker.image().topic(name).map(|topic| topic.id) else {
            return self.create(name).await.map(drop);
        };
        let len = *[0, 100, 100, 3000, 3000, 30_000, 280_000].choose(random).unwrap();
        match random.random_range(0..20) {
            0..2 => self.delete(id).await?,
            2..3 => self.delete_records(id).await?,
            3..7 => self.commit(id).await?,
            7..10 => {
                self.append(id, random.random(), len, Acks::Leader).await?;
                let seen = self.consume(id).await?;
                self.topic(id, |topic| topic.records.extend(seen));
            }
            _ => {
                let (receipt, key) = self.append(id, random.random(), len, Acks::All).await?;
                self.broker.committed(&receipt).await?;
                let before =
                    self.topic(id, |topic| topic.records.insert(receipt.appended.base, key));
                assert_eq!(before, None, "{name} gave offset {} twice", receipt.appended.base);
            }
        }
        Ok(())
    }

    pub async fn delete(&self, id: TopicId) -> Result<()> {
        self.topic(id, |topic| topic.deleting = true);
        self.broker.delete_topics(&caller(), vec![TopicRef::Id(id)]).await.remove(0)?;
        self.note_deleted(id);
        Ok(())
    }

    async fn delete_records(&self, id: TopicId) -> Result<()> {
        let offsets = self.broker.offsets(&caller(), TopicKey::Id(id), FIRST)?;
        let start = Offset(offsets.earliest.0.midpoint(offsets.latest.0 + 1));
        self.topic(id, |topic| topic.start = *topic.start.start()..=start.max(*topic.start.end()));
        let request = (TopicKey::Id(id), FIRST, Some(start));
        self.broker
            .delete_records(&caller(), &[request], std::time::Duration::ZERO)
            .await
            .remove(0)?;
        self.topic(id, |topic| topic.start = start..=*topic.start.end());
        Ok(())
    }

    async fn commit(&self, id: TopicId) -> Result<()> {
        self.broker.find_group_coordinators(&caller(), &[GROUP]).await.remove(0)?;
        let offset = self.topic(id, |topic| {
            let offset = topic.cursor.end().unwrap_or_default() + 1;
            topic.cursor = *topic.cursor.start()..=Some(offset);
            offset
        });
        let (topic, leader_epoch) = (&TopicRef::Id(id), LeaderEpoch(-1));
        let offsets = [OffsetToCommit { topic, index: FIRST, offset, leader_epoch, metadata: "" }];
        let commit = Commit { group: GROUP, claim: Claim::OUTSIDER, retention_ms: None };
        self.broker.commit_offsets(&caller(), commit, &offsets).await.remove(0)?;
        self.topic(id, |topic| topic.cursor = Some(offset)..=Some(offset));
        Ok(())
    }

    async fn cursor(&self, id: TopicId) -> Result<Option<Offset>> {
        self.broker.find_group_coordinators(&caller(), &[GROUP]).await.remove(0)?;
        let query = OffsetQuery {
            group: GROUP,
            stable: false,
            claim: Claim::OUTSIDER,
            topics: Some(vec![(TopicRef::Id(id), &[0][..])]),
        };
        let mut fetched = self.broker.fetch_offsets(&caller(), &[query]).await.remove(0)?;
        Ok(fetched.remove(0).partitions.remove(0).1?.map(|cursor| cursor.offset))
    }

    /// The keys of all that a consumer can see. Each record must be whole, and of this topic.
    pub async fn consume(&self, id: TopicId) -> Result<BTreeMap<Offset, String>> {
        let mut next = self.broker.offsets(&caller(), TopicKey::Id(id), FIRST)?.earliest;
        let mut keys = BTreeMap::new();
        loop {
            let read = self.broker.read(&caller(), TopicKey::Id(id), FIRST, next, 1 << 20).await?;
            if read.batches.is_empty() {
                return Ok(keys);
            }
            for batch in read.batches {
                batch.for_each_record(|record| {
                    let key = String::from_utf8_lossy(record.key.unwrap()).into_owned();
                    assert!(key.starts_with(&id.to_string()), "{id} holds {key}");
                    assert!(record.value == value_of(&key).as_deref(), "{key} changed");
                    assert_eq!(record.offset, next, "{id} has a gap");
                    keys.insert(record.offset, key);
                    next = next + 1;
                    ControlFlow::Continue(())
                })?;
            }
        }
    }

    /// Holds a broker that nobody is using to the promises, and takes what it shows for new ones.
    pub async fn check(&self) -> Result<()> {
        let (image, promises) = (self.broker.image(), self.timeline.latest());
        for id in &promises.deleted {
            ensure!(image.topic_by_id(*id).is_none(), "the deleted topic {id} came back");
        }
        for (id, topic) in promises.topics {
            if image.topic_by_id(id).is_some() {
                self.check_topic(id, &topic).await.context(id)?;
            } else {
                ensure!(topic.deleting, "the topic {id} is gone");
                self.note_deleted(id);
            }
        }
        Ok(())
    }

    async fn check_topic(&self, id: TopicId, promised: &Topic) -> Result<()> {
        let start = self.broker.offsets(&caller(), TopicKey::Id(id), FIRST)?.earliest;
        ensure!(promised.start.contains(&start), "it starts at {start}, not {:?}", promised.start);
        let (records, cursor) = (self.consume(id).await?, self.cursor(id).await?);
        for (offset, key) in promised.records.range(start..) {
            ensure!(records.get(offset) == Some(key), "offset {offset} was lost or changed");
        }
        ensure!(BTreeSet::from_iter(records.values()).len() == records.len(), "a record repeats");
        ensure!(
            promised.cursor.contains(&cursor),
            "its cursor is {cursor:?}, not {:?}",
            promised.cursor
        );
        let (start, cursor) = (start..=start, cursor..=cursor);
        self.topic(id, |topic| *topic = Topic { deleting: false, records, start, cursor });
        Ok(())
    }
}
