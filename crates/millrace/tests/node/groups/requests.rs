//! The requests that the group tests send, as a consumer would.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use millrace_harness::{Client, Node, text};
use uuid::Uuid;

pub const TOPIC: &str = "orders";
/// So long that no test outlasts it.
pub const LONG_MS: i32 = 1_800_000;

/// A node with the two partitions of [`TOPIC`], and that topic's id.
pub fn start(settings: &[(&str, &str)]) -> (Node, Uuid) {
    let node = Node::start(env!("CARGO_BIN_EXE_millrace"), settings);
    let id = create_topic(&mut node.client());
    (node, id)
}

pub fn create_topic(client: &mut Client) -> Uuid {
    client.create_topic(TOPIC, 2, &[]).id
}

/// A member with its own connection.
pub struct Member {
    pub client: Client,
    pub request: JoinGroupRequest,
    pub generation: i32,
}

impl Member {
    /// Has asked for its id, and has yet to join with it.
    pub fn new(node: &Node, group: &str) -> Self {
        let (mut client, request) = (node.client(), join_request(group));
        let response = client.call(9, &request);
        assert_eq!(response.error_code, ResponseError::MemberIdRequired.code());
        Self { client, request: request.with_member_id(response.member_id), generation: -1 }
    }

    /// The only member of a stable group.
    pub fn alone(node: &Node, group: &str) -> Self {
        let mut member = Self::new(node, group);
        member.start_join();
        let joined = member.finish_join();
        member.sync(&joined);
        member
    }

    pub fn start_join(&mut self) {
        self.client.send(9, &self.request);
    }

    pub fn finish_join(&mut self) -> JoinGroupResponse {
        let response = self.client.receive::<JoinGroupRequest>(9);
        assert_eq!(response.error_code, 0);
        self.generation = response.generation_id;
        response
    }

    pub fn sync(&mut self, joined: &JoinGroupResponse) {
        let response = self.client.call(5, &sync_request(&self.request.group_id, joined));
        assert_eq!(
            (response.error_code, &*response.assignment),
            (0, self.request.member_id.as_bytes())
        );
    }

    pub fn heartbeat(&mut self) -> i16 {
        let request = HeartbeatRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.request.member_id.clone())
            .with_generation_id(self.generation);
        self.client.call(4, &request).error_code
    }

    pub fn leave(mut self, reason: &str) {
        let member = leave_group_request::MemberIdentity::default()
            .with_member_id(self.request.member_id.clone())
            .with_reason(Some(text(reason)));
        let request = LeaveGroupRequest::default().with_group_id(self.request.group_id.clone());
        assert_eq!(
            self.client.call(5, &request.with_members(vec![member])).members[0].error_code,
            0
        );
    }

    pub fn commit(&mut self, offset: i64) -> i16 {
        let request = commit_request(&self.request.group_id, offset)
            .with_member_id(self.request.member_id.clone())
            .with_generation_id_or_member_epoch(self.generation);
        self.client.call(9, &request).topics[0].partitions[0].error_code
    }
}

pub fn join_request(group: &str) -> JoinGroupRequest {
    let subscription = Bytes::from_static(b"\0\0\0\0\0\x01\0\x06orders\xff\xff\xff\xff");
    JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_session_timeout_ms(LONG_MS)
        .with_rebalance_timeout_ms(LONG_MS)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![
            JoinGroupRequestProtocol::default()
                .with_name(text("range"))
                .with_metadata(subscription),
        ])
}

/// A leader's plan assigns each member its own id.
pub fn sync_request(group: &str, joined: &JoinGroupResponse) -> SyncGroupRequest {
    let plan = joined.members.iter().map(|member| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(member.member_id.clone().into_bytes())
    });
    SyncGroupRequest::default()
        .with_group_id(text(group))
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_protocol_type(Some(text("consumer")))
        .with_protocol_name(Some(text("range")))
        .with_assignments(plan.collect())
}

/// An outsider's commit on partition 0 of [`TOPIC`].
pub fn commit_request(group: &str, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic =
        OffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic])
}

pub fn commit(client: &mut Client, group: &str, offset: i64) {
    assert_eq!(
        client.call(9, &commit_request(group, offset)).topics[0].partitions[0].error_code,
        0
    );
}

pub fn fetch_request(group: &str, partitions: &[i32]) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopic::default()
        .with_name(text(TOPIC))
        .with_partition_indexes(partitions.to_vec());
    OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic]))
}

pub fn committed(client: &mut Client, group: &str) -> i64 {
    let response = client.call(7, &fetch_request(group, &[0]));
    assert_eq!(response.error_code, 0);
    response.topics[0].partitions[0].committed_offset
}

pub fn describe(
    client: &mut Client,
    version: i16,
    group: &str,
) -> describe_groups_response::DescribedGroup {
    client
        .call(version, &DescribeGroupsRequest::default().with_groups(vec![text(group)]))
        .groups
        .remove(0)
}

pub fn list(client: &mut Client) -> Vec<String> {
    let response = client.call(5, &ListGroupsRequest::default());
    assert_eq!(response.error_code, 0);
    response.groups.iter().map(|group| group.group_id.to_string()).collect()
}
