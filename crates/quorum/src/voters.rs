//! Who votes. The leader keeps one, three or five voters, as far as there are nodes that may vote.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use millrace_metadata::{Departure, Image};
use openraft::ChangeMembers;
use tokio::time::{Instant, timeout};

use crate::elections;
use crate::member::{Member, when};
use crate::raft::{self, Metrics, Raft, VoterId};

/// After so many election timeouts of silence, a voter gives its place to a node that can take it.
const ABSENT_TIMEOUTS: u32 = 60;

#[derive(Clone, Copy, Debug)]
struct Standing {
    id: VoterId,
    /// A node is registered with this directory.
    registered: bool,
    /// That node has the controller role, and is not resigning.
    may_vote: bool,
    /// That node is being removed.
    resigning: bool,
    /// It answers, and has all that is committed.
    ready: bool,
    absent: bool,
}

/// How many of so many nodes vote.
fn size_for(nodes: usize) -> usize {
    (nodes.clamp(1, 5) - 1) | 1
}

/// The number shrinks only when a voter resigns. Any other stays until another can take its place.
fn choose(leader: VoterId, voters: &BTreeSet<VoterId>, members: &[Standing]) -> BTreeSet<VoterId> {
    if members.iter().any(|member| member.resigning && voters.contains(&member.id)) {
        return without_resigning(leader, voters, members).unwrap_or_else(|| voters.clone());
    }
    let rank = |member: &Standing| match (voters.contains(&member.id), member) {
        _ if member.id == leader => Some(0),
        (true, Standing { may_vote: true, absent: false, .. }) => Some(1),
        (false, Standing { may_vote: true, ready: true, .. }) => Some(2),
        (true, Standing { may_vote: true, .. }) => Some(3),
        (true, _) => Some(4),
        (false, _) => None,
    };
    let mut ranked: Vec<_> = members.iter().filter_map(|it| Some((rank(it)?, it.id))).collect();
    ranked.sort_unstable();
    let size = size_for(ranked.iter().filter(|(rank, _)| *rank < 4).count()).max(voters.len());
    ranked.into_iter().take(size).map(|(_, id)| id).collect()
}

/// As many as the nodes that stay call for, once a majority of those is ready. A leader that resigns
/// stays beside them, until one of them has taken over.
fn without_resigning(
    leader: VoterId,
    voters: &BTreeSet<VoterId>,
    members: &[Standing],
) -> Option<BTreeSet<VoterId>> {
    let is_voter = |member: &Standing| voters.contains(&member.id);
    let is_ready = |member: &Standing| member.ready || member.id == leader;
    let mut staying =
        Vec::from_iter(members.iter().filter(|it| it.may_vote && (is_voter(it) || !it.absent)));
    staying.sort_unstable_by_key(|it| (it.id != leader, !is_ready(it), !is_voter(it), it.id));
    staying.truncate(size_for(staying.len()));
    let has_majority = 2 * staying.iter().filter(|it| is_ready(it)).count() > staying.len();
    let is_fit = has_majority && staying.iter().all(|it| is_voter(it) || is_ready(it));
    is_fit.then(|| staying.iter().map(|it| it.id).chain([leader]).collect())
}

/// Whether `voters` are as many as the image calls for, and all in it.
pub(crate) fn are_settled(voters: &[Vec<VoterId>], image: &Image) -> bool {
    let eligible = image.nodes().filter(|node| node.roles.controller);
    let eligible: Vec<_> = eligible.map(|node| raft::voter(node.directory)).collect();
    let [voters] = voters else { return false };
    voters.len() >= size_for(eligible.len()) && voters.iter().all(|id| eligible.contains(id))
}

/// Changes the membership whenever this node leads and there is cause.
pub(crate) async fn keep(member: &Member, raft: &Raft) -> Infallible {
    // When each member was last heard in this spell as leader, or else first seen.
    let mut heard = BTreeMap::new();
    let mut progress = member.publisher.progress();
    loop {
        progress.mark_unchanged();
        if !member.current_leader().is_some_and(|it| member.is_own(it.contact.directory)) {
            heard.clear();
            when(member.leader.subscribe(), |leader| {
                leader.as_ref().is_some_and(|it| member.is_own(it.contact.directory))
            })
            .await;
        }
        let metrics = raft::metrics(raft);
        let members = standings(member, &metrics, &mut heard);
        if let Some(change) = next_change(&metrics, &members) {
            match raft.change_membership(change, true).await {
                Ok(_) => tracing::debug!("changed the quorum's members"),
                Err(error) => tracing::debug!(%error, "the quorum's members stay for now"),
            }
        } else if members.iter().any(|it| it.resigning && it.id == metrics.id) {
            elections::hand_over(member).await;
        }
        if members.len() == 1 && progress.borrow().members == 1 {
            let _ = progress.changed().await;
        } else {
            let _ = timeout(member.election_timeout() / 10, progress.changed()).await;
        }
    }
}

