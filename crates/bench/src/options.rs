//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, value_parser};
use millrace_load::{seconds, setting, size};

use crate::interfaces::Family;
use crate::scale::Dimension;
use crate::system::System;

/// Measures Millrace beside Apache Kafka, and prints the goals that it meets as Markdown.
///
/// Data goes under $TMPDIR, which must be on the disk to be measured.
#[derive(Debug, Parser)]
#[command(name = "scripts/bench", args_override_self = true)]
pub struct Options {
    /// Rows, or ROW/POINT, to run [default: all]. A name that is not known lists those that are
    #[arg(value_name = "CASE")]
    pub(crate) cases: Vec<String>,
    /// One node, or three with three replicas of everything. Each has its own cases and goals
    #[arg(long, value_name = "N", default_value = "1",
          value_parser = PossibleValuesParser::new(["1", "3"]).try_map(|it| it.parse::<usize>()))]
    pub(crate) nodes: usize,
    /// Instead, load three Millrace nodes fully for this long, and fail on any election or ISR change
    #[arg(long, value_name = "SECONDS", value_parser = seconds,
          conflicts_with_all = ["cases", "nodes", "systems"])]
    pub(crate) soak: Option<Duration>,
    /// Instead, give three Millrace nodes mixed work and faults for this long, and fail on a broken promise
    /// or on growth. It needs `scripts/install-peers java python go`
    #[arg(long, value_name = "SECONDS", value_parser = seconds,
          conflicts_with_all = ["cases", "nodes", "systems", "soak"])]
    pub(crate) soak_faults: Option<Duration>,
    /// The time from one of those faults to the next
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub(crate) fault_every: Duration,
    /// Instead, throttle clients for this long, and fail unless they stay within 10 % of their quotas
    /// and leave a neighbour its speed
    #[arg(long, value_name = "SECONDS", value_parser = seconds,
          conflicts_with_all = ["cases", "nodes", "systems", "soak"])]
    pub(crate) quotas: Option<Duration>,
    /// Instead, time every route, console page and listing command, and producing under scrapes, with
    /// this many topics, a tenth as many groups, and a partition of 500 kB for each topic
    #[arg(long, value_name = "TOPICS", num_args = 0..=1, default_missing_value = "10000",
          value_parser = value_parser!(u32).range(10..), conflicts_with_all = ["cases", "nodes", "systems", "soak"])]
    pub(crate) operating: Option<u32>,
    /// Instead, fill a cloud partition of this size on SeaweedFS, move it, and read it from there. It needs
    /// `scripts/install-peers seaweedfs`, and twice as much free space
    #[arg(long, value_name = "SIZE", num_args = 0..=1, default_missing_value = "5GB",
          value_parser = size::<u64>, conflicts_with_all = ["cases", "nodes", "systems", "soak"])]
    pub(crate) cloud: Option<u64>,
    /// Instead, write this much in each round, and time it through object-sink into a directory and SeaweedFS.
    /// It needs `scripts/install-peers seaweedfs`, and three times as much free space
    #[arg(long, value_name = "SIZE", num_args = 0..=1, default_missing_value = "1GB",
          value_parser = size::<u64>, conflicts_with_all = ["cases", "nodes", "systems", "soak"])]
    pub(crate) object_sink: Option<u64>,
    /// Instead, run these dimensions at a tenth of their size and at all of it, and show what grows
    /// faster than the job [default: all]
    #[arg(long, value_name = "DIMENSION", num_args = 0.., conflicts_with_all = ["cases", "nodes", "systems", "soak"])]
    pub(crate) scale: Option<Vec<Dimension>>,
    /// Run the dimensions of --scale at this share of their sizes
    #[arg(long, value_name = "N", default_value = "100", value_parser = value_parser!(u16).range(1..))]
    pub(crate) scale_percent: u16,
    /// Instead, time these families of features through every interface, and list the ratios to Kafka
    /// from the worst to the best [default: all]
    #[arg(long, value_name = "FAMILY", num_args = 0.., conflicts_with_all = ["cases", "nodes", "soak", "scale"])]
    pub(crate) interfaces: Option<Vec<Family>>,
    /// The systems to run, separated by commas
    #[arg(long, short, value_delimiter = ',', default_value = "kafka,millrace,limit")]
    pub(crate) systems: Vec<System>,
    /// The Millrace binary [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    pub(crate) binary: Option<PathBuf>,
    /// A setting of the Millrace node; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub(crate) set: Vec<(String, String)>,
    /// A setting of the Kafka broker; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub(crate) kafka_set: Vec<(String, String)>,
    /// Rounds that count
    #[arg(long, value_name = "N", default_value = "3", value_parser = value_parser!(u32).range(1..))]
    pub(crate) rounds: u32,
    /// The most rounds to discard first. Kafka takes them until it stops improving, the others one
    /// [default: 20, or 5 on three nodes]
    #[arg(
        long,
        value_name = "N",
        default_value = "20",
        default_value_if("nodes", "3", "5"),
        hide_default_value = true
    )]
    pub(crate) warm_up: u32,
    /// How long three Kafka nodes are loaded before their first case
    #[arg(long, value_name = "SECONDS", default_value = "70", value_parser = seconds)]
    pub(crate) cluster_warm_up: Duration,
    /// A round ends after this many seconds
    #[arg(long, value_name = "SECONDS", default_value = "1.5", value_parser = seconds)]
    pub(crate) round_time: Duration,
    /// A round ends after this much data, over all replicas. A run needs six times as much free space
    #[arg(long, value_name = "SIZE", default_value = "2GB", value_parser = size::<u64>)]
    pub(crate) round_bytes: u64,
    /// How often the `reshaped` cases split or merge their topic first
    #[arg(long, value_name = "N", default_value = "1000")]
    pub(crate) reshapes: usize,
    /// A command to run during each case's counted rounds, with the server's process id in $PID. It
    /// is ended by SIGTERM, and its processor time counts as the server's
    #[arg(long, value_name = "COMMAND")]
    pub(crate) during: Option<String>,
    /// Write the results there too, as JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) json: Option<PathBuf>,
    /// Draw the ratios there, as SVG
    #[arg(long, value_name = "FILE")]
    pub(crate) chart: Option<PathBuf>,
    /// Be the least-work server, at this address
    #[arg(long, hide = true)]
    pub(crate) least_work_server: Option<SocketAddr>,
}
