use std::collections::BTreeMap;
use std::ops::ControlFlow;

use millrace_range::{KeyHash, Lineage, Progress, Router, Seal};
use millrace_wire::{Batch, BatchBuilder, Codec, LeaderEpoch, Mark, Offset, Timestamp};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::scenario::{batch, p, sealing};

/// A topic with one lane, whose records have their number as their value.
struct Topic {
    lineage: Lineage,
    lane: Vec<Batch>,
    written: u32,
    /// Each partition's mark and batches.
    partitions: BTreeMap<i32, (Mark, Vec<Batch>)>,
}

impl Topic {
    fn new(partitions: usize) -> Self {
        let lineage = Lineage::even(partitions);
        Self { lineage, lane: Vec::new(), written: 0, partitions: BTreeMap::new() }
    }

    fn end(&self) -> Offset {
        self.lane.last().map_or(Offset(0), Batch::end_offset)
    }

    fn write(&mut self, epoch: i32, keys: &[Option<u8>]) {
        let records = keys.iter().zip(self.written..);
        let records: Vec<_> = records.map(|(key, n)| (key.map(|k| [k]), n.to_be_bytes())).collect();
        let records = records.iter().map(|(key, n)| (key.as_ref().map(|k| &k[..]), &n[..]));
        self.lane.push(batch((epoch, self.end().0), Codec::None, records));
        self.written += keys.len() as u32;
    }

    fn router(&self) -> Router {
        Router::new(3, Offset(0), &self.lineage)
    }

    /// One round of at most `batches`. `is_lost` is asked for each parcel, and then for its answer.
    fn route(
        &mut self,
        router: &mut Router,
        batches: usize,
        mut is_lost: impl FnMut() -> bool,
    ) -> Progress {
        let ahead = self.lane.iter().filter(|batch| batch.end_offset() > router.next());
        let round =
            router.sort(&ahead.take(batches).cloned().collect::<Vec<_>>()).expect("a round");
        let answers = round.parcels.iter().map(|parcel| {
            (self.lineage.takes_records(parcel.partition) && !is_lost()).then_some(())?;
            let (mark, batches) = self.partitions.entry(parcel.partition.0).or_default();
            if *mark == parcel.previous {
                *mark = parcel.batch.header().routed.expect("a mark").mark;
                batches.push(parcel.batch.clone());
            }
            (!is_lost()).then_some(*mark)
        });
        let answers: Vec<_> = answers.collect();
        router.settle(&round, &answers)
    }

    fn route_all(&mut self) {
        let mut router = self.router();
        while router.next() < self.end() {
            self.route(&mut router, 3, || false);
        }
    }

    fn seal(&mut self) {
        for index in sealing(&self.lineage) {
            let mark = self.partitions.entry(index.0).or_default().0;
            let marks = [Mark::default(), Mark::default(), Mark::default(), mark].into();
            self.lineage.seal(index, Seal { marks, ..Seal::default() });
        }
    }

    /// The numbers of all records, parents before children, checking each key's range and order.
    fn read(&self) -> Vec<u32> {
        let (mut numbers, mut last) = (Vec::new(), BTreeMap::new());
        for (index, (_, batches)) in &self.partitions {
            let range = self.lineage.range(p(*index)).expect("a partition");
            for batch in batches {
                let read = batch.for_each_record(|record| {
                    let value = record.value.and_then(|value| value.try_into().ok());
                    let number = u32::from_be_bytes(value.expect("a number"));
                    if let Some(key) = record.key {
                        assert!(range.holds(KeyHash::of(key)));
                        assert!(last.insert(key[0], number) < Some(number));
                    }
                    numbers.push(number);
                    ControlFlow::Continue(())
                });
                read.expect("a sound batch");
            }
        }
        numbers.sort_unstable();
        numbers
    }
}

