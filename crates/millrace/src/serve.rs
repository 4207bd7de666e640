//! `millrace serve`: from settings to a running node, and back down on a signal.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs, panic, process};

use anyhow::{Context, ensure};
use clap::builder::NonEmptyStringValueParser;
use millrace_broker::Node;
use millrace_fleet::Fleet;
use millrace_manage::HttpServer;
use millrace_settings::{Notice, Settings, read_environment, read_properties};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::level_filters::LevelFilter;

use crate::signals::StopSignals;
use crate::{heap, key_value, logging, output};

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
    /// Join the cluster of the node with this node-to-node address; repeatable
    #[arg(long, value_name = "HOST:PORT")]
    join: Vec<String>,
    /// After a majority of the voters is lost for good, go on from this node's metadata. N counts the cluster's recoveries, so each is done only once
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    recover_quorum: Option<u32>,
    /// Also manage other clusters, called instances
    #[arg(long)]
    fleet: bool,
    /// Stop when standard input closes, as it does however the parent process ends
    #[arg(long, hide = true)]
    supervised: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    abort_on_panic();
    if args.supervised {
        stop_with_standard_input();
    }
    let (level, is_fleet) = (args.log_level, args.fleet);
    let (settings, notices) = load_settings(args)?;
    logging::start(level, settings.logs_json);
    for notice in notices {
        if notice.is_warning() { tracing::warn!("{notice}") } else { tracing::info!("{notice}") }
    }
    raise_open_file_limit();
    let mut signals = StopSignals::catch()?;

    // HTTP comes first, so that probes see a node that recovers or waits as live but not ready.
    let http = HttpServer::start(&settings)?;
    let node = tokio::select! {
        node = Node::start(settings) => node?,
        () = signals.arrival() => {
            http.stop().await;
            tracing::info!("Stopped before it was ready");
            return Ok(());
        }
    };
    let connectors = millrace_connect::Runtime::start(node.broker().clone())?;
    let served = async {
        let broker = node.broker().clone();
        tokio::spawn(heap::follow_load(move || broker.disk_bytes()));
        let mut fleet = None;
        if is_fleet {
            let opened = Arc::new(Fleet::open(node.broker().clone()).await?);
            http.offer_instances(fleet.insert(opened).clone());
        }
        http.serve(node.broker().clone())?;
        announce(&node, &http);
        tokio::select! {
            () = signals.arrival() => anyhow::Ok(()),
            Some(()) = async { fleet.as_ref()?.run().await; Some(()) } => Ok(()),
            expulsion = node.broker().expelled() => Err(expulsion.into()),
        }
    };
    let served = served.await;

    tracing::info!("Stopping");
    tokio::join!(http.stop(), connectors.stop());
    let clean = node.stop().await;
    served?;
    ensure!(clean, "the node did not stop cleanly; the log above says why");
    tracing::info!("Stopped");
    Ok(())
}

fn load_settings(args: Args) -> anyhow::Result<(Settings, Vec<Notice>)> {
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
    if !args.join.is_empty() {
        pairs.push(("cluster.join".to_owned(), args.join.join(",")));
    }

    let (mut settings, notices) = Settings::load(pairs)?;
    settings.cluster.recovery = args.recover_quorum;
    Ok((settings, notices))
}

/// A node that has lost a task must not look alive. Not every way of building sets `panic = "abort"`.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |details| {
        report(details);
        process::abort();
    }));
}

fn stop_with_standard_input() {
    std::thread::spawn(|| {
        // An error means as much as the end.
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::TERM);
    });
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
    let mut listeners = node.listeners().iter();
    let kafka = listeners.next().map(|(_, address)| format!("Kafka on {address}, "));
    let (kafka, http) = (kafka.unwrap_or_default(), http.url());
    let mut lines = vec![format!("Millrace is ready: {kafka}HTTP on {http}")];
    lines.extend(listeners.map(|(name, address)| format!("Also Kafka on {address} ({name})")));
    lines.push(format!("Other nodes join at {}", node.broker().peer_address()));
    // A node serves whether or not anyone reads its output.
    let _ = output::line(lines.join("\n"));
}
