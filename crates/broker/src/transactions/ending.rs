//! Getting a decided transaction's marker into each of its partitions, whatever fails meanwhile.
//!
//! In the first protocol a marker does not say which of a producer's transactions it ends, so a
//! late copy would end the next. A copy is therefore taken only while its coordinator and the
//! partition's leader are both in the epochs that it was sent in, and only on the latest trunk.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use millrace_coordinator::transactions::Ending;
use millrace_metadata::{Image, TRANSACTIONS_TOPIC};
use millrace_wire::{LeaderEpoch, Marker, NodeId, PartitionId};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::{Answer, Call};
use crate::shards::home_of;
use crate::{Broker, Error};

/// The pause before markers are sent again, unless the metadata changes. It doubles, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// An ending that takes this long is logged, since readers wait for it.
const SLOW: Duration = Duration::from_secs(30);

/// A marker for the partitions that one node leads.
#[derive(Serialize, Deserialize)]
pub(crate) struct Marking {
    /// The partition that the sender coordinates, in the marker's `coordinator_epoch`.
    home: PartitionId,
    marker: Marker,
    bumped: bool,
    partitions: Vec<(PartitionId, LeaderEpoch)>,
}

impl Broker {
    /// Returns once every partition of the transaction has committed its marker, or is deleted.
    pub(super) async fn carry_out(&self, ending: &Ending) {
        let mut open: BTreeSet<_> = ending.partitions.iter().copied().collect();
        let (mut images, mut pause) = (self.images(), FIRST_PAUSE);
        let mut slow_at = Some(Instant::now() + SLOW);
        loop {
            let image = images.borrow_and_update().clone();
            // The coordinator that added it knew its topic, and this one knows all that it knew.
            open.retain(|id| image.partition(*id).is_some_and(|it| !it.is_released()));
            let calls = markings(&image, ending, &open).into_iter();
            for answer in join_all(calls.map(|(node, it)| self.call(node, Call::Mark(it)))).await {
                if let Some(Answer::Marked(done)) = answer {
                    done.iter().for_each(|id| _ = open.remove(id));
                }
            }
            let Some(partition) = open.first() else { return };
            if slow_at.take_if(|at| *at <= Instant::now()).is_some() {
                tracing::warn!(id = %ending.id, %partition, "a transaction cannot end until this partition takes writes");
            }
            if let Ok(Err(_)) = timeout(pause, images.changed()).await {
                return std::future::pending().await;
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

/// What to ask of each leader. A partition that has none is left for later.
fn markings(
    image: &Image,
    ending: &Ending,
    open: &BTreeSet<PartitionId>,
) -> BTreeMap<NodeId, Marking> {
    let mut markings = BTreeMap::new();
    let topic = image.topic(TRANSACTIONS_TOPIC).map(|topic| &**topic);
    let Ok(home) = home_of(&ending.id, topic) else { return markings };
    let Ending { marker, bumped, .. } = *ending;
    for &id in open {
        if let Some(partition) = image.partition(id)
            && let Some(leader) = partition.leader
        {
            let empty = || Marking { home, marker, bumped, partitions: Vec::new() };
            let marking = markings.entry(leader).or_insert_with(empty);
            marking.partitions.push((id, partition.leader_epoch));
        }
    }
    markings
}

impl Marking {
    /// Gives the partitions in which the transaction is over.
    ///
    /// A node that has not heard of the coordinator yet refuses too. So once it has taken a marker,
    /// it never asks an earlier coordinator, for which the transaction may be ongoing still.
    pub(super) async fn serve(self, broker: &Broker) -> Vec<PartitionId> {
        let known = broker.image().partition(self.home).map(|it| it.leader_epoch.0);
        if known != Some(self.marker.coordinator_epoch) {
            return Vec::new();
        }
        let writes = self.partitions.iter().map(|&(id, epoch)| async move {
            let outcome = broker.write_marker(id, Some(epoch), self.marker, self.bumped).await;
            // Only a later marker or transaction can have fenced the producer, and an internal topic
            // took none of its writes.
            let is_over = matches!(
                outcome,
                Ok(()) | Err(Error::FencedProducer { .. } | Error::InternalTopic)
            );
            is_over.then_some(id)
        });
        join_all(writes).await.into_iter().flatten().collect()
    }
}
