//! From Kafka's quorum keys, and Millrace's own, to a node's place in its cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::key::Key;
use crate::listeners::{self, machine_name};
use crate::node_keys::{
    CLUSTER_JOIN, CLUSTER_SECRET, CLUSTER_SECRET_FILE, CLUSTER_SUBJECTS, CONTROLLER_LISTENERS,
    ELECTION_TIMEOUT_MS, INTER_BROKER_LISTENER, MAX_FEATURE_LEVEL, PROCESS_ROLES, QUORUM_BOOTSTRAP,
    QUORUM_VOTERS,
};
use crate::values::Values;
use crate::{Address, AllowList, ClientAuth, Listener, Notice, Secret, SettingError, secret};

/// The node-to-node port of a node that has no controller listener.
const DEFAULT_PORT: u16 = 9643;
const LOOPBACK: &str = "127.0.0.1";
/// Each secret costs a proof in the handshake, whose frames are small.
const MAX_SECRETS: usize = 8;
/// Below this, whoever overhears a handshake may be able to guess the secret.
const STRONG_SECRET_CHARS: usize = 16;

/// What `process.roles` lets a node do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roles {
    /// It holds replicas and serves Kafka clients.
    pub broker: bool,
    /// It may be given a vote in the quorum.
    pub controller: bool,
}

impl Default for Roles {
    fn default() -> Self {
        Self { broker: true, controller: true }
    }
}

/// A node that is asked for the way into the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seed {
    /// Known for the entries of `controller.quorum.voters`.
    pub node: Option<i32>,
    pub address: Address,
}

#[derive(Clone, Debug)]
pub struct ClusterSettings {
    pub roles: Roles,
    /// The node-to-node port.
    pub listener: Listener,
    /// No setting names the port, so any free one will do when it is taken.
    pub port_is_default: bool,
    /// Two nodes trust each other if they share any of these, or if both have none.
    pub secrets: Vec<Secret>,
    /// `cluster.ssl.subjects`.
    pub node_subjects: Vec<String>,
    /// The other nodes that the settings name.
    pub seeds: Vec<Seed>,
    /// Whether this node and its seeds found a cluster when all of them are empty.
    pub may_found: bool,
    /// Whether the seeds come from `cluster.join`.
    pub joins: bool,
    pub election_timeout: Duration,
    pub max_feature_level: Option<u16>,
    /// Which recovery of a lost quorum to do at this start, counting from 1. No key sets it, so that it
    /// cannot be left in a file.
    pub recovery: Option<u32>,
}

pub(crate) fn roles(values: &Values) -> Roles {
    let has = |role| values.list(PROCESS_ROLES).any(|given| given == role);
    match (has("broker"), has("controller")) {
        (false, false) => Roles::default(),
        (broker, controller) => Roles { broker, controller },
    }
}

impl ClusterSettings {
    pub(crate) fn new(
        values: &Values,
        node_id: i32,
        for_clients: &[Listener],
        notices: &mut Vec<Notice>,
    ) -> Result<Self, SettingError> {
        let (roles, secrets) = (roles(values), secrets(values)?);
        if secrets.iter().any(|secret| secret.reveal().len() < STRONG_SECRET_CHARS) {
            notices.push(Notice::WeakSecret { chars: STRONG_SECRET_CHARS });
        }
        let joins = values.list(CLUSTER_JOIN).next().is_some();
        let voters = voters(values)?;
        let as_voter = voters.iter().find(|voter| voter.node == Some(node_id));
        let configured = listeners::controller_listener(values, as_voter.map(|v| &v.address))?;
        let port_is_default = configured.is_none();
        let tls = match configured.as_ref().and_then(|listener| listener.tls.clone()) {
            None => listeners::tls_between_brokers(values)?,
            own => own,
        };
        let is_mutual = tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required);
        let is_guarded = is_mutual || !secrets.is_empty();
        let mut listener =
            configured.unwrap_or_else(|| default_listener(values, for_clients, is_guarded));
        listener.tls = tls;
        listener.allow = AllowList::of_listener(values, &listener.name)?;
        if listener.protocol.has_sasl() && !is_guarded {
            let reason =
                "nodes do not log in to each other by SASL. Set cluster.secret in its place";
            return Err(values.invalid(CONTROLLER_LISTENERS, reason));
        }
        let node_subjects = node_subjects(values);
        if !node_subjects.is_empty() && !is_mutual {
            let reason = "the node-to-node port needs TLS with ssl.client.auth=required";
            return Err(values.invalid(CLUSTER_SUBJECTS, reason));
        }
        let all: Vec<_> = for_clients.iter().chain([&listener]).collect();
        listeners::check_protections(values, &all, notices)?;

        let (key, listed) = match (joins, voters.is_empty()) {
            (true, _) => (CLUSTER_JOIN, addresses(values, CLUSTER_JOIN)?),
            (false, true) => (QUORUM_BOOTSTRAP, addresses(values, QUORUM_BOOTSTRAP)?),
            (false, false) => (QUORUM_VOTERS, voters),
        };
        let (own, seeds): (Vec<_>, Vec<_>) = listed.into_iter().partition(|seed| match seed.node {
            Some(node) => node == node_id,
            None => !port_is_default && names(&seed.address, &listener),
        });
        match (key.name == QUORUM_VOTERS.name, roles.controller, own.is_empty()) {
            (true, true, true) if values.given(PROCESS_ROLES).is_some() || seeds.len() == 1 => {
                let reason = format!(
                    "node {node_id} is not among them, so its process.roles must be broker"
                );
                return Err(values.invalid(key, reason));
            }
            (true, false, false) => {
                return Err(values.invalid(key, format!("node {node_id} has only the broker role")));
            }
            _ => {}
        }
        let may_found = roles.controller && !joins && (seeds.is_empty() || !own.is_empty());
        if seeds.is_empty() && !may_found {
            let key = if joins { key } else { QUORUM_VOTERS };
            return Err(values.invalid(key, "this node needs the address of another to join"));
        }

