//! Node keys that Millrace knows but does not act on: some are harmless, the others stop the start.
//!
//! A `*` in a pattern stands for any text.

/// Keys that ask for something that is not provided: the pattern, the value that asks for nothing, and the feature.
pub(crate) const REFUSED: &[(&str, &str, &str)] = &[
    ("authorizer.class*", "", "authorization by another key than authorizer.class.name"),
    ("create.topic.policy.class.name", "", "a topic policy"),
    ("alter.config.policy.class.name", "", "a settings policy"),
    ("client.quota.callback.class", "", "a custom quota callback"),
    ("listener.name.*.allowed*", "", "an allow list by another key than listener.name.NAME.allow"),
    ("security.inter.broker.protocol", "PLAINTEXT", "TLS by a key in another case"),
    ("*ssl.engine.factory.class", "", "another implementation of TLS"),
    (
        "*principal.builder.class",
        "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder",
        "another way to name users",
    ),
    ("http.ssl.*", "", "an unknown setting of HTTPS"),
    (
        "cluster.secret*",
        "",
        "authentication by another key than cluster.secret or cluster.secret.file",
    ),
    ("group.share.assignors", "simple", "custom assignors"),
    (
        "group.share.persister.class.name",
        "org.apache.kafka.server.share.persister.DefaultStatePersister",
        "another store for share groups",
    ),
    (
        "group.share.dlq.manager.class.name",
        "org.apache.kafka.server.share.dlq.DefaultShareGroupDLQManager",
        "dead-letter queues",
    ),
    ("delegation.token.secret.key", "", "delegation tokens"),
    ("delegation.token.master.key", "", "delegation tokens"),
    ("config.providers", "", "settings from providers"),
    ("cordoned.log.dirs", "", "cordoned directories"),
    ("transaction.two.phase.commit.enable", "false", "two-phase commit"),
    ("remote.log.storage.manager.class.name", "", "tiered storage plugins, but has cloud.url"),
];

/// Keys that tune the JVM broker, or a feature that is off unless a refused key turns it on.
#[rustfmt::skip]
pub(crate) const NO_EFFECT: &[&str] = &[
    // Threads, queues and buffers.
    "num.io.threads", "num.network.threads", "num.recovery.threads.per.data.dir", "num.replica.*",
    "background.threads", "queued.max.requests", "queued.max.request.bytes", "*.purgatory.purge.interval.requests",
    "listener.name.*.num.network.threads", "socket.connection.setup.*", "request.timeout.ms", "early.start.listeners",
    "server.max.startup.time.ms",
    // Kafka's storage engine and formats.
    "log.cleaner.threads", "log.cleaner.dedupe.buffer.size", "log.cleaner.io.*", "log.dir.failure.timeout.ms",
    "log.flush.offset.checkpoint.interval.ms", "log.flush.start.offset.checkpoint.interval.ms",
    "log.initial.task.delay.ms", "log.message.format.version", "log.message.downconversion.enable",
    "group.share.assignor.offload.enable", "group.share.initialize.retry.interval.ms", "share.coordinator.*",
    "group.consumer.assignor.offload.enable", "group.consumer.regex.refresh.interval.ms",
    "offsets.load.buffer.size", "offsets.topic.compression.codec", "offsets.commit.required.acks",
    "producer.id.expiration.check.interval.ms", "metadata.log.*", "metadata.max.*", "internal.*", "unstable.*",
    // Traffic between Kafka's brokers, controllers and ZooKeeper.
    "controller.quorum.auto.join.enable", "inter.broker.protocol.version", "control.plane.listener.name", "replica.*",
    "replication.quota.*", "alter.log.dirs.*", "leader.imbalance.per.broker.percentage",
    "unclean.leader.election.interval.ms", "controlled.shutdown.*.retries", "controlled.shutdown.*.ms", "controller.quorum.*.ms",
    "controller.quorum.*.bytes", "controller.quota.*", "controller.performance.*", "controller.socket.timeout.ms",
    "broker.heartbeat.interval.ms", "broker.id.generation.enable",
    "reserved.broker.max.id", "initial.broker.registration.timeout.ms", "zookeeper.*",
    // Kafka's polling for transactions. Here each has a deadline of its own, and a waiting request is woken.
    "transaction.*.cleanup.interval.ms", "transaction.state.log.load.buffer.size", "add.partitions.to.txn.*",
    "transaction.partition.verification.enable",
    // Requests that are not served, so that clients learn of it from ApiVersions.
    "group.coordinator.*", "group.streams.*", "errors.deadletterqueue.*",
    "delegation.token.*", "telemetry.max.bytes",
    // Details of TLS, SASL, authorization, quotas and cloud storage.
    "*ssl.protocol", "*ssl.provider", "*ssl.keymanager.algorithm", "*ssl.trustmanager.algorithm",
    "*ssl.secure.random.implementation", "*ssl.allow.dn.changes", "*ssl.allow.san.changes",
    "sasl.*", "listener.name.*.sasl.*",
    "security.providers", "password.encoder.*",
    "quota.window.*", "remote.*", "follower.fetch.*",
    // JMX.
    "metric.reporters", "metrics.*", "kafka.metrics.*", "auto.include.jmx.reporter",
];

pub(crate) enum Treatment {
    NoEffect,
    Refuse { feature: &'static str },
}

/// What to do about a key that is not in the node table. `None` when it is unknown.
pub(crate) fn treatment(key: &str, value: &str) -> Option<Treatment> {
    // A slip in a key's case must not turn a request for protection into a mere warning.
    let lowercase = key.to_lowercase();
    match REFUSED.iter().find(|(pattern, ..)| matches(pattern, &lowercase)) {
        Some((_, harmless, _)) if value.trim().eq_ignore_ascii_case(harmless) => {
            Some(Treatment::NoEffect)
        }
        Some(&(.., feature)) => Some(Treatment::Refuse { feature }),
        None => {
            NO_EFFECT.iter().any(|pattern| matches(pattern, key)).then_some(Treatment::NoEffect)
        }
    }
}

/// The keys here that are spelled out in full.
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    REFUSED
        .iter()
        .map(|(pattern, ..)| pattern)
        .chain(NO_EFFECT)
        .copied()
        .filter(|pattern| !pattern.contains('*'))
}

fn matches(pattern: &str, key: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == key };
    let Some(tail) = key.strip_prefix(prefix) else { return false };
    rest.is_empty() || tail.char_indices().any(|(start, _)| matches(rest, &tail[start..]))
}
