//! The classic group protocol: each request in each state of the group.

use bytes::Bytes;
use kafka_protocol::messages::ApiKey::{
    self, DeleteGroups, DescribeGroups, Heartbeat, JoinGroup, LeaveGroup, ListGroups, OffsetCommit,
    SyncGroup,
};
use kafka_protocol::messages::{JoinGroupRequest, ListGroupsRequest, ListGroupsResponse};
use millrace_harness::{Topic, text, wait_for_some};

use crate::differential::build::{changed, commit, delete_groups, describe_groups, texts};
use crate::differential::member::{Member, await_group, describe};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

const MEMBERSHIP: &[ApiKey] =
    &[JoinGroup, SyncGroup, Heartbeat, LeaveGroup, DescribeGroups, OffsetCommit];

pub const CASES: &[Case] = &[
    Case::written("group states", MEMBERSHIP, states),
    Case::written("group refusals", MEMBERSHIP, refusals),
    Case::written("group rejoins", MEMBERSHIP, rejoins),
    Case::written("group timeouts", &[], timeouts),
    Case::written("group admin", &[ListGroups, DescribeGroups, DeleteGroups], admin),
];

/// Tries what must be answered at once in every state, as `member` and as those who pass for it.
pub fn poke(p: &mut Probe, state: &str, member: &Member, topic: &Topic) {
    describe(p, state, &member.group);
    let (stale, stranger) =
        (member.in_generation(member.generation + 1), member.with_id("stranger"));
    for (who, member) in [("member", member), ("wrong generation", &stale), ("stranger", &stranger)]
    {
        p.ask(&format!("{state}: heartbeat, {who}"), &member.heartbeat());
        p.ask(&format!("{state}: commit, {who}"), &member.commit(&[(topic, 0, 1)]));
    }
    p.ask(&format!("{state}: sync, wrong generation"), &stale.sync(&[]));
    p.ask(&format!("{state}: sync, stranger"), &stranger.sync(&[]));
    p.ask(&format!("{state}: join, stranger"), &stranger.join());
    p.ask(&format!("{state}: leave, stranger"), &stranger.leave(p));
}

fn states(p: &mut Probe) {
    let (topic, group) = (p.topic("t", 1, &[]), p.name("g"));
    let (mut leader, mut follower) = (Member::of(&group), Member::of(&group));
    poke(p, "unknown", &leader.with_id("nobody").in_generation(1), &topic);

    leader.join_now(p, "first join");
    poke(p, "completing", &leader, &topic);
    p.ask("completing: commit from outside", &commit(&group, &[(&topic, 0, 2)]));
    p.ask("sync", &leader.sync(&[&leader, &leader.with_id("stranger")]));
    poke(p, "stable", &leader, &topic);
    p.ask("stable: commit from outside", &commit(&group, &[(&topic, 0, 2)]));
    p.ask("stable: sync again", &leader.sync(&[]));

    let pending = follower.start_join(p, "second join");
    await_group(p, &group, "PreparingRebalance", 2);
    poke(p, "preparing", &leader, &topic);
    p.ask("preparing: sync", &leader.sync(&[]));
    leader.join_now(p, "rejoin");
    follower.finish_join(p, "second join", pending);

    let pending = p.start(&follower.sync(&[]));
    p.ask("the leader assigns itself nothing", &leader.sync(&[&follower]));
    p.finish("the follower syncs", pending);
    describe(p, "two members", &group);

    p.ask("the leader leaves", &leader.leave(p));
    p.ask("the leader leaves again", &leader.leave(p));
    p.ask("the follower hears of it", &follower.heartbeat());
    follower.join_now(p, "the follower takes over");
    p.ask("the last one leaves", &follower.leave(p));
    poke(p, "empty", &follower, &topic);
    Member { protocol_type: "other", ..Member::of(&group) }
        .join_now(p, "another kind of member moves in");
}

fn refusals(p: &mut Probe) {
    let group = p.name("g");
    let new = || Member::of(&group);
    let nameless = Member::of("").with_id("nobody");
    p.ask("no group name: join", &Member::of("").join());
    p.ask("no group name: sync", &nameless.sync(&[]));
    p.ask("no group name: heartbeat", &nameless.heartbeat());
    p.ask("no group name: leave", &nameless.leave(p));
    p.ask("session too short", &Member { session_ms: 99, ..new() }.join());
    p.ask("session too long", &Member { session_ms: 1_800_001, ..new() }.join());
    p.ask("no protocol type", &Member { protocol_type: "", ..new() }.join());
    p.ask("no protocols", &Member { protocols: Vec::new(), ..new() }.join());

    let mut leader = new();
    leader.join_now(p, "join");
    p.ask("another protocol type", &Member { protocol_type: "other", ..new() }.join());
    p.ask("no protocol in common", &Member { protocols: vec!["third"], ..new() }.join());
    p.ask(
        "rejoin with no protocol in common",
        &Member { protocols: vec!["third"], ..leader.clone() }.join(),
    );
    p.ask(
        "sync with another protocol type",
        &leader.sync(&[]).with_protocol_type(Some(text("other"))),
    );
    p.ask("sync with another protocol", &leader.sync(&[]).with_protocol_name(Some(text("second"))));
    p.ask("sync with no protocol", &leader.sync(&[]).with_protocol_name(None));
    p.ask("heartbeat with no id", &leader.with_id("").heartbeat());
    p.ask("leave with no id", &leader.with_id("").leave(p));
    p.ask("leave with no members", &leader.with_id("").leave(p).with_members(Vec::new()));

    if p.version::<JoinGroupRequest>() >= 4 {
        let invited =
            Member { id: p.ask("ask for an id", &new().join()).member_id, ..leader.clone() };
        p.ask("heartbeat before joining", &invited.heartbeat());
        p.ask("leave before joining", &invited.leave(p));
        p.ask("join after that", &invited.join());
    }
    p.ask(
        "leave twice in one request",
        &changed(leader.leave(p), |it| it.members.extend(it.members.clone())),
    );
}

