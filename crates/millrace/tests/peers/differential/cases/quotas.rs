//! Setting and listing client quotas. None of them names a client that the scripts use.

use kafka_protocol::messages::ApiKey::{AlterClientQuotas, DescribeClientQuotas};
use kafka_protocol::messages::DescribeClientQuotasRequest;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use millrace_harness::requests::alter_quota;
use millrace_harness::{text, wait_for};

use crate::differential::probe::Probe;
use crate::differential::run::Case;

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;
const RATE: (&str, Option<f64>) = ("producer_byte_rate", Some(1024.0));

pub const CASES: &[Case] = &[
    Case::written("alter quotas", &[AlterClientQuotas], altering),
    Case::written("describe quotas", &[DescribeClientQuotas], describing),
];

fn alter(
    p: &mut Probe,
    label: &str,
    entity: &[(&str, Option<&str>)],
    limits: &[(&str, Option<f64>)],
) {
    p.ask_with(label, &alter_quota(entity, limits), |_, response| {
        for entry in &mut response.entries {
            entry.entity.sort_by(|a, b| a.entity_type.cmp(&b.entity_type));
        }
    });
}

fn filter(parts: &[(&str, i8, Option<&str>)]) -> DescribeClientQuotasRequest {
    let components = parts.iter().map(|(kind, how, name)| {
        let component = ComponentData::default().with_entity_type(text(kind));
        component.with_match_type(*how).with_match(name.map(text))
    });
    DescribeClientQuotasRequest::default().with_components(components.collect())
}

fn describe(p: &mut Probe, label: &str, request: &DescribeClientQuotasRequest) {
    p.ask_with(label, request, |_, response| {
        for entry in response.entries.iter_mut().flatten() {
            entry.entity.sort_by(|a, b| a.entity_type.cmp(&b.entity_type));
            entry.values.sort_by(|a, b| a.key.cmp(&b.key));
        }
        response
            .entries
            .iter_mut()
            .for_each(|all| all.sort_by_key(|it| format!("{:?}", it.entity)));
    });
}

fn altering(p: &mut Probe) {
    let name = p.name("ann");
    let user = ("user", Some(name.as_str()));
    alter(p, "a user", &[user], &[RATE, ("request_percentage", Some(0.5))]);
    alter(p, "a removal", &[user], &[("request_percentage", None), ("nonsense", None)]);
    alter(p, "no change", &[user], &[]);
    alter(
        p,
        "an address",
        &[("ip", Some("192.0.2.1"))],
        &[("connection_creation_rate", Some(9.0))],
    );
    alter(p, "no entity", &[], &[RATE]);
    alter(p, "an unknown type", &[("team", Some("a"))], &[RATE]);
    alter(p, "an empty name", &[("user", Some(""))], &[RATE]);
    alter(p, "an address with a user", &[("ip", Some("192.0.2.1")), user], &[RATE]);
    alter(p, "bytes for an address", &[("ip", Some("192.0.2.1"))], &[RATE]);
    alter(p, "connections for a user", &[user], &[("connection_creation_rate", Some(9.0))]);
    alter(p, "an unknown key", &[user], &[("nonsense", Some(1.0))]);
    alter(p, "a key twice", &[user], &[RATE, RATE]);
    for value in [0.0, -1.0, 1.5, 1e30] {
        alter(p, &format!("a rate of {value}"), &[user], &[(RATE.0, Some(value))]);
    }
    let mut twice = alter_quota(&[user], &[RATE]);
    twice.entries.extend(twice.entries.clone());
    p.ask("an entity twice", &twice);
    p.ask("only validated", &alter_quota(&[user], &[RATE]).with_validate_only(true));
}

fn describing(p: &mut Probe) {
    let name = p.name("ann");
    let (user, by_user) = (("user", Some(name.as_str())), ("user", EXACT, Some(name.as_str())));
    p.call(&alter_quota(&[user], &[RATE, ("request_percentage", Some(0.5))]));
    p.call(&alter_quota(&[user, ("client-id", Some("app"))], &[RATE]));
    p.call(&alter_quota(&[user, ("client-id", None)], &[("consumer_byte_rate", Some(7.0))]));
    wait_for(|| p.call(&filter(&[by_user])).entries.is_some_and(|all| all.len() == 3));
    describe(p, "a user", &filter(&[by_user]));
    describe(p, "only the user", &filter(&[by_user]).with_strict(true));
    describe(p, "any client", &filter(&[by_user, ("client-id", ANY, None)]));
    describe(p, "the default client", &filter(&[by_user, ("client-id", DEFAULT, None)]));
    describe(p, "one client", &filter(&[by_user, ("client-id", EXACT, Some("app"))]));
    describe(p, "nothing", &filter(&[]).with_strict(true));
    describe(p, "a type twice", &filter(&[by_user, by_user]));
    describe(p, "an empty type", &filter(&[("", ANY, None)]));
    describe(p, "an unknown type", &filter(&[("team", ANY, None)]));
    describe(p, "an unknown match", &filter(&[("user", 9, None)]));
    describe(p, "exact without a name", &filter(&[("user", EXACT, None)]));
    describe(p, "an address with a user", &filter(&[by_user, ("ip", ANY, None)]));
}