        let far = seeds.iter().find(|seed| !seed.address.is_loopback());
        if !is_guarded {
            if let Some(far) = far {
                return Err(SettingError::NeedsSecret {
                    key: key.name,
                    address: far.address.clone(),
                });
            }
            notices.extend(confine(&mut listener));
        } else if let Some(far) = far.filter(|_| listener.advertised.is_loopback()) {
            notices.push(Notice::OutOfReach { of: far.address.clone() });
        }
        let election_timeout = values.millis(ELECTION_TIMEOUT_MS);
        Ok(Self {
            roles,
            listener,
            port_is_default,
            secrets,
            node_subjects,
            seeds,
            may_found,
            joins,
            election_timeout,
            max_feature_level: values.optional(MAX_FEATURE_LEVEL),
            recovery: None,
        })
    }
}

/// Whether `address` is plainly this node's own.
fn names(address: &Address, listener: &Listener) -> bool {
    let bind = &listener.bind;
    let on_this_machine = address.is_loopback() || address.host == machine_name();
    let by_name = [address, bind].iter().any(|address| address.host == "localhost");
    let same_host = address.host == bind.host
        || bind.is_every_interface() && on_this_machine
        || by_name && address.is_loopback() && bind.is_loopback();
    *address == listener.advertised(bind.port) || address.port == bind.port && same_host
}

/// With a secret or mutual TLS it is on the host that Kafka's brokers would use for each other.
fn default_listener(values: &Values, for_clients: &[Listener], is_guarded: bool) -> Listener {
    let between_brokers = values.text(INTER_BROKER_LISTENER);
    let named = for_clients.iter().find(|client| client.name.eq_ignore_ascii_case(between_brokers));
    let (bind, advertised) = match named.or(for_clients.first()).filter(|_| is_guarded) {
        Some(client) => (client.bind.host.clone(), client.advertised.host.clone()),
        None => (LOOPBACK.to_owned(), LOOPBACK.to_owned()),
    };
    let bind = Address { host: bind, port: DEFAULT_PORT };
    Listener::plain("CONTROLLER", bind, Address { host: advertised, port: 0 })
}

/// Keeps a port that nothing guards on loopback.
fn confine(listener: &mut Listener) -> Option<Notice> {
    let notice = (!listener.bind.is_loopback()).then(|| {
        let asked = listener.bind.clone();
        listener.bind.host = LOOPBACK.to_owned();
        Notice::KeptOnLoopback { asked }
    });
    if !listener.advertised.is_loopback() {
        listener.advertised = Address { host: listener.bind.host.clone(), port: 0 };
    }
    notice
}

fn voters(values: &Values) -> Result<Vec<Seed>, SettingError> {
    let parse = |voter: &str| {
        let (node, address) = voter.split_once('@')?;
        let node = node.parse().ok().filter(|node| *node >= 0)?;
        Some(Seed { node: Some(node), address: Address::parse(address)? })
    };
    let voters: Option<Vec<_>> = values.list(QUORUM_VOTERS).map(parse).collect();
    let voters = voters.ok_or_else(|| values.invalid(QUORUM_VOTERS, "expected ID@HOST:PORT"))?;
    if voters.iter().map(|voter| voter.node).collect::<BTreeSet<_>>().len() < voters.len() {
        return Err(values.invalid(QUORUM_VOTERS, "two voters have the same id"));
    }
    Ok(voters)
}

fn addresses(values: &Values, key: &Key) -> Result<Vec<Seed>, SettingError> {
    let parse = |text| Address::parse(text).filter(|address| !address.host.is_empty());
    let seeds = values.list(key).map(|text| Some(Seed { node: None, address: parse(text)? }));
    seeds.collect::<Option<_>>().ok_or_else(|| values.invalid(key, "expected HOST:PORT"))
}

fn secrets(values: &Values) -> Result<Vec<Secret>, SettingError> {
    let Some((key, text)) = secret::read_marked(values, CLUSTER_SECRET, CLUSTER_SECRET_FILE)?
    else {
        return Ok(Vec::new());
    };
    let items = text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty());
    let mut secrets: Vec<_> = items.map(|item| Secret(item.to_owned())).collect();
    if secrets.is_empty() || secrets.len() > MAX_SECRETS {
        return Err(secret::invalid(key, format!("expected 1 to {MAX_SECRETS} secrets")));
    }
    // Nodes of the last release take a byte order mark for a part of the secret, so both forms hold.
    let clean =
        secret::unmarked(&secrets[0].0).filter(|it| !it.is_empty() && secrets.len() < MAX_SECRETS);
    let clean = clean.map(|it| Secret(it.to_owned()));
    secrets.extend(clean);
    Ok(secrets)
}

/// A subject's own semicolons are escaped.
fn node_subjects(values: &Values) -> Vec<String> {
    let text = values.text(CLUSTER_SUBJECTS).replace("\\;", "\0");
    let items = text.split(';').map(str::trim).filter(|item| !item.is_empty());
    items.map(|item| item.trim_start_matches("User:").replace('\0', "\\;")).collect()
}
