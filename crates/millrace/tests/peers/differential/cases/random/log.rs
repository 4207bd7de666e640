//! Writes, reads, lookups, deletions and config changes on one topic.

use bytes::Bytes;
use kafka_protocol::messages::{DeleteTopicsRequest, FetchRequest};
use millrace_harness::requests::{metadata, produce};
use millrace_harness::{Topic, wait_for};
use millrace_wire::Codec;

use super::{Dice, PARTITIONS};
use crate::differential::batches::{CODECS, keyed, large, plain, sequenced, stamped, time};
use crate::differential::build::{self, APPEND, DELETE, SET, SUBTRACT, TOPIC};
use crate::differential::cases::configs;
use crate::differential::probe::Probe;

/// One topic, with what its idempotent producers and its fetch session would remember.
struct Log {
    dice: Dice,
    topic: Topic,
    ends: [i64; PARTITIONS as usize + 1],
    /// The epoch and next sequence of two producers on each partition.
    producers: [[(i16, i32); 2]; PARTITIONS as usize + 1],
    session: (i32, i32),
}

pub fn script(p: &mut Probe) {
    let mut log = Log::new(p, Dice::new(p));
    for step in 0..400 {
        match log.dice.below(200) {
            0..50 => log.produce(p, step),
            50..90 => log.produce_in_sequence(p, step),
            90..120 => log.fetch(p, step),
            120..150 => log.fetch_in_session(p, step),
            150..180 => log.look_up(p, step),
            180..190 => log.delete_records(p, step),
            190..199 => log.configure(p, step),
            _ => {
                log.delete(p, &format!("{step} delete the topic"));
                log = Log::new(p, log.dice);
                p.ask(&format!("{step} create it anew"), &metadata(&[&log.topic.name]));
            }
        }
    }
    log.delete(p, "delete the topic at the end");
}

impl Log {
    fn new(p: &mut Probe, dice: Dice) -> Self {
        let topic = p.topic("t", PARTITIONS, &[]);
        // Brokers differ on purpose over the first batch of a partition.
        (0..PARTITIONS).for_each(|partition| drop(p.client.offer(&topic, partition, plain(1))));
        Self { dice, topic, ends: [1; _], producers: Default::default(), session: (0, 0) }
    }

    /// Closes the session too, since a broker has room for only so many.
    fn delete(&self, p: &mut Probe, label: &str) {
        p.call(&build::fetch(&[]).with_session_id(self.session.0));
        p.ask(
            label,
            &build::delete_topics(p.version::<DeleteTopicsRequest>(), &[&self.topic.name]),
        );
    }

    /// Returns whether the log grew.
    fn offer(&mut self, p: &mut Probe, label: &str, partition: i32, batch: Bytes) -> bool {
        let request = produce(&self.topic, partition, batch).with_acks(self.dice.pick(&[1, -1]));
        let answer = p.ask(&format!("{label} to {partition}"), &request);
        // Millrace shows a write only once it is synced, which `acks=1` does not wait for.
        let base = answer.responses[0].partition_responses[0].base_offset;
        wait_for(|| base < 0 || p.client.end_offset(&self.topic, partition) > base);
        let end =
            if partition < PARTITIONS { p.client.end_offset(&self.topic, partition) } else { 0 };
        std::mem::replace(&mut self.ends[partition as usize], end) < end
    }

    fn produce(&mut self, p: &mut Probe, step: usize) {
        let (partition, codec) = (self.dice.partition(), self.dice.pick(&CODECS));
        let batch = match self.dice.below(8) {
            0 => large(Codec::None, self.dice.pick(&[300, 5_000, 300_000])),
            1 => keyed(codec, &[Some(b"k"), None]),
            _ => {
                let times: Vec<_> = (0..=self.dice.below(5))
                    .map(|_| time(step as i64 + i64::from(self.dice.below(40))))
                    .collect();
                stamped(codec, &times)
            }
        };
        self.offer(p, &format!("{step} produce {}", codec.name()), partition, batch);
    }

