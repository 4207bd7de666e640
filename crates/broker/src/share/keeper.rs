//! A pool's task. It sends the progress of all of its share-partitions to the group's coordinator, one
//! round at a time, and ends their locks.

use std::sync::Arc;
use std::time::Duration;

use millrace_coordinator::share::{Posting, Stamp, Update};
use millrace_settings::ShareStart;
use millrace_wire::Offset;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Pool;
use super::table::Due;
use crate::{Broker, Caller, Error, Isolation, Position, TopicKey};

/// The most postings in a round, which bounds the size of its message.
const MAX_POSTINGS: usize = 1024;
/// The pause after a round of which nothing was stored.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl Broker {
    /// Returns once the pool is given up.
    pub(super) async fn keep(&self, caller: &Caller, pool: &Arc<Pool>, alarm: &Notify) {
        tokio::select! {
            biased;
            () = pool.keep_time(alarm) => {}
            () = self.store_progress(caller, pool) => {}
        }
    }

    async fn store_progress(&self, caller: &Caller, pool: &Pool) {
        loop {
            let round: Vec<_> = {
                let table = &mut pool.state.lock().table;
                std::iter::from_fn(|| table.take_due()).take(MAX_POSTINGS).collect()
            };
            if !round.is_empty() {
                if !self.post_round(caller, pool, round).await {
                    sleep(RETRY_PAUSE).await;
                }
            } else if self.give_up(pool) {
                return;
            } else {
                pool.stirred.notified().await;
            }
        }
    }

    /// Says whether anything was stored.
    async fn post_round(&self, caller: &Caller, pool: &Pool, round: Vec<Due>) -> bool {
        let (mut sent, mut postings) = (Vec::new(), Vec::new());
        for mut due in round {
            let update = match due.save.take() {
                Some(save) => Ok(save),
                None => self.start_of(caller, pool, &due).await.map(|start| Update::Open { start }),
            };
            match update {
                Ok(update) => {
                    let stamp = Stamp { epoch: due.epoch, sequence: self.shares.next_serial() };
                    postings.push(Posting { partition: due.id, stamp, update });
                    sent.push(due);
                }
                Err(error) => pool.state.lock().table.posted(due, Err(error)),
            }
        }
        if sent.is_empty() {
            return false;
        }
        let outcomes = self.post_to_coordinator(caller, &pool.group, postings).await;
        let is_any_stored = outcomes.iter().any(Result::is_ok);
        let table = &mut pool.state.lock().table;
        for (due, outcome) in sent.into_iter().zip(outcomes) {
            table.posted(due, outcome.map_err(Error::from));
        }
        is_any_stored
    }

    /// Where the group begins in a partition, should it have no account there.
    async fn start_of(&self, caller: &Caller, pool: &Pool, due: &Due) -> Result<Offset, Error> {
        let (topic, index, epoch) = (TopicKey::Id(due.id.topic), due.id.index, Some(due.epoch));
        let find = |at| self.find_offset(caller, topic, index, epoch, at, Isolation::Uncommitted);
        // The end is taken first, so that a record which arrives during the search is not skipped.
        let end = find(Position::Latest).await?;
        // A range topic opens partitions at any time, and their first records must not be skipped.
        let is_range =
            self.image().topic_by_id(due.id.topic).is_some_and(|it| it.lineage().is_some());
        let found = match self.group_config(&pool.group).sharing.auto_offset_reset {
            ShareStart::Latest if !is_range => None,
            ShareStart::Latest | ShareStart::Earliest => find(Position::Earliest).await?,
            ShareStart::Ago { ms } => find(Position::Time(self.now().plus_ms(-ms))).await?,
        };
        found.or(end).map(|found| found.offset).ok_or(Error::UnknownPartition)
    }

    fn give_up(&self, pool: &Pool) -> bool {
        let mut pools = self.shares.pools.lock();
        let state = pool.state.lock();
        state.members.is_empty() && state.table.is_empty() && pools.remove(&pool.group).is_some()
    }
}

impl Pool {
    /// It never returns.
    async fn keep_time(&self, alarm: &Notify) {
        loop {
            let wait_ms = {
                let table = &mut self.state.lock().table;
                table.expire().map(|at| at.ms_since(table.now()).max(0) as u64)
            };
            self.stirred.notify_one();
            match wait_ms {
                Some(ms) => drop(timeout(Duration::from_millis(ms), alarm.notified()).await),
                None => alarm.notified().await,
            }
        }
    }
}
