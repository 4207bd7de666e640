//! A partition's objects in a store in memory, with enough segments to fill pages.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use millrace_budget::Budget;
use millrace_log::Read;
use millrace_metadata::ObjectName;
use millrace_wire::{
    Batch, BatchBuilder, Codec, LeaderEpoch, Offset, PartitionId, PartitionIndex, Timestamp,
    TopicId,
};
use object_store::ObjectStore;
use object_store::memory::InMemory;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use crate::cache::Part;
use crate::shelf::Kind;
use crate::*;

const SEGMENTS: i64 = 150;
const ID: PartitionId = PartitionId { topic: TopicId(uuid::Uuid::nil()), index: PartitionIndex(0) };

/// Segment `n` has the offsets `2n` and `2n + 1`, which are also their timestamps, and was stored at time `n`.
struct Filled {
    shelf: Shelf,
    manifest: Manifest,
    name: ObjectName,
    budget: Budget,
    cache: Arc<Cache>,
}

fn name(epoch: i32, number: i64) -> ObjectName {
    ObjectName { epoch: LeaderEpoch(epoch), number: number as u64 }
}

fn batch(offset: i64, epoch: LeaderEpoch) -> Batch {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(Timestamp(offset), None, Some(&[7; 100]), &[]);
    let mut batch = Batch::stored(builder.finish()).unwrap();
    batch.assign(Offset(offset), epoch);
    batch
}

impl Filled {
    async fn new() -> Self {
        let store: Arc<dyn ObjectStore> = Arc::new(InMemory::new());
        let (shelf, budget) = (Shelf::new(Arc::new(store), "t".into(), ID), Budget::new(1 << 20));
        let mut manifest = Manifest::default();
        for n in 0..SEGMENTS {
            let (name, stored) = (name(n as i32 / 100, n), (Timestamp(n), Timestamp(n)));
            let mut segment = SegmentBuilder::new(name, Offset(2 * n), stored, &budget);
            (2 * n..2 * n + 2).for_each(|it| segment.push(&[batch(it, name.epoch)], Vec::new()));
            manifest.push(segment.span().clone(), segment.epochs());
            shelf.put_segment(segment).await.unwrap();
            shelf.put_manifest(name, &mut manifest).await.unwrap();
        }
        let cache = Cache::new(budget.clone(), Handle::current());
        Self { shelf, manifest, name: name(1, SEGMENTS - 1), budget, cache }
    }

