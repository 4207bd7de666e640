//! A group's coordinator moves with its partition.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;
use millrace_harness::{BRISK, Cluster, text, wait_for_some};

use super::BINARY;
use crate::groups::requests::{Member, TOPIC, fetch_request, join_request, sync_request};

pub const GROUP: &str = "g";

/// Repeats `ask` on the group's coordinator until it answers with something other than "ask again,
/// perhaps elsewhere". Returns that node, and the answer's error code.
#[track_caller]
pub fn on_coordinator(cluster: &Cluster, mut ask: impl FnMut(i32) -> i16) -> (i32, i16) {
    use ResponseError::*;
    let find = FindCoordinatorRequest::default().with_key(text(GROUP));
    wait_for_some(|| {
        let found = cluster.client().call(3, &find);
        let id = (found.error_code == 0).then_some(found.node_id.0)?;
        let code = cluster[id].should_answer().then(|| ask(id))?;
        let passing = [NotCoordinator, CoordinatorNotAvailable, CoordinatorLoadInProgress];
        passing.iter().all(|error| error.code() != code).then_some((id, code))
    })
}

/// The only member of a stable group.
#[track_caller]
pub fn join(cluster: &Cluster) -> Member {
    let mut member =
        Member { client: cluster.client(), request: join_request(GROUP), generation: -1 };
    let (_, code) = on_coordinator(cluster, |id| {
        member.client = cluster[id].client();
        let joined = member.client.call(9, &member.request);
        if !joined.member_id.is_empty() {
            member.request.member_id = joined.member_id.clone();
        }
        member.generation = joined.generation_id;
        match ResponseError::try_from_code(joined.error_code) {
            None => member.client.call(5, &sync_request(GROUP, &joined)).error_code,
            Some(ResponseError::UnknownMemberId) => {
                member.request.member_id = text("");
                ResponseError::NotCoordinator.code()
            }
            Some(ResponseError::MemberIdRequired) => ResponseError::NotCoordinator.code(),
            Some(error) => error.code(),
        }
    });
    assert_eq!(code, 0);
    member
}

/// Commits in the member's first generation, and returns the node that took the commit.
#[track_caller]
pub fn commit(cluster: &Cluster, member: &mut Member, offset: i64) -> i32 {
    let (id, code) = on_coordinator(cluster, |id| {
        member.client = cluster[id].client();
        match member.heartbeat() {
            0 => member.commit(offset),
            code => code,
        }
    });
    assert_eq!(ResponseError::try_from_code(code), None, "the member keeps its place");
    id
}

#[track_caller]
pub fn committed(cluster: &Cluster) -> i64 {
    let mut offset = -1;
    let (_, code) = on_coordinator(cluster, |id| {
        let answer = cluster[id].client().call(7, &fetch_request(GROUP, &[0]));
        offset = answer.topics.first().map_or(-1, |topic| topic.partitions[0].committed_offset);
        answer.error_code
    });
    assert_eq!(code, 0);
    offset
}

#[test]
fn a_coordinator_moves_without_a_rebalance_or_a_lost_offset() {
    let mut cluster = Cluster::start(BINARY, 3, BRISK);
    cluster.create_topic(TOPIC, 1, &[]);
    let mut member = join(&cluster);
    for (offset, fault) in (10..).step_by(10).zip(["kill", "freeze", "stop"]) {
        cluster.wait_until_balanced("__consumer_offsets");
        let id = commit(&cluster, &mut member, offset);
        match fault {
            "kill" => cluster[id].kill(),
            "freeze" => cluster[id].freeze(),
            _ => assert!(cluster[id].stop().success()),
        }
        assert_eq!(committed(&cluster), offset, "after a {fault}");
        assert_ne!(commit(&cluster, &mut member, offset + 1), id);

        match fault {
            "freeze" => cluster[id].thaw(),
            _ => cluster[id].restart(),
        }
        cluster.wait_until_balanced("__consumer_offsets");
        assert_eq!(committed(&cluster), offset + 1, "back after a {fault}");
    }
}