#[test]
fn rival_routers_with_stale_lineages_and_lost_messages_deliver_each_record_once_and_in_order() {
    for seed in 0..100 {
        let (mut random, mut topic) = (StdRng::seed_from_u64(seed), Topic::new(3));
        let mut routers = [topic.router(), topic.router()];
        for step in 0..200 {
            let router = &mut routers[random.random_range(0..2)];
            let open = topic.lineage.open();
            match random.random_range(0..12) {
                0..3 => {
                    let keys = [(); 4].map(|()| random.random_bool(0.9).then(|| random.random()));
                    topic.write(step / 50, &keys);
                }
                3 => _ = topic.lineage.split(open.choose(&mut random).unwrap().0, None),
                4 if open.len() > 1 => {
                    let at = random.random_range(1..open.len());
                    _ = topic.lineage.merge(open[at - 1].0, open[at].0);
                }
                5 | 6 => {
                    topic.seal();
                    router.adopt(&topic.lineage);
                }
                7 if topic.lineage.is_settled() => *router = topic.router(),
                _ => {
                    let batches = random.random_range(1..9);
                    let progress = topic.route(router, batches, || random.random_bool(0.2));
                    assert_ne!(progress, Progress::Regressed);
                }
            }
        }
        topic.seal();
        topic.route_all();
        assert_eq!(topic.read(), Vec::from_iter(0..topic.written), "seed {seed}");
    }
}

#[test]
fn records_at_offsets_that_a_lane_lost_and_gave_again_are_not_taken_for_routed() {
    let mut topic = Topic::new(1);
    topic.write(0, &[Some(1), Some(2)]);
    topic.route_all();
    topic.lane.clear();
    topic.write(1, &[Some(1)]);
    topic.route_all();
    assert_eq!(topic.read(), [0, 1, 2]);
}

#[test]
fn a_partition_that_lost_records_sends_its_router_back_to_the_start() {
    let mut topic = Topic::new(1);
    let mut router = topic.router();
    topic.write(0, &[Some(1)]);
    assert_eq!(topic.route(&mut router, 1, || false), Progress::Routed);
    topic.partitions.clear();
    topic.write(0, &[Some(1)]);
    assert_eq!(topic.route(&mut router, 1, || false), Progress::Regressed);
    topic.route_all();
    assert_eq!(topic.read(), [0, 1]);
}

#[test]
fn keyless_records_spread_evenly() {
    let mut topic = Topic::new(8);
    topic.write(0, &[None; 800]);
    topic.route_all();
    let counts = topic.partitions.values().map(|(_, batches)| batches[0].header().record_count);
    assert_eq!(counts.filter(|count| (97..=103).contains(count)).count(), 8);
}

#[test]
fn a_record_keeps_all_but_its_offset_in_every_codec() {
    let headers = [(&b"twice"[..], Some(&b"1"[..])), (b"twice", None)];
    for codec in Codec::ALL {
        let mut builder = BatchBuilder::new(codec);
        builder.push(Timestamp(50), Some(b""), None, &headers);
        builder.push(Timestamp(7), None, Some(b"value"), &[]);
        let mut sent = Batch::stored(builder.finish()).unwrap();
        sent.assign(Offset(40), LeaderEpoch(2));
        let round = Router::new(255, Offset(40), &Lineage::even(1)).sort(&[sent.clone()]).unwrap();
        let routed = &round.parcels[0].batch;
        let stored = Batch::stored([&routed.prefix(), routed.body()].concat().into()).unwrap();
        let [sent, got] = [(&sent, 40), (&stored, 0)].map(|(batch, base)| {
            let mut records = Vec::new();
            let read = batch.for_each_record(|it| {
                let fields = (it.timestamp, it.key, it.value, Vec::from_iter(it.headers));
                records.push(format!("{} {fields:?}", it.offset.0 - base));
                ControlFlow::Continue(())
            });
            read.map(|()| records).unwrap()
        });
        assert_eq!(got, sent);
        let header = stored.header();
        assert_eq!(
            (header.codec, header.producer, header.max_timestamp),
            (codec, None, Timestamp(50))
        );
        let mark = Mark { epoch: LeaderEpoch(2), offset: Offset(42) };
        assert_eq!(header.routed.map(|it| (it.lane, it.mark)), Some((255, mark)));
    }
}

#[test]
fn a_batch_that_decompresses_to_much_is_routed_in_several_rounds() {
    let value = vec![0; 1 << 20];
    let lane = [batch((0, 0), Codec::Lz4, vec![(None, &value[..]); 20])];
    let (mut router, mut counts) = (Router::new(0, Offset(0), &Lineage::even(1)), Vec::new());
    while router.next() < Offset(20) {
        let round = router.sort(&lane).unwrap();
        let header = round.parcels[0].batch.header();
        counts.push(header.record_count);
        router.settle(&round, &[header.routed.map(|it| it.mark)]);
    }
    assert_eq!(counts, [8, 8, 4]);
}
