//! The settings that must follow a raised limit on a message's size.

use millrace_settings::Settings;

use crate::model::ClientSetting;

/// Clients' defaults are made for Kafka's.
const DEFAULT_LIMIT: u64 = 1_048_588;
/// Room for what a request or an answer has around its largest batch.
const FRAMING_BYTES: u64 = 4096;

/// Each client's key, and its default. Java's consumer takes a batch of any size.
const CLIENT_LIMITS: [(&str, &str, u64); 13] = [
    ("Java producer", "max.request.size", 1 << 20),
    ("Java producer", "buffer.memory", 32 << 20),
    ("librdkafka producer", "message.max.bytes", 1_000_000),
    ("librdkafka consumer", "receive.message.max.bytes", 100_000_000),
    ("kafka-python producer", "max_request_size", 1 << 20),
    ("kafka-python consumer", "receive_message_max_bytes", 100_000_000),
    ("franz-go producer", "ProducerBatchMaxBytes", 1_000_012),
    ("franz-go producer", "BrokerMaxWriteBytes", 100 << 20),
    ("franz-go consumer", "BrokerMaxReadBytes", 100 << 20),
    ("Sarama producer", "Producer.MaxMessageBytes", 1 << 20),
    ("Sarama", "MaxRequestSize and MaxResponseSize", 100 << 20),
    ("kafka-go writer", "BatchBytes", 1 << 20),
    ("kafka-go reader", "MaxBytes", 1_000_000),
];
/// A key with a default up to this bounds a batch, as the limit does. The others bound what contains one.
const BATCH_DEFAULT: u64 = 1 << 20;

pub(crate) fn client_settings(limit: usize, node: &Settings) -> Vec<ClientSetting> {
    let limit = limit as u64;
    let own = ("every node", "socket.request.max.bytes", node.socket_request_max_bytes as u64);
    let needed = CLIENT_LIMITS.into_iter().chain([own]).filter_map(|(client, key, present)| {
        let value = if present <= BATCH_DEFAULT { limit } else { limit + FRAMING_BYTES };
        (limit > DEFAULT_LIMIT && value > present).then(|| ClientSetting {
            client: client.to_owned(),
            key: key.to_owned(),
            value,
        })
    });
    needed.collect()
}
