//! Ending the transactions that no coordinator will: it has lost their records, or a partition has
//! lost their markers, as either can in an unclean election.
//!
//! A node looks once in each longest timeout, and suspects what it finds unchanged the next time.
//! Time proves nothing, though, since a coordinator may be waiting for this very partition. So a
//! suspect is ended only if every coordinator has said that it owes no marker, and if its producer has
//! written nothing since before they were asked. What it writes later needs a coordinator's consent.

use std::time::Duration;

use futures_util::future::join_all;
use millrace_coordinator::transactions::{Coordinator, Fate, Producer};
use millrace_coordinator::{Coordinator as Groups, Guard};
use millrace_log::OpenTransaction;
use millrace_metadata::{FeatureLevel, OFFSETS_TOPIC, Request, TRANSACTIONS_TOPIC};
use millrace_wire::{LeaderEpoch, Marker, Outcome, PartitionId};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{Answer, COMMIT_TIMEOUT, Call};
use crate::Broker;

/// What a coordinator is given beyond the longest timeout, to get its markers out.
const MARGIN: Duration = Duration::from_secs(5);
const SUSPECTS_AT_ONCE: usize = 4096;
/// From this level on, every node understands an [`Inquiry`].
const SINCE: FeatureLevel = FeatureLevel(3);

/// A transaction in one partition, as it was at some moment.
enum Suspect {
    Messages(OpenTransaction),
    Offsets { partition: PartitionId, producer: Producer, unchanged: Guard },
}

impl Suspect {
    fn place(&self) -> (Producer, PartitionId) {
        match self {
            Self::Messages(it) => (Producer { id: it.producer, epoch: it.epoch }, it.partition),
            Self::Offsets { partition, producer, .. } => (*producer, *partition),
        }
    }
}

/// Asks one coordinator for the fates of transactions.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inquiry {
    coordinator: (PartitionId, LeaderEpoch),
    open: Vec<(Producer, PartitionId)>,
}

impl Broker {
    pub(crate) async fn end_orphans(&self) {
        let longest = Duration::from_millis(self.transactions.config.max_timeout_ms as u64);
        loop {
            let mut suspects = self.suspects().await;
            sleep(longest + MARGIN).await;
            suspects.retain(|suspect| match suspect {
                Suspect::Messages(open) => self.partitions.leads_unchanged(open),
                Suspect::Offsets { unchanged, .. } => unchanged.holds(),
            });
            for suspects in suspects.chunks(SUSPECTS_AT_ONCE) {
                let Some(fates) = self.fates(suspects).await else { break };
                for (suspect, fate) in suspects.iter().zip(fates) {
                    match fate {
                        Fate::Unknown => self.end_orphan(suspect, Outcome::Abort).await,
                        Fate::Committed => self.end_orphan(suspect, Outcome::Commit).await,
                        Fate::Owed => {}
                    }
                }
            }
        }
    }

    /// Those of followers too, which may lead by the next look.
    async fn suspects(&self) -> Vec<Suspect> {
        let (logs, image) = (self.directories.in_service().0, self.image());
        let open = logs.iter().flat_map(|log| log.open_transactions());
        let mut suspects = Vec::from_iter(open.map(Suspect::Messages));
        let Some(offsets) = image.topic(OFFSETS_TOPIC) else { return suspects };
        for partition in Vec::from_iter(offsets.partitions_with_ids().map(|(id, _)| id)) {
            if let Ok(shard) = self.loaded_shard::<Groups>(partition, Instant::now()).await
                && let Ok(awaited) = shard.ask(self, |groups, _| groups.awaited())
            {
                for (producer, unchanged) in awaited.peek().iter().cloned() {
                    suspects.push(Suspect::Offsets { partition, producer, unchanged });
                }
            }
        }
        suspects
    }

    /// `None` unless every coordinator answers.
    async fn fates(&self, suspects: &[Suspect]) -> Option<Vec<Fate>> {
        // A deposed coordinator does not know what its successor has begun.
        self.propose(Request::Fence(Vec::new())).await.ok()?;
        let image = self.image();
        let topic = image.topic(TRANSACTIONS_TOPIC).filter(|_| image.feature_level() >= SINCE)?;
        let (open, mut calls) = (Vec::from_iter(suspects.iter().map(Suspect::place)), Vec::new());
        for (home, placement) in topic.partitions_with_ids() {
            let inquiry =
                Inquiry { coordinator: (home, placement.leader_epoch), open: open.clone() };
            calls.push(self.call(placement.leader?, Call::Inquire(inquiry)));
        }
        let mut fates = vec![Fate::Unknown; open.len()];
        for answer in join_all(calls).await {
            let Some(Answer::Fates(Some(told))) = answer else { return None };
            fates.iter_mut().zip(told).for_each(|(fate, told)| *fate = told.max(*fate));
        }
        Some(fates)
    }

    /// If this marker is lost too, the transaction is found again.
    async fn end_orphan(&self, suspect: &Suspect, outcome: Outcome) {
        let (Producer { id: producer, epoch }, partition) = suspect.place();
        let has_ended = match suspect {
            Suspect::Messages(open) => {
                let (epoch, coordinator_epoch) = open.marker_epochs;
                let marker = Marker { producer, epoch, coordinator_epoch, outcome };
                self.partitions.end_unchanged(open, marker, self.now())
            }
            Suspect::Offsets { unchanged, .. } => {
                let marker = Marker { producer, epoch, coordinator_epoch: 0, outcome };
                let end = |groups: &mut Groups, now| {
                    unchanged.holds().then(|| groups.end_transaction(now, marker, false))
                };
                let shard = self.loaded_shard::<Groups>(partition, Instant::now()).await;
                shard.is_ok_and(|it| it.ask(self, end).is_ok_and(|ended| ended.peek().is_some()))
            }
        };
        if has_ended {
            tracing::warn!(
                %partition, producer = producer.0, ?outcome,
                "ended a transaction whose marker, or whose coordinator's record, was lost"
            );
        }
    }
}

impl Inquiry {
    pub(super) async fn serve(self, broker: &Broker) -> Option<Vec<Fate>> {
        let (home, epoch) = self.coordinator;
        (broker.image().partition(home)?.leader_epoch >= epoch).then_some(())?;
        let deadline = Instant::now() + COMMIT_TIMEOUT;
        let shard = broker.loaded_shard::<Coordinator>(home, deadline).await.ok()?;
        let held = shard.ask(broker, |coordinator, _| coordinator.fates(&self.open)).ok()?;
        held.release(broker, deadline).await.ok()
    }
}