    fn produce_in_sequence(&mut self, p: &mut Probe, step: usize) {
        let (partition, producer) = (self.dice.partition(), self.dice.below(2));
        let (epoch, next) = self.producers[partition as usize][producer as usize];
        let (epoch, sequence) = match self.dice.below(12) {
            0 => (epoch + 1, self.dice.pick(&[0, 0, next])),
            1 => ((epoch - 1).max(0), next),
            2..6 => (epoch, (next + 2 - self.dice.below(15)).max(0)),
            _ => (epoch, next),
        };
        let label = format!("{step} producer {producer} epoch {epoch} sequence {sequence}");
        if self.offer(p, &label, partition, sequenced(producer.into(), epoch, sequence, 2)) {
            self.producers[partition as usize][producer as usize] = (epoch, sequence + 2);
        }
    }

    /// A request for a few partitions, and its description.
    fn draw_fetch(&mut self, limits: &[i32]) -> (FetchRequest, String) {
        let first = self.dice.partition();
        let partitions = (0..self.dice.below(4)).map(|nth| (first + nth) % (PARTITIONS + 1));
        let places: Vec<_> = partitions
            .map(|index| (&self.topic, index, self.dice.offset(self.ends[index as usize])))
            .collect();
        let mut request = build::fetch(&places).with_isolation_level(self.dice.pick(&[0, 1]));
        let limit = self.dice.pick(limits);
        request
            .topics
            .iter_mut()
            .flat_map(|topic| &mut topic.partitions)
            .for_each(|it| it.partition_max_bytes = limit);
        let places: Vec<_> = places.iter().map(|&(_, index, offset)| (index, offset)).collect();
        (request, format!("{places:?} limit {limit}"))
    }

    fn fetch(&mut self, p: &mut Probe, step: usize) {
        let (request, what) = self.draw_fetch(&[1, 200, 1_000, 1 << 20]);
        p.fetch(
            &format!("{step} fetch {what}"),
            &request.with_max_bytes(self.dice.pick(&[1, i32::MAX])),
        );
    }

    fn fetch_in_session(&mut self, p: &mut Probe, step: usize) {
        // Every batch fits: which of a session's partitions may go over its limit is the broker's choice.
        let ((request, mut what), (id, epoch)) =
            (self.draw_fetch(&[400_000, 1 << 20]), self.session);
        let mut request = request.with_session_id(id).with_session_epoch(epoch);
        let partition = self.dice.partition();
        let is_named = request
            .topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .any(|it| it.partition == partition);
        if id != 0 && !is_named && self.dice.below(2) == 0 {
            request.forgotten_topics_data = build::forgotten(&self.topic, partition);
            what += &format!(" forget {partition}");
        }
        let id = p.fetch(&format!("{step} session epoch {epoch} {what}"), &request).session_id;
        self.session = if id == 0 { (0, 0) } else { (id, epoch + 1) };
    }

    fn look_up(&mut self, p: &mut Probe, step: usize) {
        let (partition, moment) =
            (self.dice.partition(), time(self.dice.below(step as i32 + 50).into()));
        let time = self.dice.pick(&[-1, -2, moment, moment, moment]);
        p.ask(
            &format!("{step} look up {time} in {partition}"),
            &build::list_offsets(&[(&self.topic, partition, time)]),
        );
        let epoch = self.dice.below(2);
        p.ask(
            &format!("{step} end of epoch {epoch}"),
            &build::epoch_end(&self.topic, partition, 0, epoch),
        );
    }

    fn delete_records(&mut self, p: &mut Probe, step: usize) {
        let partition = self.dice.partition();
        let offset = self.dice.offset(self.ends[partition as usize]);
        let request = build::delete_records(&[(&self.topic, partition, offset)]);
        p.ask(&format!("{step} delete {partition} up to {offset}"), &request);
    }

    fn configure(&mut self, p: &mut Probe, step: usize) {
        let change = self.dice.pick(&[
            (SET, "max.message.bytes", Some("1000")),
            (DELETE, "max.message.bytes", None),
            (SET, "segment.bytes", Some("1048576")),
            (APPEND, "cleanup.policy", Some("compact")),
            (SUBTRACT, "cleanup.policy", Some("compact")),
        ]);
        // Compaction runs when it likes, so it is told to leave these records alone.
        let changes = [change, (SET, "min.compaction.lag.ms", Some("864000000"))];
        p.ask(
            &format!("{step} configure {change:?}"),
            &build::change_configs(TOPIC, &self.topic.name, &changes),
        );
        configs::overrides(p, &format!("{step} configured"), &self.topic.name);
    }
}
