//! Turns what the source gives a reader of committed messages into what is stored here.
//!
//! Only decided transactions are fetched. Their markers and their aborted batches become gaps, and
//! every other batch loses its producer. So nothing here waits for a marker of the other cluster's,
//! and none of that one's producer ids can pass for one of ours.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use kafka_protocol::messages::fetch_response::PartitionData;
use millrace_broker::Stretch;
use millrace_wire::{BatchError, Offset, split_batches};

/// A gap is filled in steps of 2^31 offsets.
const MAX_SPAN: i64 = 1 << 45;

/// `data` was fetched from `from`, for a copy that ends at `end`, which is not above that.
pub fn stretch_of(data: PartitionData, end: Offset, from: Offset) -> Result<Stretch, BatchError> {
    let mut coming = data.aborted_transactions.unwrap_or_default();
    coming.sort_by_key(|it| Reverse(it.first_offset));
    let (mut aborting, mut batches, mut next) = (BTreeSet::new(), Vec::new(), from);
    let is_far = |offset: Offset| offset.0 < 0 || offset.0 - end.0 > MAX_SPAN;
    let far = BatchError::Invalid("its offsets are out of all range");
    if is_far(from) {
        return Err(far);
    }
    for batch in split_batches(data.records.unwrap_or_default()) {
        let batch = batch?;
        let header = batch.header();
        if is_far(header.base_offset) || header.last_offset_delta < 0 {
            return Err(far);
        }
        while let Some(begun) = coming.pop_if(|it| it.first_offset < header.end_offset().0) {
            aborting.insert(begun.producer_id.0);
        }
        let producer = header.producer.filter(|_| header.transactional).map(|it| it.id.0);
        let is_aborted = producer.is_some_and(|id| aborting.contains(&id));
        if let Some(id) = producer.filter(|_| header.control) {
            aborting.remove(&id);
        }
        if header.end_offset() <= next {
            continue;
        }
        if !header.control && !is_aborted && header.record_count > 0 {
            // The source's start may lie inside a batch.
            let rest = if header.base_offset < next { batch.starting_at(next)? } else { batch };
            batches.push(rest.anonymous());
        }
        next = header.end_offset();
    }
    Ok(Stretch { earliest: Offset(data.log_start_offset), offsets: end..next, batches })
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::AbortedTransaction;
    use millrace_wire::{
        Batch, BatchBuilder, Codec, LeaderEpoch, Marker, Outcome, ProducerId, ProducerStamp,
        Timestamp,
    };

    use super::*;

    fn two_by(producer: i64) -> Batch {
        let mut batch = BatchBuilder::new(Codec::Zstd);
        let id = ProducerId(producer);
        batch.transactional(ProducerStamp { id, epoch: 0, first_sequence: 0, last_sequence: 1 });
        (0..2).for_each(|_| batch.push(Timestamp(7), None, Some(b"value"), &[]));
        Batch::stored(batch.finish()).unwrap()
    }

    fn marker(producer: i64, outcome: Outcome) -> Batch {
        Marker { producer: ProducerId(producer), epoch: 0, coordinator_epoch: 0, outcome }
            .batch(Timestamp(7))
    }

    fn fetched(batches: Vec<(i64, Batch)>) -> PartitionData {
        let mut records = Vec::new();
        for (offset, mut batch) in batches {
            batch.assign(Offset(offset), LeaderEpoch(9));
            records.extend([&batch.prefix(), batch.body()].concat());
        }
        PartitionData::default().with_records(Some(records.into()))
    }

    #[test]
    fn only_what_was_committed_stays_and_it_names_no_producer() {
        let aborted = AbortedTransaction::default().with_producer_id(1.into()).with_first_offset(3);
        let data = fetched(vec![
            (0, two_by(1)),
            (2, marker(1, Outcome::Commit)),
            (3, two_by(1)),
            (5, two_by(2)),
            (7, marker(1, Outcome::Abort)),
            (8, two_by(1)),
            (10, marker(1, Outcome::Commit)),
        ]);
        let data = data.with_aborted_transactions(Some(vec![aborted]));
        let stretch = stretch_of(data, Offset(0), Offset(0)).unwrap();
        assert_eq!(stretch.offsets, Offset(0)..Offset(11));
        assert_eq!(Vec::from_iter(stretch.batches.iter().map(|it| it.base_offset().0)), [0, 5, 8]);
        for batch in stretch.batches {
            assert!(batch.header().producer.is_none() && !batch.header().transactional);
            assert_eq!(batch.body()[45..], two_by(1).body()[45..]);
        }
    }

    #[test]
    fn a_start_inside_a_batch_leaves_out_what_was_deleted() {
        let stretch = stretch_of(fetched(vec![(40, two_by(1))]), Offset(0), Offset(41)).unwrap();
        let header = stretch.batches[0].header();
        assert_eq!(stretch.offsets, Offset(0)..Offset(42));
        assert_eq!((header.base_offset, header.record_count), (Offset(41), 1));
    }

    #[test]
    fn damaged_batches_and_absurd_offsets_are_refused() {
        let mut records = fetched(vec![(0, two_by(1))]).records.unwrap().to_vec();
        *records.last_mut().unwrap() ^= 1;
        let damaged = PartitionData::default().with_records(Some(records.into()));
        for data in [damaged, fetched(vec![(i64::MAX, two_by(1))]), fetched(vec![(-5, two_by(1))])]
        {
            assert!(stretch_of(data, Offset(0), Offset(0)).is_err());
        }
    }
}
