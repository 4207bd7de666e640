//! Small requests that name one large thing thousands of times.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic,
};
use kafka_protocol::messages::{
    DescribeConfigsRequest, DescribeGroupsRequest, FindCoordinatorRequest, JoinGroupRequest,
    OffsetCommitRequest, OffsetFetchRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::Request;
use millrace_harness::{requests, text, wait_for, wait_for_some};

use super::Target;

const TIMES: usize = 10_000;

impl Target {
    /// Asks from several clients that read nothing. The node may answer them or close them.
    #[track_caller]
    fn assert_survives(&mut self, version: i16, request: &impl Request) {
        let mut clients: Vec<_> = (0..12).map(|_| self.node.client()).collect();
        clients.iter_mut().for_each(|client| client.send(version, request));
        clients.iter_mut().for_each(|client| _ = client.is_closed());
        self.assert_unharmed();
    }

    fn start_coordinator(&mut self) {
        let find = FindCoordinatorRequest::default().with_key(text("group"));
        wait_for(|| self.bystander.call(3, &find).error_code == 0);
    }
}

#[test]
fn a_topic_named_again_and_again_does_not_multiply_its_metadata() {
    let mut target = Target::start(&[]);
    target.bystander.create_topic("wide", 200, &[]);
    target.assert_survives(9, &requests::metadata(&["wide"; TIMES]));
}

#[test]
fn a_topic_named_again_and_again_does_not_multiply_its_configs() {
    let mut target = Target::start(&[]);
    let resource = DescribeConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text("bystander"))
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource; TIMES])
        .with_include_synonyms(true)
        .with_include_documentation(true);
    target.assert_survives(4, &request);
}

#[test]
fn a_group_named_again_and_again_does_not_multiply_its_members() {
    let mut target = Target::start(&[]);
    target.start_coordinator();
    let protocol = JoinGroupRequestProtocol::default()
        .with_name(text("range"))
        .with_metadata(vec![0; 30_000].into());
    let join = JoinGroupRequest::default()
        .with_group_id(text("group"))
        .with_session_timeout_ms(600_000)
        .with_rebalance_timeout_ms(600_000)
        .with_protocol_type(text("other"))
        .with_protocols(vec![protocol]);
    let joined = wait_for_some(|| {
        Some(target.bystander.call(3, &join)).filter(|joined| joined.error_code == 0)
    });
    let sync = SyncGroupRequest::default()
        .with_group_id(text("group"))
        .with_member_id(joined.member_id)
        .with_generation_id(joined.generation_id);
    assert_eq!(target.bystander.call(3, &sync).error_code, 0);
    let describe = DescribeGroupsRequest::default().with_groups(vec![text("group"); TIMES]);
    target.assert_survives(5, &describe);
}

#[test]
fn an_offset_asked_for_again_and_again_does_not_multiply_its_metadata() {
    let mut target = Target::start(&[]);
    target.start_coordinator();
    target.bystander.create_topic("wide", 8, &[]);
    let partition = |index| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_metadata(Some(text(&"m".repeat(4000))))
    };
    let topic = OffsetCommitRequestTopic::default()
        .with_name(text("wide"))
        .with_partitions((0..8).map(partition).collect());
    let commit =
        OffsetCommitRequest::default().with_group_id(text("group")).with_topics(vec![topic]);
    wait_for(|| target.bystander.call(8, &commit).topics[0].partitions[0].error_code == 0);

    let group = OffsetFetchRequestGroup::default().with_group_id(text("group")).with_topics(None);
    target.assert_survives(8, &OffsetFetchRequest::default().with_groups(vec![group; TIMES]));
    let topic = OffsetFetchRequestTopic::default()
        .with_name(text("wide"))
        .with_partition_indexes(vec![0; 10 * TIMES]);
    let fetch = OffsetFetchRequest::default().with_group_id(text("group"));
    target.assert_survives(7, &fetch.with_topics(Some(vec![topic])));
}