    async fn ask<T>(&self, ask: impl Fn(&Archive<'_>) -> Poll<T>) -> T {
        poll_fn(|context| {
            let (cache, shelf, waker) = (&self.cache, self.shelf.clone(), Some(context.waker()));
            ask(&Archive { cache, shelf, manifest: self.name, waker })
        })
        .await
    }

    async fn read(&self, from: i64) -> Result<Offset, CloudError> {
        let read = Read {
            from: Offset(from),
            up_to: Offset(i64::MAX),
            max_bytes: 1 << 20,
            at_least_one: true,
        };
        Ok(self.ask(|it| it.read(read)).await?.0[0].base_offset())
    }

    async fn count(&self) -> usize {
        self.shelf.store.list("t".into()).await.unwrap().len()
    }
}

#[tokio::test(start_paused = true)]
async fn every_offset_time_and_epoch_is_found_within_the_caches_share_of_memory() {
    let filled = Filled::new().await;
    assert_eq!((filled.manifest.pages.len(), filled.manifest.recent.len()), (2, 22));
    for offset in 0..2 * SEGMENTS {
        assert_eq!(filled.read(offset).await, Ok(Offset(offset)));
        let found = filled.ask(|it| it.find_time(Timestamp(offset), Offset(0)..Offset(1000))).await;
        assert_eq!(found.unwrap().unwrap().offset, Offset(offset));
        sleep(Duration::from_millis(500)).await;
        assert!(filled.budget.used() <= filled.budget.limit() / 4);
    }
    assert_eq!(filled.read(2 * SEGMENTS).await, Err(CloudError::Gap(Offset(2 * SEGMENTS))));
    assert_eq!(filled.manifest.end_of_epoch(LeaderEpoch(0)), Some((LeaderEpoch(0), Offset(200))));
}

/// How long a reader waits for room, while others keep polling as many chunks as the cache takes.
async fn wait_beside_slow_readers(are_asked_for: bool) -> Duration {
    let filled = Filled::new().await;
    let (cache, shelf) = (&filled.cache, &filled.shelf);
    let part = |number, eighths: usize| Part {
        object: (Kind::Segment, name(0, number)),
        from: 0,
        chunk: Some((1, eighths * filled.budget.limit() / 64)),
    };
    let slow = async {
        loop {
            for number in 0..7 {
                let waker = are_asked_for.then_some(Waker::noop());
                let _ = cache.poll(shelf, part(number, 1), waker, Some);
            }
            sleep(Duration::from_millis(400)).await;
        }
    };
    let newcomer = async {
        sleep(Duration::from_secs(1)).await;
        let began = Instant::now();
        poll_fn(|it| cache.poll(shelf, part(7, 2), Some(it.waker()), Some)).await.unwrap();
        began.elapsed()
    };
    tokio::select! {
        waited = timeout(Duration::from_secs(60), newcomer) => waited.unwrap(),
        never = slow => never,
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_read_ahead_gives_way_at_once_and_a_slow_readers_chunk_after_its_lease() {
    assert_eq!(wait_beside_slow_readers(false).await, Duration::ZERO);
    assert_eq!(wait_beside_slow_readers(true).await.as_secs(), 4);
}

#[tokio::test(start_paused = true)]
async fn readers_that_wait_for_room_get_it_in_turn() {
    let (filled, end) = (Filled::new().await, Instant::now() + Duration::from_secs(120));
    let (cache, shelf) = (&filled.cache, &filled.shelf);
    let longest_wait = async |number| {
        let chunk = Some((1, filled.budget.limit() / 32));
        let part = Part { object: (Kind::Segment, name(0, number)), from: 0, chunk };
        let mut longest = Duration::ZERO;
        while Instant::now() < end {
            let began = Instant::now();
            poll_fn(|it| cache.poll(shelf, part, Some(it.waker()), Some)).await.unwrap();
            longest = longest.max(began.elapsed());
            sleep(Duration::from_millis(330 + 10 * number as u64)).await;
        }
        longest
    };
    // Twelve share room for four, so each waits out two leases.
    let waits = futures_util::future::join_all((0..12).map(longest_wait)).await;
    assert_eq!(waits.iter().max().unwrap().as_secs(), 10, "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn the_lease_of_what_was_read_ahead_begins_when_its_reader_comes() {
    let filled = Filled::new().await;
    let (cache, shelf) = (&filled.cache, &filled.shelf);
    let chunk = Some((1, filled.budget.limit() / 10));
    let part = |number| Part { object: (Kind::Segment, name(0, number)), from: 0, chunk };
    assert!(cache.poll(shelf, part(0), None, Some).is_pending());
    sleep(Duration::from_secs(6)).await;
    for _ in 0..5 {
        assert!(cache.poll(shelf, part(0), Some(Waker::noop()), Some).is_ready());
        assert!(cache.poll(shelf, part(1), Some(Waker::noop()), Some).is_pending());
        sleep(Duration::from_millis(400)).await;
    }
}

#[tokio::test]
async fn retention_takes_whole_segments_out_of_pages_and_leaves_no_orphan() {
    let mut filled = Filled::new().await;
    let shelf = filled.shelf.clone();
    shelf.sweep(Some(filled.name), LeaderEpoch(1)).await.unwrap();
    assert_eq!(filled.count().await, 150 + 2 + 1);
    let each = filled.manifest.recent[0].bytes;
    for (oldest, excess_bytes, gone) in [(10, 0, 10), (0, 60 * each + 1, 70), (140, 0, 140)] {
        let retention = Retention { oldest: Timestamp(oldest), excess_bytes };
        let start = shelf.retained_from(&filled.manifest, retention).await.unwrap();
        assert_eq!(start, Offset(2 * gone));
        let expired = shelf.expire(&mut filled.manifest, start).await.unwrap();
        let replaced = std::mem::replace(&mut filled.name, name(2, gone));
        shelf.put_manifest(filled.name, &mut filled.manifest).await.unwrap();
        shelf.discard(replaced, expired).await.unwrap();
        assert_eq!(filled.manifest.tier(filled.name).bytes, (SEGMENTS - gone) as u64 * each);
        assert_eq!(filled.count().await as i64, SEGMENTS - gone + (2 - gone / 64) + 1);
        assert_eq!(filled.read(start.0).await, Ok(start));
    }
}

#[tokio::test]
async fn what_a_lost_quorum_may_have_recorded_is_no_orphan() {
    let filled = Filled::new().await;
    let before = filled.count().await;
    filled.shelf.sweep(None, LeaderEpoch(1_000_001)).await.unwrap();
    assert_eq!(filled.count().await, before);
    filled.shelf.sweep(None, LeaderEpoch(2)).await.unwrap();
    assert_eq!(filled.count().await, 0);
}

#[tokio::test]
async fn a_lost_page_is_given_up_only_with_all_of_its_records() {
    let mut filled = Filled::new().await;
    let shelf = filled.shelf.clone();
    let page = format!("{}/0000000000-000000000063.page", shelf.folder());
    shelf.store.delete(vec![page.clone()]).await.unwrap();
    let early = shelf.expire(&mut filled.manifest.clone(), Offset(127)).await;
    assert_eq!(early, Err(CloudError::Missing(page)));
    shelf.expire(&mut filled.manifest, Offset(128)).await.unwrap();
    filled.name = name(2, 0);
    shelf.put_manifest(filled.name, &mut filled.manifest).await.unwrap();
    shelf.sweep(Some(filled.name), LeaderEpoch(2)).await.unwrap();
    assert_eq!(filled.count().await, 150 - 64 + 1 + 1);
    assert_eq!(filled.read(128).await, Ok(Offset(128)));
}

#[tokio::test]
async fn a_changed_offset_in_an_object_is_damage() {
    let filled = Filled::new().await;
    let (store, key) =
        (&filled.shelf.store, format!("{}/0000000000-000000000000.segment", filled.shelf.folder()));
    let mut bytes = store.get(key.clone(), 0, None).await.unwrap().to_vec();
    bytes[7] ^= 1;
    store.put(key.clone(), vec![bytes.into()]).await.unwrap();
    assert_eq!(filled.read(0).await, Err(CloudError::Damaged(key)));
}

#[tokio::test]
async fn a_restore_passes_over_a_manifest_whose_segments_were_swept() {
    let filled = Filled::new().await;
    let store = &filled.shelf.store;
    let last = format!("{}/0000000001-000000000149.segment", filled.shelf.folder());
    store.delete(vec![last]).await.unwrap();
    let backup = Backup::find(Arc::clone(store), "t", ID.topic).await.unwrap();
    assert_eq!(backup.partitions[&ID.index].manifest.offsets, Offset(0)..Offset(298));
}
