//! A group's member that commits ever higher offsets, and reads them back.

use std::sync::Arc;

use millrace_broker::{Broker, OffsetQuery, OffsetToCommit};
use millrace_coordinator::{Claim, Commit, GroupError};
use millrace_metadata::{OFFSETS_TOPIC, TopicRef};
use millrace_wire::{LeaderEpoch, Offset, PartitionId, PartitionIndex};
use rand::RngExt;

use super::subject::Subject;
use super::{Client, caller};

const GROUP: &str = "readers";

/// Ends with a successful read, after the subject has closed.
pub async fn commit(mut client: Client, subject: Arc<Subject>) {
    let home = find_home(&mut client).await;
    let mut route = client.route(home, None).await;
    for offset in (0..).map(Offset) {
        let (is_last, id) = (subject.is_closing(), subject.id);
        let commits = !is_last && client.random.random();
        let request = async move |broker: Arc<Broker>| {
            // As in Kafka, a coordinator that has not heard of its successor may answer from the past.
            (broker.image().partition(home)?.leader_epoch == route.epoch).then_some(())?;
            match commits {
                true => store(&broker, (GROUP, Claim::OUTSIDER), id, offset).await.ok(),
                false => fetch(&broker, GROUP, id).await.ok(),
            }
        };
        match client.call(route.leader, request).await.flatten() {
            Some(cursor) => subject.history.lock().rising("the committed offset", cursor.0),
            None => {
                route = client.route(home, Some(route)).await;
                continue;
            }
        }
        if is_last {
            return;
        }
        client.rest(400).await;
    }
}

pub async fn find_home(client: &mut Client) -> PartitionId {
    loop {
        let node = client.any_node();
        let request = async |broker: Arc<Broker>| {
            broker.find_group_coordinators(&caller(), &[GROUP]).await;
            Some(broker.image().topic(OFFSETS_TOPIC)?.id)
        };
        match client.call(node, request).await.flatten() {
            Some(topic) => return PartitionId { topic, index: PartitionIndex(0) },
            None => client.rest(200).await,
        }
    }
}

pub async fn store(
    broker: &Broker,
    (group, claim): (&str, Claim<'_>),
    id: PartitionId,
    offset: Offset,
) -> Result<Offset, GroupError> {
    let (topic, index, leader_epoch) = (&TopicRef::Id(id.topic), id.index, LeaderEpoch(-1));
    let offsets = [OffsetToCommit { topic, index, offset, leader_epoch, metadata: "" }];
    let commit = Commit { group, claim, retention_ms: None };
    broker.commit_offsets(&caller(), commit, &offsets).await.remove(0).map(|()| offset)
}

pub async fn fetch(broker: &Broker, group: &str, id: PartitionId) -> Result<Offset, GroupError> {
    let indexes = [id.index.0];
    let query = OffsetQuery {
        group,
        stable: true,
        claim: Claim::OUTSIDER,
        topics: Some(vec![(TopicRef::Id(id.topic), &indexes[..])]),
    };
    let mut fetched = broker.fetch_offsets(&caller(), &[query]).await.remove(0)?;
    let cursor = fetched.remove(0).partitions.remove(0).1?;
    Ok(cursor.map_or(Offset(-1), |cursor| cursor.offset))
}
