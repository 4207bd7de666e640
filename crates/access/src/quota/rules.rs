//! Which quota holds for a client. Each key is looked up by itself, in Kafka's order.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::fast::FixedState;
use millrace_metadata::{QuotaEntity, QuotaKey, QuotaName, Quotas};

/// The quota that holds for one client.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub key: QuotaKey,
    pub entity: QuotaEntity,
    /// Bytes, connections, or seconds of a thread's time.
    pub per_second: f64,
    pub(super) holder: Holder,
}

/// Clients with the same holder share a quota. It has the parts that the quota's entity has, so a
/// default gives each user, client id or address a quota of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Holder {
    user: Option<Arc<str>>,
    /// A hash, since an id may be long. A collision gains nothing: a client may claim any id.
    client_id: Option<u64>,
    address: Option<IpAddr>,
}

/// Without a `user`, only the quotas of client ids hold.
pub fn client_rule(
    quotas: &Quotas,
    key: QuotaKey,
    user: Option<&Arc<str>>,
    client_id: &str,
) -> Option<Rule> {
    let users = user.into_iter().flat_map(|name| names(Arc::clone(name))).map(Some).chain([None]);
    let client_ids = names(client_id.into());
    let mut entities = users.flat_map(|user| {
        let client_ids = client_ids.clone().into_iter().map(Some).chain([None]);
        client_ids.map(move |client_id| QuotaEntity { user: user.clone(), client_id, ip: None })
    });
    entities.find_map(|entity| {
        let value = quotas.of(&entity)?.get(&key)?.0;
        let holder = Holder {
            user: entity.user.as_ref().and(user.cloned()),
            client_id: entity.client_id.as_ref().map(|_| FixedState::default().hash_one(client_id)),
            address: None,
        };
        let per_second = if key == QuotaKey::RequestTime { value / 100.0 } else { value };
        Some(Rule { key, entity, per_second, holder })
    })
}

/// How fast `address` may open connections.
pub fn address_rule(quotas: &Quotas, address: IpAddr) -> Option<Rule> {
    let key = QuotaKey::Connections;
    names(address.to_string().into()).into_iter().find_map(|ip| {
        let entity = QuotaEntity { ip: Some(ip), ..QuotaEntity::default() };
        let per_second = quotas.of(&entity)?.get(&key)?.0;
        let holder = Holder { address: Some(address), ..Holder::default() };
        Some(Rule { key, entity, per_second, holder })
    })
}

fn names(own: Arc<str>) -> [QuotaName; 2] {
    [QuotaName::Is(own), QuotaName::Default]
}

#[cfg(test)]
pub(super) mod tests {
    use millrace_metadata::{QuotaLimits, QuotaValue};

    use super::*;

    const KEY: QuotaKey = QuotaKey::ProduceBytes;

    /// From text such as `user=ann client-id`, where a bare type is its default.
    pub fn entity(text: &str) -> QuotaEntity {
        let parts = text.split(' ').map(|part| match part.split_once('=') {
            Some((kind, name)) => (kind, Some(name)),
            None => (part, None),
        });
        QuotaEntity::new(parts).unwrap()
    }

    pub fn quotas(key: QuotaKey, entities: &[&str]) -> Quotas {
        let (mut quotas, limits) =
            (Quotas::default(), QuotaLimits::from([(key, QuotaValue(10.0))]));
        entities.iter().for_each(|text| quotas.set(&entity(text), &limits));
        quotas
    }

    #[test]
    fn the_most_specific_quota_holds_in_kafkas_order() {
        let order = [
            "user=ann client-id=app",
            "user=ann client-id",
            "user=ann",
            "user client-id=app",
            "user client-id",
            "user",
            "client-id=app",
            "client-id",
        ];
        for first in 0..=order.len() {
            let quotas = quotas(KEY, &[&order[first..], &["user=bob", "client-id=other"]].concat());
            let found = client_rule(&quotas, KEY, Some(&"ann".into()), "app");
            assert_eq!(found.map(|rule| rule.entity), order.get(first).map(|it| entity(it)));
        }
    }

    #[test]
    fn a_quota_on_another_key_hides_nothing() {
        let mut quotas = quotas(KEY, &["user"]);
        quotas.set(&entity("user=ann"), &[(QuotaKey::FetchBytes, QuotaValue(1.0))].into());
        let found = client_rule(&quotas, KEY, Some(&"ann".into()), "app");
        assert_eq!(found.unwrap().entity, entity("user"));
    }

    #[test]
    fn clients_share_a_quota_when_they_agree_on_the_parts_that_it_names() {
        let shares = |text, (user, client_id): (&str, &str)| {
            let quotas = quotas(KEY, &[text]);
            let rule = |user: &str, id| client_rule(&quotas, KEY, Some(&user.into()), id).unwrap();
            rule("ann", "app").holder == rule(user, client_id).holder
        };
        assert!(shares("user", ("ann", "other")) && !shares("user", ("bob", "app")));
        assert!(shares("client-id", ("bob", "app")) && !shares("client-id", ("ann", "")));
        assert!(!shares("user client-id", ("ann", "other")));
        assert!(!shares("user client-id", ("bob", "app")));
    }
}
