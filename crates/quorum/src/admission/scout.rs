//! A node that has data but hears no leader calls everybody that it knows of.
//!
//! Each call teaches both ends the other's address, so the quorum forms again when all addresses have
//! changed, as long as the settings name the new ones. It also learns if it is no longer wanted.

use std::sync::Arc;

use millrace_peer::{Cluster, Identity};
use millrace_settings::ClusterSettings;
use tokio::time::sleep;

use super::{Admission, Enquirer, Question, Status, Survey, Waiting, describe};
use crate::Expulsion;
use crate::member::{Member, until, when};

/// Checks that the nodes which the settings name are of this node's cluster.
///
/// One stranger among several may itself be the node that is misplaced, so it counts only against a
/// node that was told to `--join` it or that has always been `alone`.
pub(crate) fn check_cluster(
    own: Cluster,
    settings: &ClusterSettings,
    alone: bool,
    survey: &Survey,
) -> Result<(), Expulsion> {
    let of_seeds =
        survey.iter().filter(|(at, _)| settings.seeds.iter().any(|it| it.address == *at));
    let clusters = Vec::from_iter(of_seeds.map(|(address, status)| match status {
        Ok(Status::Member { cluster, .. }) => Some((address, cluster.id)),
        _ => None,
    }));
    let strangers = Vec::from_iter(clusters.iter().flatten().filter(|(_, id)| *id != own.id));
    let only_strangers = strangers.len() == clusters.iter().flatten().count();
    match strangers.first() {
        Some((address, theirs))
            if only_strangers && (alone || settings.joins || strangers.len() == clusters.len()) =>
        {
            Err(Expulsion::OtherCluster { ours: own.id, theirs: *theirs, at: (*address).clone() })
        }
        _ => Ok(()),
    }
}

/// Makes one round of calls, and returns what this node waits for. Only a node that is `starting` minds
/// strangers at the addresses in its settings, which may have gone to other uses since.
pub(crate) async fn look_around(member: &Member, starting: bool) -> String {
    let enquirer = Enquirer { peers: &member.peers, settings: &member.settings };
    let survey = enquirer.survey(&member.book.all()).await;
    if starting
        && let Err(expulsion) = check_cluster(member.cluster, &member.settings, false, &survey)
    {
        member.expel(expulsion);
    }
    let leader = survey.iter().find_map(|(_, status)| match status {
        Ok(Status::Member { cluster, leader, .. }) if *cluster == member.cluster => leader.as_ref(),
        _ => None,
    });
    if let Some(leader) = leader
        && let Ok(Admission::Taken(holder)) = enquirer.ask_leader(leader, Question::Enlist).await
    {
        member.expel(Expulsion::IdInUse(holder));
    }
    let (found, own) = (describe(&survey), &member.own.address);
    match leader {
        Some(_) => format!("the quorum's leader to reach this node at {own}: {found}"),
        None => format!("the quorum to elect a leader: {found}"),
    }
}

/// `at_once` makes the first round without waiting to see whether a leader calls.
pub(crate) async fn run(member: Arc<Member>, mut at_once: bool) {
    loop {
        let starting = std::mem::take(&mut at_once);
        if !starting {
            when(member.leader.subscribe(), Option::is_none).await;
            // An election is usually over by then.
            let elected = when(member.leader.subscribe(), Option::is_some);
            tokio::select! {
                biased;
                () = elected => continue,
                () = sleep(member.election_timeout()) => {}
            }
        }
        let mut waiting = Waiting::new();
        loop {
            let awaited = look_around(&member, starting).await;
            if member.leader.borrow().is_some() {
                break;
            }
            waiting.pause(awaited).await;
        }
    }
}

/// Expels this node once any connection shows that the quorum was recovered without it.
pub(crate) async fn heed_recovery(member: Arc<Member>) {
    // This start may have followed the successor already.
    let is_later = |other: &Identity| other.cluster.lineage > member.cluster.lineage;
    let successor = until(&mut member.peers.successor(), |met| met.clone().filter(is_later)).await;
    member.expel(Expulsion::LeftBehind(successor.contact));
}

/// Expels this registered node once it is removed, or another directory is registered under its id.
pub(crate) async fn heed_replacement(member: Arc<Member>) {
    let mut images = member.publisher.images();
    let expulsion = until(&mut images, |image| match image.node(member.own.node) {
        Some(node) if member.is_own(node.directory) => None,
        Some(usurper) => Some(Expulsion::IdInUse((&**usurper).into())),
        None => Some(Expulsion::Removed),
    });
    member.expel(expulsion.await);
}
