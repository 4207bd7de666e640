//! How long each feature takes through each interface, on small and large inputs that nothing was tuned to.
//!
//! Each family of features runs on one system at a time, through the interfaces of a `Bed`. The `sheet`
//! repeats and times it, and compares the systems.

mod acls;
mod groups;
mod loads;
mod messages;
mod registry;
mod sheet;
mod topics;

use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use millrace_harness::acls::AUTHORIZER;
use millrace_harness::{Client, kafka_classpath};
use serde_json::Value;

use self::sheet::{Interface, Sheet};
use crate::system::{Running, System, binary};
use crate::web::{TOKEN, Web};
use crate::{Options, machine};

/// In the order in which they run. Loads come first, and so warm Kafka up.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Family {
    Loads,
    Messages,
    Topics,
    Groups,
    Acls,
    Registry,
}

/// One system, and the ways into it.
struct Bed {
    bootstrap: String,
    /// `None` on Kafka.
    own: Option<Own>,
}

struct Own {
    web: Web,
    binary: PathBuf,
    url: String,
}

pub(crate) fn run(options: &Options, chosen: &[Family]) -> Result<()> {
    let chosen = if chosen.is_empty() { Family::value_variants() } else { chosen };
    machine::prepare(options.round_bytes)?;
    let interrupted = millrace_load::catch_first_interrupt()?;
    let (mut sheet, mut failed) = (Sheet::new(&interrupted), Vec::new());
    for &system in options.systems.iter().filter(|system| **system != System::Limit) {
        let settings = [AUTHORIZER, ("super.users", "User:ANONYMOUS"), ("http.admin.token", TOKEN)];
        let settings = settings.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let mut server = Running::start_one(system, options, &settings, None)?;
        let bed = Bed::new(&server, options)?;
        sheet.turn_to(system, &server.pids())?;
        for family in chosen {
            eprintln!("{system}, {family:?}");
            let measure = match family {
                Family::Loads => loads::measure,
                Family::Messages => messages::measure,
                Family::Topics => topics::measure,
                Family::Groups => groups::measure,
                Family::Acls => acls::measure,
                Family::Registry => registry::measure,
            };
            if let Err(error) = measure(&bed, &mut sheet) {
                sheet.carry_on()?;
                eprintln!("{error:#}\n{}", server.log_tail());
                failed.push(format!("{family:?} on {system}: {error:#}"));
            }
        }
    }
    print!("{}.\n\n{sheet}", machine::describe()?);
    ensure!(failed.is_empty(), "these failed: {}", failed.join("; "));
    Ok(())
}

impl Bed {
    fn new(server: &Running, options: &Options) -> Result<Self> {
        let own = match server {
            Running::Millrace(cluster) => {
                let (node, binary) = (cluster.any(), binary(options)?);
                Some(Own { web: Web::log_in(node)?, binary, url: node.http_url() })
            }
            _ => None,
        };
        Ok(Self { bootstrap: server.bootstrap(), own })
    }

    fn client(&self) -> Client {
        Client::connect(&self.bootstrap)
    }

    fn web(&self) -> Option<&Web> {
        self.own.as_ref().map(|own| &own.web)
    }

    /// Runs `millrace` with `ours`, or Kafka's tool of the class that opens `theirs`. Returns its output.
    fn command(&self, ours: &str, theirs: &str, input: Option<File>) -> Result<String> {
        let mut command =
            Command::new(self.own.as_ref().map_or("java".into(), |it| it.binary.clone()));
        match &self.own {
            Some(own) => {
                command.args(ours.split(' ')).args(["--url", &own.url]).env("MILLRACE_TOKEN", TOKEN)
            }
            None => command
                .args(["-Xmx512M", "-cp", &kafka_classpath()])
                .args(format!("org.apache.kafka.tools.{theirs}").split(' '))
                .args(["--bootstrap-server", &self.bootstrap]),
        };
        let output = command.stdin(input.map_or_else(Stdio::null, Stdio::from)).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// The JSON answer to `request`, which is a method and a path.
fn call(web: &Web, request: &str, body: &Value) -> Result<Value> {
    let answer =
        web.send(request, &if body.is_null() { String::new() } else { body.to_string() })?;
    serde_json::from_str(if answer.is_empty() { "null" } else { &answer }).context("no JSON")
}

fn length(list: &Value) -> usize {
    list.as_array().map_or(0, Vec::len)
}

fn check_count(found: usize, expected: usize) -> Result<()> {
    ensure!(found == expected, "the answer has {found}, not {expected}");
    Ok(())
}

fn check_names(text: &str, name: &str) -> Result<()> {
    ensure!(text.contains(name), "the answer does not name {name}");
    Ok(())
}
