//! How a node finds its cluster and gets in.
//!
//! There is one way in. A cluster is founded by one node, as its only voter. Every other node adopts
//! the cluster's id, is enlisted as a learner, and registers; `voters.rs` does the rest.
//!
//! `founding.rs` is for a node with empty directories, `scout.rs` for one that hears no leader, and
//! `door.rs` answers both.

pub(crate) mod door;
pub(crate) mod founding;
pub(crate) mod scout;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use futures_util::future::join_all;
use millrace_peer::{Cluster, Contact, PeerError, Peers, Service, receive, send};
use millrace_settings::{Address, ClusterSettings};
use millrace_wire::NodeId;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::raft::Term;

const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Serialize, Deserialize)]
enum Question {
    Status,
    /// To the leader, from an empty node: may it have this id, or which is free?
    Reserve(Option<NodeId>),
    /// To the leader, from a node of its cluster: send it the log.
    Enlist,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Status {
    Empty(founding::Ballot),
    Member {
        cluster: Cluster,
        node: NodeId,
        leader: Option<Contact>,
        /// Of two logs, the one with the greater end has all that the other has committed.
        log_end: Option<(Term, u64)>,
    },
}

#[derive(Serialize, Deserialize)]
enum Admission {
    Granted(NodeId),
    /// This node has the id, and answers.
    Taken(Contact),
    Later,
}

pub(crate) type Survey = Vec<(Address, Result<Status, PeerError>)>;

/// Asks questions of other nodes.
#[derive(Clone, Copy)]
pub(crate) struct Enquirer<'a> {
    pub peers: &'a Peers,
    pub settings: &'a ClusterSettings,
}

impl Enquirer<'_> {
    /// Asks the configured seeds and `others`, all at once.
    pub async fn survey(self, others: &[Contact]) -> Survey {
        let seeds = self.settings.seeds.iter().map(|seed| &seed.address);
        let others = others.iter().map(|contact| &contact.address);
        let others = others.filter(|address| *address != self.peers.advertised());
        let addresses: BTreeSet<_> = seeds.chain(others).cloned().collect();
        let ask = move |address| async move {
            let status = self.ask(&address, &Question::Status, 2).await;
            (address, status)
        };
        join_all(addresses.into_iter().map(ask)).await
    }

    async fn ask_leader(
        self,
        leader: &Contact,
        question: Question,
    ) -> Result<Admission, PeerError> {
        // The leader may first have to wait for another node.
        self.ask(&leader.address, &question, 6).await
    }

    async fn ask<A: serde::de::DeserializeOwned>(
        self,
        address: &Address,
        question: &Question,
        timeouts: u32,
    ) -> Result<A, PeerError> {
        let ask = async {
            let (_, mut stream) = self.peers.dial(address, Service::Admission).await?;
            send(&mut stream, question).await?;
            receive(&mut stream, MAX_MESSAGE_BYTES).await
        };
        let patience = timeouts * self.settings.election_timeout;
        timeout(patience, ask).await.map_err(|_| PeerError::TimedOut)?
    }
}

/// What each address said, for the log.
pub(crate) fn describe(survey: &Survey) -> String {
    let describe = |(address, status): &(Address, Result<Status, PeerError>)| match status {
        Ok(Status::Empty(_)) => format!("{address} is empty"),
        Ok(Status::Member { leader: None, .. }) => format!("{address} has no leader"),
        Ok(Status::Member { leader: Some(leader), .. }) => format!("{address} follows {leader}"),
        Err(error) => format!("{address}: {error}"),
    };
    survey.iter().map(describe).collect::<Vec<_>>().join("; ")
}

/// Paces a wait, and tells the operator about one that lasts.
pub(crate) struct Waiting {
    pause: Duration,
    next_report: Instant,
}

impl Waiting {
    const FIRST_PAUSE: Duration = Duration::from_millis(10);
    const LONGEST_PAUSE: Duration = Duration::from_millis(250);
    const FIRST_REPORT: Duration = Duration::from_secs(1);
    const REPORT_INTERVAL: Duration = Duration::from_secs(10);

    pub fn new() -> Self {
        Self { pause: Self::FIRST_PAUSE, next_report: Instant::now() + Self::FIRST_REPORT }
    }

    pub async fn pause(&mut self, waiting_for: impl Display) {
        if Instant::now() >= self.next_report {
            tracing::warn!("Waiting for {waiting_for}");
            self.next_report = Instant::now() + Self::REPORT_INTERVAL;
        }
        sleep(self.pause).await;
        self.pause = Self::LONGEST_PAUSE.min(self.pause * 2);
    }
}
