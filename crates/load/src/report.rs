//! What a round measured.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::Shape;

/// What has been acknowledged and fetched back so far.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub records: u64,
    pub bytes: u64,
    pub elapsed: Duration,
}

/// Covers only records that were acknowledged and fetched back. Bytes are those of record values,
/// before compression, and a megabyte is a million of them.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub shape: Shape,
    pub records: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub records_per_second: f64,
    pub megabytes_per_second: f64,
    /// The size of the batches on the wire, over that of their values.
    pub wire_ratio: f64,
    /// From when a batch was due until its acknowledgement.
    pub acknowledged: Latency,
    /// From when a batch was due until the consumer had it.
    pub consumed: Latency,
    /// The generator's own processor time. If it is close to `seconds`, the generator was the limit.
    pub generator_cpu_seconds: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
}

/// Delays, to the microsecond or three digits, whichever is coarser.
pub(crate) struct Delays(Histogram<u64>);

impl Delays {
    pub(crate) fn new() -> Self {
        const DAY_US: u64 = 86_400_000_000;
        Self(Histogram::new_with_max(DAY_US, 3).expect("valid constant bounds"))
    }

    pub(crate) fn record(&mut self, delay: Duration) {
        self.0.saturating_record(delay.as_secs() * 1_000_000 + u64::from(delay.subsec_micros()));
    }

    pub(crate) fn summary(&self) -> Latency {
        let ms = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        Latency { p50_ms: ms(0.5), p99_ms: ms(0.99), p999_ms: ms(0.999), max_ms: ms(1.0) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, seconds, records_per_second, megabytes_per_second, .. } = self;
        writeln!(f, "{records} records were acknowledged and fetched back in {seconds:.2} s")?;
        writeln!(
            f,
            "throughput    {records_per_second:.0} records/s, {megabytes_per_second:.1} MB/s"
        )?;
        writeln!(f, "acknowledged  {}", self.acknowledged)?;
        writeln!(f, "consumed      {}", self.consumed)?;
        write!(f, "generator     {:.0}% of one core", 100.0 * self.generator_cpu_seconds / seconds)
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { p50_ms, p99_ms, p999_ms, max_ms } = self;
        write!(
            f,
            "p50 {p50_ms:.2} ms, p99 {p99_ms:.2} ms, p99.9 {p999_ms:.2} ms, max {max_ms:.2} ms"
        )
    }
}
