//! From an instance's record and addresses to its brokers' settings.

use std::collections::BTreeMap;

use crate::driver::{BrokerId, Port, Site, Workload};
use crate::model::Endpoints;
use crate::record::Record;
use crate::spec::CORE_BROKERS;

/// Room for a batch's header, and a message's key and headers, beside a value of the full size.
const MESSAGE_OVERHEAD_BYTES: u32 = 1 << 10;
/// Leadership returns this soon to a broker that was restarted.
const LEADER_RETURN_SECONDS: u32 = 5;

pub(crate) type Sites = BTreeMap<BrokerId, Site>;

pub(crate) fn endpoints(sites: &Sites) -> Endpoints {
    let joined = |port: fn(&Site) -> Option<&Port>| {
        let core =
            sites.range(..=CORE_BROKERS).map(|(_, site)| Some(port(site)?.reach.to_string()));
        let core = core.collect::<Option<Vec<_>>>().filter(|core| !core.is_empty());
        core.map(|addresses| addresses.join(","))
    };
    Endpoints {
        vpc: joined(|site| Some(&site.vpc)),
        internet: joined(|site| site.internet.as_ref()),
    }
}

pub(crate) fn workloads(record: &Record, sites: &Sites) -> BTreeMap<BrokerId, Workload> {
    let voters = sites.range(..=CORE_BROKERS).map(|(id, site)| format!("{id}@{}", site.peer.reach));
    let voters = Vec::from_iter(voters).join(",");
    sites.iter().map(|(id, site)| (*id, workload(record, *id, site, &voters))).collect()
}

fn workload(record: &Record, broker: BrokerId, site: &Site, voters: &str) -> Workload {
    let Record { spec, credentials, .. } = record;
    let internet = site.internet.as_ref().map(|port| ("INTERNET", "SASL_SSL", port));
    let ports = [("VPC", "PLAINTEXT", &site.vpc), ("CONTROLLER", "PLAINTEXT", &site.peer)];
    let listed = |item: fn(&str, &str, &Port) -> String| {
        let ports = ports.into_iter().chain(internet);
        Vec::from_iter(ports.map(|(name, protocol, port)| item(name, protocol, port))).join(",")
    };
    let roles = if broker <= CORE_BROKERS { "broker,controller" } else { "broker" };
    let (memory_bytes, disk_bytes) = (spec.broker_memory_bytes(), spec.broker_disk_bytes());
    let mut settings = vec![
        ("node.id", broker.to_string()),
        ("process.roles", roles.to_owned()),
        ("controller.quorum.voters", voters.to_owned()),
        ("controller.listener.names", "CONTROLLER".to_owned()),
        ("listeners", listed(|name, _, port| format!("{name}://{}", port.listen))),
        ("advertised.listeners", listed(|name, _, port| format!("{name}://{}", port.reach))),
        (
            "listener.security.protocol.map",
            listed(|name, protocol, _| format!("{name}:{protocol}")),
        ),
        ("http.listener", site.http.listen.to_string()),
        ("http.allowed.hosts", site.http.reach.host.clone()),
        ("memory.max.bytes", memory_bytes.to_string()),
        ("disk.capacity.bytes", disk_bytes.to_string()),
        ("disk.full.policy", spec.disk_full_policy.name().to_owned()),
        ("node.producer.byte.rate", spec.broker_bytes_per_second().to_string()),
        ("node.consumer.byte.rate", spec.broker_bytes_per_second().to_string()),
        ("node.byte.rate.fixed", "true".to_owned()),
        ("log.retention.hours", spec.retention_hours.to_string()),
        ("message.max.bytes", ((spec.max_message_mb << 20) + MESSAGE_OVERHEAD_BYTES).to_string()),
        ("leader.imbalance.check.interval.seconds", LEADER_RETURN_SECONDS.to_string()),
    ];
    let mut secrets = vec![
        ("cluster.secret", credentials.cluster_secret.clone()),
        ("http.admin.token", credentials.admin_token.clone()),
    ];
    settings.extend(spec.vpc_cidr.clone().map(|cidr| ("listener.name.vpc.allow", cidr)));
    if let Some(server) = credentials.server.as_ref().filter(|_| internet.is_some()) {
        settings.extend([
            ("sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512,PLAIN".to_owned()),
            ("ssl.keystore.certificate.chain", server.identity.certificate.clone()),
        ]);
        secrets.push(("ssl.keystore.key", server.identity.key.clone()));
    }
    let [settings, secrets] = [settings, secrets]
        .map(|pairs| pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect());
    let (version, site) = (record.version_of(broker).to_owned(), site.clone());
    Workload { broker, version, site, settings, secrets, memory_bytes, disk_bytes }
}
