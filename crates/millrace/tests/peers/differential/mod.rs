//! Sends the same requests to Millrace and to Apache Kafka, and compares the answers.
//!
//! A script in [`cases`] is played once on each broker through a [`probe::Probe`], which writes down
//! every answer. The two transcripts must be equal, but for what [`intended`] lists.
//! `docs/compatibility.md` has the switches.

#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

mod answer;
mod batches;
mod broker;
mod build;
mod cases;
mod documented;
mod guarded;
mod intended;
mod member;
mod probe;
mod report;
mod run;

use std::env;

use self::broker::Broker;

const MILLRACE: &str = env!("CARGO_BIN_EXE_millrace");

const SETTINGS: &[(&str, &str)] = &[
    // Short enough to wait for.
    ("group.min.session.timeout.ms", "100"),
    ("log.cleaner.backoff.ms", "500"),
    // Consumers hear of every change at once, and at one pace.
    ("group.consumer.assignment.interval.ms", "0"),
    ("group.consumer.heartbeat.interval.ms", "500"),
    ("group.consumer.min.heartbeat.interval.ms", "500"),
    // No empty group vanishes in the middle of a script.
    ("offsets.retention.check.interval.ms", "86400000"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
    // One topic default that comes from the node's settings.
    ("log.index.size.max.bytes", "1048576"),
];

const SCRAM_ENTRY: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required;";

const SASL_SETTINGS: &[(&str, &str)] = &[
    (
        "listener.security.protocol.map",
        "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
    ),
    ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
    ("connections.max.reauth.ms", "3600000"),
    ("connection.failed.authentication.delay.ms", "0"),
    (
        "listener.name.sasl_plaintext.plain.sasl.jaas.config",
        "org.apache.kafka.common.security.plain.PlainLoginModule required user_root=\"sesame\" user_guest=guest;",
    ),
    ("listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config", SCRAM_ENTRY),
    ("listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config", SCRAM_ENTRY),
];

const KAFKA_SETTINGS: &[(&str, &str)] = &[
    ("controller.quorum.append.linger.ms", "0"),
    ("group.consumer.assignor.offload.enable", "false"),
    ("group.coordinator.append.linger.ms", "0"),
    ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "200"),
    ("share.coordinator.append.linger.ms", "0"),
    ("share.coordinator.state.topic.num.partitions", "1"),
    // Kafka's retention task also drops the segments of deleted records, at a moment of its own.
    ("log.initial.task.delay.ms", "86400000"),
];

#[test]
fn millrace_answers_as_kafka_does() {
    let only = env::var("MILLRACE_DIFF_CASE").unwrap_or_default();
    let cases: Vec<_> = cases::all().filter(|case| case.name.contains(&only)).collect();
    assert!(!cases.is_empty(), "no case is named {only:?}");
    let kafka = Broker::kafka(&[SETTINGS, SASL_SETTINGS, KAFKA_SETTINGS].concat());
    let millrace = Broker::millrace(MILLRACE, &[SETTINGS, SASL_SETTINGS].concat());
    let report = run::compare(&cases, &kafka, &millrace);
    // Kafka logs a stack trace for every request that it refuses, which would bury the report.
    drop(kafka);
    println!("{} answers compared", report.answers_compared);
    assert!(report.is_clean(), "Millrace and Kafka differ:\n{report}");
    if only.is_empty() {
        assert_eq!(report.stale(), [""; 0], "these intended differences no longer show");
    }
}
