//! From Kafka's listener keys to a node's ports.

use crate::key::{Key, items};
use crate::node_keys::{
    ADVERTISED_HOST_NAME, ADVERTISED_LISTENERS, ADVERTISED_PORT, CONTROLLER_LISTENERS, HOST_NAME,
    LISTENERS, PORT, PROTOCOL_MAP,
};
use crate::values::Values;
use crate::{Address, SettingError, cluster};

/// A plaintext port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    pub bind: Address,
    pub(crate) advertised: Address,
}

impl Listener {
    /// What others are told to connect to, once the listener is bound to `bound_port`.
    pub fn advertised(&self, bound_port: u16) -> Address {
        let port = if self.advertised.port == 0 { bound_port } else { self.advertised.port };
        Address { host: self.advertised.host.clone(), port }
    }
}

/// The listeners that are not controller listeners. A broker has at least one.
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
    if !cluster::roles(values).broker {
        return Ok(Vec::new());
    }
    if bound.is_empty() {
        return Err(
            values.invalid(LISTENERS, "clients need a listener that is not a controller listener")
        );
    }
    let listeners = bound.into_iter().map(|(name, bind)| {
        let advertised = match advertised.iter().find(|(known, _)| *known == name) {
            Some((_, address)) => address.clone(),
            None => with_older_keys(values, &bind, ADVERTISED_HOST_NAME, ADVERTISED_PORT),
        };
        listener(name, bind, advertised)
    });
    Ok(listeners.collect())
}

/// The first of `controller.listener.names`, if it is in `listeners`. `as_voter` is this node's entry
/// in `controller.quorum.voters`.
pub(crate) fn controller_listener(
    values: &Values,
    as_voter: Option<&Address>,
) -> Result<Option<Listener>, SettingError> {
    let Some(name) = values.list(CONTROLLER_LISTENERS).next().map(str::to_uppercase) else {
        return Ok(as_voter.map(|own| listener("CONTROLLER".to_owned(), own.clone(), own.clone())));
    };
    if name.contains(|c: char| !c.is_ascii_graphic() || c == ':') {
        return Err(values.invalid(CONTROLLER_LISTENERS, "expected the names of listeners"));
    }
    check_plaintext(values, &name)?;
    let find = |key| Ok(endpoints(values, key)?.into_iter().find(|(known, _)| *known == name));
    let Some(bind) = find(LISTENERS)?.map(|(_, bind)| bind).or(as_voter.cloned()) else {
        return Ok(None);
    };
    let advertised = find(ADVERTISED_LISTENERS)?.map(|(_, address)| address);
    let advertised = advertised.unwrap_or_else(|| as_voter.unwrap_or(&bind).clone());
    Ok(Some(listener(name, bind, advertised)))
}

fn listener(name: String, bind: Address, mut advertised: Address) -> Listener {
    if advertised.is_every_interface() {
        advertised.host = machine_name();
    }
    Listener { name, bind, advertised }
}

pub(crate) fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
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
