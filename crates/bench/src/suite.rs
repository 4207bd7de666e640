//! The cases, and the goal of each.

use anyhow::{Result, bail};
use millrace_load::{Compression, Shape, Workload};
use serde::Serialize;

use crate::Options;
use crate::cluster::Fault;
use crate::figures::Metric::{self, *};
use crate::goal::Goal::{self, *};
use crate::reshaped::Past;
use crate::settle::Protocol;
use crate::stock::Tool;
use crate::system::System;

/// The goal for memory under load. It is judged on the case where Millrace does worst.
pub(crate) const LOADED_MEMORY: Goal = Times(3.0);

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Case {
    pub(crate) row: &'static str,
    pub(crate) point: String,
    pub(crate) job: Job,
    /// The limit is the least-work server's throughput, divided by this.
    pub(crate) limit_divisor: f64,
    #[serde(skip)]
    pub(crate) goals: Vec<(Metric, Goal)>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Job {
    Start,
    Idle,
    Load(Shape, Syncing),
    Tls(Shape),
    Acls(Shape, usize),
    Inlet(Shape),
    Migration(Shape),
    Reshaped(Past),
    LargeSplit,
    CatchUp { consumers: usize },
    Stock(Tool),
    Settle(Protocol),
    Transactions { producers: usize },
    Failover(Fault),
}

/// Who syncs before acknowledging.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Syncing {
    /// The defaults of each.
    Millrace,
    Both,
    Neither,
}

impl Syncing {
    pub(crate) fn topic_config(self, system: System) -> Vec<(String, String)> {
        match (self, system) {
            (Self::Both, System::Kafka) => vec![("flush.messages".into(), "1".into())],
            (Self::Neither, System::Millrace) => vec![("durability".into(), "buffered".into())],
            _ => Vec::new(),
        }
    }
}

impl Case {
    /// The least-work server always syncs, and never looks inside a batch.
    pub(crate) fn runs_on(&self, system: System) -> bool {
        if matches!(self.job, Job::Acls(..)) {
            return system == System::Millrace;
        }
        if matches!(self.job, Job::Reshaped(_) | Job::LargeSplit) {
            return system == System::Millrace;
        }
        system != System::Limit
            || matches!(&self.job, Job::Load(shape, syncing)
                if *syncing != Syncing::Neither && shape.compression == Compression::None)
    }

    fn name(&self) -> String {
        format!("{}/{}", self.row, self.point)
    }
}

/// The cases that the options name, in the order of the whole suite.
pub(crate) fn select(options: &Options) -> Result<Vec<Case>> {
    let mut cases = if options.nodes == 1 { one_node() } else { three_nodes() };
    let names = |case: &Case, wanted: &String| *wanted == case.row || *wanted == case.name();
    if let Some(unknown) = options.cases.iter().find(|it| !cases.iter().any(|case| names(case, it)))
    {
        let known: Vec<_> = cases.iter().map(Case::name).collect();
        bail!("there is no case {unknown}; choose from\n  {}", known.join("\n  "));
    }
    if !options.cases.is_empty() {
        cases.retain(|case| options.cases.iter().any(|wanted| names(case, wanted)));
    }
    Ok(cases)
}

/// A server starts and idles before anything has loaded it.
fn one_node() -> Vec<Case> {
    let mut suite = Suite::default();
    suite.add("start", "empty", Job::Start, &[(StartMillis, Times(10.0))]);
    suite.add("memory", "idle", Job::Idle, &[(ResidentMegabytes, Value(30.0))]);
    suite.throughput();
    suite.variations_of_typical();
    suite.security();
    suite.latency();
    suite.inlet();
    suite.reshaped();
    for consumers in [1, 4] {
        let goals = [(PercentOfDiskSpeed, Value(80.0)), (P99Growth, Value(2.0))];
        suite.add("catch-up", format!("{consumers}c"), Job::CatchUp { consumers }, &goals);
    }
    suite.stock();
    for (point, protocol) in [("classic", Protocol::Classic), ("consumer", Protocol::Consumer)] {
        suite.add("settle", point, Job::Settle(protocol), &[(SettleMillis, Times(2.0))]);
    }
    suite.transactions();
    let migration = Job::Migration(Workload::Typical.shape());
    suite.add("migration", "typical", migration, &[(MegabytesPerSecond, Times(2.0))]);
    suite.0
}

