//! The passing refusals in one connection's last Produce requests.
//!
//! A batch that was sent behind a refused one finds a gap, if the partition takes writes again by then.
//! Told of a gap, librdkafka starts a new epoch on all its partitions. It then sends again what may be
//! stored already, and nothing can recognize those copies. So such a batch gets the first one's error.

use std::hash::{BuildHasher, RandomState};

use kafka_protocol::ResponseError;
use uuid::Uuid;

/// An idempotent producer has five requests in flight, and librdkafka may have built one more.
const REQUESTS_BEHIND: u8 = 5;
/// Of one connection. librdkafka writes to one partition in a request.
const MOST_REFUSALS: usize = 256;

#[derive(Default)]
pub(crate) struct Refusals {
    hasher: RandomState,
    recent: Vec<Refusal>,
}

struct Refusal {
    /// A hash, since the name in a refused request may have any length.
    partition: u64,
    error: ResponseError,
    requests_since: u8,
}

impl Refusals {
    pub(super) fn begin_answer(&mut self) {
        self.recent.retain_mut(|refusal| {
            refusal.requests_since += 1;
            refusal.requests_since <= REQUESTS_BEHIND
        });
    }

    /// Notes the error of a topic's name or id and an index, and gives the one to answer with.
    pub(super) fn error_for(
        &mut self,
        partition: (&str, Uuid, i32),
        error: ResponseError,
    ) -> ResponseError {
        use ResponseError::*;
        match error {
            NotLeaderOrFollower | NotEnoughReplicas | KafkaStorageError
                if self.recent.len() < MOST_REFUSALS =>
            {
                let partition = self.hasher.hash_one(partition);
                self.recent.push(Refusal { partition, error, requests_since: 0 });
                error
            }
            OutOfOrderSequenceNumber => {
                let partition = self.hasher.hash_one(partition);
                let cause = self.recent.iter().rfind(|refusal| refusal.partition == partition);
                cause.map_or(error, |refusal| refusal.error)
            }
            _ => error,
        }
    }
}
