//! From Kafka's listener keys to a node's ports.

use std::sync::Arc;

use crate::allow::ALLOW;
use crate::key::Key;
use crate::node_keys::{
    ADVERTISED_HOST_NAME, ADVERTISED_LISTENERS, ADVERTISED_PORT, CONTROLLER_LISTENERS, HOST_NAME,
    INTER_BROKER_LISTENER, INTER_BROKER_PROTOCOL, LISTENERS, PORT, PROTOCOL_MAP,
};
use crate::values::Values;
use crate::{
    Address, AllowList, ClientAuth, Notice, SecurityProtocol, SettingError, TlsSettings, cluster,
    tls,
};

/// A port, and how it is protected.
#[derive(Clone, Debug)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    pub protocol: SecurityProtocol,
    /// There exactly when clients log in by SASL. Nodes never do.
    pub sasl: Option<Arc<crate::Sasl>>,
    /// There exactly when the port has TLS.
    pub tls: Option<TlsSettings>,
    pub allow: AllowList,
    pub bind: Address,
    pub(crate) advertised: Address,
}

impl Listener {
    pub(crate) fn plain(name: &str, bind: Address, mut advertised: Address) -> Self {
        if advertised.is_every_interface() {
            advertised.host = machine_name();
        }
        Self {
            name: name.to_owned(),
            protocol: SecurityProtocol::Plaintext,
            tls: None,
            allow: AllowList::default(),
            sasl: None,
            bind,
            advertised,
        }
    }

    /// Whether its clients are asked who they are.
    pub fn authenticates(&self) -> bool {
        self.protocol.has_sasl()
            || self.tls.as_ref().is_some_and(|tls| tls.client_auth != ClientAuth::None)
    }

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
        protocol(values, name)?;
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
        listener(values, name, bind, advertised)
    });
    listeners.collect()
}

/// The first of `controller.listener.names`, if it is in `listeners`. `as_voter` is this node's entry
/// in `controller.quorum.voters`.
pub(crate) fn controller_listener(
    values: &Values,
    as_voter: Option<&Address>,
) -> Result<Option<Listener>, SettingError> {
    let Some(name) = values.list(CONTROLLER_LISTENERS).next().map(str::to_uppercase) else {
        return Ok(as_voter.map(|own| Listener::plain("CONTROLLER", own.clone(), own.clone())));
    };
    if name.contains(|c: char| !c.is_ascii_graphic() || c == ':') {
        return Err(values.invalid(CONTROLLER_LISTENERS, "expected the names of listeners"));
    }
    protocol(values, &name)?;
    let find = |key| Ok(endpoints(values, key)?.into_iter().find(|(known, _)| *known == name));
    let Some(bind) = find(LISTENERS)?.map(|(_, bind)| bind).or(as_voter.cloned()) else {
        return Ok(None);
    };
    let advertised = find(ADVERTISED_LISTENERS)?.map(|(_, address)| address);
    let advertised = advertised.unwrap_or_else(|| as_voter.unwrap_or(&bind).clone());
    listener(values, name, bind, advertised).map(Some)
}

fn listener(
    values: &Values,
    name: String,
    bind: Address,
    advertised: Address,
) -> Result<Listener, SettingError> {
    let mut listener = Listener::plain(&name, bind, advertised);
    listener.protocol = protocol(values, &name)?;
    listener.tls = TlsSettings::of_listener(values, &name, listener.protocol)?;
    listener.allow = AllowList::of_listener(values, &name)?;
    if listener.protocol.has_sasl() && !is_controller(values, &name) {
        listener.sasl = Some(Arc::new(crate::Sasl::of_listener(values, &name)?));
    }
    Ok(listener)
}

/// The TLS that Kafka's brokers would use for each other. Their traffic goes by the node-to-node port here.
pub(crate) fn tls_between_brokers(values: &Values) -> Result<Option<TlsSettings>, SettingError> {
    let (name, protocol) = match values.optional::<String>(INTER_BROKER_LISTENER) {
        Some(name) => (name.clone(), SecurityProtocol::mapped(values, &name)),
        None => {
            let name = values.text(INTER_BROKER_PROTOCOL);
            (name.to_owned(), SecurityProtocol::parse(name))
        }
    };
    protocol.map_or(Ok(None), |protocol| TlsSettings::of_listener(values, &name, protocol))
}

/// Accounts for protections that reach no listener.
pub(crate) fn check_protections(
    values: &Values,
    listeners: &[&Listener],
    notices: &mut Vec<Notice>,
) -> Result<(), SettingError> {
    for name in values.listener_names() {
        // A file that several kinds of node share may speak of listeners that only others have.
        let is_known = SecurityProtocol::mapped(values, name).is_some()
            && values.given(PROTOCOL_MAP).is_some()
            || listeners.iter().any(|listener| listener.name.eq_ignore_ascii_case(name));
        if let Some(list) = values.only_of_listener(name).given(ALLOW).filter(|_| !is_known) {
            let key = format!("listener.name.{name}.{}", ALLOW.name);
            return Err(SettingError::invalid(&key, list, "no listener has that name"));
        }
    }
    let overlooking =
        listeners.iter().filter(|it| tls::overlooks_client_auth(values, &it.name, it.protocol));
    notices.extend(overlooking.map(|it| Notice::NoClientAuth { listener: it.name.clone() }));
    Ok(())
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

fn protocol(values: &Values, listener: &str) -> Result<SecurityProtocol, SettingError> {
    let by_default = is_controller(values, listener) && values.given(PROTOCOL_MAP).is_none();
    SecurityProtocol::mapped(values, listener)
        .or(by_default.then_some(SecurityProtocol::Plaintext))
        .ok_or_else(|| {
            values.invalid(PROTOCOL_MAP, format!("expected one entry like {listener}:PLAINTEXT"))
        })
}
