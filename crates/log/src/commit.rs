//! Commit rounds: all that is pending, in one journal write and one sync. The next starts when the
//! last ends.

use std::future::ready;
use std::io::ErrorKind;
use std::mem::take;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use millrace_disk::{DiskError, FilePath, Op, Outcome, Submitted};
use tokio::time::{Instant, timeout};

use crate::journal::{Draft, Entry, Payload};
use crate::log::State;
use crate::round_plan::{Claim, Plan};
use crate::{Log, LogError, Progress, Replicas};

/// After this long without appends, an empty round proves that the last one was whole.
const IDLE: Duration = Duration::from_millis(100);
/// Rounds that nobody wants synced are synced after this long, or this many bytes.
const MAX_UNSYNCED: (Duration, usize) = (Duration::from_secs(1), 8 << 20);
/// Bounds on one round, which keep it from delaying the next for long.
const MAX_JOURNALLED_BYTES: u64 = 4 << 20;
const MAX_DIRECT_BYTES: u64 = 16 << 20;
/// Below this size a round costs about the same whatever it holds.
const LIGHT_ROUND_BYTES: usize = 64 << 10;

/// What the commit loop carries from round to round.
#[derive(Default)]
struct Committer {
    synced_through: u64,
    previous: Vec<Entry>,
    /// Whether a stored round says of every round with entries that it was synced.
    is_proven: bool,
    /// Whether the last round was a light one.
    is_light: bool,
    /// What the rounds since the last sync hold.
    unsynced: Vec<Claim>,
    unsynced_files: Vec<FilePath>,
    unsynced_bytes: usize,
    unsynced_since: Option<Instant>,
    lazy_sync: Option<LazySync>,
}

/// A sync that no writer waits for. Later rounds are written while it runs, but are not synced: of
/// two syncs that overlap, only one is told of an error.
struct LazySync {
    done: Submitted,
    through: u64,
    claims: Vec<Claim>,
}

impl Committer {
    fn is_overdue(&self) -> bool {
        self.unsynced_bytes >= MAX_UNSYNCED.1
            || self.unsynced_since.is_some_and(|since| since.elapsed() >= MAX_UNSYNCED.0)
    }

    /// The syncs of all rounds so far, and what those rounds hold.
    fn take_unsynced(&mut self) -> (Vec<Op>, Vec<Claim>) {
        (self.unsynced_bytes, self.unsynced_since) = (0, None);
        (self.unsynced_files.drain(..).map(Op::Sync).collect(), take(&mut self.unsynced))
    }
}

impl Log {
    /// Stores what is appended and tells `replicas`, until the log ends.
    pub async fn run_commits(&self, replicas: &dyn Replicas) {
        let committing = async {
            let mut committer = Committer { is_proven: true, ..Committer::default() };
            // It ends only with the log, whose error `ended` reports.
            let _ = self.commit_rounds(&mut committer, replicas).await;
            if let Some(sync) = committer.lazy_sync {
                let _ = sync.done.await;
            }
        };
        self.writers.track_future(committing).await;
    }

    async fn commit_rounds(
        &self,
        committer: &mut Committer,
        replicas: &dyn Replicas,
    ) -> Result<(), LogError> {
        loop {
            let has_work = |state: &State| !state.pending.is_empty() || state.sync_wanted;
            if !has_work(&self.state.lock()) {
                let work = self.wake.commit.notified();
                if committer.is_proven {
                    self.until(work).await?;
                    continue;
                }
                if self.until(timeout(IDLE, work)).await?.is_ok() {
                    continue;
                }
                // An empty round proves only what was synced before it was written.
                self.sync_rounds(committer, Vec::new(), replicas).await?;
            }
            if committer.is_light {
                // A round costs as much as dozens of small requests, so those that have arrived get in first.
                tokio::task::yield_now().await;
            } else {
                self.keep_pace_with_sweep().await?;
            }
            if let Some(sync) = &mut committer.lazy_sync
                && let Some(result) = (&mut sync.done).now_or_never()
            {
                sync.done = Box::pin(ready(result));
                self.finish_lazy_sync(committer, replicas).await?;
            }
            let plan = self.plan_round(committer);
            self.write_round(committer, plan, replicas).await?;
        }
    }

    fn plan_round(&self, committer: &mut Committer) -> Plan {
        let now = self.options.clock.now();
        let state = &mut *self.state.lock();
        let number = state.journal.next_round;
        state.journal.next_round += 1;
        let mut plan = Plan {
            draft: Draft::new(
                self.options.salt,
                number,
                committer.synced_through,
                now,
                take(&mut committer.previous),
            ),
            claims: Vec::with_capacity(state.pending.len()),
            read_backs: Vec::new(),
            direct_writes: Vec::new(),
            direct_syncs: Vec::new(),
            journal_room: MAX_JOURNALLED_BYTES.min(self.options.limits.journal_file_bytes / 4),
            direct_room: MAX_DIRECT_BYTES,
            sync: take(&mut state.sync_wanted) || state.pending.is_empty(),
            written_notice: state.written_notice_wanted,
        };
        for _ in 0..state.pending.len() {
            if plan.journal_room == 0 || plan.direct_room == 0 {
                break;
            }
            let Some(id) = state.pending.pop_front() else { break };
            let Some(partition) = state.partitions.get_mut(&id) else { continue };
            plan.claim(partition, state.replay_from, self.options.limits.direct_run_bytes);
            partition.listed.pending = partition.tail.claimed < partition.tail.end;
            if partition.listed.pending {
                state.pending.push_back(id);
            }
        }
        state.written_notice_wanted &= !state.pending.is_empty();
        plan
    }

