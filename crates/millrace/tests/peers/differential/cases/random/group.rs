//! Members that come, go, sync and commit, among commits and deletions from outside.

use rand::seq::IndexedRandom;

use super::{Dice, PARTITIONS};
use crate::differential::build;
use crate::differential::cases::{groups, offsets};
use crate::differential::member::{Member, await_group, describe};
use crate::differential::probe::Probe;

/// A group of at most two, so that Kafka's choice of a new leader is not left to hash order.
pub fn script(p: &mut Probe) {
    let (mut dice, topic, group) = (Dice::new(p), p.topic("t", PARTITIONS, &[]), p.name("g"));
    let mut members: Vec<Member> = Vec::new();
    let mut former = Member::of(&group).with_id("nobody");
    for step in 0..120 {
        let place = [(&topic, dice.partition(), step)];
        let someone = members.choose(&mut dice.0).unwrap_or(&former).clone();
        match (dice.below(12), &mut members[..]) {
            (0 | 1, []) => {
                let mut founder = Member::of(&group);
                founder.join_now(p, &format!("{step} found"));
                members.push(founder);
            }
            (0 | 1, [leader]) => {
                let mut newcomer =
                    Member { metadata: step.to_string().into(), ..Member::of(&group) };
                leader.admit(p, &mut newcomer);
                members.push(newcomer);
            }
            (0, [leader, follower]) => {
                follower.metadata = step.to_string().into();
                let pending = follower.start_join(p, &format!("{step} rejoin"));
                await_group(p, &group, "PreparingRebalance", 2);
                groups::poke(p, &format!("{step} preparing"), leader, &topic);
                leader.join_now(p, &format!("{step} the leader follows"));
                follower.finish_join(p, &format!("{step} rejoin"), pending);
            }
            (2, [_, ..]) => {
                former = members.remove(dice.below(members.len() as i32) as usize);
                p.ask(&format!("{step} leave"), &former.leave(p));
            }
            (3, [only]) => drop(only.join_now(p, &format!("{step} rejoin alone"))),
            (4 | 5, [leader, others @ ..]) => {
                p.ask(
                    &format!("{step} sync"),
                    &leader.sync(&[leader, others.first().unwrap_or(&former)]),
                );
                others
                    .iter()
                    .for_each(|other| drop(p.ask(&format!("{step} sync too"), &other.sync(&[]))));
            }
            (6, _) => groups::poke(p, &step.to_string(), &someone, &topic),
            (7, _) => drop(p.ask(&format!("{step} commit"), &someone.commit(&place))),
            (8, _) => {
                drop(p.ask(&format!("{step} commit from outside"), &build::commit(&group, &place)))
            }
            (9, _) => drop(
                p.ask(&format!("{step} delete an offset"), &build::delete_offsets(&group, &place)),
            ),
            (10, _) => {
                drop(p.ask(&format!("{step} delete the group"), &build::delete_groups(&[&group])))
            }
            _ => {
                describe(p, &step.to_string(), &group);
                offsets::read(
                    p,
                    &format!("{step} committed"),
                    &group,
                    Some(&[0, 1, 2].map(|index| (&topic, index, 0))),
                );
            }
        }
    }
}
