//! `millrace cluster dev`: several nodes on loopback, each a `millrace serve` of its own.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, bail, ensure};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::signals::StopSignals;
use crate::{key_value, output};

const MAX_NODES: u16 = 9;
/// Long enough to watch the others take over.
const RESTART_PAUSE: Duration = Duration::from_secs(5);
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const READY: &str = "Millrace is ready: ";

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes to run [default: as many as last time, or 3]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_NODES)))]
    nodes: Option<u16>,
    /// Where the nodes keep their data and logs, from one run to the next
    #[arg(long, default_value = "./millrace-dev")]
    dir: PathBuf,
    /// The first node's Kafka port. The others count up from it; 0 takes any that are free
    #[arg(long, value_name = "PORT", default_value_t = 9092)]
    kafka_port: u16,
    /// The first node's HTTP port
    #[arg(long, value_name = "PORT", default_value_t = 9644)]
    http_port: u16,
    /// The first node's port for the other nodes
    #[arg(long, value_name = "PORT", default_value_t = 9744)]
    peer_port: u16,
    /// A setting for every node; repeatable
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = key_value)]
    overrides: Vec<(String, String)>,
}

enum Event {
    /// With its addresses.
    Ready(String),
    Ended,
    MayRestart,
}

struct Node {
    id: u16,
    settings: Vec<(String, String)>,
    log: PathBuf,
    events: mpsc::UnboundedSender<(u16, Event)>,
    /// It stops when its standard input closes, so it cannot outlive this process.
    process: Option<Child>,
    kafka_address: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    let (sender, events) = mpsc::unbounded_channel();
    let mut nodes = plan(&args, &sender)?;
    let outcome = tokio::select! {
        outcome = supervise(&mut nodes, events) => outcome,
        () = signals.arrival() => Ok(()),
    };
    // One after the other, so that each still finds a quorum to take its leave of.
    let mut stopped = Ok(());
    for node in &mut nodes {
        stopped = stopped.and(node.stop().await);
    }
    outcome.and(stopped)
}

fn plan(args: &Args, events: &mpsc::UnboundedSender<(u16, Event)>) -> anyhow::Result<Vec<Node>> {
    let (dir, data) = (args.dir.display(), |id| args.dir.join(format!("node-{id}")));
    ensure!(!dir.to_string().contains(','), "--dir cannot have a comma in it");
    let existing = (1..=MAX_NODES).rfind(|id| data(*id).exists());
    let count = args.nodes.or(existing).unwrap_or(3);
    if let Some(existing) = existing.filter(|existing| *existing > count) {
        bail!(
            "{dir} holds a cluster of {existing} nodes. Run at least that many, or name another --dir"
        );
    }
    fs::create_dir_all(&args.dir).with_context(|| format!("cannot create {dir}"))?;
    let kafka = addresses(args.kafka_port, count, "--kafka-port")?;
    let http = addresses(args.http_port, count, "--http-port")?;
    let peers = addresses(args.peer_port, count, "--peer-port")?;
    let voters: Vec<_> = (1..).zip(&peers).map(|(id, (at, _))| format!("{id}@{at}")).collect();
    let store = millrace_cloud::Location::Directory(std::path::absolute(args.dir.join("cloud"))?);
    let store = [("cloud.url".to_owned(), store.to_string())];
    let node = |id: u16| {
        let at = usize::from(id - 1);
        let own = [
            ("node.id", id.to_string()),
            ("log.dirs", data(id).display().to_string()),
            ("listeners", format!("PLAINTEXT://{}", kafka[at].0)),
            ("http.listener", http[at].0.clone()),
            ("controller.quorum.voters", voters.join(",")),
        ];
        if let Some((key, _)) =
            args.overrides.iter().find(|(key, _)| own.iter().any(|it| it.0 == key))
        {
            bail!("{key} cannot be overridden: cluster dev sets it for each node");
        }
        let own = own.map(|(key, value)| (key.to_owned(), value));
        let (settings, log) = (
            [&store[..], &args.overrides[..], &own].concat(),
            args.dir.join(format!("node-{id}.log")),
        );
        Ok(Node { id, settings, log, events: events.clone(), process: None, kafka_address: None })
    };
    (1..=count).map(node).collect()
}

