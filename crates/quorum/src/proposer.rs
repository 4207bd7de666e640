//! The leader's one task that decides. It takes a request only when the last is applied or its term is
//! over, so the controller always decides on the image that its records will land on.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_metadata::{
    Decision, Image, Refusal, Request, Response, TaskEvent, TaskRequest, decide, encode,
};
use millrace_peer::{Service, serve};
use openraft::ReadPolicy;
use openraft::impls::ProgressResponder;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::identity::random_id;
use crate::member::{Member, Running};
use crate::raft::{Change, Metrics, Term, Ticket};
use crate::{ProposeError, StoreError};

/// Log space that new topics and partitions may not take, so that on a full disk a node still starts,
/// deletes topics and shortens their retention.
const RESERVE_BYTES: usize = 384 << 10;

/// What any change leaves for the votes and the registration of the next start.
const START_BYTES: usize = 64 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Proposal {
    /// It is decided in this term or never.
    pub term: Term,
    pub ticket: Option<Ticket>,
    /// Where new ids come from, so that the proposal's own node can work out the same decision.
    pub seed: [u8; 32],
    pub request: Request,
}

impl Proposal {
    pub fn decide(self, image: &Image) -> Result<Decision, Refusal> {
        let mut random = Xoshiro256PlusPlus::from_seed(self.seed);
        decide(image, self.request, &mut || random_id(&mut random))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Verdict {
    /// An image with so many entries behind it shows the outcome.
    Decided {
        entries: u64,
        outcome: Result<Response, Refusal>,
    },
    DiskFull,
    /// The leader's log failed, which ends its term. The change may still be committed.
    Failed(String),
    /// The node cannot decide in that term, or not now. If the term is over, the change may still
    /// be committed.
    NotLeading,
}

pub(crate) type Job = (Proposal, oneshot::Sender<Verdict>);

pub(crate) async fn submit(member: &Member, proposal: Proposal) -> Verdict {
    let (answer, answered) = oneshot::channel();
    // A queue that is closed drops the job, and with it `answer`.
    let _ = member.to_proposer.send((proposal, answer)).await;
    answered.await.unwrap_or(Verdict::NotLeading)
}

/// One attempt, on this node.
pub(crate) async fn propose(
    member: &Member,
    term: Term,
    request: Request,
) -> Result<Response, ProposeError> {
    let seed = member.random.lock().random();
    match submit(member, Proposal { term, ticket: None, seed, request }).await {
        Verdict::Decided { outcome, .. } => Ok(outcome?),
        Verdict::DiskFull => Err(ProposeError::DiskFull),
        Verdict::Failed(reason) => Err(ProposeError::Storage(reason)),
        Verdict::NotLeading => Err(ProposeError::NotLeader),
    }
}

/// Takes the proposals of other nodes.
pub(crate) async fn listen(member: Arc<Member>) {
    let incoming = member.peers.incoming(Service::Proposals);
    loop {
        let (stream, shared) = (incoming.accept().await.1, Arc::clone(&member));
        member.spawn(async move { serve(stream, |proposal| submit(&shared, proposal)).await });
    }
}

pub(crate) async fn run(member: Arc<Member>, mut jobs: mpsc::Receiver<Job>) {
    // A session has one request under way at a time, so its latest is the only one worth repeating.
    let (mut term, mut latest) = (Term::default(), BTreeMap::<u64, (u64, Verdict)>::new());
    while let Some(Some((proposal, answer))) =
        member.stopping.run_until_cancelled(jobs.recv()).await
    {
        if proposal.term > term {
            (term, latest) = (proposal.term, BTreeMap::new());
        }
        let ticket = proposal.ticket;
        let earlier = ticket.and_then(|ticket| Some((ticket, latest.get(&ticket.session)?)));
        let verdict = match earlier {
            _ if proposal.term < term => Verdict::NotLeading,
            Some((ticket, (sequence, verdict))) if ticket.sequence == *sequence => verdict.clone(),
            Some((ticket, (sequence, _))) if ticket.sequence < *sequence => Verdict::NotLeading,
            _ => {
                let verdict = judge(&member, proposal).await;
                if let Some(ticket) = ticket.filter(|_| !matches!(verdict, Verdict::NotLeading)) {
                    latest.insert(ticket.session, (ticket.sequence, verdict.clone()));
                }
                verdict
            }
        };
        // The caller may have given up.
        let _ = answer.send(verdict);
    }
}

async fn judge(member: &Member, proposal: Proposal) -> Verdict {
    let (term, ticket) = (proposal.term, proposal.ticket);
    let leads = member
        .current_leader()
        .is_some_and(|leader| leader.term == term && member.is_own(leader.contact.directory));
    let Some(running) = member.running().filter(|_| leads) else { return Verdict::NotLeading };
    let spare_bytes = match proposal.request {
        Request::CreateTopics { .. } | Request::GrowTopics { .. } | Request::Reassign { .. } => {
            RESERVE_BYTES
        }
        Request::Tasks(TaskRequest::Run(_, TaskEvent::Planned(_))) => RESERVE_BYTES,
        Request::RegisterNode(_)
        | Request::Activate { .. }
        | Request::HandOver { .. }
        | Request::Fence(_) => 0,
        _ => START_BYTES,
    };
    let mut failure = member.failure.subscribe();
    let (records, outcome) = match proposal.decide(&member.publisher.latest()) {
        Ok(Decision { records, response }) => (records, Ok(response)),
        Err(refusal) => (Vec::new(), Err(refusal)),
    };
    let confirmed = if records.is_empty() {
        // A deposed leader's image may be stale, and with nothing to commit it would not find out.
        let read = running.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
        read.is_ok_and(|read| term == read.log_id().leader_id.into())
    } else {
        let change = Change { ticket, records: encode(&records).into() };
        // Space is found first, so that a full disk refuses the change and stops nothing.
        match running.store.make_room(change.records.len() + spare_bytes).await {
            Ok(()) => commit(&running, term, change).await,
            Err(StoreError::Full) => return Verdict::DiskFull,
            Err(_) => false,
        }
    };
    if confirmed {
        return Verdict::Decided { entries: member.publisher.progress().borrow().entries, outcome };
    }
    if !running.store.has_failed() {
        return Verdict::NotLeading;
    }
    // Once the failure is published, the next proposal finds the log closed, and reopens it.
    member.stopping.run_until_cancelled(failure.changed()).await;
    Verdict::Failed(failure.borrow().clone())
}

/// Says whether the change is committed and applied. If not, it was never appended, or `term` is over.
async fn commit(Running { raft, .. }: &Running, term: Term, change: Change) -> bool {
    let (responder, applied) = ProgressResponder::complete_only();
    if raft.write(change).with_leader(term).responder(responder).await.is_err() {
        return false;
    }
    let wait = raft.wait(None);
    let is_over = |metrics: &Metrics| term != metrics.vote.leader_id.into();
    tokio::select! {
        biased;
        applied = applied => matches!(applied, Ok(Ok(_))),
        _ = wait.metrics(is_over, "the end of the term") => false,
    }
}
