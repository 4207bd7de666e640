//! What groups keep over a stop, a kill and the deletion of a topic.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::thread;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use millrace_harness::{text, wait_for};

use super::requests::*;

#[test]
fn a_stable_group_carries_on_after_a_stop_and_after_a_kill() {
    let (mut node, _) = start(&[]);
    let mut member = Member::alone(&node, "g");
    for (offset, kill) in [(1, false), (2, true)] {
        assert_eq!(member.commit(offset), 0);
        let before = describe(&mut member.client, 6, "g");
        if kill {
            node.kill()
        } else {
            assert!(node.stop().success())
        }
        node.restart();
        member.client = node.client();
        wait_for(|| {
            describe(&mut member.client, 6, "g").error_code
                != ResponseError::CoordinatorLoadInProgress.code()
        });
        assert_eq!(describe(&mut member.client, 6, "g"), before);
        assert_eq!((member.heartbeat(), committed(&mut member.client, "g")), (0, offset));
    }
}

#[test]
fn a_node_stops_while_a_join_waits() {
    let (mut node, _) = start(&[]);
    let mut first = Member::alone(&node, "g");
    let mut second = Member::new(&node, "g");
    second.start_join();
    wait_for(|| first.heartbeat() == ResponseError::RebalanceInProgress.code());
    assert!(node.stop().success());
}

#[test]
fn no_acknowledged_commit_is_lost_to_a_kill_under_load() {
    let (mut node, _) = start(&[("offsets.topic.num.partitions", "2")]);
    let acknowledged: [AtomicI64; 8] = Default::default();
    thread::scope(|scope| {
        for (group, acknowledged) in acknowledged.iter().enumerate() {
            let mut client = node.client();
            scope.spawn(move || {
                for offset in 1.. {
                    let Ok(response) =
                        client.try_call(9, &commit_request(&group.to_string(), offset))
                    else {
                        break;
                    };
                    if response.topics[0].partitions[0].error_code == 0 {
                        acknowledged.store(offset, SeqCst);
                    }
                }
            });
        }
        wait_for(|| acknowledged.iter().all(|offset| offset.load(SeqCst) >= 50));
        node.kill();
    });
    node.restart();
    for (group, acknowledged) in acknowledged.iter().enumerate() {
        assert!(committed(&mut node.client(), &group.to_string()) >= acknowledged.load(SeqCst));
    }
}

#[test]
fn a_recreated_topic_starts_without_offsets_also_after_a_kill() {
    let (mut node, _) = start(&[]);
    let mut client = node.client();
    commit(&mut client, "g", 7);
    let deleted =
        client.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![text(TOPIC)]));
    assert_eq!(deleted.responses[0].error_code, 0);
    create_topic(&mut client);
    assert_eq!(committed(&mut client, "g"), -1);
    node.kill();
    node.restart();
    let mut client = node.client();
    assert_eq!(committed(&mut client, "g"), -1);
    assert!(client.call(7, &fetch_request("g", &[]).with_topics(None)).topics.is_empty());
}

#[test]
fn a_group_whose_only_topic_was_deleted_goes_too() {
    let (node, _) = start(&[("offsets.retention.check.interval.ms", "20")]);
    let mut client = node.client();
    commit(&mut client, "g", 7);
    client.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![text(TOPIC)]));
    wait_for(|| list(&mut client).is_empty());
}

#[test]
fn deleted_groups_stay_deleted_after_a_kill() {
    let (mut node, _) = start(&[]);
    let mut client = node.client();
    ["a", "b", "kept"].iter().for_each(|group| commit(&mut client, group, 1));
    let deleted = client
        .call(2, &DeleteGroupsRequest::default().with_groups_names(vec![text("a"), text("b")]));
    assert!(deleted.results.iter().all(|result| result.error_code == 0));
    node.kill();
    node.restart();
    assert_eq!(list(&mut node.client()), ["kept"]);
}

#[test]
fn an_assignment_far_over_the_message_size_limit_survives_a_kill() {
    let (mut node, _) = start(&[]);
    let joined = node.client().call(3, &join_request("g"));
    let (mut request, assignment) = (sync_request("g", &joined), vec![7; 12 << 20]);
    request.assignments[0].assignment = assignment.clone().into();
    assert_eq!(node.client().call(5, &request).error_code, 0);
    node.kill();
    node.restart();
    request.assignments.clear();
    wait_for(|| node.client().call(5, &request).assignment == assignment);
}
