//! Range topics on a running node. `millrace_range` decides, and this does what it says.
//!
//! Whoever leads a lane runs its router (`routing`) and trims it (`trimming`); the leader of a topic's
//! first lane also resizes it (`resizing`). Whoever leads a partition that takes no more records tells
//! the controller where it ended (`sealing`). None of them stores anything of its own, so each just
//! starts over at the next leader. What callers ask for is in `operations`.

mod operations;
mod resizing;
mod routing;
mod sealing;
mod trimming;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use millrace_metadata::{Image, Partitioning, Topic};
use millrace_range::{Overload, Traffic};
use millrace_replica::Refusal;
use millrace_wire::{LeaderEpoch, Offset, PartitionId, TopicId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

pub use operations::{Preview, Routing};

use self::trimming::Trims;
use crate::forward::Survey;
use crate::{Broker, Caller, Error, Fault, TopicKey};

/// The rounds that a node's routers have under way at once. It bounds their memory.
const MAX_ROUNDS: usize = 32;

pub(crate) struct Ranges {
    /// Those that this node leads.
    lanes: Mutex<BTreeMap<PartitionId, Arc<Lane>>>,
    rounds: Semaphore,
    trims: Trims,
    /// The node itself, as whom routers ask other nodes.
    caller: Caller,
}

/// One leadership of one lane.
struct Lane {
    id: PartitionId,
    epoch: LeaderEpoch,
    /// The range topic that it feeds.
    topic: TopicId,
    /// Every record below this is known to be in its partition.
    routed: watch::Sender<Offset>,
    report: Mutex<LaneReport>,
    ended: CancellationToken,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LaneReport {
    /// Committed records that are not known to be routed.
    lag: u64,
    /// Why the last round failed, if it did.
    fault: Option<Fault>,
    traffic: Traffic,
    /// Of the whole topic. Only its first lane has any.
    overloads: Vec<Overload>,
}

impl Default for Ranges {
    fn default() -> Self {
        Self {
            lanes: Mutex::default(),
            rounds: Semaphore::new(MAX_ROUNDS),
            trims: Trims::default(),
            caller: Caller {
                host: Ipv4Addr::LOCALHOST.into(),
                listener: "".into(),
                principal: millrace_access::Principal::Node,
            },
        }
    }
}

impl Broker {
    pub(crate) fn start_ranges(&self) {
        self.spawn(|broker| async move { broker.follow_inlets().await });
        self.spawn(|broker| async move { broker.report_seals().await });
        self.spawn(|broker| async move { broker.trim_lanes().await });
    }

    async fn follow_inlets(&self) {
        let (mut images, mut before) = (self.images(), Arc::<Image>::default());
        loop {
            let image = Arc::clone(&images.borrow_and_update());
            for topic in image.topics_gone_since(&before) {
                let mut lanes = self.ranges.lanes.lock();
                lanes
                    .extract_if(PartitionId::all_of(topic), |_, _| true)
                    .for_each(|(_, lane)| lane.ended.cancel());
            }
            image.topics_changed_since(&before).for_each(|topic| self.follow_inlet(topic));
            before = image;
            if images.changed().await.is_err() {
                return;
            }
        }
    }

    fn follow_inlet(&self, inlet: &Topic) {
        let Partitioning::Inlet { topic } = inlet.partitioning else { return };
        let mut lanes = self.ranges.lanes.lock();
        for (id, placement) in inlet.partitions_with_ids() {
            let epoch = (placement.leader == Some(self.id())).then_some(placement.leader_epoch);
            if lanes.get(&id).map(|lane| lane.epoch) == epoch {
                continue;
            }
            lanes.remove(&id).inspect(|lane| lane.ended.cancel());
            let Some(epoch) = epoch else { continue };
            let lane = Arc::new(Lane {
                id,
                epoch,
                topic,
                routed: watch::Sender::default(),
                report: Mutex::default(),
                ended: CancellationToken::new(),
            });
            lanes.insert(id, Arc::clone(&lane));
            let runtime = self.directories.network_runtime(id.index.0 as usize);
            self.spawn_on(runtime, |broker| async move {
                let work =
                    async { tokio::join!(biased; broker.route(&lane), broker.resize(&lane)) };
                lane.ended.run_until_cancelled(work).await;
            });
        }
    }

    pub(crate) async fn report_on_lane(
        &self,
        id: PartitionId,
        survey: Survey,
    ) -> Result<LaneReport, Error> {
        let lane = self.ranges.lanes.lock().get(&id).cloned().ok_or(Refusal::NotLeader)?;
        if let Survey::Await(offset) = survey {
            let mut routed = lane.routed.subscribe();
            lane.ended.run_until_cancelled(routed.wait_for(|routed| *routed > offset)).await;
        }
        let routed = *lane.routed.borrow();
        let offsets = self.offsets(&self.ranges.caller, TopicKey::Id(id.topic), id.index)?;
        let mut report = lane.report.lock();
        Ok(LaneReport {
            lag: (offsets.latest - routed.max(offsets.earliest)).max(0).cast_unsigned(),
            fault: report.fault.clone(),
            traffic: match survey {
                Survey::TakeTraffic => std::mem::take(&mut report.traffic),
                Survey::Look | Survey::Await(_) => Traffic::default(),
            },
            overloads: report.overloads.clone(),
        })
    }

    /// Asks the leaders of all of an inlet's lanes.
    async fn survey_inlet(&self, inlet: &Topic, survey: Survey) -> Vec<Result<LaneReport, Fault>> {
        let lanes = inlet.partitions_with_ids().map(|(id, _)| (id.index, survey));
        self.survey_lanes(&self.ranges.caller, inlet.id, lanes.collect()).await
    }
}
