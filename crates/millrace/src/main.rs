//! The `millrace` command: a node (`serve`), a load generator (`bench`), and a client of the HTTP API.
//!
//! Each command has a file of its own. Results go to standard output, everything else to standard error.

mod acl;
mod audit;
mod backup;
mod check;
mod client;
mod cluster;
mod connector;
mod consume;
mod consume_group;
mod dev;
mod group;
mod heap;
mod instance;
mod listing;
mod logging;
mod message;
mod migrate;
mod observe;
mod output;
mod policy;
mod produce;
mod quota;
mod ranges;
mod schema;
mod serve;
mod settings;
mod signals;
mod steer;
mod tag;
mod task;
mod topic;
mod user;

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser};
use serde::de::DeserializeOwned;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A durable, fast replacement for Apache Kafka in one binary.
#[derive(Parser)]
#[command(name = "millrace", version)]
struct Cli {
    #[command(flatten)]
    client: client::Args,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a node
    Serve(serve::Args),
    /// Send each line of standard input as a message
    Produce(produce::Args),
    /// Print a topic's messages, one a line, and wait for more
    Consume(consume::Args),
    /// List, describe, create, alter and delete topics
    #[command(subcommand)]
    Topic(topic::Verb),
    /// Browse, find and send single messages
    #[command(subcommand)]
    Message(message::Verb),
    /// Total storage and traffic by tag
    #[command(subcommand)]
    Tag(tag::Verb),
    /// List, describe, create, alter, reset and delete groups
    #[command(subcommand)]
    Group(group::Verb),
    /// Move messages between topics and other systems
    #[command(subcommand)]
    Connector(connector::Verb),
    /// Register, check, read and delete schemas
    #[command(subcommand)]
    Schema(schema::Verb),
    /// Manage users, their roles, passwords and tokens
    #[command(subcommand)]
    User(user::Verb),
    /// Manage the Cedar policies that govern HTTP, and ask why something is denied
    #[command(subcommand)]
    Policy(policy::Verb),
    /// Manage the ACLs that govern Kafka's clients, and ask why something is denied
    #[command(subcommand)]
    Acl(acl::Verb),
    /// Read the audit log
    #[command(subcommand)]
    Audit(audit::Verb),
    /// List what threatens the cluster now, each with what to do
    Risks,
    /// Show present rates, and a topic's busiest keys and clients
    Traffic(observe::TrafficArgs),
    /// Show traffic, lag and disk over the last hours
    History(observe::HistoryArgs),
    /// List, set and delete client quotas
    #[command(subcommand)]
    Quota(quota::Verb),
    /// Describe, rebalance or back up the cluster, or run one on this machine
    #[command(subcommand)]
    Cluster(cluster::Verb),
    /// Follow, throttle and cancel rebalances, drains and other long work
    #[command(subcommand)]
    Task(task::Verb),
    /// List, describe, create, alter, upgrade and delete the instances of a fleet
    #[command(subcommand)]
    Instance(instance::Verb),
    /// Load any Kafka-compatible cluster, and print throughput and latency
    Bench(Box<millrace_load::Args>),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Decode one object for a node's object-source
    #[command(name = millrace_connect::READ_OBJECT, hide = true)]
    ReadObject,
}

fn main() -> ExitCode {
    heap::start_small();
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output has seen enough.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let client = || client::Client::new(&cli.client);
    match cli.command {
        Command::Serve(_) | Command::Bench(_) | Command::Cluster(cluster::Verb::Dev(_))
            if cli.client.url.is_some() || cli.client.within.is_some() =>
        {
            anyhow::bail!(
                "--url is for client commands, as is --instance; serve takes http.listener, cluster dev --http-port, and bench --bootstrap-server"
            )
        }
        Command::Serve(_) | Command::Bench(_) | Command::Cluster(cluster::Verb::Dev(_))
            if cli.client.names_certificates() =>
        {
            anyhow::bail!(
                "--ca, --cert and --cert-key are for client commands; serve takes ssl.* settings, and bench --command-config"
            )
        }
        Command::Serve(args) => block_on(serve::run(args)),
        Command::Produce(args) => block_on(produce::run(&client()?, args)),
        Command::Consume(args) => block_on(consume::run(&client()?, args)),
        Command::Topic(verb) => block_on(topic::run(&client()?, verb)),
        Command::Connector(verb) => block_on(connector::run(&client()?, verb)),
        Command::Instance(verb) => block_on(instance::run(&client()?, verb)),
        Command::User(verb) => block_on(user::run(&client()?, verb)),
        Command::Schema(verb) => block_on(schema::run(&client()?, verb)),
        Command::Policy(verb) => block_on(policy::run(&client()?, verb)),
        Command::Acl(verb) => block_on(acl::run(&client()?, verb)),
        Command::Audit(verb) => block_on(audit::run(&client()?, verb)),
        Command::Risks => block_on(observe::risks(&client()?)),
        Command::Traffic(args) => block_on(observe::traffic(&client()?, args)),
        Command::History(args) => block_on(observe::history(&client()?, args)),
        Command::Quota(verb) => block_on(quota::run(&client()?, verb)),
        Command::Message(verb) => block_on(message::run(&client()?, verb)),
        Command::Tag(verb) => block_on(tag::run(&client()?, verb)),
        Command::Cluster(cluster::Verb::Settings(args)) => {
            block_on(settings::run(&client()?, args))
        }
        Command::Group(verb) => block_on(group::run(&client()?, verb)),
        Command::Cluster(cluster::Verb::Describe) => block_on(cluster::describe(&client()?)),
        Command::Cluster(cluster::Verb::Check) => {
            block_on(check::run(&client()?, &cli.client.connector()?))
        }
        Command::Task(verb) => block_on(task::run(&client()?, verb)),
        Command::Cluster(cluster::Verb::Task(verb)) => {
            block_on(task::run_on_cluster(&client()?, verb))
        }
        Command::Cluster(cluster::Verb::Saving(verb)) => block_on(backup::run(&client()?, verb)),
        Command::Cluster(cluster::Verb::Migrate(args)) => block_on(migrate::run(&client()?, &args)),
        Command::Cluster(cluster::Verb::Upgrade) => block_on(cluster::upgrade(&client()?)),
        Command::Cluster(cluster::Verb::Dev(args)) => block_on(dev::run(args)),
        Command::Bench(args) => {
            heap::use_huge_pages(true);
            Ok(millrace_load::run(&args)?)
        }
        Command::ReadObject => Ok(millrace_connect::read_object()?),
        Command::Completions { shell } => {
            // The generator panics when its writer fails, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "millrace", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// Parses an option's `KEY=VALUE`.
fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| !key.trim().is_empty())
        .ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// Parses one of the API's keywords, in any case and with `-` for `_`.
fn keyword<T: DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(text.trim().to_lowercase().replace('-', "_").into())
}

/// The text of a file, or of standard input for `-`.
fn read_text(file: &Path) -> anyhow::Result<String> {
    let text = if file == Path::new("-") {
        io::read_to_string(io::stdin())
    } else {
        fs::read_to_string(file)
    };
    let text = text.with_context(|| format!("cannot read {} as UTF-8 text", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

#[test]
fn the_options_of_all_commands_are_consistent() {
    Cli::command().debug_assert();
}
