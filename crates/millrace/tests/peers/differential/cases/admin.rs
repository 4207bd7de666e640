//! What operators ask: reassignments, elections, directories, the quorum and features.

use kafka_protocol::messages::ApiKey::{
    AlterPartitionReassignments, AlterReplicaLogDirs, DescribeLogDirs, DescribeQuorum,
    ElectLeaders, ListPartitionReassignments, UnregisterBroker, UpdateFeatures,
};
use kafka_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::*;
use millrace_harness::requests::{TIMEOUT_MS, produce, reassign};
use millrace_harness::text;
use uuid::Uuid;

use crate::differential::batches::plain;
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written(
        "reassignments",
        &[AlterPartitionReassignments, ListPartitionReassignments],
        reassignments,
    ),
    Case::written("elections", &[ElectLeaders], elections),
    Case::written("directories", &[DescribeLogDirs, AlterReplicaLogDirs], directories),
    Case::written("quorum", &[DescribeQuorum], quorum),
    Case::written("features", &[UpdateFeatures], features),
    Case::written("unregister", &[UnregisterBroker], unregister),
];

fn reassignments(p: &mut Probe) {
    let (topic, missing) = (p.topic("t", 1, &[]), p.missing_topic());
    p.ask("to where it is", &reassign(&topic, 0, Some(&[1])));
    p.ask(
        "the same size",
        &reassign(&topic, 0, Some(&[1])).with_allow_replication_factor_change(false),
    );
    p.ask("to no node", &reassign(&topic, 0, Some(&[])));
    p.ask("to a missing node", &reassign(&topic, 0, Some(&[2])));
    p.ask("to a node twice", &reassign(&topic, 0, Some(&[1, 1])));
    p.ask("cancel nothing", &reassign(&topic, 0, None));
    p.ask("missing partition", &reassign(&topic, 1, Some(&[1])));
    p.ask("missing topic", &reassign(&missing, 0, None));
    p.ask("no topics", &reassign(&topic, 0, None).with_topics(Vec::new()));

    let all = ListPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS);
    p.ask("list all", &all);
    let some = [topic, missing].map(|topic| {
        ListPartitionReassignmentsTopics::default()
            .with_name(text(&topic.name))
            .with_partition_indexes(vec![0, 1])
    });
    p.ask("list some", &all.with_topics(Some(some.to_vec())));
}

fn elections(p: &mut Probe) {
    let topics = [p.topic("t", 1, &[]), p.missing_topic()].map(|topic| {
        TopicPartitions::default().with_topic(text(&topic.name)).with_partitions(vec![0, 1, -1])
    });
    for kind in [0, 1, 9] {
        let request =
            ElectLeadersRequest::default().with_election_type(kind).with_timeout_ms(TIMEOUT_MS);
        p.ask(
            &format!("type {kind}"),
            &request.clone().with_topic_partitions(Some(topics.to_vec())),
        );
        p.ask(
            &format!("type {kind}, of none"),
            &request.clone().with_topic_partitions(Some(Vec::new())),
        );
        p.ask_with(
            &format!("type {kind}, of all"),
            &request.with_topic_partitions(None),
            |p, response| {
                response.replica_election_results.retain(|it| p.owns(&it.topic));
            },
        );
    }
}

fn directories(p: &mut Probe) {
    let (topic, missing) = (p.topic("t", 2, &[]), p.missing_topic());
    p.call(&produce(&topic, 1, plain(3)));
    let describe = |topics| DescribeLogDirsRequest::default().with_topics(topics);
    let path = p.call(&describe(Some(Vec::new()))).results.remove(0).log_dir;
    let some = [&topic, &missing].map(|topic| {
        DescribableLogDirTopic::default().with_topic(text(&topic.name)).with_partitions(vec![1, 7])
    });
    for (what, topics) in [("all", None), ("none", Some(Vec::new())), ("some", Some(some.to_vec()))]
    {
        p.ask_with(what, &describe(topics), |p, response| {
            for it in &mut response.results {
                it.topics.retain(|topic| p.owns(&topic.name));
                it.log_dir =
                    text(if it.log_dir.starts_with('/') { "absolute" } else { "relative" });
                (it.total_bytes, it.usable_bytes) =
                    (it.total_bytes.signum(), it.usable_bytes.signum());
            }
        });
    }
    let topics = [&topic, &missing].map(|topic| {
        AlterReplicaLogDirTopic::default().with_name(text(&topic.name)).with_partitions(vec![0, 7])
    });
    for (what, path) in [("move to where it is", path), ("move elsewhere", text("/elsewhere"))] {
        let directory = AlterReplicaLogDir::default().with_path(path).with_topics(topics.to_vec());
        p.ask(what, &AlterReplicaLogDirsRequest::default().with_dirs(vec![directory]));
    }
}

fn quorum(p: &mut Probe) {
    let describe = |name, index| {
        let partitions = vec![PartitionData::default().with_partition_index(index)];
        let topic = TopicData::default().with_topic_name(text(name)).with_partitions(partitions);
        DescribeQuorumRequest::default().with_topics(vec![topic])
    };
    p.ask_with("the quorum", &describe("__cluster_metadata", 0), |_, response| {
        let quorum = &mut response.topics[0].partitions[0];
        (quorum.leader_epoch, quorum.high_watermark) =
            (quorum.leader_epoch.signum(), quorum.high_watermark.signum());
        for it in &mut quorum.current_voters {
            it.replica_directory_id = Uuid::nil();
            for number in [
                &mut it.log_end_offset,
                &mut it.last_fetch_timestamp,
                &mut it.last_caught_up_timestamp,
            ] {
                *number = number.signum();
            }
        }
        response.nodes.iter_mut().flat_map(|node| &mut node.listeners).for_each(|it| it.port = 0);
    });
    p.ask("another partition", &describe("__cluster_metadata", 1));
    p.ask("another topic", &describe("other", 0));
    p.ask("no topic", &DescribeQuorumRequest::default());
}

fn features(p: &mut Probe) {
    let update = |name, level| {
        FeatureUpdateKey::default().with_feature(text(name)).with_max_version_level(level)
    };
    let same = || update("eligible.leader.replicas.version", 1);
    for (what, updates) in [
        ("to the present level", vec![same()]),
        ("nothing", vec![]),
        ("too high", vec![update("metadata.version", 999)]),
        ("down, unasked", vec![update("metadata.version", 30)]),
        ("negative", vec![update("metadata.version", -1)]),
        ("one unknown", vec![same(), update("nonsense", 1)]),
        ("in an unknown way", vec![same().with_upgrade_type(9)]),
    ] {
        p.ask(
            what,
            &UpdateFeaturesRequest::default()
                .with_timeout_ms(TIMEOUT_MS)
                .with_feature_updates(updates),
        );
    }
}

fn unregister(p: &mut Probe) {
    p.ask("a missing node", &UnregisterBrokerRequest::default().with_broker_id(BrokerId(7)));
}
