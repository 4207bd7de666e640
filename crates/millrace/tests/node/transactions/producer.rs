//! A transactional producer that finds its nodes and retries as a stock client does.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{FindCoordinatorRequest, InitProducerIdRequest};
use millrace_harness::{Client, Cluster, Topic, Transactor, text, wait_for_some};

use crate::groups::requests::fetch_request;

pub const GROUP: &str = "g";
const PASSING: [ResponseError; 7] = [
    NotCoordinator,
    CoordinatorNotAvailable,
    CoordinatorLoadInProgress,
    ConcurrentTransactions,
    NotEnoughReplicas,
    NotEnoughReplicasAfterAppend,
    NotLeaderOrFollower,
];

pub type Answer = Result<(), ResponseError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    First,
    Second,
}

pub const PROTOCOLS: [Protocol; 2] = [Protocol::First, Protocol::Second];

#[derive(Clone)]
pub struct Producer {
    pub own: Transactor,
    protocol: Protocol,
    /// The next of each partition, in the present epoch.
    sequences: BTreeMap<(String, i32), i32>,
}

/// Repeats `ask` on the node that `find` names, until it says something other than "ask again".
#[track_caller]
fn persist(
    cluster: &Cluster,
    find: impl Fn() -> i32,
    mut ask: impl FnMut(Client) -> i16,
) -> Answer {
    wait_for_some(|| {
        let id =
            Some(find()).filter(|id| cluster.ids().contains(id) && cluster[*id].should_answer())?;
        let error = ResponseError::try_from_code(ask(cluster[id].client()));
        error.map_or(Some(Ok(())), |error| (!PASSING.contains(&error)).then_some(Err(error)))
    })
}

fn coordinator(cluster: &Cluster, key_type: i8, key: &str) -> i32 {
    let request = FindCoordinatorRequest::default().with_key_type(key_type).with_key(text(key));
    cluster.client().call(3, &request).node_id.0
}

/// The group's offset on partition 0 of `orders`, unless a transaction may still move it.
#[track_caller]
pub fn stable_offset(cluster: &Cluster) -> Result<i64, ResponseError> {
    let (request, mut offset) = (fetch_request(GROUP, &[0]).with_require_stable(true), -1);
    let fetch = |mut client: Client| {
        let answer = client.call(7, &request);
        let Some(topic) = answer.topics.first() else { return answer.error_code };
        offset = topic.partitions[0].committed_offset;
        topic.partitions[0].error_code
    };
    persist(cluster, || coordinator(cluster, 0, GROUP), fetch).map(|()| offset)
}

/// What each partition's readers see, and the group's offset, once no transaction is open.
#[track_caller]
pub fn settled(cluster: &Cluster, topic: &Topic, partitions: i32) -> (Vec<String>, i64) {
    let read = |index| {
        cluster[cluster.leader(topic, index)].client().read_committed(topic, index).join(" ")
    };
    ((0..partitions).map(read).collect(), wait_for_some(|| stable_offset(cluster).ok()))
}

impl Producer {
    #[track_caller]
    pub fn start(cluster: &Cluster, id: &str, protocol: Protocol) -> Self {
        let mut it = Self { own: Transactor::new(id), protocol, sequences: BTreeMap::new() };
        assert_eq!(it.init(cluster, &it.own.init()), Ok(()));
        it
    }

    #[track_caller]
    pub fn init(&mut self, cluster: &Cluster, request: &InitProducerIdRequest) -> Answer {
        let mut given = (-1, -1);
        self.ask(cluster, |mut client| {
            let answer = client.call(5, request);
            given = (answer.producer_id.0, answer.producer_epoch);
            answer.error_code
        })?;
        self.adopt(given);
        Ok(())
    }

    #[track_caller]
    pub fn write(&mut self, cluster: &Cluster, topic: &Topic, index: i32, value: &str) -> Answer {
        if self.protocol == Protocol::First {
            self.ask(cluster, |mut client| {
                let answer = client.call(3, &self.own.add(&[(topic, index)]));
                answer.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
            })?;
        }
        self.produce(cluster, topic, index, value)
    }

    /// Without adding the partition first.
    #[track_caller]
    pub fn produce(&mut self, cluster: &Cluster, topic: &Topic, index: i32, value: &str) -> Answer {
        let version = if self.protocol == Protocol::First { 11 } else { 12 };
        let sequence = self.sequences.entry((topic.name.clone(), index)).or_default();
        let request = self.own.produce(topic, index, *sequence, value);
        let produce = |mut client: Client| {
            client.call(version, &request).responses[0].partition_responses[0].error_code
        };
        persist(cluster, || cluster.leader(topic, index), produce).map(|()| *sequence += 1)
    }

    /// On partition 0.
    #[track_caller]
    pub fn commit_offset(&self, cluster: &Cluster, topic: &Topic, offset: i64) -> Answer {
        if self.protocol == Protocol::First {
            self.ask(cluster, |mut client| client.call(3, &self.own.add_group(GROUP)).error_code)?;
        }
        self.send_offset(cluster, topic, offset)
    }

    /// Without adding the group first.
    #[track_caller]
    pub fn send_offset(&self, cluster: &Cluster, topic: &Topic, offset: i64) -> Answer {
        let version = if self.protocol == Protocol::First { 4 } else { 6 };
        let request = self.own.commit(GROUP, topic, 0, offset);
        let commit =
            |mut client: Client| client.call(version, &request).topics[0].partitions[0].error_code;
        persist(cluster, || coordinator(cluster, 0, GROUP), commit)
    }

    /// Writes `value` to each partition, and commits `offset`.
    #[track_caller]
    pub fn fill(
        &mut self,
        cluster: &Cluster,
        topic: &Topic,
        partitions: i32,
        value: &str,
        offset: i64,
    ) {
        for index in 0..partitions {
            assert_eq!(self.write(cluster, topic, index, value), Ok(()));
        }
        assert_eq!(self.commit_offset(cluster, topic, offset), Ok(()));
    }

    #[track_caller]
    pub fn end(&mut self, cluster: &Cluster, commit: bool) -> Answer {
        let (version, mut given) = (if self.protocol == Protocol::First { 4 } else { 5 }, (-1, -1));
        self.ask(cluster, |mut client| {
            let answer = client.call(version, &self.own.end(commit));
            given = (answer.producer_id.0, answer.producer_epoch);
            answer.error_code
        })?;
        if self.protocol == Protocol::Second {
            self.adopt(given);
        }
        Ok(())
    }

    /// Empty if the id does not exist.
    #[track_caller]
    pub fn state(&self, cluster: &Cluster) -> String {
        let mut state = String::new();
        _ = self.ask(cluster, |mut client| {
            let described = client.call(0, &self.own.describe()).transaction_states.remove(0);
            state = described.transaction_state.to_string();
            described.error_code
        });
        state
    }

    /// The node that coordinates it.
    #[track_caller]
    pub fn coordinator(&self, cluster: &Cluster) -> i32 {
        wait_for_some(|| Some(coordinator(cluster, 1, &self.own.id)).filter(|id| *id >= 0))
    }

    #[track_caller]
    fn ask(&self, cluster: &Cluster, ask: impl FnMut(Client) -> i16) -> Answer {
        persist(cluster, || coordinator(cluster, 1, &self.own.id), ask)
    }

    fn adopt(&mut self, (producer, epoch): (i64, i16)) {
        (self.own.producer, self.own.epoch) = (producer, epoch);
        self.sequences.clear();
    }
}
