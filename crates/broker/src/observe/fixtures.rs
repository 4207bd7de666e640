//! Small clusters for the tests of this module. Each topic has one partition.

use std::sync::Arc;

use millrace_coordinator::{GroupKind, GroupState, GroupSummary, Start, TopicReport};
use millrace_metadata::{
    FeatureLevel, Image, Node, NodeState, Partition, Partitioning, Record, Replicas, Topic,
};
use millrace_settings::{Address, Roles};
use millrace_wire::{NodeId, Offset, PartitionId, PartitionIndex, TopicId};
use uuid::Uuid;

use super::{GroupStats, NodeReport, Rates, ReplicaStats};

pub fn topic_id(number: usize) -> TopicId {
    TopicId(Uuid::from_u128(number as u128))
}

pub fn partition_id(number: usize) -> PartitionId {
    PartitionId { topic: topic_id(number), index: PartitionIndex(0) }
}

/// The nodes are those of `replicas`, and all are alive. The topics are `t0`, `t1` and so on.
pub fn image_with(topics: usize, replicas: &[i32], isr: &[i32], min_in_sync: u16) -> Image {
    let ids = |ids: &[i32]| ids.iter().copied().map(NodeId).collect::<Replicas>();
    let partition = Partition {
        leader: isr.first().copied().map(NodeId),
        leader_epoch: Default::default(),
        partition_epoch: Default::default(),
        replicas: ids(replicas),
        isr: ids(isr),
        min_in_sync,
        eligible: Replicas::new(),
        last_known: Replicas::new(),
        log_ends: Vec::new(),
    };
    let nodes = ids(replicas).into_iter().map(|id| {
        Record::NodeRegistered(Node {
            id,
            directory: Default::default(),
            incarnation: Default::default(),
            supports: FeatureLevel::SUPPORTED,
            rack: None,
            endpoints: Vec::new(),
            address: Address { host: String::new(), port: 0 },
            roles: Roles { broker: true, controller: true },
            state: NodeState::Active,
            policy: Default::default(),
        })
    });
    let topics = (0..topics).map(|number| {
        Record::TopicCreated(Arc::new(Topic {
            id: topic_id(number),
            name: format!("t{number}").into(),
            partitions: vec![partition.clone()],
            overrides: Default::default(),
            partitioning: Partitioning::Fixed,
        }))
    });
    Image::from_iter(&Vec::from_iter(nodes.chain(topics)))
}

/// Of a node that leads each topic, which has this many messages of 100 bytes.
pub fn report(ends: &[i64]) -> NodeReport {
    let replicas = ends.iter().enumerate().map(|(number, &end)| ReplicaStats {
        id: partition_id(number),
        is_leader: true,
        is_damaged: false,
        earliest: Offset(0),
        latest: Some(Offset(end)),
        bytes: 100 * end as u64,
        totals: [100 * end as u64, 0, end as u64].into(),
        rates: Rates::default(),
    });
    let (groups, directories, certificates) = Default::default();
    NodeReport { replicas: replicas.collect(), groups, directories, certificates }
}

/// It reads the first topic.
pub fn group(name: &str, cursor: i64) -> GroupStats {
    let (kind, state) = (GroupKind::Classic, GroupState::Stable);
    let cursors = vec![(PartitionIndex(0), Offset(cursor))];
    GroupStats {
        summary: GroupSummary { id: name.into(), kind, state, protocol_type: "consumer".into() },
        consumers: 1,
        done_ahead: Vec::new(),
        places: vec![TopicReport { id: topic_id(0), start: Start::Earliest, cursors }],
    }
}