    async fn write_round(
        &self,
        committer: &mut Committer,
        plan: Plan,
        replicas: &dyn Replicas,
    ) -> Result<(), LogError> {
        let Plan {
            mut draft,
            claims,
            read_backs,
            direct_writes,
            direct_syncs,
            sync,
            written_notice,
            ..
        } = plan;
        if !read_backs.is_empty() {
            self.watch(self.read_back(&read_backs, &mut draft.payloads)).await?;
        }
        committer.is_light = direct_writes.is_empty() && draft.len() < LIGHT_ROUND_BYTES;
        if committer.is_light {
            self.sweep_early(&claims);
        }
        if !direct_writes.is_empty() {
            self.write_side_by_side(direct_writes).await?;
            self.write_side_by_side(direct_syncs).await?;
        }

        let (number, len) = (draft.header.number, draft.len());
        let place = {
            let mut state = self.state.lock();
            // Tiny appends fill the journal with little but padding.
            state.bytes_since_checkpoint += (len - draft.payload_bytes()) as u64;
            state.place_round(number, len as u64)
        };
        committer.is_proven = draft.entries.is_empty() && committer.synced_through + 1 == number;
        committer.previous.clone_from(&draft.entries);
        committer.unsynced_bytes += len;
        if committer.unsynced_files.last() != Some(&place.file) {
            committer.unsynced_files.push(place.file.clone());
        }
        let mut ops = place.preparation;
        // The page cache answers sooner, if no sync follows.
        let direct = sync || !committer.is_light;
        let fill = Box::new(|out: &mut [u8]| draft.encode(out));
        ops.push(Op::Write { file: place.file, position: place.position, len, direct, fill });

        if written_notice || !sync {
            self.write(take(&mut ops)).await?;
            self.publish(&claims, false, replicas);
        }
        committer.unsynced.extend(claims);
        if sync {
            self.sync_rounds(committer, ops, replicas).await?;
        } else if committer.is_overdue() {
            self.finish_lazy_sync(committer, replicas).await?;
            let (syncs, claims) = committer.take_unsynced();
            let done = self.disk.submit(syncs);
            committer.lazy_sync = Some(LazySync { done, through: number, claims });
        } else {
            committer.unsynced_since.get_or_insert_with(Instant::now);
        }
        self.end_round(number);
        Ok(())
    }

    /// Performs `ops`, and syncs every round that is planned.
    async fn sync_rounds(
        &self,
        committer: &mut Committer,
        mut ops: Vec<Op>,
        replicas: &dyn Replicas,
    ) -> Result<(), LogError> {
        self.finish_lazy_sync(committer, replicas).await?;
        let (syncs, claims) = committer.take_unsynced();
        ops.extend(syncs);
        self.write(ops).await?;
        committer.synced_through = self.state.lock().journal.next_round - 1;
        self.publish(&claims, true, replicas);
        Ok(())
    }

    async fn finish_lazy_sync(
        &self,
        committer: &mut Committer,
        replicas: &dyn Replicas,
    ) -> Result<(), LogError> {
        if let Some(LazySync { done, through, claims }) = committer.lazy_sync.take() {
            self.watch(done).await?;
            committer.synced_through = through;
            self.publish(&claims, true, replicas);
        }
        Ok(())
    }

    fn publish(&self, claims: &[Claim], synced: bool, replicas: &dyn Replicas) {
        let mut progress = Vec::with_capacity(claims.len());
        {
            let state = &mut *self.state.lock();
            for claim in claims {
                let Some(partition) = state.partitions.get_mut(&claim.partition) else { continue };
                if synced {
                    (partition.tail.synced, partition.last_synced_round) =
                        (claim.stream_end, claim.round);
                    if let Some(swept) = claim.swept {
                        state.unswept_bytes -= partition.finish_writing(swept);
                    }
                }
                progress.push(Progress { partition: claim.partition, end: claim.end, synced });
            }
        }
        if !progress.is_empty() {
            replicas.advanced(&progress);
        }
    }

    fn end_round(&self, number: u64) {
        let mut state = self.state.lock();
        state.rounds_done = number + 1;
        if self.sweep_is_due(&state) || self.eviction_is_due(&state) {
            self.wake.sweep.notify_one();
        }
        if self.checkpoint_is_due(&state) {
            self.wake.checkpoint.notify_one();
        }
        if state.space.is_stale() {
            self.wake.space.notify_one();
        }
        drop(state);
        self.wake.round_done.notify_waiters();
    }

    async fn read_back(
        &self,
        wanted: &[(usize, FilePath, Range<u64>)],
        payloads: &mut [Payload],
    ) -> Result<(), DiskError> {
        let len = |range: &Range<u64>| (range.end - range.start) as usize;
        let reads = wanted.iter().map(|(_, file, range)| Op::Read {
            file: file.clone(),
            position: range.start,
            len: len(range),
        });
        let mut outcomes = match self.disk.submit(reads.collect()).await {
            Err(error) if error.source.kind() == ErrorKind::NotFound => Vec::new(),
            outcomes => outcomes?,
        }
        .into_iter();
        for (entry, file, range) in wanted {
            let mut bytes = match outcomes.next() {
                Some(Outcome::Read(excerpt)) => excerpt.bytes,
                _ => self.disk.read_or_empty(file, range.start, len(range)).await?,
            };
            if bytes.len() < len(range) {
                // They are lost already, and whoever reads them is told so. New records stay safe.
                tracing::error!(
                    "{} ends before byte {}",
                    self.root().join(file).display(),
                    range.end
                );
                let mut padded = Vec::from(bytes);
                padded.resize(len(range), 0);
                bytes = Bytes::from(padded);
            }
            payloads[*entry].read_back = bytes;
        }
        Ok(())
    }
}
