//! Groups and their offsets on a real node.

mod consumers;
mod durability;
pub mod http;
pub mod requests;
mod versions;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use millrace_harness::{text, wait_for};

use self::requests::*;

#[test]
fn the_offsets_topic_is_created_on_first_use_with_its_own_settings() {
    let (node, _) = start(&[("offsets.topic.num.partitions", "3")]);
    let mut client = node.client();
    let topics = |client: &mut millrace_harness::Client| {
        client.call(12, &MetadataRequest::default().with_topics(None)).topics
    };
    assert!(list(&mut client).is_empty());
    assert_eq!(topics(&mut client).len(), 1);

    assert_eq!(
        client.call(3, &FindCoordinatorRequest::default().with_key(text("g"))).error_code,
        0
    );
    let topic = topics(&mut client).into_iter().find(|topic| topic.is_internal).unwrap();
    assert_eq!((topic.partitions.len(), topic.partitions[0].replica_nodes.len()), (3, 1));
    let resource = describe_configs_request::DescribeConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text("__consumer_offsets"))
        .with_configuration_keys(Some(vec![text("cleanup.policy")]));
    let described =
        client.call(4, &DescribeConfigsRequest::default().with_resources(vec![resource]));
    assert_eq!(described.results[0].configs[0].value.as_deref(), Some("compact"));
}

#[test]
fn there_is_no_share_coordinator_to_find() {
    let (node, _) = start(&[]);
    let request =
        FindCoordinatorRequest::default().with_key_type(2).with_coordinator_keys(vec![text("t")]);
    let found = node.client().call(6, &request).coordinators.remove(0);
    assert!(!ResponseError::try_from_code(found.error_code).unwrap().is_retriable());
    assert!(found.error_message.unwrap().contains("their group coordinator"));
}

#[test]
fn a_second_member_waits_for_the_first_to_join_again() {
    let (node, _) = start(&[]);
    let mut first = Member::alone(&node, "g");
    let mut second = Member::new(&node, "g");
    second.start_join();
    wait_for(|| first.heartbeat() == ResponseError::RebalanceInProgress.code());
    first.start_join();
    let (led, followed) = (first.finish_join(), second.finish_join());
    assert_eq!((led.members.len(), followed.members.len(), followed.generation_id), (2, 0, 2));
    first.sync(&led);
    second.sync(&followed);
    assert_eq!((first.heartbeat(), second.commit(3)), (0, 0));
}

#[test]
fn a_silent_member_times_out_with_no_request_to_prompt_it() {
    let (node, _) = start(&[("group.min.session.timeout.ms", "1")]);
    let mut waiting = Member::alone(&node, "g");
    let mut silent = Member::new(&node, "g");
    silent.request.session_timeout_ms = 200;
    silent.start_join();
    wait_for(|| waiting.heartbeat() == ResponseError::RebalanceInProgress.code());
    waiting.start_join();
    assert_eq!(waiting.finish_join().members.len(), 2);
    // A join with new metadata waits for the other member, and so for its timeout.
    waiting.request.protocols[0].metadata = "changed".into();
    waiting.start_join();
    assert_eq!(waiting.finish_join().members.len(), 1);
}

#[test]
fn offsets_and_then_their_group_expire() {
    let (node, _) = start(&[("offsets.retention.check.interval.ms", "20")]);
    let mut client = node.client();
    commit(&mut client, "kept", 1);
    let brief = commit_request("brief", 1).with_retention_time_ms(50);
    assert_eq!(client.call(4, &brief).topics[0].partitions[0].error_code, 0);
    wait_for(|| list(&mut client) == ["kept"]);
    assert_eq!(committed(&mut client, "brief"), -1);
}

#[test]
fn only_the_unknown_partitions_of_a_commit_fail() {
    let (node, _) = start(&[]);
    let mut request = commit_request("g", 5);
    let (topic, partition) = (request.topics[0].clone(), request.topics[0].partitions[0].clone());
    request.topics[0].partitions.insert(0, partition.with_partition_index(2));
    request.topics.insert(0, topic.with_name(text("missing")));
    let response = node.client().call(9, &request);
    let codes: Vec<_> = response
        .topics
        .iter()
        .flat_map(|topic| &topic.partitions)
        .map(|it| it.error_code)
        .collect();
    assert_eq!((codes, committed(&mut node.client(), "g")), (vec![3, 3, 0], 5));
}

#[test]
fn an_answer_too_large_is_refused_and_version_1_says_so_on_each_partition() {
    let (node, _) = start(&[]);
    let mut client = node.client();
    let mut request = commit_request("g", 5);
    request.topics[0].partitions[0].committed_metadata = Some(text(&"x".repeat(4096)));
    assert_eq!(client.call(9, &request).topics[0].partitions[0].error_code, 0);

    let (greedy, refusal) =
        (fetch_request("g", &[0; 20_000]), ResponseError::InvalidRequest.code());
    assert_eq!(client.call(2, &greedy).error_code, refusal);
    let partitions = client.call(1, &greedy).topics.remove(0).partitions;
    assert_eq!(
        partitions
            .iter()
            .filter(|it| (it.error_code, it.committed_offset) == (refusal, -1))
            .count(),
        20_000
    );
}
