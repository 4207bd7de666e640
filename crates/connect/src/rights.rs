//! What the author of a connector must be allowed, since the connector then runs as the node.

use millrace_access::{Operation, Resource};
use millrace_broker::{Broker, Caller, Fault, FaultKind};
use reqwest::Url;

use crate::config::Checked;
use crate::{Keys, Plan, secrets};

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
