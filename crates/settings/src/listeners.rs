//! From Kafka's listener and quorum keys to the ports that clients use.

use crate::key::{Key, items};
use crate::node_keys::{
    ADVERTISED_HOST_NAME, ADVERTISED_LISTENERS, ADVERTISED_PORT, CONTROLLER_LISTENERS, HOST_NAME,
    LISTENERS, PORT, PROCESS_ROLES, PROTOCOL_MAP, QUORUM_BOOTSTRAP, QUORUM_VOTERS,
};
use crate::values::Values;
use crate::{Address, SettingError};

const SEVERAL_NODES: &str = "a cluster of several nodes";

/// A plaintext port for Kafka clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    pub bind: Address,
    advertised: Address,
}

impl Listener {
    /// What clients are told to connect to, once the listener is bound to `bound_port`.
    pub fn advertised(&self, bound_port: u16) -> Address {
        let port = if self.advertised.port == 0 { bound_port } else { self.advertised.port };
        Address { host: self.advertised.host.clone(), port }
    }
}

/// The listeners that are not controller listeners. There is at least one.
pub(crate) fn client_listeners(values: &Values) -> Result<Vec<Listener>, SettingError> {
    let mut bound = endpoints(values, LISTENERS)?;
    if let (None, [(_, address)]) = (values.given(LISTENERS), bound.as_mut_slice()) {
        *address = with_older_keys(values, address, HOST_NAME, PORT);
    }
    for (name, _) in &bound {
        check_plaintext(values, name)?;
    }
    let advertised = endpoints(values, ADVERTISED_LISTENERS)?;
    for (name, address) in &advertised {
        if is_controller(values, name) {
            continue;
        }
        if !bound.iter().any(|(known, _)| known == name) {
            return Err(values.invalid(ADVERTISED_LISTENERS, format!("{name} is not in listeners")));
        }
        if address.is_every_interface() && !address.host.is_empty() {
            return Err(values.invalid(
                ADVERTISED_LISTENERS,
                format!("clients cannot connect to {}", address.host),
            ));
        }
    }

    bound.retain(|(name, _)| !is_controller(values, name));
    if bound.is_empty() {
        return Err(
            values.invalid(LISTENERS, "clients need a listener that is not a controller listener")
        );
    }
    let listeners = bound.into_iter().map(|(name, bind)| {
        let mut advertised = match advertised.iter().find(|(known, _)| *known == name) {
            Some((_, address)) => address.clone(),
            None => with_older_keys(values, &bind, ADVERTISED_HOST_NAME, ADVERTISED_PORT),
        };
        if advertised.is_every_interface() {
            advertised.host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        }
        Listener { name, bind, advertised }
    });
    Ok(listeners.collect())
}

/// Refuses settings that make this node a part of a larger cluster: starting alone would split that cluster.
pub(crate) fn check_sole_voter(values: &Values, node_id: i32) -> Result<(), SettingError> {
    if values.list(PROCESS_ROLES).count() == 1 {
        return Err(SettingError::unsupported(
            PROCESS_ROLES.name,
            "a node with only one of the two roles",
        ));
    }
    for key in [QUORUM_VOTERS, QUORUM_BOOTSTRAP] {
        if values.list(key).count() > 1 {
            return Err(SettingError::unsupported(key.name, SEVERAL_NODES));
        }
    }
    if values.list(QUORUM_BOOTSTRAP).any(|server| Address::parse(server).is_none()) {
        return Err(values.invalid(QUORUM_BOOTSTRAP, "expected HOST:PORT"));
    }
    let Some(voter) = values.list(QUORUM_VOTERS).next() else { return Ok(()) };
    let id = voter
        .split_once('@')
        .and_then(|(id, address)| Address::parse(address).and(id.parse::<i32>().ok()));
    match id {
        Some(id) if id == node_id => Ok(()),
        Some(_) => Err(values.invalid(
            QUORUM_VOTERS,
            format!("the only voter must be this node, node.id {node_id}"),
        )),
        None => Err(values.invalid(QUORUM_VOTERS, "expected ID@HOST:PORT")),
    }
}

fn endpoints(values: &Values, key: &Key) -> Result<Vec<(String, Address)>, SettingError> {
    let mut endpoints: Vec<(String, Address)> = Vec::new();
    for item in values.list(key) {
        let parsed = item
            .split_once("://")
            .and_then(|(name, rest)| Some((name.to_uppercase(), Address::parse(rest)?)));
        let (name, address) = parsed
            .ok_or_else(|| SettingError::invalid(key.name, item, "expected NAME://HOST:PORT"))?;
        if endpoints.iter().any(|(earlier, _)| *earlier == name) {
            return Err(values.invalid(key, format!("two listeners are named {name}")));
        }
        endpoints.push((name, address));
    }
    Ok(endpoints)
}

fn with_older_keys(values: &Values, address: &Address, host: &Key, port: &Key) -> Address {
    Address {
        host: values.given(host).unwrap_or(&address.host).to_owned(),
        port: values.optional(port).unwrap_or(address.port),
    }
}

fn is_controller(values: &Values, listener: &str) -> bool {
    values.list(CONTROLLER_LISTENERS).any(|name| name.eq_ignore_ascii_case(listener))
}

fn check_plaintext(values: &Values, listener: &str) -> Result<(), SettingError> {
    let mapped = items(values.text(PROTOCOL_MAP))
        .filter_map(|entry| entry.split_once(':'))
        .filter(|(name, _)| name.trim().eq_ignore_ascii_case(listener))
        .map(|(_, protocol)| protocol.trim().to_uppercase())
        .collect::<Vec<_>>();
    match mapped.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["PLAINTEXT"] => Ok(()),
        ["SSL" | "SASL_SSL" | "SASL_PLAINTEXT"] => Err(SettingError::unsupported(
            &format!("{}: {listener} ({})", LISTENERS.name, mapped[0]),
            "TLS or SASL",
        )),
        [] if is_controller(values, listener) && values.given(PROTOCOL_MAP).is_none() => Ok(()),
        _ => {
            Err(values
                .invalid(PROTOCOL_MAP, format!("expected one entry like {listener}:PLAINTEXT")))
        }
    }
}
