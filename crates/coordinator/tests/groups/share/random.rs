//! Random histories, checked against a model that keeps each offset apart.

use millrace_coordinator::share::{Holder, Quota, Verdict};
use millrace_wire::{Offset, Timestamp};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{A, B, LOCK_MS, Queue};

#[derive(Clone, Copy, Default)]
struct Record {
    exists: bool,
    deliveries: i16,
    held: Option<(Holder, Timestamp)>,
    is_done: bool,
}

struct Checked {
    queue: Queue,
    records: Vec<Record>,
    random: StdRng,
}

impl Checked {
    fn append(&mut self) {
        let gap = if self.random.random_ratio(1, 5) { self.random.random_range(1..9) } else { 0 };
        let (count, exists) = (self.random.random_range(1..12), self.random.random_ratio(5, 6));
        self.queue.append(gap, count, exists);
        self.records.extend((0..gap).map(|_| Record::default()));
        self.records.extend((0..count).map(|_| Record { exists, ..Record::default() }));
    }

    fn fetch(&mut self, holder: Holder, most: i32, is_exact: bool) -> usize {
        let (until, mut count) = (self.queue.now.plus_ms(LOCK_MS), 0);
        for (offsets, deliveries) in self.queue.fetch_up_to(holder, Quota::new(most, is_exact)) {
            for record in &mut self.records[offsets.start as usize..offsets.end as usize] {
                assert!(record.exists && !record.is_done && record.held.is_none());
                assert_eq!(deliveries, record.deliveries + 1);
                (record.deliveries, record.held) = (deliveries, Some((holder, until)));
                count += 1;
            }
        }
        assert!(!is_exact || count <= most as usize);
        count
    }

    fn say(&mut self, holder: Holder, from: usize, to: usize, verdict: Verdict) {
        let live = (self.queue.start() as usize).clamp(from, to)..to;
        let is_own = |record: &Record| record.held.is_some_and(|(by, _)| by == holder);
        let outcome = self.queue.say(holder, &[(from as i64..to as i64, verdict)]);
        assert_eq!(outcome.is_ok(), self.records[live.clone()].iter().all(is_own));
        for offset in live.filter(|_| outcome.is_ok()) {
            let record = &mut self.records[offset];
            match verdict {
                Verdict::Renew => record.held = Some((holder, self.queue.now.plus_ms(LOCK_MS))),
                Verdict::Release => release(record, self.queue.rules.delivery_limit),
                _ => (record.held, record.is_done) = (None, true),
            }
        }
    }

    fn release_where(&mut self, ends: impl Fn(Holder, Timestamp) -> bool) {
        let ended =
            self.records.iter_mut().filter(|it| it.held.is_some_and(|(by, at)| ends(by, at)));
        ended.for_each(|record| release(record, self.queue.rules.delivery_limit));
    }

    fn step(&mut self) {
        let (holder, start) =
            (*[A, B].choose(&mut self.random).unwrap(), self.queue.start() as usize);
        match self.random.random_range(0..40) {
            0..4 => self.append(),
            4..12 => {
                let (most, is_exact) = (self.random.random_range(1..15), self.random.random());
                self.fetch(holder, most, is_exact);
            }
            12..35 if start < self.records.len() => {
                let near = start.saturating_sub(2)..self.records.len().min(start + 25);
                let from = self.random.random_range(near);
                let to = self.records.len().min(from + self.random.random_range(1..5));
                let verdicts = [Verdict::Accept, Verdict::Reject, Verdict::Release, Verdict::Renew];
                let verdict = *verdicts.choose(&mut self.random).unwrap();
                self.say(holder, from, to, verdict);
            }
            35 => {
                self.queue.partition.release(&self.queue.rules, holder);
                self.release_where(|by, _| by == holder);
            }
            36 => {
                self.queue.fail_over();
                self.records.iter_mut().for_each(|record| record.held = None);
            }
            37 => {
                let to = self.records.len().min(start + 3);
                self.queue.partition.trim(Offset(to as i64));
                self.records[..to].fill(Record::default());
            }
            _ => self.wait(LOCK_MS / 2),
        }
    }

    fn wait(&mut self, ms: i64) {
        self.queue.wait(ms);
        let now = self.queue.now;
        self.release_where(|_, until| until <= now);
    }

    fn check(&self) {
        let passed = &self.records[..self.queue.start() as usize];
        assert!(passed.iter().all(|record| record.is_done || !record.exists), "a record is lost");
        let locks = self.records.iter().filter_map(|record| Some(record.held?.1));
        assert_eq!(self.queue.partition.next_expiry(), locks.min());
    }
}

fn release(record: &mut Record, limit: i16) {
    (record.held, record.is_done) = (None, record.deliveries >= limit);
}

#[test]
fn every_record_has_one_holder_at_a_time_and_is_finished_in_the_end() {
    for seed in 0..200 {
        println!("seed {seed}");
        let (mut queue, mut random) = (Queue::of(&[]), StdRng::seed_from_u64(seed));
        queue.rules.max_in_flight = random.random_range(1..40);
        queue.rules.delivery_limit = random.random_range(2..8);
        let mut checked = Checked { queue, records: Vec::new(), random };
        for _ in 0..400 {
            checked.step();
            checked.check();
        }
        // Each round delivers a record or passes over a batch.
        for _ in 0..checked.records.len() * 8 {
            checked.wait(LOCK_MS);
            let start = checked.queue.start();
            if checked.fetch(A, 50, false) == 0 && checked.queue.start() == start {
                break;
            }
        }
        checked.check();
        assert_eq!(checked.queue.start(), checked.queue.end());
    }
}
