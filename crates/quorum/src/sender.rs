//! Gets this node's requests decided, one at a time, through lost connections and changes of leader.
//!
//! No request is decided twice. It is sent for one term, whose leader answers a repeat from memory. It
//! is sent for a later term only once this node has applied an entry of a later term, and with that all
//! that the earlier one will ever commit, without seeing the request's ticket.

use std::sync::Arc;
use std::time::Duration;

use millrace_metadata::{Request, Response, encode};
use millrace_peer::{Client, Service};
use rand::RngExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::machine::Sighting;
use crate::member::{Member, until, when};
use crate::proposer::{self, Proposal, Verdict};
use crate::raft::{Term, Ticket};
use crate::{Leader, ProposeError};

/// How long a request may wait for its turn, for a leader and for its commit.
const TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

type Outcome = Result<Response, ProposeError>;
pub(crate) type Job = (Request, oneshot::Sender<Outcome>);

pub(crate) async fn propose(member: &Member, request: Request) -> Outcome {
    let (answer, answered) = oneshot::channel();
    let outcome = async {
        // A queue that is closed drops the job, and with it `answer`.
        let _ = member.to_sender.send((request, answer)).await;
        answered.await.unwrap_or(Err(ProposeError::Stopped))
    };
    timeout_at(Instant::now() + TIMEOUT, outcome).await.unwrap_or(Err(ProposeError::TimedOut))
}

pub(crate) async fn run(member: Arc<Member>, mut jobs: mpsc::Receiver<Job>) {
    let mut ticket = Ticket { session: member.random.lock().random(), sequence: 0 };
    let mut sender = Sender { client: Client::new(&member.peers, Service::Proposals), member };
    while let Some((request, mut answer)) = jobs.recv().await {
        ticket.sequence += 1;
        let mut failure = sender.member.failure.subscribe();
        if sender.member.running.borrow().is_none() {
            sender.member.reopen.notify_one();
        }
        let outcome = tokio::select! {
            biased;
            () = answer.closed() => continue,
            outcome = sender.send(ticket, request) => outcome,
            _ = failure.changed() => Err(ProposeError::Storage(failure.borrow().clone())),
        };
        let _ = answer.send(outcome);
    }
}

struct Sender {
    member: Arc<Member>,
    client: Client<Proposal, Verdict>,
}

impl Sender {
    async fn send(&mut self, ticket: Ticket, request: Request) -> Outcome {
        let member = Arc::clone(&self.member);
        let (publisher, seed) = (&member.publisher, member.random.lock().random());
        let mut proposal = Proposal { term: Term::default(), ticket: Some(ticket), seed, request };
        let (mut sent, mut patience) = (false, 2 * member.election_timeout());
        loop {
            let leader = until(&mut member.leader.subscribe(), Clone::clone).await;
            if leader.term != proposal.term {
                if sent {
                    when(publisher.progress(), |applied| applied.term > proposal.term).await;
                    match publisher.sighting() {
                        Sighting::None => {}
                        Sighting::Applied { before, records } => {
                            let decision = proposal.decide(&before).ok();
                            // A leader of another release may have decided otherwise.
                            let same = decision.filter(|it| encode(&it.records) == records);
                            return same.map(|it| it.response).ok_or(ProposeError::TimedOut);
                        }
                        Sighting::Skipped => return Err(ProposeError::TimedOut),
                    }
                }
                publisher.look_out_for(ticket);
                (sent, proposal.term) = (true, leader.term);
            }
            let succeeded = when(member.leader.subscribe(), |latest| {
                latest.as_ref().is_some_and(|latest| latest.term != leader.term)
            });
            let verdict = tokio::select! {
                biased;
                verdict = self.ask(&leader, &proposal, &mut patience) => verdict,
                () = succeeded => continue,
            };
            match verdict {
                Verdict::Decided { entries, outcome } => {
                    when(publisher.progress(), |applied| applied.entries >= entries).await;
                    return Ok(outcome?);
                }
                Verdict::DiskFull => return Err(ProposeError::DiskFull),
                Verdict::Failed(_) | Verdict::NotLeading => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// A connection can die without a sign, so a slow answer is asked for again, with more patience.
    async fn ask(
        &mut self,
        leader: &Leader,
        proposal: &Proposal,
        patience: &mut Duration,
    ) -> Verdict {
        if self.member.is_own(leader.contact.directory) {
            return proposer::submit(&self.member, proposal.clone()).await;
        }
        let answer = timeout(*patience, self.client.call(&leader.contact, proposal)).await;
        if answer.is_err() {
            *patience *= 2;
        }
        answer.ok().and_then(Result::ok).unwrap_or(Verdict::NotLeading)
    }
}
