//! Offsets that are committed in a transaction, and the markers that decide them.

use millrace_access::Operation;
use millrace_coordinator::transactions::{Producer, TransactionError};
use millrace_coordinator::{Commit, Coordinator, GroupError};
use millrace_replica::Refusal;
use millrace_wire::{LeaderEpoch, Marker, PartitionId};
use tokio::time::Instant;

use super::OffsetToCommit;
use super::offsets::new_cursors;
use crate::topics::merge;
use crate::{Broker, Caller, Error, TopicKey};

/// How often a commit asks the transaction's coordinator. The previous transaction's marker may
/// void the first answer, and a copy of it the second.
const ATTEMPTS: usize = 3;

/// The transaction that a commit belongs to.
#[derive(Clone, Copy, Debug)]
pub struct Transaction<'a> {
    pub id: &'a str,
    pub producer: Producer,
    /// Whether the commit adds its group, as in the second protocol. Otherwise the producer has.
    pub adds: bool,
}

impl Broker {
    /// Commits offsets that count once their transaction does, and gives an outcome for each.
    pub async fn commit_offsets_in_transaction(
        &self,
        caller: &Caller,
        Transaction { id, producer, adds }: Transaction<'_>,
        commit: Commit<'_>,
        offsets: &[OffsetToCommit<'_>],
    ) -> Vec<Result<(), GroupError>> {
        let granted = self.authorize_transaction(caller, Operation::Write, id);
        let granted = granted.map_err(GroupError::Transaction);
        if let Err(denial) =
            granted.and_then(|()| self.authorize_group(caller, Operation::Read, commit.group))
        {
            return vec![Err(denial); offsets.len()];
        }
        let shard = self.shard_of(commit.group).await;
        let (cursors, found) = new_cursors(&self.topics_for(caller, Operation::Read), offsets);
        if cursors.is_empty() {
            return found;
        }
        let committed = async {
            let shard = shard?;
            for _ in 0..ATTEMPTS {
                let guard = shard.ask(self, |coordinator, _| coordinator.guard(producer.id))?;
                let enlisted = self.enlist(caller, id, producer, &[shard.partition], adds).await;
                enlisted.map_err(refusal)?;
                let held = shard.ask(self, |coordinator, now| {
                    guard.peek().holds().then(|| {
                        // A topic may have been replaced during the wait.
                        let (cursors, found) =
                            new_cursors(&self.topics_for(caller, Operation::Read), offsets);
                        let decided = coordinator.commit_pending(now, commit, producer, &cursors);
                        decided.map(|decided| merge(found, decided))
                    })
                })?;
                if held.peek().is_some()
                    && let Some(outcomes) = held.release(self, self.commit_deadline()).await?
                {
                    return outcomes;
                }
            }
            Err(GroupError::Unavailable)
        };
        committed.await.unwrap_or_else(|error| merge(found, vec![Err(error); cursors.len()]))
    }

    /// Takes a marker for a partition of the offsets topic. With `epoch`, only in that leader epoch.
    pub(crate) async fn end_pending_offsets(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        marker: Marker,
        bumped: bool,
    ) -> Result<(), Error> {
        self.partitions.led(TopicKey::Id(partition.topic), partition.index, epoch)?;
        let ended = async {
            // It does not wait for a load, during which the marker could become a late copy.
            let shard = self.loaded_shard::<Coordinator>(partition, Instant::now()).await?;
            let held = shard.ask(self, |it, now| it.end_transaction(now, marker, bumped))?;
            held.release(self, self.commit_deadline()).await
        };
        ended.await.map_err(|_| Refusal::NotLeader.into())
    }
}

/// Trouble with the transaction's coordinator is, to the client, trouble with the group's.
fn refusal(error: TransactionError) -> GroupError {
    if error.is_passing() || error == TransactionError::UnknownPartition {
        GroupError::Unavailable
    } else {
        GroupError::Transaction(error)
    }
}
