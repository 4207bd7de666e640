//! One change of a partition's manifest: segments, then the manifest, then its record, then deletions.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use millrace_cloud::{CloudError, Manifest, SegmentBuilder, Shelf};
use millrace_log::{Isolation, Portion, Read};
use millrace_metadata::{Image, ObjectName, Request, TierRequest};
use millrace_quorum::ProposeError;
use millrace_wire::Offset;
use tokio_util::task::AbortOnDropHandle;

use super::Setback;
use super::keeper::{Keeper, View};
use crate::Error;

const MAX_SEGMENT_BYTES: usize = 8 << 20;
/// A server spends more for each byte of a smaller range.
const CHUNKS_PER_SEGMENT: usize = 2;
const SEGMENTS_PER_MANIFEST: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

impl Keeper {
    /// Takes what was deleted out of the manifest, and adds what it can of `ready`.
    pub(super) async fn revise(
        &self,
        shelf: &Shelf,
        view: &View,
        ready: &[Portion],
    ) -> Result<(), Setback> {
        let previous = view.tier.manifest;
        let mut manifest = match shelf.manifest(previous).await {
            // All that it listed is deleted, and a sweep finds those objects.
            Err(error) if error.is_loss() && view.tier.is_empty() => Manifest::default(),
            manifest => manifest?,
        };
        let before = manifest.offsets.clone();
        let expired = shelf.expire(&mut manifest, view.tier.start).await?;
        let end = manifest.offsets.end;
        // What was stored before a failure is recorded all the same.
        let uploaded = self.upload(shelf, view, ready, &mut manifest).await;
        if manifest.offsets == before || (previous.is_none() && manifest.offsets.end == end) {
            return uploaded;
        }
        if manifest.offsets.end > end {
            let snapshot = view.led.log.snapshot_at(self.id, manifest.offsets.end);
            manifest.snapshot = snapshot.map(|it| it.encode().to_vec()).unwrap_or_default();
        }
        let topic = &view.topic.metadata;
        (manifest.partition_count, manifest.overrides) =
            (topic.partitions.len(), topic.overrides.clone());
        let name = self.new_name();
        shelf.put_manifest(name, &mut manifest).await?;
        let (partition, epoch, tier) = (self.id, self.epoch, manifest.tier(name));
        self.publish(name, TierRequest::Publish { partition, epoch, previous, tier }).await?;
        if let Some(previous) = previous {
            shelf.discard(previous, expired).await?;
        }
        uploaded
    }

    /// The next segment is read while the last ones are sent.
    async fn upload(
        &self,
        shelf: &Shelf,
        view: &View,
        ready: &[Portion],
        manifest: &mut Manifest,
    ) -> Result<(), Setback> {
        let (mut from, mut sending, mut outcome) = (manifest.offsets.end, Vec::new(), Ok(()));
        while sending.len() < SEGMENTS_PER_MANIFEST {
            let Some(portion) = ready.get(ready.partition_point(|it| it.offsets.end <= from))
            else {
                break;
            };
            let turn = Arc::clone(&self.broker.cloud.uploads).acquire_owned().await;
            let segment = match self.read_segment(view, portion, from).await {
                Ok(segment) => segment,
                Err(setback) => {
                    outcome = Err(setback);
                    break;
                }
            };
            let (span, epochs, shelf) =
                (segment.span().clone(), segment.epochs().to_vec(), shelf.clone());
            from = span.offsets.end;
            sending.push(AbortOnDropHandle::new(tokio::spawn(async move {
                let _turn = turn;
                shelf.put_segment(segment).await.map(|()| (span, epochs))
            })));
        }
        for sent in sending {
            let (span, epochs) = sent.await.map_err(|_| Setback::Deposed)??;
            manifest.push(span, &epochs);
        }
        outcome
    }

    async fn read_segment(
        &self,
        view: &View,
        portion: &Portion,
        from: Offset,
    ) -> Result<SegmentBuilder, Setback> {
        let (budget, up_to) = (self.broker.budget(), portion.offsets.end);
        let size = MAX_SEGMENT_BYTES.min(budget.limit() / 32);
        let max_bytes = size / CHUNKS_PER_SEGMENT;
        let stored = (portion.first_stored, portion.last_stored);
        let mut segment = SegmentBuilder::new(self.new_name(), from, stored, budget);
        while segment.span().offsets.end < up_to
            && segment.span().bytes as usize + max_bytes <= size
        {
            let from = segment.span().offsets.end;
            let read = Read { from, up_to, max_bytes, at_least_one: true };
            let read = view.led.log.read_isolated(self.id, read, Isolation::Committed).await;
            let (stored, aborted) = read.map_err(Error::from)?;
            if stored.batches.is_empty() {
                return Err(CloudError::Gap(from).into());
            }
            segment.push(&stored.batches, aborted);
        }
        Ok(segment)
    }

    /// Asks until the answer is certain: while the manifest may yet be recorded, its objects are no orphans.
    async fn publish(&self, name: ObjectName, request: TierRequest) -> Result<(), Setback> {
        loop {
            match self.broker.propose(Request::Tiers(request.clone())).await {
                Ok(_) => break,
                Err(ProposeError::Refused(_)) => return Err(Setback::Deposed),
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
        let (mut images, id) = (self.broker.images(), self.id);
        let shows_it =
            |image: &Arc<Image>| image.tiers().of(id).is_some_and(|it| it.manifest == Some(name));
        let is_shown = images.wait_for(shows_it).await.is_ok();
        if is_shown { Ok(()) } else { Err(Setback::Deposed) }
    }

    fn new_name(&self) -> ObjectName {
        ObjectName {
            epoch: self.epoch,
            number: self.broker.cloud.next_number.fetch_add(1, Relaxed),
        }
    }
}
