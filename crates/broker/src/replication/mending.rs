//! Borrowing batches from other replicas in place of damaged ones, and lending them.
//!
//! A loan has a connection of its own, so it needs no leader and waits for no link.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use millrace_log::{Loan, Mended, Want};
use millrace_peer::{Contact, Service, Stream};
use millrace_wire::{Batch, NodeId, Offset, PartitionId, split_batches};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout};

use super::frame::{self, Frame, Memory};
use crate::net::Outbox;
use crate::{Broker, TopicKey};

/// The first and the longest pause before a partition is tried again.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(30));
const LOAN_TIMEOUT: Duration = Duration::from_secs(10);

/// A [`Loan`], whose batches follow in the frame.
#[derive(Serialize, Deserialize)]
enum Answer {
    Batches,
    DamagedUntil(Offset),
    Lacking,
}

/// What the loans that failed have shown.
#[derive(Default)]
struct Findings {
    is_leader_unheard: AtomicBool,
    must_hand_over: AtomicBool,
}

impl Broker {
    pub(super) async fn run_mending(&self) {
        let mut due = BTreeMap::<PartitionId, (Instant, Duration)>::new();
        loop {
            let next = due.values().map(|&(at, _)| at).min();
            tokio::select! {
                biased;
                found = self.partitions.mends() => {
                    due.extend(found.into_iter().map(|id| (id, (Instant::now(), RETRY_PAUSES.0))));
                }
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
            let now = Instant::now();
            let ripe: Vec<_> = due.extract_if(.., |_, (at, _)| *at <= now).collect();
            for (id, (_, pause)) in ripe {
                if !self.mend(id).await {
                    due.insert(id, (Instant::now() + pause, (pause * 2).min(RETRY_PAUSES.1)));
                }
            }
        }
    }

    /// Says whether nothing is left to do.
    async fn mend(&self, id: PartitionId) -> bool {
        let (Some(log), Some(broker)) = (self.partitions.log_of(id), self.shared()) else {
            return true;
        };
        // A sole replica's files are left as they are, until it has company.
        if self.image().partition(id).is_none_or(|placement| placement.replicas.len() == 1) {
            return false;
        }
        let findings = Arc::new(Findings::default());
        let noted = Arc::clone(&findings);
        let borrow = move |want| {
            let (broker, noted) = (Arc::clone(&broker), Arc::clone(&noted));
            async move { broker.borrow_batches(want, &noted).await }
        };
        let outcome = log.mend(id, borrow).await;
        if outcome != Mended::Busy && !findings.is_leader_unheard.load(Relaxed) {
            self.partitions.mended(id, &log);
        }
        let successors =
            self.partitions.in_sync_followers(TopicKey::Id(id.topic), id.index, Offset(i64::MAX));
        if (findings.must_hand_over.load(Relaxed)
            || (outcome == Mended::Unstored && !successors.is_empty()))
            && let Err(error) = self.report_loss(&[id]).await
        {
            tracing::debug!("cannot hand over the damaged partition {id}: {error}");
        }
        outcome == Mended::Whole
    }

    /// The batches of the first replica that lends any.
    async fn borrow_batches(&self, want: Want, findings: &Findings) -> Vec<Batch> {
        let (image, id) = (self.image(), want.partition);
        let Some(placement) = image.partition(id) else { return Vec::new() };
        let ask = |node: NodeId| {
            let want = &want;
            async move { (node, timeout(LOAN_TIMEOUT, self.ask_loan(node, want)).await.ok().flatten()) }
        };
        let others: Vec<_> =
            placement.replicas.iter().copied().filter(|it| *it != self.id()).collect();
        let mut answers: FuturesUnordered<_> = others.iter().copied().map(ask).collect();
        let (mut lost, mut heard, mut lacking) = (want.offsets.clone(), Vec::new(), Vec::new());
        while let Some((node, loan)) = answers.next().await {
            match loan {
                Some(Loan::Batches(batches)) => return batches,
                Some(Loan::DamagedUntil(end)) => lost.end = lost.end.min(end),
                Some(Loan::Lacking) => lacking.push(node),
                None => continue,
            }
            heard.push(node);
        }
        if placement.leader.is_none_or(|leader| !heard.contains(&leader)) {
            findings.is_leader_unheard.store(true, Relaxed);
        }
        let Ok(led) = self.partitions.led(TopicKey::Id(id.topic), id.index, None) else {
            return Vec::new();
        };
        let blocks_followers =
            !lacking.is_empty() && (lost.start < led.high_watermark || !led.is_settled);
        if lacking.iter().any(|node| placement.is_electable(*node)) {
            // So these records were never committed, and a cut may take them.
            findings.must_hand_over.store(true, Relaxed);
        } else if blocks_followers && heard.len() == others.len() && !lost.is_empty() {
            tracing::error!(
                "no replica of partition {id} can read the offsets from {} to {}; \
                 their messages are lost, and are left out so that the others can be copied",
                lost.start,
                lost.end + -1
            );
            return vec![Batch::filler(lost, want.epoch)];
        }
        Vec::new()
    }

    async fn ask_loan(&self, node: NodeId, want: &Want) -> Option<Loan> {
        let contact = Contact::from(&**self.image().node(node).filter(|node| node.is_alive())?);
        let mut stream = self.peers.connect(&contact, Service::Mending).await.ok()?;
        send(&mut stream, want, Vec::new()).await.ok()?;
        let Frame { head, batches, .. } = self.receive_frame(&mut stream).await?;
        Some(match head {
            Answer::Batches => {
                Loan::Batches(split_batches(batches).collect::<Result<_, _>>().ok()?)
            }
            Answer::DamagedUntil(end) => Loan::DamagedUntil(end),
            Answer::Lacking => Loan::Lacking,
        })
    }

    pub(super) async fn serve_loans(&self) {
        let incoming = self.peers.incoming(Service::Mending);
        loop {
            let (_, stream) = incoming.accept().await;
            self.spawn(
                |broker| async move { _ = timeout(LOAN_TIMEOUT, broker.lend(stream)).await },
            );
        }
    }

    /// A replica that cannot tell what it has does not answer.
    async fn lend(&self, stream: Stream) -> Option<()> {
        let mut stream = stream.rehome().ok()?;
        let want: Want = self.receive_frame(&mut stream).await?.head;
        let log = self.partitions.log_of(want.partition)?;
        let loan = {
            let _turn = self.partitions.stored_reads.acquire().await;
            log.lend(&want).await.ok()?
        };
        let (answer, batches) = match loan {
            Loan::Batches(batches) => (Answer::Batches, batches),
            Loan::DamagedUntil(end) => (Answer::DamagedUntil(end), Vec::new()),
            Loan::Lacking => (Answer::Lacking, Vec::new()),
        };
        send(&mut stream, &answer, batches).await.ok()
    }

    async fn receive_frame<T: DeserializeOwned>(&self, stream: &mut Stream) -> Option<Frame<T>> {
        pin!(frame::frames(stream, Memory::new(&self.budget))).next().await?.ok()
    }
}

async fn send(
    stream: &mut Stream,
    head: &impl Serialize,
    mut batches: Vec<Batch>,
) -> io::Result<()> {
    let mut out = Outbox::default();
    frame::put(&mut out, head, 1, &mut batches)?;
    while !out.is_empty() {
        out.write_to(stream).await?;
    }
    Ok(())
}
