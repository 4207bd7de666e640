//! A node with empty directories: it joins the cluster that it finds, or founds one.
//!
//! Of the nodes that the settings list, the one with the lowest id founds, and only once every other
//! has answered that it is empty and that it, too, finds all of its own list empty. So a wiped node
//! never founds a second cluster while one of the others is merely down, and nodes whose lists
//! overlap found no more than one.

use millrace_peer::{Cluster, PeerError};
use millrace_settings::Address;
use millrace_wire::NodeId;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Admission, Enquirer, Question, Status, Survey, Waiting, describe};
use crate::{Expulsion, StartError};

/// The id of a founder that was given none.
pub(crate) const FIRST_NODE: NodeId = NodeId(1);

/// What an empty node says.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ballot {
    /// Drawn at each start, so that a node knows itself under any address.
    pub voice: u64,
    /// The node itself, if it may found a cluster.
    pub candidate: Option<Founder>,
    /// Who it would have found the cluster, once all that it lists have answered that they are empty.
    pub choice: Option<Founder>,
}

type Founder = (NodeId, Address);

pub(crate) enum Entry {
    Found,
    Join(Cluster, NodeId),
}

/// Also returns how many nodes found the cluster together, if this one is among them, and otherwise 0.
pub(crate) async fn enter(
    enquirer: Enquirer<'_>,
    id: Option<NodeId>,
    ballot: &watch::Sender<Ballot>,
) -> Result<(Entry, usize), StartError> {
    let (settings, mut waiting, mut founders) = (enquirer.settings, Waiting::new(), 0);
    let own = (id.unwrap_or(FIRST_NODE), enquirer.peers.advertised().clone());
    loop {
        let mut survey = enquirer.survey(&[]).await;
        let voice = ballot.borrow().voice;
        survey.retain(|(_, status)| !matches!(status, Ok(Status::Empty(it)) if it.voice == voice));
        let lists_itself = survey.len() < settings.seeds.len() && !settings.joins;
        let may_found = settings.may_found || lists_itself && settings.roles.controller;
        let candidate = may_found.then(|| own.clone());

        let ballots = all_empty(&survey);
        let others = ballots.iter().flatten().filter_map(|ballot| ballot.candidate.clone());
        let choice = others.chain(candidate.clone()).min().filter(|_| ballots.is_some());
        ballot.send_replace(Ballot { voice, candidate, choice: choice.clone() });
        if let Some(ballots) = ballots.filter(|_| may_found) {
            founders = 1 + ballots.len();
            if choice.as_ref() == Some(&own) && ballots.iter().all(|it| it.choice == choice) {
                return Ok((Entry::Found, founders));
            }
        }
        if let Some(entry) = join(enquirer, id, &survey).await? {
            return Ok((entry, founders));
        }
        let aim = if may_found { "all of its voters, to found it" } else { "a cluster to join" };
        waiting.pause(format!("the quorum, or {aim}: {}", describe(&survey))).await;
    }
}

fn all_empty(survey: &Survey) -> Option<Vec<&Ballot>> {
    let ballots = survey.iter().map(|(_, status)| match status {
        Ok(Status::Empty(ballot)) => Some(ballot),
        _ => None,
    });
    ballots.collect()
}

async fn join(
    enquirer: Enquirer<'_>,
    id: Option<NodeId>,
    survey: &Survey,
) -> Result<Option<Entry>, StartError> {
    check_welcome(enquirer, survey)?;
    let mut led = Vec::from_iter(survey.iter().filter_map(|(_, status)| match status {
        Ok(Status::Member { cluster, leader: Some(leader), .. }) => Some((*cluster, leader)),
        _ => None,
    }));
    led.sort_by_key(|(cluster, _)| cluster.lineage);
    let Some((cluster, leader)) = led.pop() else { return Ok(None) };
    if let Some((other, _)) = led.iter().find(|(other, _)| other.id != cluster.id) {
        return Err(StartError::TwoClusters(cluster.id, other.id));
    }
    match enquirer.ask_leader(leader, Question::Reserve(id)).await {
        Ok(Admission::Granted(node)) => Ok(Some(Entry::Join(cluster, node))),
        Ok(Admission::Taken(holder)) => Err(Expulsion::IdInUse(holder).into()),
        Ok(Admission::Later) | Err(_) => Ok(None),
    }
}

/// Fails if every address given to `--join` answers in a way that waiting will not change.
pub(crate) fn check_welcome(enquirer: Enquirer<'_>, survey: &Survey) -> Result<(), StartError> {
    let hopeless = |(_, status): &(Address, Result<Status, PeerError>)| {
        matches!(status, Err(PeerError::Secret | PeerError::Foreign | PeerError::Version { .. }))
    };
    if enquirer.settings.joins && !survey.is_empty() && survey.iter().all(hopeless) {
        return Err(StartError::Unwelcome(describe(survey)));
    }
    Ok(())
}
