//! What to send, where to, and for how long.

use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use crate::{LoadError, Security};

/// Keeps the answer to one Produce request within one read.
const MAX_BATCHES_PER_REQUEST: usize = 4096;
const MAX_REQUEST_BYTES: usize = 100 << 20;
/// Bounds the state that is kept for each pair of a producer and a partition, or a request in flight.
const MAX_TRACKED: usize = 20_000_000;

/// A family of traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// Many services that send one small record a request
    Small,
    /// Producers that batch
    Typical,
    /// Log shipping, in large batches
    Bulk,
    /// Traffic spread over a large topic, one record a batch
    Wide,
    /// A light load at a fixed rate
    Latency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// The form of the traffic. Sizes count record values, before compression.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Shape {
    pub partitions: usize,
    /// Producer connections. Each broker that leads a partition gets at least one.
    pub connections: usize,
    /// Unanswered requests on each connection.
    pub in_flight: usize,
    /// Each goes to another partition.
    pub batches_per_request: usize,
    /// A batch holds as many records as fit in this, and at least one.
    pub batch_bytes: usize,
    pub record_bytes: usize,
    pub idempotent: bool,
    pub compression: Compression,
    /// `None` sends as fast as the cluster answers.
    pub bytes_per_second: Option<u64>,
    /// Consumer connections to each broker. They share its partitions.
    pub consumers: usize,
    /// Producers pause while this much is acknowledged and not yet fetched.
    pub max_lag_bytes: u64,
}

impl Workload {
    /// A point in the middle of the family.
    pub fn shape(self) -> Shape {
        let typical = Shape {
            partitions: 50,
            connections: 10,
            in_flight: 5,
            batches_per_request: 4,
            batch_bytes: 16_000,
            record_bytes: 1000,
            idempotent: true,
            compression: Compression::None,
            bytes_per_second: None,
            consumers: 1,
            max_lag_bytes: 64_000_000,
        };
        let narrow = Shape { partitions: 10, batches_per_request: 1, ..typical };
        match self {
            Self::Typical => typical,
            Self::Small => Shape {
                connections: 200,
                in_flight: 1,
                batch_bytes: 0,
                record_bytes: 100,
                ..narrow
            },
            Self::Bulk => Shape { connections: 4, batch_bytes: 512_000, ..narrow },
            Self::Wide => {
                Shape { partitions: 2000, batches_per_request: 100, batch_bytes: 0, ..typical }
            }
            Self::Latency => Shape {
                connections: 4,
                batch_bytes: 5000,
                bytes_per_second: Some(5_000_000),
                ..narrow
            },
        }
    }
}

impl Shape {
    pub(crate) fn records_per_batch(&self) -> usize {
        (self.batch_bytes / self.record_bytes).max(1)
    }

    /// The bytes of all values in one batch.
    pub(crate) fn values_per_batch(&self) -> u64 {
        (self.records_per_batch() * self.record_bytes) as u64
    }

    pub(crate) fn check(&self) -> Result<(), LoadError> {
        let within = |what: &str, value: usize, most: usize| {
            let complain =
                || LoadError::Plan(format!("{what} must be from 1 to {most}, not {value}"));
            (1..=most).contains(&value).then_some(()).ok_or_else(complain)
        };
        within("the number of partitions", self.partitions, 100_000)?;
        within("the number of connections", self.connections, 10_000)?;
        within("the number of consumers", self.consumers, 1000)?;
        within("the number of requests in flight", self.in_flight, 1000)?;
        within(
            "the number of batches a request",
            self.batches_per_request,
            MAX_BATCHES_PER_REQUEST,
        )?;
        within("a record's size", self.record_bytes, MAX_REQUEST_BYTES)?;
        within("a batch's size", self.batch_bytes.max(1), MAX_REQUEST_BYTES)?;
        let request_bytes = self.values_per_batch() as usize * self.batches_per_request;
        within("a request's size", request_bytes, MAX_REQUEST_BYTES)?;
        within("connections times partitions", self.connections * self.partitions, MAX_TRACKED)?;
        let batches = self.connections * self.in_flight * self.batches_per_request;
        within("the number of batches in flight", batches, MAX_TRACKED / 10)?;
        within("the rate", self.bytes_per_second.unwrap_or(1) as usize, 1 << 40)
    }
}

/// A cluster, a topic to create on it, and the traffic for that topic.
#[derive(Clone, Debug)]
pub struct Plan {
    /// `HOST:PORT` of brokers, separated by commas.
    pub bootstrap: String,
    pub security: Security,
    pub shape: Shape,
    /// `None` takes the cluster's default.
    pub replication_factor: Option<i16>,
    pub topic_config: Vec<(String, String)>,
    /// How long the cluster may make no progress before the run fails.
    pub timeout: Duration,
}

impl Plan {
    pub fn new(bootstrap: impl Into<String>, shape: Shape) -> Self {
        Self {
            bootstrap: bootstrap.into(),
            security: Security::default(),
            shape,
            replication_factor: None,
            topic_config: Vec::new(),
            timeout: Duration::from_secs(60),
        }
    }

    /// Whether its topic is one of Millrace's range topics. Its records then have keys, and go to the inlet.
    pub(crate) fn is_ranged(&self) -> bool {
        self.topic_config.iter().any(|(key, value)| key == "partitioning" && value == "range")
    }
}

/// A round stops sending at whichever of these comes first.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub bytes: u64,
    pub time: Duration,
}
