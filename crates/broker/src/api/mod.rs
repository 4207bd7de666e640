//! Kafka's APIs, one file each. A handler decodes, calls one operation, and encodes.

mod acls;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod admin;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod alter_share_group_offsets;
mod alter_user_scram_credentials;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_acls;
mod create_partitions;
mod create_topics;
mod decode;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_share_group_offsets;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_share_group_offsets;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod elect_leaders;
mod end_txn;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod refusals;
mod sasl_authenticate;
mod sasl_handshake;
mod share_acknowledge;
mod share_fetch;
mod share_group_describe;
mod share_group_heartbeat;
mod sync_group;
mod throttle;
mod transactional;
mod txn_offset_commit;
mod unregister_broker;
mod update_features;
mod write_txn_markers;

use std::ops::RangeInclusive;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use millrace_wire::LeaderEpoch;
use millrace_wire::request::RequestHeader;
pub(crate) use produce::{Producing, start_produce};
pub(crate) use refusals::Refusals;
pub(crate) use throttle::{is_handshake, throttle_position};

use self::decode::{Held, decode};
pub(crate) use self::delete_topics::JustDeleted;
use crate::net::{Close, Outbox};
use crate::{Broker, Caller, Isolation, Tether};

/// The largest frame of any API but Produce.
const MAX_FRAME_BYTES: usize = 16 << 20;

/// What a handler knows of a request, beside its body.
pub(crate) struct Call {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: StrBytes,
    pub caller: Caller,
    pub tether: Tether,
    pub deleted: JustDeleted,
    /// The most bytes of records that the caller's quota allows in the answer.
    pub fetch_allowance: usize,
}

type Answering<'a> = BoxFuture<'a, Result<(), Close>>;

struct Api {
    key: ApiKey,
    versions: RangeInclusive<i16>,
    answer: for<'a> fn(&'a Broker, &'a Call, Bytes, &'a mut Outbox) -> Answering<'a>,
}

/// A row of the table. `handle` takes the decoded request and gives the response. A `raw` one,
/// `answer`, does its own decoding and encoding.
macro_rules! api {
    ($key:ident, $versions:expr, raw $module:ident) => {
        Api {
            key: ApiKey::$key,
            versions: $versions,
            answer: |broker, call, body, out| Box::pin($module::answer(broker, call, body, out)),
        }
    };
    ($key:ident, $versions:expr, $module:ident) => {
        Api {
            key: ApiKey::$key,
            versions: $versions,
            answer: |broker, call, body, out| {
                Box::pin(async move {
                    let (request, _held) = decode(broker, body, call.version)?;
                    let response = $module::handle(broker, call, request).await;
                    out.answer(call.correlation_id, call.version, &response)
                })
            },
        }
    };
}

