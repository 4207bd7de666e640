//! What there is to protect. Every name begins with `secret-`.

use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use millrace_harness::acls::{self, Guarded, On, Op};
use millrace_harness::{
    Client, Sharer, Topic, Transactor, requests, text, wait_for, wait_for_some,
};

use crate::differential::build::{self, BROKER, TOPIC, texts};

pub const ORDERS: &str = "secret-orders";
pub const DOOMED: &str = "secret-doomed";
pub const VALUE: &str = "secret-value";
/// Groups that have only offsets.
pub const PARKED: &str = "secret-parked";
pub const SPARE: &str = "secret-spare";
/// Groups that have a member.
pub const CLASSIC: &str = "secret-classic";
pub const MODERN: &str = "secret-modern";
pub const SHARED: &str = "secret-shared";
/// A share group that has only offsets.
pub const IDLE: &str = "secret-idle";
pub const PAYMENTS: &str = "secret-payments";
/// Nothing has this name.
pub const NEW: &str = "secret-new";
/// A user that has an ACL.
pub const HOLDER: &str = "secret-holder";

/// The kind of config resource.
pub const GROUP: i8 = 32;

pub struct Scene {
    pub orders: Topic,
    pub doomed: Topic,
    /// It has a transaction open.
    pub payments: Transactor,
    pub classic_member: StrBytes,
}

impl Scene {
    pub fn set(broker: &Guarded) -> Self {
        let mut admin = broker.server.client();
        let (orders, doomed) =
            (admin.create_topic(ORDERS, 1, &[]), admin.create_topic(DOOMED, 1, &[]));
        admin.produce(&orders, 0, &[VALUE]);
        admin.create_acls(&[acls::allow(HOLDER, Op::Read, On::Topic(DOOMED))]);
        for (kind, key) in [(0, PARKED), (1, PAYMENTS)] {
            wait_for(|| admin.call(3, &build::find_coordinator(3, kind, &[key])).error_code == 0);
        }
        for group in [PARKED, SPARE] {
            let commit = build::commit(group, &[(&orders, 0, 1)]);
            wait_for(|| admin.call(8, &commit).topics[0].partitions[0].error_code == 0);
        }
        let classic_member = admin.call(3, &join(CLASSIC)).member_id;
        wait_for(|| {
            let assigned = admin.call(1, &subscribe(MODERN)).assignment;
            assigned.is_some_and(|it| !it.topic_partitions.is_empty())
        });
        admin.call(1, &Sharer::configure(SHARED, &[("share.auto.offset.reset", "earliest")]));
        Sharer::new(broker.server.client(), SHARED, "first", &orders).joined();
        wait_for(|| {
            let answer = admin.call(0, &rewind(IDLE, 0));
            answer.error_code == 0 && answer.responses[0].partitions[0].error_code == 0
        });
        let payments = Transactor::new(PAYMENTS);
        let given =
            wait_for_some(|| Some(admin.call(4, &payments.init())).filter(|it| it.error_code == 0));
        let payments =
            Transactor { producer: given.producer_id.0, epoch: given.producer_epoch, ..payments };
        admin.call(3, &payments.add(&[(&orders, 0)]));
        Self { orders, doomed, payments, classic_member }
    }

    /// All that a request could change, as a super user sees it.
    pub fn state(&self, admin: &mut Client) -> Vec<String> {
        macro_rules! answers {
            ($($version:literal: $request:expr,)*) => {
                vec![$(format!("{:?}", admin.call($version, &$request))),*]
            };
        }
        answers! {
            12: requests::metadata(&[ORDERS, DOOMED, NEW, "made"]).with_allow_auto_topic_creation(false),
            12: build::fetch(&[(&self.orders, 0, 0)]),
            4: build::describe_configs(TOPIC, ORDERS, None),
            4: build::describe_configs(GROUP, PARKED, None),
            4: build::describe_configs(BROKER, "", None),
            5: ListGroupsRequest::default(),
            5: build::describe_groups(&[CLASSIC]),
            1: ConsumerGroupDescribeRequest::default().with_group_ids(texts(&[MODERN])),
            8: build::committed(8, PARKED, None).with_require_stable(true),
            1: share_offsets(IDLE),
            2: ListTransactionsRequest::default(),
            0: self.payments.describe(),
            0: ListPartitionReassignmentsRequest::default().with_topics(None),
            3: acls::describe(acls::everything()),
            0: DescribeUserScramCredentialsRequest::default().with_users(None),
            1: DescribeClientQuotasRequest::default(),
        }
    }
}

pub fn join(group: &str) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_session_timeout_ms(600_000)
        .with_rebalance_timeout_ms(600_000)
        .with_protocol_type(text("workers"))
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("plain"))])
}

pub fn subscribe(group: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text("first"))
        .with_rebalance_timeout_ms(600_000)
        .with_subscribed_topic_names(Some(texts(&[ORDERS])))
        .with_topic_partitions(Some(Vec::new()))
}

pub fn rewind(group: &str, offset: i64) -> AlterShareGroupOffsetsRequest {
    let partition = AlterShareGroupOffsetsRequestPartition::default().with_start_offset(offset);
    let topic = AlterShareGroupOffsetsRequestTopic::default().with_topic_name(text(ORDERS));
    AlterShareGroupOffsetsRequest::default()
        .with_group_id(text(group))
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

/// Of all topics.
pub fn share_offsets(group: &str) -> DescribeShareGroupOffsetsRequest {
    let group = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(text(group));
    DescribeShareGroupOffsetsRequest::default().with_groups(vec![group.with_topics(None)])
}
