//! One fetch: read what is there, wait for more if it is too little, and say what the consumer must hear.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use millrace_access::Operation;
use millrace_log::{Aborted, FileRange, Isolation};
use millrace_range::INLET_PREFIX;
use millrace_replica::Refusal;
use millrace_wire::{Batch, LeaderEpoch, NodeId, Offset, PartitionIndex};
use tokio::time::{Instant, timeout_at};

use super::session::{Bounds, Session, SessionTopic, Slot};
use crate::partitions::{Wanted, Watch};
use crate::{Broker, Caller, Error, Offsets, TopicKey};

/// What a read from a segment counts for at least, which bounds their number in one fetch.
const STORED_READ_BYTES: usize = 32 << 10;
/// The size of an answer while memory is short.
const PRESSED_BYTES: usize = 256 << 10;

/// A fetch that has nothing yet waits at least this long for a download, as in Kafka.
const DOWNLOAD_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(crate) struct FetchTerms<'a> {
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub max_wait: Duration,
    pub isolation: Isolation,
    /// Whether a follower may answer.
    pub from_follower: bool,
    /// The consumer's rack, if it is to be sent to a replica there.
    pub rack: Option<&'a str>,
}

pub(crate) struct Answer {
    pub topic: Arc<SessionTopic>,
    pub index: PartitionIndex,
    pub range: Result<Bounds, Error>,
    /// Whether it may be told that watermark. A new leader's can be lower than one that it knows.
    pub is_settled: bool,
    /// The replica that it should read from instead.
    pub preferred_replica: Option<NodeId>,
    /// Where the consumer's log parts from ours, if it has records that we do not.
    pub diverging: Option<(LeaderEpoch, Offset)>,
    /// The records are in `batches` or in `file`.
    pub batches: Vec<Batch>,
    pub file: Option<FileRange>,
    pub bytes: usize,
    /// Those that concern its records, each once.
    pub aborted: Vec<Aborted>,
    token: usize,
    /// The offset after its records.
    next: Offset,
    /// Whether more records are there than it could take.
    is_full: bool,
}

/// The state of one fetch.
struct Gathering<'a> {
    broker: &'a Broker,
    caller: &'a Caller,
    terms: FetchTerms<'a>,
    answers: Vec<Answer>,
    bytes: usize,
    /// What the consumer allows, and what this node can spare.
    room: usize,
    spare: usize,
    /// The bytes that count towards the minimum.
    available: usize,
    is_urgent: bool,
    is_downloading: bool,
}

impl Broker {
    /// The most bytes of records that this node can afford in one answer.
    pub(crate) fn spare_bytes(&self) -> usize {
        if self.budget.is_pressed() { PRESSED_BYTES } else { self.budget.limit() / 16 }
    }

    /// Answers for each partition that has records or an error, or whose offsets the consumer does not know yet.
    pub(crate) async fn fetch(
        &self,
        caller: &Caller,
        session: &mut Session,
        terms: FetchTerms<'_>,
    ) -> Vec<Answer> {
        let began = Instant::now();
        let mut gathering = Gathering {
            broker: self,
            caller,
            terms,
            answers: Vec::new(),
            bytes: 0,
            room: terms.max_bytes.min(self.settings().fetch_max_bytes),
            spare: self.spare_bytes(),
            available: 0,
            is_downloading: false,
            is_urgent: session.len() == 0 || terms.max_wait.is_zero(),
        };
        session.note_acls(self.enforcer.version());
        loop {
            session.take_changes();
            while let Some(token) = session.queue.pop_front() {
                let Some(slot) = session.slots.get_mut(token).filter(|slot| slot.queued) else {
                    continue;
                };
                slot.queued = false;
                gathering.visit(token, slot, &session.watch).await;
            }
            let is_enough = gathering.is_urgent || gathering.available >= terms.min_bytes;
            let mut wait = (!is_enough).then_some(terms.max_wait);
            if gathering.is_downloading && gathering.bytes == 0 {
                wait = wait.max(Some(DOWNLOAD_WAIT));
            }
            let Some(wait) = wait else { return gathering.finish(session) };
            if timeout_at(began + wait, session.watch.changed()).await.is_err() {
                return gathering.finish(session);
            }
        }
    }
}

