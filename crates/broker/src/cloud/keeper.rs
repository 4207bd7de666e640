//! What the leader of a cloud partition does, one step after another: it drops local copies, applies
//! retention, deletes orphans and uploads.

use std::sync::Arc;
use std::time::Duration;

use millrace_cloud::{CloudError, Shelf};
use millrace_log::Portion;
use millrace_metadata::Tier;
use millrace_wire::{LeaderEpoch, Offset, PartitionId};
use tokio::time::{Instant, sleep, timeout_at};

use super::Setback;
use crate::partitions::{HostedTopic, Led, Watch};
use crate::{Broker, Error, TopicKey};

/// The least time between two looks at a partition that has nothing to upload.
const PAUSE: Duration = Duration::from_millis(200);

/// The longest pause after a failure, and how soon a segment is found to be sealed by its age.
const LONG_PAUSE: Duration = Duration::from_secs(5);

/// Orphans are looked for once in this many intervals of retention, and one interval after a failure or
/// an election, when the writes that were under way have ended.
const INTERVALS_PER_SWEEP: u32 = 12;

/// Keeps the timers from overflowing.
const MAX_INTERVAL: Duration = Duration::from_secs(86_400);

pub(super) struct Keeper {
    pub broker: Arc<Broker>,
    pub id: PartitionId,
    pub epoch: LeaderEpoch,
    interval: Duration,
    next_expiry: Instant,
    next_sweep: Instant,
    /// The tier's start when the manifest was last compared with it.
    revised_at: Option<Offset>,
    /// How often retention or a sweep has failed since a sweep succeeded.
    lapses: u32,
}

/// The partition at one moment.
pub(super) struct View {
    pub led: Led,
    pub topic: Arc<HostedTopic>,
    pub tier: Tier,
    /// What is not uploaded.
    pub local: Vec<Portion>,
}

pub(super) async fn run(broker: Arc<Broker>, id: PartitionId, epoch: LeaderEpoch) {
    let interval = broker.settings().log_retention_check_interval.min(MAX_INTERVAL);
    let now = Instant::now();
    let (next_expiry, next_sweep) = (now + interval.min(LONG_PAUSE), now + interval);
    let mut keeper = Keeper {
        broker,
        id,
        epoch,
        interval,
        next_expiry,
        next_sweep,
        revised_at: None,
        lapses: 0,
    };
    let (watch, mut failures) = (Arc::new(Watch::default()), 0_u32);
    loop {
        watch.drain(drop);
        keeper.broker.partitions.watch(id, &watch);
        match Box::pin(keeper.step()).await {
            Ok(None) => {}
            Ok(Some(next_look)) => {
                failures = 0;
                sleep(PAUSE).await;
                let _ = timeout_at(next_look, watch.changed()).await;
            }
            Err(Setback::Deposed) => return,
            Err(setback) => {
                failures = failures.saturating_add(1);
                if failures.is_power_of_two() && matches!(setback, Setback::Store(_)) {
                    keeper.warn(&setback);
                }
                keeper.next_sweep = keeper.next_sweep.min(Instant::now() + interval);
                sleep(PAUSE.saturating_mul(failures).min(LONG_PAUSE)).await;
            }
        }
    }
}

impl Keeper {
    /// Says when to look again if nothing changes, or `None` for at once.
    async fn step(&mut self) -> Result<Option<Instant>, Setback> {
        let broker = Arc::clone(&self.broker);
        let key = TopicKey::Id(self.id.topic);
        let led = broker.partitions.led(key, self.id.index, Some(self.epoch))?;
        let (topic, tier) = (broker.partitions.topic(key)?, broker.partitions.tier(self.id));
        let local_start = led.local_start()?;
        let view = View { local: led.log.portions(self.id, tier.end), led, topic, tier };
        if tier.is_empty() && local_start > tier.end {
            // It was a local topic until now.
            broker.raise_start(&view.led, local_start).await?;
            return Ok(None);
        }
        self.drop_copies(&view, local_start).await?;
        if Instant::now() >= self.next_expiry {
            self.next_expiry = Instant::now() + self.interval;
            let expired = broker.expire(&view).await;
            if self.pass_over(expired)? == Some(true) {
                return Ok(None);
            }
        }
        if local_start > tier.end {
            return Err(CloudError::Gap(tier.end).into());
        }
        let ready = view.ready()?;
        let is_outdated = tier.manifest.is_some() && self.revised_at != Some(tier.start);
        let is_sweep_due = Instant::now() >= self.next_sweep;
        let has_news = is_outdated || !ready.is_empty();
        if !has_news && !is_sweep_due {
            return Ok(Some(self.next_look(&view)));
        }
        let _turn = broker.cloud.turns.acquire().await;
        let shelf =
            Shelf::new(broker.shared_store()?, Arc::clone(&view.topic.metadata.name), self.id);
        // A sweep fails on a lost manifest or page, which a revision may replace.
        if is_sweep_due && !is_outdated {
            let swept = shelf.sweep(tier.manifest, self.epoch).await.map_err(Setback::from);
            let mut pause = self.interval;
            if self.pass_over(swept)?.is_some() {
                (pause, self.lapses) = (pause * INTERVALS_PER_SWEEP, 0);
            }
            self.next_sweep = Instant::now() + pause;
        }
        if !has_news {
            return Ok(Some(self.next_look(&view)));
        }
        self.revise(&shelf, &view, ready).await?;
        self.revised_at = Some(tier.start);
        Ok(None)
    }

    fn next_look(&self, view: &View) -> Instant {
        let next = self.next_expiry.min(self.next_sweep);
        let sealing = (!view.local.is_empty()).then(|| Instant::now() + LONG_PAUSE);
        sealing.map_or(next, |it| it.min(next))
    }

    /// Retention and sweeps need objects and rights that an upload does not. So when the store fails
    /// them, the step goes on: with a short interval they would be due again before any upload.
    fn pass_over<T>(&mut self, outcome: Result<T, Setback>) -> Result<Option<T>, Setback> {
        let Err(setback @ Setback::Store(_)) = &outcome else { return outcome.map(Some) };
        self.lapses = self.lapses.saturating_add(1);
        if self.lapses.is_power_of_two() {
            self.warn(setback);
        }
        Ok(None)
    }

    /// Followers do as their leader does.
    async fn drop_copies(&self, view: &View, local_start: Offset) -> Result<(), Error> {
        let Led { log, high_watermark, .. } = &view.led;
        let expired = log.retained_from(self.id, view.tier.end.min(*high_watermark));
        let start = view.tier.start.min(*high_watermark).max(expired.unwrap_or_default());
        if start > local_start {
            log.delete_before(vec![(self.id, start)]).await.map_err(|_| Error::Offline)?;
            self.broker.partitions.start_moved(self.id);
        }
        Ok(())
    }

    fn warn(&self, setback: &Setback) {
        let Some(topic) = self.broker.partitions.metadata(self.id.topic) else { return };
        let (index, name) = (self.id.index, &topic.name);
        tracing::warn!("cloud storage of partition {index} of topic {name} is held up: {setback}");
    }
}

impl View {
    /// The segments that are sealed, and in which every transaction is decided.
    fn ready(&self) -> Result<&[Portion], Error> {
        let stable = self.led.stable()?;
        let uploads = self.topic.config.cloud.is_some_and(|cloud| cloud.uploads);
        let is_ready = |it: &&Portion| uploads && it.is_sealed && it.offsets.end <= stable;
        Ok(&self.local[..self.local.iter().take_while(is_ready).count()])
    }
}
