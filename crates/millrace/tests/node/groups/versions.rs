//! Every version of every group API.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::*;
use millrace_harness::text;
use uuid::Uuid;

use super::requests::*;

#[test]
fn every_version_finds_this_node() {
    let (node, _) = start(&[]);
    for version in 0..=6 {
        let (error, host, port) = if version < 4 {
            let found =
                node.client().call(version, &FindCoordinatorRequest::default().with_key(text("g")));
            (found.error_code, found.host, found.port)
        } else {
            let request =
                FindCoordinatorRequest::default().with_coordinator_keys(vec![text("a"), text("b")]);
            let found = node.client().call(version, &request).coordinators.remove(1);
            (found.error_code, found.host, found.port)
        };
        assert_eq!((error, format!("{host}:{port}")), (0, node.bootstrap()));
    }
}

#[test]
fn a_group_lives_its_life_in_every_version() {
    let (node, _) = start(&[]);
    let mut client = node.client();
    for version in 0..=9 {
        let mut joined = client.call(version, &join_request("g"));
        if version >= 4 {
            assert_eq!(joined.protocol_name.as_deref(), (version < 7).then_some(""));
            joined = client.call(version, &join_request("g").with_member_id(joined.member_id));
        }
        let id = joined.member_id.clone();
        assert_eq!((joined.error_code, joined.generation_id, &joined.leader), (0, 1, &id));
        assert_eq!(
            client.call(version.min(5), &sync_request("g", &joined)).assignment,
            id.as_bytes()
        );
        let heartbeat =
            HeartbeatRequest::default().with_group_id(text("g")).with_member_id(id.clone());
        assert_eq!(client.call(version.min(4), &heartbeat.with_generation_id(1)).error_code, 0);

        let group = describe(&mut client, version.min(6), "g");
        assert_eq!((&*group.group_state, &*group.protocol_data), ("Stable", "range"));
        assert_eq!(&*group.members[0].client_host, "/127.0.0.1");
        assert_eq!(
            &*client.call(version.min(5), &ListGroupsRequest::default()).groups[0].protocol_type,
            "consumer"
        );
        let delete = DeleteGroupsRequest::default().with_groups_names(vec![text("g")]);
        assert_eq!(
            client.call(version.min(3), &delete).results[0].error_code,
            ResponseError::NonEmptyGroup.code()
        );

        let leave = LeaveGroupRequest::default().with_group_id(text("g"));
        let leave = match version {
            ..3 => leave.with_member_id(id),
            _ => leave.with_members(vec![MemberIdentity::default().with_member_id(id)]),
        };
        for expected in [0, ResponseError::UnknownMemberId.code()] {
            let left = client.call(version.min(5), &leave);
            assert_eq!(
                if version < 3 { left.error_code } else { left.members[0].error_code },
                expected
            );
        }
        assert_eq!(client.call(version.min(3), &delete).results[0].error_code, 0);
        let group = describe(&mut client, version.min(6), "g");
        let error = if version < 6 { 0 } else { ResponseError::GroupIdNotFound.code() };
        assert_eq!((&*group.group_state, group.error_code), ("Dead", error));
    }
}

#[test]
fn every_version_of_a_fetch_lists_every_partition_with_minus_one_where_nothing_is_committed() {
    let (node, topic_id) = start(&[]);
    let mut client = node.client();
    for version in 1..=10 {
        let mut request = commit_request("g", version.into());
        request.topics[0].topic_id = topic_id;
        assert_eq!(client.call(version.max(2), &request).topics[0].partitions[0].error_code, 0);
        for (group, offset) in [("g", version.into()), ("unknown", -1)] {
            let fetched: Vec<_> = if version < 8 {
                let topic =
                    client.call(version, &fetch_request(group, &[0, 1, 9])).topics.remove(0);
                topic.partitions.iter().map(|it| (it.committed_offset, it.error_code)).collect()
            } else {
                let topic = client
                    .call(version, &fetch_by_id(group, topic_id))
                    .groups
                    .remove(0)
                    .topics
                    .remove(0);
                topic.partitions.iter().map(|it| (it.committed_offset, it.error_code)).collect()
            };
            assert_eq!(fetched, [(offset, 0), (-1, 0), (-1, 0)]);
        }
    }
}

#[test]
fn an_unknown_topic_id_is_an_error() {
    let (node, _) = start(&[]);
    let unknown = ResponseError::UnknownTopicId.code();
    assert_eq!(
        node.client().call(10, &commit_request("g", 1)).topics[0].partitions[0].error_code,
        unknown
    );
    let fetched = node.client().call(10, &fetch_by_id("g", Uuid::from_u128(1)));
    assert_eq!(fetched.groups[0].topics[0].partitions[0].error_code, unknown);
}

#[test]
fn a_commit_to_a_missing_group_gets_the_error_that_its_version_knows() {
    let (node, _) = start(&[]);
    let request =
        commit_request("g", 1).with_member_id(text("m")).with_generation_id_or_member_epoch(1);
    for (version, error) in
        [(8, ResponseError::IllegalGeneration), (9, ResponseError::GroupIdNotFound)]
    {
        assert_eq!(
            node.client().call(version, &request).topics[0].partitions[0].error_code,
            error.code()
        );
    }
}

#[test]
fn an_offset_is_deleted_unless_a_member_reads_its_topic() {
    let (node, _) = start(&[]);
    let mut client = node.client();
    assert_eq!(Member::alone(&node, "busy").commit(4), 0);
    commit(&mut client, "idle", 4);
    for (group, error, offset) in
        [("busy", ResponseError::GroupSubscribedToTopic.code(), 4), ("idle", 0, -1)]
    {
        let partitions = vec![OffsetDeleteRequestPartition::default()];
        let topic =
            OffsetDeleteRequestTopic::default().with_name(text(TOPIC)).with_partitions(partitions);
        let response = client.call(
            0,
            &OffsetDeleteRequest::default().with_group_id(text(group)).with_topics(vec![topic]),
        );
        assert_eq!(
            (response.topics[0].partitions[0].error_code, committed(&mut client, group)),
            (error, offset)
        );
    }
}

/// It has the name too, for the versions before 10.
fn fetch_by_id(group: &str, topic_id: Uuid) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopics::default().with_name(text(TOPIC)).with_topic_id(topic_id);
    let topics = vec![topic.with_partition_indexes(vec![0, 1, 9])];
    let group =
        OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(Some(topics));
    OffsetFetchRequest::default().with_groups(vec![group])
}
