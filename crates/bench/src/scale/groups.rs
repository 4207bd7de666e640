//! Many groups of one member each: half of the classic protocol, and half of the consumer protocol.

use anyhow::{Result, ensure};
use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, StrBytes};
use millrace_harness::{Client, Node, text};

use super::steps::Run;
use crate::many::{self, PER_REQUEST, accepted, pipelined};

const TOPIC: &str = "shared";
const PARTITIONS: usize = 10;
const CONNECTIONS: usize = 100;
const ROUNDS: i64 = 5;

struct Member {
    group: String,
    id: StrBytes,
    epoch: i32,
}

struct Members {
    classic: Vec<Member>,
    consumer: Vec<Member>,
}

pub(super) fn measure(run: &mut Run, count: usize) -> Result<()> {
    let names: Vec<_> = (0..count).map(|number| format!("group-{number}")).collect();
    let serves = |node: &Node| {
        let mut client = node.client();
        // So many names fall on every partition of the offsets topic.
        names.iter().take(PER_REQUEST).try_for_each(|it| many::await_coordinator(&mut client, it))
    };
    run.node.client().create_topic(TOPIC, PARTITIONS as i32, &[]);
    serves(&run.node)?;
    let members = run.step("join", |node| {
        let (clients, (classic, consumer)) = (&mut connect(node), names.split_at(count / 2));
        Ok(Members { classic: join_classic(clients, classic)?, consumer: join(clients, consumer)? })
    })?;
    run.step("5 heartbeats of each", |node| {
        let mut clients = connect(node);
        (0..ROUNDS).try_for_each(|_| members.heartbeat(&mut clients))
    })?;
    run.step("5 commits of each", |node| {
        let mut clients = connect(node);
        (1..=ROUNDS).try_for_each(|round| members.commit(&mut clients, round))
    })?;
    run.step("list", |node| check_count(node, count))?;
    run.rest()?;
    run.restart(serves)?;
    members.commit(&mut connect(&run.node), ROUNDS + 1)?;
    run.crash(serves)?;
    run.step("a heartbeat and the cursors of each", |node| {
        let mut clients = connect(node);
        members.heartbeat(&mut clients)?;
        let answers = pipelined(&mut clients, 7, names.iter().map(|it| many::ask_cursors(it)))?;
        answers.iter().enumerate().try_for_each(|(number, answer)| {
            let cursors = many::cursors(answer)?;
            ensure!(cursors == [cursor(number, ROUNDS + 1); PARTITIONS], "cursors of {cursors:?}");
            Ok(())
        })
    })?;
    run.step("leave and delete", |node| {
        members.leave(&mut connect(node))?;
        let mut client = node.client();
        for names in names.chunks(PER_REQUEST) {
            let names = names.iter().map(|name| text(name)).collect();
            let answer =
                client.try_call(2, &DeleteGroupsRequest::default().with_groups_names(names))?;
            answer.results.iter().try_for_each(|deleted| accepted(deleted.error_code))?;
        }
        check_count(node, 0)
    })
}

fn connect(node: &Node) -> Vec<Client> {
    (0..CONNECTIONS).map(|_| node.client()).collect()
}

fn cursor(group: usize, round: i64) -> i64 {
    group as i64 * 100 + round
}

fn check_count(node: &Node, count: usize) -> Result<()> {
    let listed = node.client().try_call(5, &ListGroupsRequest::default())?.groups.len();
    ensure!(listed == count, "{listed} groups are listed");
    Ok(())
}

fn join(clients: &mut [Client], groups: &[String]) -> Result<Vec<Member>> {
    let answers = pipelined(clients, 1, groups.iter().map(|group| many::join(group, TOPIC)))?;
    let member = |(group, answer): (&String, ConsumerGroupHeartbeatResponse)| {
        ensure!(many::assigned(&answer)? == PARTITIONS, "a member lacks partitions");
        let id = answer.member_id.unwrap_or_default();
        Ok(Member { group: group.clone(), id, epoch: answer.member_epoch })
    };
    groups.iter().zip(answers).map(member).collect()
}

fn join_classic(clients: &mut [Client], groups: &[String]) -> Result<Vec<Member>> {
    let mut wish = BytesMut::new();
    wish.put_i16(0);
    ConsumerProtocolSubscription::default().with_topics(vec![text(TOPIC)]).encode(&mut wish, 0)?;
    let offer = JoinGroupRequestProtocol::default().with_name(text("range"));
    let join = JoinGroupRequest::default()
        .with_session_timeout_ms(45_000)
        .with_rebalance_timeout_ms(300_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![offer.with_metadata(wish.freeze())]);
    let joins = groups.iter().map(|group| join.clone().with_group_id(text(group)));
    let member = |(group, answer): (&String, JoinGroupResponse)| {
        accepted(answer.error_code)?;
        Ok(Member { group: group.clone(), id: answer.member_id, epoch: answer.generation_id })
    };
    let members: Vec<_> =
        groups.iter().zip(pipelined(clients, 3, joins)?).map(member).collect::<Result<_>>()?;
    let plans = members.iter().map(|member| {
        let grant = SyncGroupRequestAssignment::default().with_member_id(member.id.clone());
        SyncGroupRequest::default()
            .with_group_id(text(&member.group))
            .with_member_id(member.id.clone())
            .with_generation_id(member.epoch)
            .with_assignments(vec![grant.with_assignment(member.group.clone().into())])
    });
    for (member, answer) in members.iter().zip(pipelined(clients, 3, plans)?) {
        accepted(answer.error_code)?;
        ensure!(answer.assignment == member.group, "another group's assignment");
    }
    Ok(members)
}

impl Members {
    fn heartbeat(&self, clients: &mut [Client]) -> Result<()> {
        let classic = self.classic.iter().map(|member| {
            HeartbeatRequest::default()
                .with_group_id(text(&member.group))
                .with_member_id(member.id.clone())
                .with_generation_id(member.epoch)
        });
        pipelined(clients, 4, classic)?.iter().try_for_each(|it| accepted(it.error_code))?;
        let consumer = self.consumer.iter().map(|it| many::heartbeat(&it.group, it.epoch));
        pipelined(clients, 1, consumer)?.iter().try_for_each(|it| accepted(it.error_code))
    }

    fn commit(&self, clients: &mut [Client], round: i64) -> Result<()> {
        let commits =
            self.classic.iter().chain(&self.consumer).enumerate().map(|(number, member)| {
                many::commit(&member.group, TOPIC, PARTITIONS, cursor(number, round))
                    .with_member_id(member.id.clone())
                    .with_generation_id_or_member_epoch(member.epoch)
            });
        pipelined(clients, 9, commits)?.iter().try_for_each(many::committed)
    }

    fn leave(&self, clients: &mut [Client]) -> Result<()> {
        let classic = self.classic.iter().map(|member| {
            let leave = LeaveGroupRequest::default().with_group_id(text(&member.group));
            leave.with_member_id(member.id.clone())
        });
        pipelined(clients, 2, classic)?.iter().try_for_each(|it| accepted(it.error_code))?;
        let consumer = self.consumer.iter().map(|member| many::heartbeat(&member.group, -1));
        pipelined(clients, 1, consumer)?.iter().try_for_each(|it| accepted(it.error_code))
    }
}