/// Three JVMs are slow to start and to warm, so each family has one point. Failover comes last,
/// because it leaves them cold.
fn three_nodes() -> Vec<Case> {
    use Workload::*;
    let mut suite = Suite::default();
    suite.add("start", "empty", Job::Start, &[(StartMillis, Times(4.0))]);
    let load = |workload: Workload, who| Job::Load(workload.shape(), who);
    for (row, point, workload, rate, cheaper) in [
        ("small", "200c", Small, ThousandRecordsPerSecond, 2.0),
        ("typical", "16kB", Typical, MegabytesPerSecond, 3.0),
        ("bulk", "512kB", Bulk, MegabytesPerSecond, 1.5),
    ] {
        let goals = [(rate, TimesOrLimit(2.0)), (CpuMicros, Times(cheaper))];
        suite.add(row, point, load(workload, Syncing::Millrace), &goals);
    }
    let wide = Job::Load(Shape { partitions: 1000, ..Wide.shape() }, Syncing::Millrace);
    suite.add("wide", "1000p", wide, &[(ThousandRecordsPerSecond, TimesOrLimit(10.0))]);
    let faster = [(MegabytesPerSecond, TimesOrLimit(5.0))];
    suite.add("typical-syncing", "16kB", load(Typical, Syncing::Both), &faster);
    suite.add("latency-syncing", "5kB", load(Latency, Syncing::Both), &[(P99Millis, Times(3.0))]);
    let halves = [(P50Millis, Times(2.0)), (P99Millis, Times(2.0))];
    suite.add("latency-buffered", "5kB", load(Latency, Syncing::Neither), &halves);
    suite.inlet();
    suite.stock();
    suite.transactions();
    for (point, fault) in [("frozen", Fault::Freeze), ("killed", Fault::Kill)] {
        suite.add("failover", point, Job::Failover(fault), &[(StallMillis, Times(4.0))]);
    }
    // Bytes bound these rows, and one disk takes each byte three times.
    for case in &mut suite.0 {
        if matches!(case.row, "typical" | "typical-syncing" | "bulk") {
            case.limit_divisor = 3.0;
        }
    }
    suite.0
}

#[derive(Default)]
struct Suite(Vec<Case>);

impl Suite {
    fn add(
        &mut self,
        row: &'static str,
        point: impl Into<String>,
        job: Job,
        goals: &[(Metric, Goal)],
    ) {
        self.0.push(Case {
            row,
            point: point.into(),
            job,
            limit_divisor: 1.0,
            goals: goals.to_vec(),
        });
    }

    /// The low end, middle and high end of a family. The middle is without idempotence.
    fn family(
        &mut self,
        row: &'static str,
        goals: &[(Metric, Goal)],
        points: [(String, Shape); 3],
    ) {
        for ((point, shape), idempotent) in points.into_iter().zip([true, false, true]) {
            self.add(
                row,
                point,
                Job::Load(Shape { idempotent, ..shape }, Syncing::Millrace),
                goals,
            );
        }
    }

