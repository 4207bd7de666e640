//! The series that only Millrace has. All but the risks carry the id of the node that they are of.

use std::fmt;

use millrace_broker::{DirectoryStats, RiskKind, Scrape, Severity, Traffic};
use millrace_metadata::QuotaKey;

use super::Out;

/// A name, its help, and how its value is found, if it has one.
type Family<T> = (&'static str, &'static str, fn(&T) -> Option<u64>);

const TRAFFIC: [Family<Traffic<u64>>; 3] = [
    ("millrace_partition_in_bytes", "Bytes written here as the leader", |it| Some(it.bytes_in)),
    ("millrace_partition_out_bytes", "Bytes given to consumers", |it| Some(it.bytes_out)),
    ("millrace_partition_in_messages", "Messages written here as the leader", |it| {
        Some(it.messages_in)
    }),
];

const DIRECTORIES: [Family<DirectoryStats>; 5] = [
    ("millrace_directory_in_service", "1 unless the directory has failed", |it| {
        Some(it.free_bytes.is_some().into())
    }),
    ("millrace_directory_capacity_bytes", "Space that the directory may use", |it| {
        Some(it.total_bytes)
    }),
    ("millrace_directory_used_bytes", "Messages and journals", |it| Some(it.used_bytes)),
    ("millrace_directory_free_bytes", "Space that it may still grow by", |it| it.free_bytes),
    ("millrace_directory_full_in_seconds", "Time left at its recent pace, while it fills", |it| {
        it.seconds_left
    }),
];

pub(super) fn encode(scrape: &Scrape, out: &mut Out<'_>) -> fmt::Result {
    replicas(scrape, out)?;
    node(scrape, out)?;
    let Some(risks) = &scrape.risks else { return Ok(()) };
    let counts = RiskKind::ALL.into_iter().flat_map(|(kind, name)| {
        Severity::ALL.map(|severity| {
            let present = risks.iter().filter(|it| it.kind == kind && it.severity == severity);
            ([("kind", name), ("severity", severity.name())], present.count())
        })
    });
    out.gauge(("millrace_risks", "Entries in the list of present risks"), counts)
}

fn replicas(Scrape { node, image, own, .. }: &Scrape, out: &mut Out<'_>) -> fmt::Result {
    let all = Vec::from_iter(own.replicas.iter().filter_map(|replica| {
        let topic = &*image.topic_by_id(replica.id.topic)?.name;
        Some((([("node", node.0), ("partition", replica.id.index.0)], [("topic", topic)]), replica))
    }));
    let sizes = all.iter().map(|(labels, replica)| (*labels, replica.bytes));
    out.gauge(("millrace_replica_size_bytes", "The replica's messages on disk"), sizes)?;
    for (name, help, value) in TRAFFIC {
        // Most followers never serve a client.
        let serving = all.iter().filter(|(_, it)| it.is_leader || it.totals != Traffic::default());
        let rows = serving.filter_map(|(labels, it)| Some((*labels, value(&it.totals)? as f64)));
        out.counter((name, help), rows)?;
    }
    Ok(())
}

fn node(scrape: &Scrape, out: &mut Out<'_>) -> fmt::Result {
    let node = [("node", scrape.node.0)];
    for (name, help, value) in [
        ("millrace_quorum_reachable", "1 if the node reaches the quorum", scrape.has_quorum.into()),
        ("millrace_memory_used_bytes", "Use of the memory budget", scrape.memory_used_bytes),
        ("millrace_memory_limit_bytes", "memory.max.bytes", scrape.memory_limit_bytes),
    ] {
        out.gauge::<_, usize>((name, help), [(node, value)])?;
    }
    for (name, help, value) in DIRECTORIES {
        let directories = scrape.own.directories.iter();
        let rows = directories.filter_map(|it| Some(((node, [("path", &*it.path)]), value(it)?)));
        out.gauge((name, help), rows)?;
    }
    let certificates =
        scrape.own.certificates.iter().map(|it| {
            ((node, [("port", &*it.port), ("subject", &*it.subject)]), it.expires.0 / 1000)
        });
    out.gauge(("millrace_certificate_expiry_timestamp_seconds", "When it expires"), certificates)?;

    let (refusals, waits): (Vec<_>, Vec<_>) =
        scrape.throttled.into_iter().partition(|(key, _)| *key == QuotaKey::Connections);
    let waits =
        waits.iter().map(|(key, ms)| ((node, [("quota", key.name())]), *ms as f64 / 1000.0));
    out.counter(("millrace_throttle_seconds", "Time that clients were told to wait"), waits)?;
    let refusals = refusals.iter().map(|(_, count)| (node, *count as f64));
    out.counter(("millrace_throttled_connections", "Connections closed by a quota"), refusals)
}
