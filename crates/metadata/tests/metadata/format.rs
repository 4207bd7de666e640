//! Data directories hold these bytes. If this test fails, change the code, not the test.

use std::sync::Arc;

use millrace_metadata::{
    ClusterId, DirectoryId, Endpoint, FeatureLevel, FormatError, Incarnation, LogEnd, Node,
    NodeState, ObjectName, Partition, PartitionEpoch, Partitioning, Policy, Reassignment, Record,
    RemovedTopic, Role, Scope, Scram, Session, StoreSite, TagRevision, Tagged, Tier, TierRecord,
    Token, Topic, User, Verifier, decode, encode,
};
use millrace_settings::{Address, Roles};
use millrace_wire::{
    LeaderEpoch, NodeId, Offset, PartitionId, PartitionIndex, ProducerId, Timestamp, TopicId,
};
use uuid::Uuid;

use crate::scenario::{nodes, overrides};

const ID: Uuid = Uuid::from_bytes(*b"0123456789abcdef");

fn user() -> User {
    let hash = *b"0123456789abcdef0123456789abcdef";
    let verifier = Verifier {
        salt: "s".into(),
        iterations: 4096,
        stored_key: "k".into(),
        server_key: "v".into(),
    };
    User {
        verifiers: [(Scram::Sha512, verifier)].into(),
        roles: [Role::Viewer, Role::Operator, Role::Admin].into(),
        tokens: vec![Token {
            id: "t".into(),
            hash,
            created: Timestamp(1),
            expires: Some(Timestamp(2)),
        }],
        password_opens_console: true,
        sessions: vec![Session { hash, expires: Timestamp(3) }],
    }
}