impl Gathering<'_> {
    async fn visit(&mut self, token: usize, slot: &mut Slot, watch: &Arc<Watch>) {
        let end = slot.told.map(|told| self.terms.isolation.end(told.high_watermark, told.stable));
        let is_quiet = slot.watched && end == Some(slot.cursor.offset);
        if is_quiet && slot.answer.is_none() {
            return;
        }
        let is_first_look = slot.answer.is_none();
        let place = *slot.answer.get_or_insert(self.answers.len());
        if is_first_look {
            self.answers.push(Answer::new(token, slot));
        }
        if self.answers[place].is_full || self.answers[place].file.is_some() {
            return;
        }
        let mut is_first_read = is_first_look;
        let read = loop {
            match self.read(place, slot, watch, is_first_read).await {
                Err(Error::OutOfRange { start, .. })
                    if (Offset(0)..start).contains(&self.answers[place].next)
                        && self
                            .broker
                            .partitions
                            .leads_past_deleted(slot.topic.key(), slot.index) =>
                {
                    (self.answers[place].next, is_first_read) = (start, false);
                }
                read => break read,
            }
        };
        let answer = &mut self.answers[place];
        if read.is_err() {
            (answer.batches, answer.bytes, answer.preferred_replica) = (Vec::new(), 0, None);
            (answer.aborted, slot.watched) = (Vec::new(), false);
        }
        // Metadata keeps sending a consumer to a stand-in, so an answer at once would make it spin.
        let has_stand_in = || {
            let topic = self.broker.partitions.topic(slot.topic.key());
            topic.is_ok_and(|topic| topic.stand_in(slot.index).is_some())
        };
        self.is_urgent |= (read.is_err() && !has_stand_in()) || answer.sends_elsewhere();
        answer.range = read;
    }

    /// A Kafka client's grant is looked up once for each topic, and again when the ACLs change.
    fn authorize(&self, topic: &SessionTopic) -> Result<(), Error> {
        let version = self.broker.enforcer.version();
        if topic.granted_under.load(Relaxed) == version {
            return Ok(());
        }
        self.broker.authorize_topic(self.caller, Operation::Read, topic.key())?;
        // Which grant such a name needs depends on the topic that has it.
        if !matches!(topic.key(), TopicKey::Name(name) if name.starts_with(INLET_PREFIX)) {
            topic.granted_under.store(version, Relaxed);
        }
        Ok(())
    }

    async fn read(
        &mut self,
        place: usize,
        slot: &mut Slot,
        watch: &Arc<Watch>,
        is_first_look: bool,
    ) -> Result<Bounds, Error> {
        self.authorize(&slot.topic)?;
        let (answer, cursor, topic) = (&mut self.answers[place], slot.cursor, slot.topic.key());
        if let Some(epoch) = cursor.last_fetched_epoch.filter(|_| is_first_look) {
            let caller = &self.caller.cleared();
            match self.broker.end_of_epoch(caller, topic, slot.index, cursor.epoch, epoch)? {
                Some((found, end)) if found == epoch && end >= cursor.offset => {}
                diverging => {
                    let Offsets { earliest: start, stable, latest: end, .. } =
                        self.broker.offsets(caller, topic, slot.index)?;
                    answer.diverging = diverging.filter(|_| cursor.offset >= start);
                    return answer
                        .diverging
                        .map(|_| Bounds { start, stable, high_watermark: end })
                        .ok_or(Error::OutOfRange { start, end });
                }
            }
        }

        let isolation = self.terms.isolation;
        let own_room = cursor.max_bytes.saturating_sub(answer.bytes);
        let max_bytes = own_room.min(self.room).min(self.spare);
        let mut wanted = Wanted {
            index: slot.index,
            epoch: cursor.epoch,
            from: answer.next,
            max_bytes,
            at_least_one: self.bytes == 0,
            from_follower: self.terms.from_follower,
            isolation,
        };
        if let Some(rack) = self.terms.rack.filter(|_| is_first_look) {
            answer.preferred_replica =
                self.broker.follower_in_rack(self.caller, topic, slot.index, cursor.offset, rack);
        }
        if answer.preferred_replica.is_some() {
            // Only the leader can tell that an offset is out of range, so it still looks.
            (wanted.max_bytes, wanted.at_least_one) = (0, false);
        }
        let (had, mut least_cost, mut is_downloading) = (answer.batches.len(), 0, false);
        let mut seen = loop {
            let watching = (!slot.watched).then_some((watch, answer.token));
            let mut seen =
                self.broker.partitions.read(topic, wanted, watching, &mut answer.batches)?;
            slot.watched = true;
            let may_take = had == 0 && (wanted.max_bytes > 0 || wanted.at_least_one);
            if let Some((log, id, read)) = seen.stored.take().filter(|_| may_take) {
                let (stored, aborted) = if seen.is_cold {
                    // The other partitions never wait for the store.
                    let waker = slot.waker.get_or_insert_with(|| watch.waker(answer.token));
                    let Poll::Ready(cold) = self.broker.poll_cold(id, read, isolation, waker)
                    else {
                        (is_downloading, self.is_downloading) = (true, true);
                        break seen;
                    };
                    cold?
                } else {
                    Box::pin(self.broker.read_stored_isolated(&log, id, read, isolation)).await?
                };
                seen.aborted = aborted;
                (answer.batches, answer.file, least_cost) =
                    (stored.batches, stored.range, STORED_READ_BYTES);
            }
            // Emptied batches are served alone only when nothing follows them: kafka-go takes such
            // an answer as a sign to start over.
            let is_hollow = answer.batches.iter().all(|batch| batch.header().record_count == 0);
            match answer.batches.last().filter(|_| is_hollow && had == 0).map(Batch::end_offset) {
                Some(end) if end < isolation.end(seen.high_watermark, seen.stable) => {
                    (answer.batches, answer.file) = (Vec::new(), None);
                    (answer.next, wanted.from) = (end, end);
                }
                _ => break seen,
            }
        };
        // A reader that was led past deleted messages would not pass over those in its first batch.
        if had == 0
            && cursor.offset < seen.start
            && let Some(first) = answer.batches.first_mut()
            && first.base_offset() < seen.start
        {
            (*first, answer.file) = (first.starting_at(seen.start)?, None);
        }
        answer.is_settled = seen.is_settled;
        // Those that began earlier came with the batches that it had.
        seen.aborted.retain(|aborted| had == 0 || aborted.first >= wanted.from);
        answer.aborted.append(&mut seen.aborted);

        let bytes: usize = answer.batches[had..].iter().map(Batch::size).sum();
        answer.next = answer.batches.last().map_or(answer.next, Batch::end_offset);
        answer.is_full =
            !is_downloading && answer.next < isolation.end(seen.high_watermark, seen.stable);
        answer.bytes += bytes;
        if answer.file.is_some() {
            answer.batches = Vec::new();
        }
        self.bytes += bytes;
        self.room = self.room.saturating_sub(bytes);
        self.spare = self.spare.saturating_sub(bytes.max(least_cost));
        self.available += if answer.is_full { own_room.max(bytes) } else { bytes };
        self.is_urgent |= answer.is_full && max_bytes < own_room;
        Ok(Bounds { start: seen.start, stable: seen.stable, high_watermark: seen.high_watermark })
    }

    /// Queues what the next fetch must look at again: first the partitions that got nothing this time.
    fn finish(mut self, session: &mut Session) -> Vec<Answer> {
        for answer in self.answers.iter_mut().filter(|it| !it.is_settled && it.bytes == 0) {
            if answer.range.is_ok() && !answer.sends_elsewhere() {
                answer.range = Err(Refusal::OffsetNotAvailable.into());
            }
        }
        for was_served in [false, true] {
            for answer in self.answers.iter().filter(|answer| (answer.bytes > 0) == was_served) {
                if was_served || answer.is_full || answer.range.is_err() || answer.sends_elsewhere()
                {
                    session.slots[answer.token].enqueue(answer.token, &mut session.queue);
                }
            }
        }
        self.answers.retain(|answer| {
            let slot = &mut session.slots[answer.token];
            slot.answer = None;
            let before = std::mem::replace(&mut slot.told, answer.range.as_ref().ok().copied());
            answer.bytes > 0
                || answer.sends_elsewhere()
                || slot.told.is_none()
                || slot.told != before
        });
        self.answers.sort_by_key(|answer| answer.topic.rank);
        self.answers
    }
}

impl Answer {
    /// Whether the consumer is to go on at another offset or on another node.
    fn sends_elsewhere(&self) -> bool {
        self.diverging.is_some() || self.preferred_replica.is_some()
    }

    fn new(token: usize, slot: &Slot) -> Self {
        Self {
            topic: Arc::clone(&slot.topic),
            index: slot.index,
            range: Err(Error::UnknownPartition),
            is_settled: true,
            preferred_replica: None,
            diverging: None,
            batches: Vec::new(),
            file: None,
            bytes: 0,
            aborted: Vec::new(),
            token,
            next: slot.cursor.offset,
            is_full: false,
        }
    }
}
