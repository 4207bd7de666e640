//! Who may connect to a listener.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::SettingError;
use crate::key::Kind::List;
use crate::key::keys;
use crate::values::Values;

keys! { ALLOW_KEYS:
    ALLOW = "allow", List, "", "The networks, such as `10.0.0.0/8`, and addresses that may connect. By default all.";
}

/// An empty one admits everybody.
#[derive(Clone, Debug, Default)]
pub struct AllowList(Vec<IpNet>);

impl AllowList {
    pub(crate) fn of_listener(values: &Values, listener: &str) -> Result<Self, SettingError> {
        let key = format!("listener.name.{}.{}", listener.to_lowercase(), ALLOW.name);
        let parse = |item: &str| {
            let network = item.parse().or_else(|_| item.parse::<IpAddr>().map(IpNet::from));
            network.map_err(|_| SettingError::invalid(&key, item, "expected one like 10.0.0.0/8"))
        };
        let own = values.only_of_listener(listener);
        // Most likely a template's variable that was not set, and not a wish to admit everybody.
        if own.given(ALLOW).is_some() && own.list(ALLOW).next().is_none() {
            return Err(SettingError::invalid(
                &key,
                "",
                "name a network, or remove the key to admit all",
            ));
        }
        own.list(ALLOW).map(parse).collect::<Result<_, _>>().map(Self)
    }

    pub fn admits(&self, address: IpAddr) -> bool {
        self.0.is_empty() || self.0.iter().any(|network| network.contains(&address.to_canonical()))
    }
}