fn every_record() -> Vec<(Record, &'static [u8])> {
    let (topic, node) = (TopicId(ID), NodeId(1));
    let manifest = Some(ObjectName { epoch: LeaderEpoch(4), number: 5 });
    let tier = Tier {
        start: Offset(1),
        end: Offset(2),
        last_epoch: Some(LeaderEpoch(3)),
        manifest,
        bytes: 6,
        max_timestamp: Timestamp(7),
    };
    let configured = |scope| Record::Configured { scope, overrides: overrides(&[("k", "v")]) };
    let overrides = overrides(&[("k", "v")]);
    let partitions = vec![Partition {
        leader: Some(node),
        leader_epoch: LeaderEpoch(2),
        partition_epoch: PartitionEpoch(3),
        replicas: nodes(&[1, 4]).into(),
        isr: nodes(&[1]).into(),
        min_in_sync: 2,
        eligible: nodes(&[4]).into(),
        last_known: nodes(&[5]).into(),
        log_ends: vec![(node, LogEnd { epoch: Some(LeaderEpoch(2)), offset: Offset(7) })],
    }];
    let changed = vec![(PartitionIndex(3), partitions[0].clone())];
    let policy = Policy { min_in_sync: Some(2), unclean_election: false, internal_replicas: 3 };
    let registered = Node {
        id: node,
        directory: DirectoryId(ID),
        incarnation: Incarnation(5),
        supports: FeatureLevel(1),
        rack: Some("r".into()),
        endpoints: vec![Endpoint { listener: "L".into(), host: "h".into(), port: 9092 }],
        address: Address { host: "p".into(), port: 9 },
        roles: Roles { broker: true, controller: false },
        state: NodeState::Active,
        policy,
    };
    let created = Topic {
        id: topic,
        name: "t".into(),
        partitions: partitions.clone(),
        overrides: overrides.clone(),
        partitioning: Partitioning::Fixed,
    };
    let partition = PartitionId { topic, index: PartitionIndex(3) };
    let reassignment =
        Some(Reassignment { original: nodes(&[1]).into(), target: nodes(&[2, 3]).into() });
    let removed = RemovedTopic { id: topic, partition_count: 3, nodes: nodes(&[1]).into() };
    vec![
        (
            Record::ClusterFounded { id: ClusterId(ID), level: FeatureLevel(1) },
            b"\x00\x100123456789abcdef\x01",
        ),
        (
            Record::NodeRegistered(registered),
            b"\x01\x02\x100123456789abcdef\x05\x01\x01\x01r\x01\x01L\x01h\x84\x47\x01p\x09\x01\x00\x01\x01\x02\x00\x03",
        ),
        (Record::NodeStateChanged { node, state: NodeState::Stopping }, b"\x02\x02\x02"),
        (
            Record::LeadershipsRenewed { topic, partitions: vec![PartitionIndex(3)] },
            b"\x03\x100123456789abcdef\x01\x06",
        ),
        (
            Record::TopicCreated(Arc::new(created)),
            b"\x04\x100123456789abcdef\x01t\x01\x01\x02\x04\x06\x02\x02\x08\x01\x02\x02\x01\x08\x01\x0a\x01\x02\x01\x04\x0e\x01\x01k\x01v",
        ),
        (
            Record::PartitionsAdded { topic, partitions },
            b"\x05\x100123456789abcdef\x01\x01\x02\x04\x06\x02\x02\x08\x01\x02\x02\x01\x08\x01\x0a\x01\x02\x01\x04\x0e",
        ),
        (Record::TopicConfigured { topic, overrides }, b"\x06\x100123456789abcdef\x01\x01k\x01v"),
        (Record::TopicRemoved(removed), b"\x07\x100123456789abcdef\x03\x01\x02"),
        (Record::RemovalConfirmed { topic, node }, b"\x08\x100123456789abcdef\x02"),
        (Record::ProducerIdsAllocated { next: ProducerId(1000) }, b"\x09\xd0\x0f"),
        (Record::PolicyDeclared { node, policy }, b"\x0a\x02\x01\x02\x00\x03"),
        (Record::NodeWiped { node }, b"\x0b\x02"),
        (Record::LeadershipReturned { node }, b"\x0c\x02"),
        (Record::PartitionsChanged { topic, partitions: changed }, b"\x0d\x100123456789abcdef\x01\x06\x01\x02\x04\x06\x02\x02\x08\x01\x02\x02\x01\x08\x01\x0a\x01\x02\x01\x04\x0e"),
        (Record::MinimumChanged { topic, minimum: 2 }, b"\x0e\x100123456789abcdef\x02"),
        (Record::FeatureLevelRaised(FeatureLevel(2)), b"\x0f\x02"),
        (configured(Scope::Cluster), b"\x10\x00\x01\x01k\x01v"),
        (configured(Scope::Node(node)), b"\x10\x01\x02\x01\x01k\x01v"),
        (configured(Scope::Group("g".into())), b"\x10\x02\x01g\x01\x01k\x01v"),
        (Record::ReassignmentChanged { partition, reassignment }, b"\x14\x100123456789abcdef\x06\x01\x01\x02\x02\x04\x06"),
        (Record::ReplicaRetired { node, partition, epoch: LeaderEpoch(2) }, b"\x15\x02\x100123456789abcdef\x06\x04"),
        (Record::RetirementConfirmed { node, partition }, b"\x16\x02\x100123456789abcdef\x06"),
        (Record::Tiers(TierRecord::Set { partition, tier: Some(tier) }), b"\x1f\x00\x100123456789abcdef\x06\x01\x02\x04\x01\x06\x01\x08\x05\x06\x0e"),
        (Record::Tiers(TierRecord::StoreDeclared { node, site: Some(StoreSite { url: "u".into(), machine: Some("m".into()) }) }), b"\x1f\x01\x02\x01\x01u\x01\x01m"),
        (Record::Tiers(TierRecord::Remains { topic, name: Some("t".into()) }), b"\x1f\x02\x100123456789abcdef\x01\x01t"),
        (Record::NodeRemoved { node }, b"\x17\x02"),
        (Record::UserChanged { name: "u".into(), user: None }, b"\x18\x01u\x00"),
        (Record::UserChanged { name: "u".into(), user: Some(Arc::new(user())) }, b"\x18\x01u\x01\x01\x01\x01s\x80\x20\x01k\x01v\x03\x00\x01\x02\x01\x01t0123456789abcdef0123456789abcdef\x02\x01\x04\x01\x010123456789abcdef0123456789abcdef\x06"),
        (Record::Tagged { resource: Tagged::Topic("t".into()), tags: Arc::new(crate::scenario::overrides(&[("k", "v")])), revision: TagRevision(ID) }, b"\x19\x00\x01t\x01\x01k\x01v\x100123456789abcdef"),
        (Record::Tagged { resource: Tagged::Group("g".into()), tags: Arc::default(), revision: TagRevision(ID) }, b"\x19\x01\x01g\x00\x100123456789abcdef"),
        (Record::AccessPolicySet { name: "p".into(), cedar: Some("c".into()) }, b"\x1a\x01p\x01\x01c"),
        (Record::AclCreated(crate::acls::acl("t")), b"\x1b\x01t\x03\x01\x06User:a\x01*\x02\x01"),
        (Record::AclDeleted(crate::acls::acl("t")), b"\x1c\x01t\x03\x01\x06User:a\x01*\x02\x01"),
        (Record::LoginsDeclared { node, has_logins: true }, b"\x20\x02\x01"),
        (Record::AuthorizerDeclared { node, authorizer: Some(millrace_settings::Authorizer { super_users: ["r".into()].into(), allows_everyone: true }) }, b"\x1d\x02\x01\x01\x01r\x01"),
    ]
}

#[test]
fn the_bytes_of_every_record_stay_as_they_are() {
    for (record, bytes) in every_record() {
        let (records, stored) = (vec![record], [b"\x01\x01", bytes].concat());
        assert_eq!(encode(&records), stored, "{records:?}");
        assert_eq!(decode(&stored), Ok(records));
    }
}

#[test]
fn what_a_newer_release_wrote_is_refused_not_skipped() {
    assert_eq!(decode(b"\x02\x00"), Err(FormatError::Unsupported(2)));
    assert_eq!(decode(b"\x01\x01\x7f"), Err(FormatError::Malformed));
    assert_eq!(decode(b"\x01\x01\x02\x02\x00\x00"), Err(FormatError::Malformed));
}

#[test]
fn a_cluster_id_reads_like_kafkas() {
    assert_eq!(ClusterId(Uuid::max()).to_string(), "_____________________w");
}