/// Every API that is served, but for Produce, which the connection starts by itself.
static APIS: &[Api] = &[
    api!(Fetch, 4..=18, raw fetch),
    api!(ListOffsets, 1..=11, list_offsets),
    api!(OffsetCommit, 2..=10, offset_commit),
    api!(OffsetFetch, 1..=10, offset_fetch),
    api!(FindCoordinator, 0..=6, find_coordinator),
    api!(JoinGroup, 0..=9, join_group),
    api!(Heartbeat, 0..=4, heartbeat),
    api!(LeaveGroup, 0..=5, leave_group),
    api!(SyncGroup, 0..=5, sync_group),
    api!(DescribeGroups, 0..=6, describe_groups),
    api!(ListGroups, 0..=5, list_groups),
    api!(DeleteGroups, 0..=3, delete_groups),
    api!(OffsetDelete, 0..=0, offset_delete),
    api!(ConsumerGroupHeartbeat, 0..=1, consumer_group_heartbeat),
    api!(ConsumerGroupDescribe, 0..=1, consumer_group_describe),
    api!(ApiVersions, 0..=5, api_versions),
    api!(SaslHandshake, 0..=1, sasl_handshake),
    api!(SaslAuthenticate, 0..=2, sasl_authenticate),
    api!(DescribeUserScramCredentials, 0..=0, describe_user_scram_credentials),
    api!(AlterUserScramCredentials, 0..=0, alter_user_scram_credentials),
    api!(DeleteRecords, 0..=2, delete_records),
    api!(OffsetForLeaderEpoch, 2..=4, offset_for_leader_epoch),
    api!(WriteTxnMarkers, 1..=2, write_txn_markers),
    api!(DescribeProducers, 0..=0, describe_producers),
    api!(Metadata, 0..=13, metadata),
    api!(CreateTopics, 0..=7, raw create_topics),
    api!(DeleteTopics, 0..=6, raw delete_topics),
    api!(InitProducerId, 0..=5, init_producer_id),
    api!(AddPartitionsToTxn, 0..=3, add_partitions_to_txn),
    api!(AddOffsetsToTxn, 0..=4, add_offsets_to_txn),
    api!(EndTxn, 0..=5, end_txn),
    api!(TxnOffsetCommit, 0..=6, txn_offset_commit),
    api!(DescribeTransactions, 0..=0, describe_transactions),
    api!(ListTransactions, 0..=2, list_transactions),
    api!(DescribeAcls, 1..=3, describe_acls),
    api!(CreateAcls, 1..=3, create_acls),
    api!(DeleteAcls, 1..=3, delete_acls),
    api!(DescribeConfigs, 0..=4, raw describe_configs),
    api!(AlterConfigs, 0..=2, alter_configs),
    api!(CreatePartitions, 0..=3, create_partitions),
    api!(IncrementalAlterConfigs, 0..=1, incremental_alter_configs),
    api!(AlterReplicaLogDirs, 1..=2, alter_replica_log_dirs),
    api!(DescribeLogDirs, 1..=5, describe_log_dirs),
    api!(ElectLeaders, 0..=2, elect_leaders),
    api!(DescribeClientQuotas, 0..=1, describe_client_quotas),
    api!(AlterClientQuotas, 0..=1, alter_client_quotas),
    api!(DescribeQuorum, 0..=2, describe_quorum),
    api!(UpdateFeatures, 0..=2, update_features),
    api!(UnregisterBroker, 0..=0, unregister_broker),
    api!(AlterPartitionReassignments, 0..=1, alter_partition_reassignments),
    api!(ListPartitionReassignments, 0..=0, list_partition_reassignments),
    api!(DescribeCluster, 0..=2, describe_cluster),
    api!(ListConfigResources, 0..=1, list_config_resources),
    api!(DescribeTopicPartitions, 0..=0, describe_topic_partitions),
    api!(ShareGroupHeartbeat, 1..=1, share_group_heartbeat),
    api!(ShareGroupDescribe, 1..=1, share_group_describe),
    api!(ShareFetch, 1..=2, raw share_fetch),
    api!(ShareAcknowledge, 1..=2, share_acknowledge),
    api!(DescribeShareGroupOffsets, 0..=1, describe_share_group_offsets),
    api!(AlterShareGroupOffsets, 0..=0, alter_share_group_offsets),
    api!(DeleteShareGroupOffsets, 0..=0, delete_share_group_offsets),
];

impl Call {
    pub fn new(
        header: RequestHeader,
        caller: Caller,
        tether: Tether,
        deleted: JustDeleted,
    ) -> Self {
        let RequestHeader { api_key, version, correlation_id, client_id } = header;
        // A copy, since a slice would pin the frame.
        let client_id = StrBytes::from_string(
            String::from_utf8_lossy(&client_id.unwrap_or_default()).into_owned(),
        );
        Self {
            api_key,
            version,
            correlation_id,
            client_id,
            caller,
            tether,
            deleted,
            fetch_allowance: usize::MAX,
        }
    }

    /// Tools show a member's host as Java prints an address.
    fn client_host(&self) -> String {
        format!("/{}", self.caller.host)
    }
}

pub(crate) fn max_frame_bytes(api_key: Option<i16>) -> usize {
    if api_key.is_none_or(|key| key == ApiKey::Produce as i16) {
        usize::MAX
    } else {
        MAX_FRAME_BYTES
    }
}

/// Starts answering into `out`.
pub(crate) fn dispatch<'a>(
    broker: &'a Broker,
    call: &'a Call,
    body: Bytes,
    out: &'a mut Outbox,
) -> Result<Answering<'a>, Close> {
    match APIS.iter().find(|api| api.key as i16 == call.api_key) {
        Some(api) if api.versions.contains(&call.version) => {
            Ok((api.answer)(broker, call, body, out))
        }
        Some(api) if api.key == ApiKey::ApiVersions => {
            let refusal = api_versions::refuse_version(api);
            Ok(Box::pin(std::future::ready(out.answer(call.correlation_id, 0, &refusal))))
        }
        _ => Err(Close::Unsupported { api_key: call.api_key, version: call.version }),
    }
}

/// A leader epoch from a request, where -1 means none.
fn epoch_if_given(epoch: i32) -> Option<LeaderEpoch> {
    (epoch != -1).then_some(LeaderEpoch(epoch))
}

fn isolation(level: i8) -> Isolation {
    if level == 1 { Isolation::Committed } else { Isolation::Uncommitted }
}
