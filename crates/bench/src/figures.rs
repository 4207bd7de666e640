//! What is measured, and how rounds are summed up.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Metric {
    ThousandRecordsPerSecond,
    MegabytesPerSecond,
    ProducedMegabytesPerSecond,
    ConsumedMegabytesPerSecond,
    TransactionsPerSecond,
    /// All that the machine spent on a record, but for the generator.
    CpuMicros,
    /// The part of that which the server's process spent.
    ServerCpuMicros,
    GeneratorCpuMicros,
    ResidentMegabytes,
    P50Millis,
    P99Millis,
    StartMillis,
    StallMillis,
    SettleMillis,
    DiskMegabytesPerSecond,
    PercentOfDiskSpeed,
    PercentReadFromDisk,
    QuietP99Millis,
    P99Growth,
    PercentOfOrdinary,
    PercentOfUnguarded,
    AddedP50Millis,
    WriteGrowth,
    GroupReadGrowth,
    DescribeTopicGrowth,
    DescribeGroupGrowth,
    ReshapeGrowth,
    SplitMillis,
}

impl Metric {
    pub(crate) fn more_is_better(self) -> bool {
        use Metric::*;
        matches!(
            self,
            ThousandRecordsPerSecond
                | MegabytesPerSecond
                | ProducedMegabytesPerSecond
                | ConsumedMegabytesPerSecond
                | TransactionsPerSecond
                | PercentOfDiskSpeed
                | PercentOfOrdinary
                | PercentOfUnguarded
        )
    }

    /// How many times better `value` is than `other`.
    pub(crate) fn advantage(self, value: f64, other: f64) -> f64 {
        if self.more_is_better() { value / other } else { other / value }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ThousandRecordsPerSecond => "thousand records/s",
            Self::MegabytesPerSecond => "MB/s",
            Self::ProducedMegabytesPerSecond => "produced MB/s",
            Self::ConsumedMegabytesPerSecond => "consumed MB/s",
            Self::TransactionsPerSecond => "transactions/s",
            Self::CpuMicros => "CPU µs/record",
            Self::ServerCpuMicros => "server's own µs/record",
            Self::GeneratorCpuMicros => "generator's µs/record",
            Self::ResidentMegabytes => "resident MB",
            Self::P50Millis => "p50 ms",
            Self::P99Millis => "p99 ms",
            Self::StartMillis => "ms to first answer",
            Self::StallMillis => "longest write stall, ms",
            Self::SettleMillis => "ms to settle",
            Self::DiskMegabytesPerSecond => "disk's own MB/s",
            Self::PercentOfDiskSpeed => "% of the disk's speed",
            Self::PercentReadFromDisk => "% read from disk",
            Self::QuietP99Millis => "p99 ms without catch-up",
            Self::PercentOfUnguarded => "% of that without ACLs",
            Self::PercentOfOrdinary => "% of an ordinary topic's",
            Self::AddedP50Millis => "p50 ms above an ordinary topic's",
            Self::WriteGrowth => "a write, times a new topic's",
            Self::GroupReadGrowth => "a new group's read, times a new topic's",
            Self::DescribeTopicGrowth => "describing it, times a new topic's",
            Self::DescribeGroupGrowth => "describing a group, times a new topic's",
            Self::ReshapeGrowth => "a split and a merge, times a new topic's",
            Self::SplitMillis => "ms to split",
            Self::P99Growth => "live p99, times as long",
        })
    }
}

/// One round's values. The first is the one by which warming up is judged.
pub(crate) type Sample = Vec<(Metric, f64)>;

pub(crate) type Figures = BTreeMap<Metric, Spread>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
}

pub(crate) fn summarize(samples: Vec<Sample>) -> Figures {
    let mut columns = BTreeMap::<_, Vec<_>>::new();
    for (metric, value) in samples.into_iter().flatten() {
        columns.entry(metric).or_default().push(value);
    }
    columns.into_iter().map(|(metric, values)| (metric, Spread::of(values))).collect()
}

impl Spread {
    /// Of at least one value.
    pub(crate) fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Self { median, min: values[0], max: values[last] }
    }
}

/// Shows a value to about three digits.
pub(crate) struct Rounded(pub(crate) f64);

impl fmt::Display for Rounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = [100.0, 10.0, 1.0].iter().filter(|bound| self.0.abs() < **bound).count();
        write!(f, "{:.decimals$}", self.0)
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} to {})", Rounded(self.median), Rounded(self.min), Rounded(self.max))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_give_their_median_and_range() {
        let shown = |values: &[f64]| {
            let samples = values.iter().map(|&value| vec![(Metric::P99Millis, value)]);
            summarize(samples.collect())[&Metric::P99Millis].to_string()
        };
        assert_eq!(shown(&[1500.0, 0.25, 12.34]), "12.3 (0.250 to 1500)");
        assert_eq!(shown(&[4.0, 1.0, 9.0, 2.0]), "3.00 (1.00 to 9.00)");
    }
}
