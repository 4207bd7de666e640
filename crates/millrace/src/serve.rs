//! `millrace serve`: from settings to a running node, and back down on a signal.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::{env, fs, panic, process};

use anyhow::{Context, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use millrace_broker::Node;
use millrace_manage::HttpServer;
use millrace_settings::{Settings, read_environment, read_properties};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use crate::{key_value, output};

/// What macOS allows a process whose hard limit is "unlimited".
const OPEN_FILES_WHEN_UNLIMITED: u64 = 10_240;

#[derive(clap::Args)]
pub struct Args {
    /// A Kafka server.properties [default: Kafka on 127.0.0.1:9092, HTTP on 127.0.0.1:9644, data in ./millrace-data]
    file: Option<PathBuf>,
    /// A setting that wins over the file and the environment; repeatable
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = key_value)]
    overrides: Vec<(String, String)>,
    /// Take settings from variables with this prefix, as Kafka's container image does from KAFKA_
    #[arg(long, value_name = "PREFIX", value_parser = NonEmptyStringValueParser::new())]
    env_prefix: Option<String>,
    /// The least important messages to log: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = "MILLRACE_LOG", default_value = "info")]
    log_level: LevelFilter,
    /// Refused: this version runs one node
    #[arg(long, value_name = "HOST:PORT")]
    join: Option<String>,
    /// Refused: this version manages no other clusters
    #[arg(long)]
    fleet: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    abort_on_panic();
    start_logging(args.log_level);
    let settings = load_settings(args)?;
    raise_open_file_limit();
    // Listening from here on, so that a signal during recovery ends in a clean stop too.
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    // HTTP comes first, so that probes see a recovering node as live but not ready.
    let http = HttpServer::start(&settings)?;
    let node = Node::start(settings).await?;
    let served = http.serve(node.broker().clone());
    if served.is_ok() {
        announce(&node, &http);
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }

    tracing::info!("Stopping");
    http.stop().await;
    let clean = node.stop().await;
    served?;
    ensure!(clean, "the node did not stop cleanly; the log above says why");
    tracing::info!("Stopped");
    Ok(())
}

fn load_settings(args: Args) -> anyhow::Result<Settings> {
    if args.join.is_some() {
        bail!(
            "--join asks for a cluster of several nodes, which this version of Millrace does not provide"
        );
    }
    if args.fleet {
        bail!(
            "--fleet asks for managed instances, which this version of Millrace does not provide"
        );
    }
    let mut pairs = Vec::new();
    if let Some(path) = &args.file {
        let read = || anyhow::Ok(read_properties(&fs::read(path)?)?);
        pairs =
            read().with_context(|| format!("cannot read the settings in {}", path.display()))?;
    }
    if let Some(prefix) = &args.env_prefix {
        let variables = env::vars_os()
            .map(|(name, value)| (name.display().to_string(), value.display().to_string()));
        pairs.extend(read_environment(prefix, variables));
    }
    pairs.extend(args.overrides);

    let (settings, notices) = Settings::load(pairs)?;
    for notice in notices {
        if notice.is_warning() { tracing::warn!("{notice}") } else { tracing::info!("{notice}") }
    }
    Ok(settings)
}

/// A node that has lost a task must not look alive. Not every way of building sets `panic = "abort"`.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |details| {
        report(details);
        process::abort();
    }));
}

fn start_logging(level: LevelFilter) {
    use tracing_subscriber::prelude::*;

    // Libraries narrate their normal work at `info`; only their trouble is an operator's business.
    let libraries = if level > LevelFilter::INFO { level } else { level.min(LevelFilter::WARN) };
    let targets = tracing_subscriber::filter::Targets::new()
        .with_target("millrace", level)
        .with_default(libraries);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(targets).init();
}

fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(OPEN_FILES_WHEN_UNLIMITED);
    if let Some(current) = limit.current.filter(|current| *current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit })
    {
        tracing::warn!("The open-file limit stays at {current}: {error}");
    }
}

fn announce(node: &Node, http: &HttpServer) {
    for (index, (name, address)) in node.listeners().iter().enumerate() {
        let line = match index {
            0 => {
                format!("Millrace is ready: Kafka on {address}, HTTP on http://{}", http.address())
            }
            _ => format!("Also Kafka on {address} ({name})"),
        };
        // A node serves whether or not anyone reads its output.
        let _ = output::line(line);
    }
}