/// One for each node, with a socket that holds its port until all are chosen.
fn addresses(first: u16, count: u16, option: &str) -> anyhow::Result<Vec<(String, TcpListener)>> {
    let take = |step| {
        let port = if first == 0 { Some(0) } else { first.checked_add(step) };
        let port = port.with_context(|| format!("{option} leaves no room for {count} nodes"))?;
        let held = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| {
            format!("cannot listen on port {port}; choose others with {option}")
        })?;
        Ok((held.local_addr()?.to_string(), held))
    };
    (0..count).map(take).collect()
}

/// Returns only when a node fails to start.
async fn supervise(
    nodes: &mut [Node],
    mut events: mpsc::UnboundedReceiver<(u16, Event)>,
) -> anyhow::Result<()> {
    nodes.iter_mut().try_for_each(Node::start)?;
    while let Some((id, event)) = events.recv().await {
        let node = &mut nodes[usize::from(id - 1)];
        match event {
            Event::Ready(addresses) => {
                let pid = node.process.as_ref().map_or(0, Child::id);
                output::line(format_args!("Node {id} (process {pid}): {addresses}"))?;
                let kafka = addresses.trim_start_matches("Kafka on ").split(',').next();
                let is_first =
                    std::mem::replace(&mut node.kafka_address, kafka.map(str::to_owned)).is_none();
                let all: Option<Vec<_>> =
                    nodes.iter().map(|node| node.kafka_address.as_deref()).collect();
                if let Some(all) = all.filter(|_| is_first) {
                    output::line(format_args!(
                        "The cluster is ready: bootstrap.servers={}",
                        all.join(",")
                    ))?;
                }
            }
            Event::Ended => {
                let status = node.process.take().context("a node ended twice")?.wait()?;
                let (log, pause) = (node.log.display(), RESTART_PAUSE.as_secs());
                ensure!(
                    node.kafka_address.is_some(),
                    "node {id} did not start. {log} ends with:\n{}",
                    last_line(&node.log)
                );
                output::note(format_args!(
                    "Node {id} ended ({status}), and starts again in {pause} s. Its log is {log}"
                ));
                let events = node.events.clone();
                tokio::spawn(async move {
                    sleep(RESTART_PAUSE).await;
                    events.send((id, Event::MayRestart)).is_ok()
                });
            }
            Event::MayRestart => node.start()?,
        }
    }
    Ok(())
}

fn last_line(log: &Path) -> String {
    let lines = File::open(log).map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines.ok().and_then(Iterator::last).unwrap_or_default()
}

impl Node {
    fn start(&mut self) -> anyhow::Result<()> {
        let (printed, stdout) = io::pipe()?;
        let log = File::options().create(true).append(true).open(&self.log);
        let settings = self.settings.iter().map(|(key, value)| format!("--override={key}={value}"));
        let process = Command::new(env::current_exe()?)
            .args(["serve", "--supervised"])
            .args(settings)
            .stdin(Stdio::piped())
            .stdout(stdout)
            .stderr(log.with_context(|| format!("cannot write to {}", self.log.display()))?)
            // Ctrl-C then reaches only this process, which stops the nodes in turn.
            .process_group(0)
            .spawn();
        self.process = Some(process.context("cannot start a node")?);
        let (id, events) = (self.id, self.events.clone());
        thread::spawn(move || {
            let lines = BufReader::new(printed).lines().map_while(Result::ok);
            let ready =
                lines.filter_map(|line| Some(Event::Ready(line.strip_prefix(READY)?.to_owned())));
            // Nobody listens once the cluster is stopping.
            ready.chain([Event::Ended]).for_each(|event| _ = events.send((id, event)));
        });
        Ok(())
    }

    async fn stop(&mut self) -> anyhow::Result<()> {
        let Some(mut process) = self.process.take() else { return Ok(()) };
        drop(process.stdin.take());
        let deadline = Instant::now() + STOP_TIMEOUT;
        while process.try_wait()?.is_none() && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
        process.kill()?;
        let is_clean = process.wait()?.success() || self.kafka_address.is_none();
        ensure!(is_clean, "node {} did not stop cleanly; see {}", self.id, self.log.display());
        Ok(())
    }
}
