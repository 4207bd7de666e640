//! The options of `millrace bench`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use millrace_settings::read_properties;

use crate::{Compression, Limits, LoadError, Plan, Security, Shape, Workload};

const SHAPE: &str = "Shape (the workload gives the defaults)";
const MAX_SECONDS: f64 = 1e7;

/// Loads a Kafka-compatible cluster, and prints its throughput and latency.
///
/// It creates a topic of its own, writes with acks=all, reads everything back, and deletes that topic.
/// Any error, gap or repeat fails the run. Sizes take units such as 16kB or 1MiB.
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The family of traffic
    #[arg(value_enum, default_value_t = Workload::Typical)]
    workload: Workload,
    /// Brokers to start from, separated by commas
    #[arg(long, short, value_name = "HOST:PORT", default_value = "127.0.0.1:9092")]
    bootstrap_server: String,
    /// A Kafka client's properties, for security.protocol, ssl.*, sasl.mechanism and sasl.jaas.config
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// Such a property, which wins over the file; may be repeated
    #[arg(long, short = 'X', value_name = "KEY=VALUE", value_parser = setting)]
    command_property: Vec<(String, String)>,
    /// Stop sending after this long
    #[arg(long, default_value = "10", value_parser = seconds)]
    seconds: Duration,
    /// Stop sending after this much
    #[arg(long, value_name = "SIZE", default_value = "2GB", value_parser = size::<u64>)]
    bytes: u64,
    /// Fail when the cluster makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    timeout: Duration,
    /// Replicas of each partition [default: the cluster's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A setting of the topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    config: Vec<(String, String)>,
    /// Print the result as JSON
    #[arg(long)]
    pub(crate) json: bool,

    /// Partitions of the topic
    #[arg(long, value_name = "N", help_heading = SHAPE)]
    partitions: Option<usize>,
    /// Producer connections
    #[arg(long, value_name = "N", help_heading = SHAPE)]
    connections: Option<usize>,
    /// Unanswered requests on each connection
    #[arg(long, value_name = "N", help_heading = SHAPE)]
    in_flight: Option<usize>,
    /// Partitions that each request writes to
    #[arg(long, value_name = "N", help_heading = SHAPE)]
    batches_per_request: Option<usize>,
    /// A batch holds as many records as fit in this, and at least one
    #[arg(long, value_name = "SIZE", value_parser = size::<usize>, help_heading = SHAPE)]
    batch_bytes: Option<usize>,
    /// The size of each record's value
    #[arg(long, value_name = "SIZE", value_parser = size::<usize>, help_heading = SHAPE)]
    record_bytes: Option<usize>,
    /// Whether producers are idempotent
    #[arg(long, value_name = "BOOL", help_heading = SHAPE)]
    idempotent: Option<bool>,
    /// How batches are compressed
    #[arg(long, value_enum, help_heading = SHAPE)]
    compression: Option<Compression>,
    /// Send this much each second, and time each record from when it was due
    #[arg(long, value_name = "SIZE", value_parser = size::<u64>, help_heading = SHAPE)]
    rate: Option<u64>,
    /// Consumer connections to each broker
    #[arg(long, value_name = "N", help_heading = SHAPE)]
    consumers: Option<usize>,
    /// Pause the producers while the consumers are this far behind
    #[arg(long, value_name = "SIZE", value_parser = size::<u64>, help_heading = SHAPE)]
    max_lag: Option<u64>,
}

impl Args {
    pub(crate) fn plan(&self) -> Result<Plan, LoadError> {
        let usual = self.workload.shape();
        let shape = Shape {
            partitions: self.partitions.unwrap_or(usual.partitions),
            connections: self.connections.unwrap_or(usual.connections),
            in_flight: self.in_flight.unwrap_or(usual.in_flight),
            batches_per_request: self.batches_per_request.unwrap_or(usual.batches_per_request),
            batch_bytes: self.batch_bytes.unwrap_or(usual.batch_bytes),
            record_bytes: self.record_bytes.unwrap_or(usual.record_bytes),
            idempotent: self.idempotent.unwrap_or(usual.idempotent),
            compression: self.compression.unwrap_or(usual.compression),
            bytes_per_second: self.rate.or(usual.bytes_per_second),
            consumers: self.consumers.unwrap_or(usual.consumers),
            max_lag_bytes: self.max_lag.unwrap_or(usual.max_lag_bytes),
        };
        Ok(Plan {
            security: self.security()?,
            bootstrap: self.bootstrap_server.clone(),
            shape,
            replication_factor: self.replication_factor,
            topic_config: self.config.clone(),
            timeout: self.timeout,
        })
    }

    fn security(&self) -> Result<Security, LoadError> {
        let mut properties = Vec::new();
        if let Some(path) = &self.command_config {
            let failed = |why: String| LoadError::Plan(format!("{}: {why}", path.display()));
            let bytes = fs::read(path).map_err(|why| failed(why.to_string()))?;
            properties = read_properties(&bytes).map_err(|why| failed(why.to_string()))?;
        }
        properties.extend(self.command_property.iter().cloned());
        Security::new(&properties)
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits { bytes: self.bytes, time: self.seconds }
    }
}

/// Reads an option that is a positive number of seconds.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=MAX_SECONDS).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| format!("give a number of seconds from 0.001 to {MAX_SECONDS}"))
}

/// Reads an option that is a positive number of bytes, with or without a unit.
pub fn size<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().filter(|size| size.as_u64() > 0);
    bytes
        .and_then(|size| size.as_u64().try_into().ok())
        .ok_or_else(|| "give a size above zero, such as 100, 16kB or 1MiB".to_owned())
}

/// Reads an option of the form `KEY=VALUE`.
pub fn setting(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
