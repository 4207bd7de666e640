//! Deleting from both tiers. The start rises in the quorum, which needs no store; the objects go later.

use millrace_cloud::Retention;
use millrace_metadata::{Request, TierRequest};
use millrace_wire::{Offset, Timestamp};

use super::Setback;
use super::keeper::View;
use crate::partitions::Led;
use crate::{Broker, Error, TopicKey};

impl Broker {
    /// A cloud partition's share of DeleteRecords. Any other passes through.
    pub(crate) async fn delete_uploaded(
        &self,
        admitted: Result<(Led, Offset), Error>,
    ) -> Result<(Led, Offset), Error> {
        let (led, before) = admitted?;
        let topic = self.partitions.topic(TopicKey::Id(led.id.topic));
        if topic.is_ok_and(|topic| topic.config.cloud.is_some()) {
            self.raise_start(&led, before).await?;
            // A log that failed leaves its start where it was, which the caller sees.
            let _ = led.log.delete_before(vec![(led.id, before)]).await;
        }
        Ok((led, before))
    }

    /// `start` must be committed.
    pub(super) async fn raise_start(&self, led: &Led, start: Offset) -> Result<(), Error> {
        let (partition, epoch) = (led.id, led.epoch);
        if start > self.partitions.tier(partition).start {
            let last_epoch = led.log.epoch_at(partition, start + -1);
            let request = TierRequest::RaiseStart { partition, epoch, start, last_epoch };
            self.propose(Request::Tiers(request)).await.map_err(|error| match error {
                millrace_quorum::ProposeError::Refused(_) => {
                    millrace_replica::Refusal::NotLeader.into()
                }
                other => Error::from(other),
            })?;
            self.partitions.start_moved(partition);
        }
        Ok(())
    }

    /// Applies `retention.ms` and `retention.bytes`, and says whether the start rose.
    pub(super) async fn expire(&self, view: &View) -> Result<bool, Setback> {
        let View { led, topic, tier, local } = view;
        let (ms, bytes) = (topic.config.retention_ms, topic.config.retention_bytes);
        if !topic.config.delete || (ms, bytes) == (None, None) {
            return Ok(false);
        }
        let local_bytes: u64 = local.iter().map(|it| it.bytes).sum();
        let oldest = ms.map_or(Timestamp(i64::MIN), |ms| self.now().plus_ms(-ms));
        let excess = |held: u64| bytes.map_or(0, |bytes| held.saturating_sub(bytes));
        // What is not uploaded is newer than all that is. So while the store is out, a disk still empties.
        let mut retention = Retention { oldest, excess_bytes: excess(local_bytes) };
        let expired = local.iter().take_while(|it| {
            it.offsets.end <= led.high_watermark && retention.takes(it.bytes, it.last_stored)
        });
        let mut start = expired.last().map_or(tier.start, |it| it.offsets.end);
        if start == tier.start && !tier.is_empty() {
            let _turn = self.cloud.turns.acquire().await;
            let shelf = self.cloud.shelf(&topic.metadata.name, led.id)?;
            let retention = Retention { oldest, excess_bytes: excess(tier.bytes + local_bytes) };
            start = shelf.retained_from(&shelf.manifest(tier.manifest).await?, retention).await?;
        }
        self.raise_start(led, start).await?;
        Ok(start > tier.start)
    }
}
