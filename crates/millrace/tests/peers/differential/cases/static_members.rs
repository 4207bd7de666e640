//! Members with an instance id, which keep their place across restarts and fence their past selves.

use kafka_protocol::messages::ApiKey::{
    self, DescribeGroups, Heartbeat, JoinGroup, LeaveGroup, SyncGroup,
};
use kafka_protocol::messages::JoinGroupRequest;
use millrace_harness::Topic;

use crate::differential::member::{Member, await_group, describe};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

/// Played in step, these all reach their first version with instance ids no later than JoinGroup.
const APIS: &[ApiKey] = &[JoinGroup, SyncGroup, Heartbeat, LeaveGroup, DescribeGroups];

pub const CASES: &[Case] = &[Case::written("static members", APIS, script)];

fn try_as(p: &mut Probe, who: &str, member: &Member, topic: &Topic) {
    p.ask(&format!("{who}: heartbeat"), &member.heartbeat());
    p.ask(&format!("{who}: sync"), &member.sync(&[]));
    p.ask(&format!("{who}: commit"), &member.commit(&[(topic, 0, 1)]));
    p.ask(&format!("{who}: join"), &member.join());
    p.ask(&format!("{who}: leave"), &member.leave(p));
}

/// Comes back without an id, and returns the member's past self.
fn restart(member: &mut Member) -> Member {
    std::mem::replace(member, member.with_id(""))
}

fn script(p: &mut Probe) {
    if p.version::<JoinGroupRequest>() < 5 {
        return;
    }
    let (topic, group) = (p.topic("t", 1, &[]), p.name("g"));
    let mut leader = Member::of(&group).with_instance("a").found(p);
    let mut follower = Member::of(&group).with_instance("b");
    leader.admit(p, &mut follower);
    p.ask("sync", &leader.sync(&[&leader, &follower]));

    let past = restart(&mut follower);
    follower.join_now(p, "the follower restarts");
    p.ask("and keeps its assignment", &follower.sync(&[]));
    p.ask("with no rebalance", &leader.heartbeat());
    try_as(p, "its past self", &past, &topic);
    try_as(p, "an unknown instance", &follower.clone().with_instance("c"), &topic);
    try_as(p, "another's instance", &follower.clone().with_instance("a"), &topic);
    p.ask(
        "heartbeat without the instance id",
        &Member { instance: None, ..follower.clone() }.heartbeat(),
    );

    restart(&mut leader);
    leader.join_now(p, "the leader restarts");
    p.ask("and cannot reassign", &leader.sync(&[&follower, &leader]));
    describe(p, "both restarted", &group);

    restart(&mut follower);
    follower.protocols = vec!["second"];
    let first_try = follower.start_join(p, "a restart that changes the protocol");
    await_group(p, &group, "PreparingRebalance", 2);
    let second_try = follower.start_join(p, "a restart during the rebalance");
    p.finish("the join that it replaces", first_try);
    leader.join_now(p, "the leader rejoins");
    follower.finish_join(p, "a restart during the rebalance", second_try);

    restart(&mut follower);
    let pending = follower.start_join(p, "a restart before the assignment");
    await_group(p, &group, "PreparingRebalance", 2);
    p.ask("remove the leader by its instance id", &leader.with_id("").leave(p));
    follower.finish_join(p, "a restart before the assignment", pending);
    p.ask("remove it again", &leader.with_id("").leave(p));
    p.ask("leave without the instance id", &Member { instance: None, ..follower }.leave(p));
    describe(p, "all gone", &group);
}
