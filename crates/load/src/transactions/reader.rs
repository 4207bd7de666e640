//! A `read_committed` consumer of the partitions that one broker leads.

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{ApiKey, FetchRequest};
use millrace_wire::split_batches;
use mio::Token;

use super::Owner;
use super::exchange::{Answer, Exchanges};
use crate::error::accepted;
use crate::topic::Leader;
use crate::{LoadError, Topic, Violation};

const READ_COMMITTED: i8 = 1;
const MAX_WAIT_MS: i32 = 500;
const PARTITION_BYTES: i32 = 1 << 20;

pub(super) struct Reader {
    connection: Token,
    /// It holds the offsets that come next.
    request: FetchRequest,
}

impl Reader {
    pub(super) fn new(topic: &Topic, leader: &Leader, connection: Token) -> Self {
        let partitions = leader.partitions.iter().map(|&index| {
            FetchPartition::default()
                .with_partition(index as i32)
                .with_partition_max_bytes(PARTITION_BYTES)
        });
        let topic = FetchTopic::default()
            .with_topic(topic.name.clone())
            .with_partitions(partitions.collect());
        let request = FetchRequest::default()
            .with_isolation_level(READ_COMMITTED)
            .with_min_bytes(1)
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_topics(vec![topic]);
        Self { connection, request }
    }

    pub(super) fn fetch(&self, exchanges: &mut Exchanges<Owner>) -> Result<(), LoadError> {
        exchanges.send(self.connection, &self.request)
    }

    /// Fetches again, and says how many records came.
    pub(super) fn handle(
        &mut self,
        answer: Answer,
        exchanges: &mut Exchanges<Owner>,
    ) -> Result<u64, LoadError> {
        let (answer, mut records) = (answer.to::<FetchRequest>()?, 0);
        accepted(ApiKey::Fetch, answer.error_code)?;
        let cursors = &mut self.request.topics[0].partitions;
        for found in answer.responses.into_iter().flat_map(|topic| topic.partitions) {
            accepted(ApiKey::Fetch, found.error_code)?;
            let place = cursors.binary_search_by_key(&found.partition_index, |it| it.partition);
            let next =
                &mut cursors[place.map_err(|_| LoadError::Malformed(ApiKey::Fetch))?].fetch_offset;
            let violated = |violation: Violation| violation.on(found.partition_index as usize);
            if let Some(aborted) = found.aborted_transactions.iter().flatten().next() {
                return Err(violated(Violation::Aborted(aborted.first_offset)));
            }
            for batch in split_batches(found.records.unwrap_or_default()) {
                let header = batch.map_err(|_| violated(Violation::Corrupt(*next)))?.header();
                let (expected, found) = (*next, header.base_offset.0);
                if found > expected {
                    return Err(violated(Violation::Gap { expected, found }));
                } else if found < expected {
                    return Err(violated(Violation::Repeat { expected, found }));
                }
                *next = header.end_offset().0;
                records += if header.control { 0 } else { header.record_count as u64 };
            }
        }
        self.fetch(exchanges)?;
        Ok(records)
    }
}