fn rejoins(p: &mut Probe) {
    let group = p.name("g");
    let mut leader = Member::of(&group).found(p);
    let mut follower = Member { protocols: vec!["second"], ..Member::of(&group) };
    leader.admit(p, &mut follower);
    leader.join_now(p, "completing: the leader repeats its join");
    follower.join_now(p, "completing: the follower repeats its join");
    p.ask("sync", &leader.sync(&[&leader, &follower]).with_protocol_name(Some(text("second"))));
    follower.join_now(p, "stable: the follower repeats its join");

    follower.metadata = Bytes::from_static(b"changed");
    let pending = follower.start_join(p, "new metadata");
    await_group(p, &group, "PreparingRebalance", 2);
    leader.join_now(p, "the leader follows suit");
    follower.finish_join(p, "new metadata", pending);

    let waiting = p.start(&follower.sync(&[]));
    leader.metadata = Bytes::from_static(b"changed too");
    let pending = leader.start_join(p, "the leader rejoins instead of syncing");
    p.finish("the follower's sync is cut short", waiting);
    p.ask("the follower leaves instead of rejoining", &follower.leave(p));
    leader.finish_join(p, "the join completes without it", pending);
    p.ask("sync alone", &leader.sync(&[&leader]));
    leader.join_now(p, "stable: the leader repeats its join");
}

/// Before version 4 a join needs no id first, which a short session could outlive.
fn join_in_one_step(p: &mut Probe, member: &mut Member) {
    let answer = p.client.call(3, &member.join());
    p.note("join", &answer);
    (member.id, member.generation) = (answer.member_id, answer.generation_id);
}

fn timeouts(p: &mut Probe) {
    let mut silent = Member { session_ms: 100, ..Member::of(&p.name("silent")) };
    join_in_one_step(p, &mut silent);
    await_group(p, &silent.group, "Empty", 0);
    p.ask("a silent member is expired", &silent.heartbeat());

    let mut idle = Member { rebalance_ms: 100, ..Member::of(&p.name("idle")) };
    join_in_one_step(p, &mut idle);
    let refusal =
        wait_for_some(|| Some(p.call(&idle.heartbeat())).filter(|answer| answer.error_code != 0));
    p.note("a member that heartbeats but never syncs is expired", &refusal);

    let mut leader = Member::of(&p.name("g")).found(p);
    let waiting = Member { session_ms: 100, ..Member::of(&leader.group) };
    let mut connection = p.connect();
    connection.send(3, &waiting.join());
    await_group(p, &leader.group, "PreparingRebalance", 2);
    // Another group's member, with a longer session, is the clock.
    let mut clock = Member { session_ms: 400, ..Member::of(&p.name("clock")) };
    join_in_one_step(p, &mut clock);
    await_group(p, &clock.group, "Empty", 0);
    leader.join_now(p, "a member that waits in its join is not expired");
    p.note("and gets its answer", &connection.receive::<JoinGroupRequest>(3));
}

fn admin(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let [stable, empty, simple, unknown] =
        ["stable", "empty", "simple", "unknown"].map(|name| p.name(name));
    Member::of(&stable).found(p);
    let gone = Member::of(&empty).found(p);
    p.call(&gone.leave(p));
    p.call(&commit(&simple, &[(&topic, 0, 1)]));

    let own = |p: &Probe, response: &mut ListGroupsResponse| {
        response.groups.retain(|group| p.owns(&group.group_id))
    };
    let list = ListGroupsRequest::default;
    p.ask_with("list", &list(), own);
    for states in [&["Stable"][..], &["empty", "Dead"], &[" STABLE "], &["nonsense"]] {
        p.ask_with(&format!("list {states:?}"), &list().with_states_filter(texts(states)), own);
    }
    for kind in ["classic", "Classic", "consumer", "nonsense"] {
        p.ask_with(&format!("list of type {kind}"), &list().with_types_filter(texts(&[kind])), own);
    }

    p.ask("describe", &describe_groups(&[&stable, &empty, &simple, &unknown]));
    p.ask("describe twice", &describe_groups(&[&empty, &empty]));
    p.ask("describe none", &describe_groups(&[]));
    p.ask(
        "describe with operations",
        &describe_groups(&[&empty, &unknown]).with_include_authorized_operations(true),
    );
    p.ask("delete", &delete_groups(&[&stable, &empty, &unknown]));
    p.ask("delete twice", &delete_groups(&[&simple, &simple]));
    p.ask("delete none", &delete_groups(&[]));
    p.ask_with("list what is left", &list(), own);
    describe(p, "deleted", &empty);
    Member::of(&empty).join_now(p, "a deleted group starts anew");
}
