//! Moves a lane's committed records into its topic's partitions, one round at a time.
//!
//! A round takes all that has gathered while the last one was being committed, so rounds grow with the
//! load, as the log's own do.

use std::sync::Arc;
use std::time::Duration;

use millrace_range::{Lineage, Progress, Round, Router};
use millrace_wire::{Batch, Codec};
use tokio::time::timeout;

use super::Lane;
use crate::partitions::Watch;
use crate::{Broker, Error, Fault, FaultKind, TopicKey};

const ROUND_BYTES: usize = 2 << 20;
/// Up to this much is sorted on the network thread, if none of it is compressed.
const LIGHT_BYTES: usize = 64 << 10;
/// What sorting compressed batches may hold: their records, and a compressor.
const SORTING_BYTES: usize = 12 << 20;
/// The first and the longest pause after a round has failed. A change of the metadata cuts it short.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(500));

/// A router, and the lineage that it routes by.
type Routing = Option<(Router, Arc<Lineage>)>;

impl Broker {
    pub(super) async fn route(&self, lane: &Lane) {
        let (mut images, watch) = (self.images(), Arc::new(Watch::default()));
        let (mut routing, mut pause) = (None, RETRY_PAUSES.0);
        loop {
            images.mark_unchanged();
            let fault = self.route_round(lane, &mut routing, &watch).await.err();
            let has_failed = fault.is_some();
            lane.report.lock().fault = fault;
            if has_failed {
                _ = timeout(pause, images.changed()).await;
                pause = (pause * 2).min(RETRY_PAUSES.1);
            } else {
                pause = RETRY_PAUSES.0;
            }
        }
    }

    /// Or else waits until there may be something to route.
    async fn route_round(
        &self,
        lane: &Lane,
        routing: &mut Routing,
        watch: &Arc<Watch>,
    ) -> Result<(), Fault> {
        let topic = self.partitions.topic(TopicKey::Id(lane.topic))?;
        let lineage = topic.metadata.lineage().ok_or(Error::UnknownTopicId)?;
        let mut router = self.take_router(lane, routing, lineage)?;
        let turn = self.ranges.rounds.acquire().await;
        let (place, mut batches) = ((router.next(), ROUND_BYTES), Vec::new());
        if let Some((log, read)) =
            self.partitions.read_lane((lane.id, lane.epoch), place, watch, &mut batches)?
        {
            batches = self.read_stored(&log, lane.id, read).await?.batches;
        } else if batches.is_empty() {
            drop(turn);
            *routing = Some((router, Arc::clone(lineage)));
            lane.report.lock().fault = None;
            watch.changed().await;
            watch.drain(drop);
            return Ok(());
        }
        let bytes = batches.iter().map(Batch::size).sum();
        let round;
        (router, round) = self.sort(router, batches).await?;
        let _sorted = self.budget.charge(round.parcels.iter().map(|it| it.batch.size()).sum());

        let outcomes = self.deliver(&self.ranges.caller, lane.topic, &round.parcels).await;
        let answers: Vec<_> =
            outcomes.iter().map(|outcome| outcome.as_ref().ok().copied()).collect();
        let failed = round.parcels.iter().zip(outcomes).find_map(|(parcel, outcome)| {
            let fault = outcome.err()?;
            Some(Fault::new(fault.kind, format_args!("partition {}: {fault}", parcel.partition)))
        });
        match router.settle(&round, &answers) {
            Progress::Routed => {
                lane.routed.send_replace(router.next());
                self.ranges.trims.note(lane, router.next(), bytes);
                if topic.config.range.is_some_and(|config| config.resizes()) {
                    lane.report.lock().traffic.count(round);
                }
            }
            Progress::Unfinished => {}
            Progress::Regressed => {
                self.ranges.trims.cancel(lane.id);
                let reason = "a partition has lost routed messages; routing starts over";
                return Err(Fault::new(FaultKind::Unavailable, reason));
            }
        }
        *routing = Some((router, Arc::clone(lineage)));
        // A backlog of what is routed already would otherwise keep the thread to itself.
        tokio::task::coop::consume_budget().await;
        failed.map_or(Ok(()), Err)
    }

    /// A router that is not put back is replaced by one that starts where the lane does.
    fn take_router(
        &self,
        lane: &Lane,
        routing: &mut Routing,
        lineage: &Arc<Lineage>,
    ) -> Result<Router, Fault> {
        if let Some((router, _)) = routing.take_if(|(_, known)| Arc::ptr_eq(known, lineage)) {
            return Ok(router);
        }
        if !lineage.is_settled() {
            return Err(Fault::new(FaultKind::Moving, "a partition is being sealed"));
        }
        if let Some((mut router, _)) = routing.take() {
            router.adopt(lineage);
            return Ok(router);
        }
        let led =
            self.partitions.led(TopicKey::Id(lane.id.topic), lane.id.index, Some(lane.epoch))?;
        let start = led.log.extent(led.id).ok_or(Error::UnknownPartition)?.start;
        Ok(Router::new(lane.id.index.0 as u8, start, lineage))
    }

    /// A large round would keep the network thread from planning the next commit, so it is sorted elsewhere.
    async fn sort(
        &self,
        mut router: Router,
        batches: Vec<Batch>,
    ) -> Result<(Router, Round), Error> {
        let is_plain = batches.iter().all(|batch| batch.header().codec == Codec::None);
        let bytes = batches.iter().map(Batch::size).sum();
        let sort = move || Ok(router.sort(&batches).map(|round| (router, round))?);
        match is_plain {
            true if bytes <= LIGHT_BYTES => sort(),
            true => self.off_thread(bytes, sort).await,
            false => self.off_thread(SORTING_BYTES, sort).await,
        }
    }
}
