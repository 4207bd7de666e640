//! The ways in which a run fails.

use std::io;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{0}")]
    Plan(String),
    #[error(
        "cannot reach {address}: {cause}; check that a broker listens there, with this security.protocol"
    )]
    Unreachable { address: String, cause: io::Error },
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("the cluster lacks {api:?} version {version}; Kafka has it from release 2.4")]
    Unsupported { api: ApiKey, version: i16 },
    #[error("the cluster's answer to {0:?} is malformed")]
    Malformed(ApiKey),
    #[error("the cluster refused {api:?} with {error}{detail}")]
    Refused { api: ApiKey, error: ResponseError, detail: String },
    #[error("partition {partition}: {violation}")]
    Violated { partition: i32, violation: Violation },
    #[error(
        "nothing moved for {waited:?}: {unacknowledged} records were never acknowledged, \
         and {unfetched} were acknowledged but never came back"
    )]
    Stalled { waited: Duration, unacknowledged: u64, unfetched: u64 },
    #[error("{0} more records were fetched than were committed")]
    Uncommitted(u64),
    #[error("topic {topic} is left behind, so delete it yourself: {cause}")]
    LeftBehind { topic: String, cause: Box<LoadError> },
}

impl LoadError {
    pub(crate) fn no_leader(partition: usize) -> Self {
        let detail = format!(" for partition {partition}");
        Self::Refused { api: ApiKey::Metadata, error: ResponseError::LeaderNotAvailable, detail }
    }
}

/// Proof that a cluster lost, repeated or changed records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("a gap: offset {found} was fetched where {expected} was next")]
    Gap { expected: i64, found: i64 },
    #[error("a repeat: offset {found} was fetched where {expected} was next")]
    Repeat { expected: i64, found: i64 },
    #[error("offset {0} was given to two batches")]
    AcknowledgedTwice(i64),
    #[error("the log reaches offset {0}, which the batches that were sent cannot explain")]
    NeverSent(i64),
    #[error("the batch at offset {0} fails its checksum")]
    Corrupt(i64),
    #[error("the batch at offset {0} is not the one that was acknowledged there")]
    Replaced(i64),
    #[error("the transaction at offset {0} was committed, and is listed as aborted")]
    Aborted(i64),
}

impl Violation {
    pub(crate) fn on(self, partition: usize) -> LoadError {
        LoadError::Violated { partition: partition as i32, violation: self }
    }
}

/// Turns an answer's error code into a result.
pub(crate) fn accepted(api: ApiKey, code: i16) -> Result<(), LoadError> {
    explained(api, code, None)
}

/// Like [`accepted`], for answers that come with a message.
pub(crate) fn explained(api: ApiKey, code: i16, message: Option<&str>) -> Result<(), LoadError> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| {
        let detail = message.map(|message| format!(": {message}")).unwrap_or_default();
        Err(LoadError::Refused { api, error, detail })
    })
}
