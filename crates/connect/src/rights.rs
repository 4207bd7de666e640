//! What the author of a connector must be allowed, since the connector then runs as the node.

use std::collections::BTreeSet;

use millrace_access::{Operation, Principal, Resource};
use millrace_broker::{Broker, Caller, Fault, FaultKind};
use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::config::Checked;
use crate::{Keys, Plan, secrets};

/// Who last gave a sink its configuration. Any producer can name any schema's id, and a decoded
/// message shows the names of its fields, so a sink decodes only by what its author may describe.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Author {
    pub user: String,
    /// Those of the topics' own subjects that the user could describe then. The sink keeps them.
    subjects: BTreeSet<String>,
}

impl Author {
    pub fn of(broker: &Broker, caller: &Caller, topics: &[String]) -> Option<Self> {
        let Principal::Http(user) = &caller.principal else { return None };
        let own = topics.iter().flat_map(|it| ["key", "value"].map(|part| subject_of(it, part)));
        let subjects = own.filter(|it| describes(broker, caller, it)).collect();
        Some(Self { user: user.to_string(), subjects })
    }

    pub fn describes(&self, broker: &Broker, subject: &str) -> bool {
        let caller =
            Caller { principal: Principal::Http(self.user.as_str().into()), ..Caller::node() };
        self.subjects.contains(subject) || describes(broker, &caller, subject)
    }
}

/// Where serializers register a topic's `key` or `value`, unless they are told otherwise.
pub(crate) fn subject_of(topic: &str, part: &str) -> String {
    format!("{topic}-{part}")
}

fn describes(broker: &Broker, caller: &Caller, subject: &str) -> bool {
    broker.may(caller, Operation::Describe, Resource::Subject(subject))
}

pub(crate) fn authorize_topics(
    broker: &Broker,
    caller: &Caller,
    checked: &Checked,
) -> Result<(), Fault> {
    let mut needs = match &checked.plan {
        Plan::Source(source) => source.needs(),
        Plan::Sink(_) => Vec::new(),
    };
    needs.extend(checked.topics.iter().map(|name| (Operation::Read, Resource::Topic(name))));
    needs.extend(
        checked.dead_letter_topic.iter().map(|name| (Operation::Write, Resource::Topic(name))),
    );
    Ok(needs.into_iter().try_for_each(|(operation, on)| broker.authorize(caller, operation, on))?)
}

/// A node calls only what an administrator has named: in the connector, or in its settings.
pub(crate) fn authorize_addresses(
    broker: &Broker,
    caller: &Caller,
    config: &Keys,
) -> Result<(), Fault> {
    let allowed = &broker.settings().connector_allowed_hosts;
    if secrets::addresses(config).all(|address| is_allowed(address, allowed)) {
        return Ok(());
    }
    broker.authorize(caller, Operation::Alter, Resource::Cluster).map_err(|denial| {
        let rule = "Only an administrator may name an address outside connector.allowed.hosts.";
        Fault::new(FaultKind::Forbidden, format!("{rule} {denial}"))
    })
}

/// A URL without a port, such as a bucket's, is listed by its host alone. The node's files never are.
fn is_allowed(address: &str, allowed: &[String]) -> bool {
    let is_listed = |place: &str| allowed.iter().any(|it| it.eq_ignore_ascii_case(place.trim()));
    let Some(url) = Url::parse(address).ok().filter(|url| url.has_host() || url.scheme() == "file")
    else {
        return address.split(',').all(is_listed);
    };
    let port = url.port_or_known_default().or(url.scheme().starts_with("postgres").then_some(5432));
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    url.scheme() != "file" && is_listed(&format!("{}{port}", url.host_str().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::is_allowed;

    #[test]
    fn an_address_is_allowed_by_its_own_host_and_port() {
        let listed = ["a.example:443", "db.example:5432", "bucket"].map(String::from);
        for address in [
            "https://A.example/in",
            "postgres://u:p@db.example/x",
            "s3://bucket/p",
            "a.example:443",
        ] {
            assert!(is_allowed(address, &listed), "{address}");
        }
        for address in [
            "http://a.example/in",
            "https://a.example:443@b.example",
            "https://a.example.b.example",
            "https://bucket",
            "file://bucket/dir",
            "file:///dir",
            "a.example:443,b.example:443",
        ] {
            assert!(!is_allowed(address, &listed), "{address}");
        }
    }
}
