//! Stock clients against the real binary.
//!
//! Each library is wrapped in a program that obeys `tests/clients/README.md`, so a scenario is
//! written once. `MILLRACE_TEST_BROKER=kafka` runs the same scenarios against Apache Kafka, which
//! shows whether a failure is Millrace's.

mod admin;
pub mod broker;
mod cloud;
mod compacted;
mod faults;
mod groups;
mod instances;
mod logins;
mod producing;
mod program;
mod ranges;
mod record;
mod seeking;
mod stage;
mod stand_ins;
mod tools;
mod traffic;
mod transactions;

/// Makes a test named `scenario::library` of each pair.
macro_rules! scenarios {
    ($($area:ident::$scenario:ident: $($library:ident)+;)+) => {$(
        mod $scenario {$(
            #[test]
            fn $library() {
                super::$area::$scenario(&super::program::$library());
            }
        )+}
    )+};
}

// A library is left out of a row where it lacks the feature, or where its program cannot show it.
scenarios! {
    producing::keeps_each_codec:
        java java_2_1 java_3_9 librdkafka franz_go sarama kafka_go kafka_python kafkajs kcat;
    producing::delivers_with_acks_0_and_1:
        java librdkafka franz_go sarama kafka_go kafka_python kafkajs kcat;
    producing::carries_a_10_mb_message:
        java librdkafka franz_go sarama kafka_go kafka_python kafkajs kcat;
    producing::creates_a_topic_by_producing:
        java librdkafka franz_go sarama kafka_go kafka_python kafkajs kcat;
    producing::numbers_its_batches_when_idempotent:
        java java_2_1 java_3_9 librdkafka franz_go sarama kafka_python kafkajs kcat;
    producing::carries_on_through_a_crash:
        java librdkafka franz_go sarama kafka_python kafkajs;
    stand_ins::writes_on_while_a_partition_is_down:
        java librdkafka franz_go sarama kafka_python;
    groups::resumes_from_its_commit:
        java java_2_1 java_3_9 librdkafka franz_go sarama kafka_go kafka_python kafkajs kcat;
    groups::rebalances_eagerly:
        java java_2_1 java_3_9 librdkafka franz_go sarama kafka_go kafka_python kafkajs kcat;
    groups::rebalances_cooperatively:
        java java_3_9 librdkafka franz_go sarama kafka_python;
    groups::restarts_static_members_without_a_rebalance:
        java librdkafka franz_go sarama kafka_python;
    groups::rebalances_on_the_consumer_protocol:
        java librdkafka franz_go;
    groups::changes_protocol_and_back_while_it_reads:
        java librdkafka franz_go;
    groups::keeps_consuming_through_a_restart:
        java librdkafka franz_go sarama kafka_go kafka_python kafkajs;
    seeking::seeks_by_offset_and_by_time:
        java java_2_1 java_3_9 librdkafka franz_go sarama kafka_go kafka_python kcat;
    compacted::passes_what_compaction_removed:
        java librdkafka franz_go sarama kafka_go kafka_python kcat;
    transactions::commits_and_aborts_messages_and_offsets:
        java java_2_1 java_3_9 librdkafka franz_go;
    cloud::reads_what_only_the_store_has:
        java librdkafka franz_go;
    admin::manages_a_topic:
        java java_2_1 java_3_9 librdkafka franz_go sarama kafka_go kafka_python kafkajs;
    admin::manages_a_group:
        java java_2_1 java_3_9 librdkafka franz_go sarama kafka_go kafka_python kafkajs;
}