fn standings(
    member: &Member,
    metrics: &Metrics,
    heard: &mut BTreeMap<VoterId, Instant>,
) -> Vec<Standing> {
    let (image, unit) = (member.publisher.latest(), member.election_timeout());
    heard.retain(|id, _| metrics.membership_config.get_node(id).is_some());
    let standing = |(&id, _)| {
        let node = image.nodes().find(|node| raft::voter(node.directory) == id);
        let acked = metrics.heartbeat.as_ref().and_then(|acks| *acks.get(&id)?).map(raft::age);
        let matched = metrics.replication.as_ref().and_then(|matched| *matched.get(&id)?);
        let heard = heard.entry(id).or_insert_with(Instant::now);
        *heard = acked.map_or(*heard, |age| (Instant::now() - age).max(*heard));
        let resigning =
            node.and_then(|node| image.tasks().departure(node.id)) == Some(Departure::Resigning);
        Standing {
            id,
            registered: node.is_some(),
            may_vote: node.is_some_and(|node| node.roles.controller) && !resigning,
            resigning,
            ready: acked.is_some_and(|age| age < unit) && matched >= metrics.last_applied,
            absent: id != metrics.id && heard.elapsed() > ABSENT_TIMEOUTS * unit,
        }
    };
    metrics.membership_config.nodes().map(standing).collect()
}

fn next_change(
    metrics: &Metrics,
    members: &[Standing],
) -> Option<ChangeMembers<VoterId, openraft::EmptyNode>> {
    let sets = metrics.membership_config.get_joint_config();
    let voters = sets.last()?;
    // Two sets are a change that an earlier leader began.
    let wanted = if sets.len() > 1 { voters.clone() } else { choose(metrics.id, voters, members) };
    if sets.len() > 1 || wanted != *voters {
        return Some(ChangeMembers::ReplaceAllVoters(wanted));
    }
    // These were replaced, or never finished joining.
    let gone = members.iter().filter(|it| !it.registered && it.absent && !voters.contains(&it.id));
    let gone: BTreeSet<_> = gone.map(|it| it.id).collect();
    (!gone.is_empty()).then_some(ChangeMembers::RemoveNodes(gone))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Node 1 leads. Each letter is a node: `r`eady, `l`agging, `a`bsent, `w`iped, a `b`roker only,
    /// or `x` for one that resigns.
    fn chosen(voters: &[VoterId], nodes: &str) -> Vec<VoterId> {
        let standing = |(id, letter)| Standing {
            id,
            registered: letter != 'w',
            may_vote: !"wbx".contains(letter),
            resigning: letter == 'x',
            ready: "rbx".contains(letter),
            absent: letter == 'a',
        };
        let members: Vec<_> = (1..).zip(nodes.chars()).map(standing).collect();
        choose(1, &voters.iter().copied().collect(), &members).into_iter().collect()
    }

    #[test]
    fn one_three_or_five_vote() {
        let nodes = ["r", "rr", "rrr", "rrrr", "rrrrr", "rrrrrrr"];
        assert_eq!(nodes.map(|nodes| chosen(&[1], nodes).len()), [1, 1, 3, 3, 5, 5]);
    }

    #[test]
    fn only_a_controller_that_has_caught_up_gets_a_vote() {
        assert_eq!(chosen(&[1], "rrlba"), [1]);
        assert_eq!(chosen(&[1], "rlrbr"), [1, 3, 5]);
    }

    #[test]
    fn a_voter_that_resigns_leaves_as_many_as_the_rest_call_for() {
        assert_eq!(chosen(&[1, 2, 3, 4, 5], "rlrrx"), [1, 3, 4]);
        assert_eq!(chosen(&[1, 2, 3], "rxrr"), [1, 3, 4]);
        assert_eq!(chosen(&[1, 2, 3], "rxrl"), [1, 2, 3]);
        assert_eq!(chosen(&[1, 2, 3], "rxra"), [1]);
        assert_eq!(chosen(&[1, 2, 3], "rxll"), [1, 2, 3]);
    }

    #[test]
    fn a_leader_that_resigns_first_finds_its_heirs() {
        assert_eq!(chosen(&[1], "xr"), [1, 2]);
        assert_eq!(chosen(&[1], "xl"), [1]);
        assert_eq!(chosen(&[1, 2, 3], "xrrr"), [1, 2, 3, 4]);
    }

    #[test]
    fn a_voter_stays_until_it_is_gone_and_another_is_ready() {
        assert_eq!(chosen(&[1, 2, 3], "rrlr"), [1, 2, 3]);
        for gone in ["a", "w", "b"] {
            assert_eq!(chosen(&[1, 2, 3], &format!("r{gone}rl")), [1, 2, 3]);
            assert_eq!(chosen(&[1, 2, 3], &format!("r{gone}rr")), [1, 3, 4]);
        }
    }
}