    fn throughput(&mut self) {
        let goals =
            |rate, faster, cheaper| [(rate, TimesOrLimit(faster)), (CpuMicros, Times(cheaper))];
        let small = [(100, 50), (250, 100), (500, 200)].map(|(connections, record_bytes)| {
            (
                format!("{connections}c"),
                Shape { connections, record_bytes, ..Workload::Small.shape() },
            )
        });
        let batches = |workload: Workload, kilobytes: usize| {
            (format!("{kilobytes}kB"), Shape { batch_bytes: kilobytes * 1000, ..workload.shape() })
        };
        let typical = [8, 16, 32].map(|kilobytes| batches(Workload::Typical, kilobytes));
        let bulk = [128, 512, 1000].map(|kilobytes| batches(Workload::Bulk, kilobytes));
        let wide = [1000, 2000, 5000].map(|partitions| {
            (format!("{partitions}p"), Shape { partitions, ..Workload::Wide.shape() })
        });
        self.family("small", &goals(ThousandRecordsPerSecond, 2.0, 2.0), small);
        self.family("typical", &goals(MegabytesPerSecond, 2.0, 3.0), typical);
        self.family("bulk", &goals(MegabytesPerSecond, 2.0, 1.5), bulk);
        self.family("wide", &goals(ThousandRecordsPerSecond, 4.0, 5.0), wide);
    }

    fn variations_of_typical(&mut self) {
        let typical = Workload::Typical.shape();
        for (point, compression) in [("lz4", Compression::Lz4), ("zstd", Compression::Zstd)] {
            let job = Job::Load(Shape { compression, ..typical }, Syncing::Millrace);
            self.add("compressed", point, job, &[(CpuMicros, Times(2.0))]);
        }
        let job = Job::Load(typical, Syncing::Both);
        self.add("typical-syncing", "16kB", job, &[(MegabytesPerSecond, TimesOrLimit(10.0))]);
    }

    fn security(&mut self) {
        let typical = Workload::Typical.shape();
        self.add("tls", "typical", Job::Tls(typical.clone()), &[(MegabytesPerSecond, Times(1.5))]);
        self.add("acls", "10000", Job::Acls(typical, 10_000), &[(PercentOfUnguarded, Value(95.0))]);
    }

    fn inlet(&mut self) {
        let goals = [(MegabytesPerSecond, Times(1.0)), (PercentOfOrdinary, Value(40.0))];
        self.add("inlet", "typical", Job::Inlet(Workload::Typical.shape()), &goals);
        let goals = [(AddedP50Millis, Value(5.0))];
        self.add("inlet", "latency", Job::Inlet(Workload::Latency.shape()), &goals);
    }

    /// A tenth is allowed for noise.
    fn reshaped(&mut self) {
        let growths =
            [WriteGrowth, GroupReadGrowth, DescribeTopicGrowth, DescribeGroupGrowth, ReshapeGrowth];
        for (point, past) in [("expired", Past::Expired), ("kept", Past::Kept)] {
            self.add("reshaped", point, Job::Reshaped(past), &growths.map(|it| (it, Value(1.1))));
        }
        self.add("reshaped", "split-1GB", Job::LargeSplit, &[(SplitMillis, Value(1000.0))]);
    }

    fn stock(&mut self) {
        for (point, tool) in [("java", Tool::KafkaPerf), ("librdkafka", Tool::Kcat)] {
            let goals = [
                (ProducedMegabytesPerSecond, Times(1.0)),
                (ConsumedMegabytesPerSecond, Times(1.0)),
                (CpuMicros, Times(2.0)),
            ];
            self.add("stock", point, Job::Stock(tool), &goals);
        }
    }

    fn transactions(&mut self) {
        for producers in [1, 8, 64] {
            let goals = [(TransactionsPerSecond, Times(2.0))];
            self.add(
                "transactions",
                format!("{producers}c"),
                Job::Transactions { producers },
                &goals,
            );
        }
    }

    fn latency(&mut self) {
        let usual = Workload::Latency.shape();
        let frequent = Shape { batch_bytes: 2500, record_bytes: 500, idempotent: false, ..usual };
        let syncing = [(P99Millis, Times(3.0))];
        let buffered = [(P50Millis, Times(1.5)), (P99Millis, Times(2.0))];
        for (row, who, goals) in [
            ("latency-syncing", Syncing::Both, &syncing[..]),
            ("latency-buffered", Syncing::Neither, &buffered),
        ] {
            self.add(row, "5kB", Job::Load(usual.clone(), who), goals);
            self.add(row, "2.5kB", Job::Load(frequent.clone(), who), goals);
        }
    }
}
