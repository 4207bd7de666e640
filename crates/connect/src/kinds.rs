//! The types of connector.

use std::sync::Arc;

use crate::{Config, Sink, Source, elasticsearch, http, kafka, object, postgres};

pub struct Kind {
    pub name: &'static str,
    /// The least configuration, as JSON.
    pub example: &'static str,
    /// Refuses a configuration with a reason, and does no I/O.
    pub(crate) check: fn(Config) -> Result<Plan, String>,
}

#[derive(Clone)]
pub enum Plan {
    Sink(Arc<dyn Sink>),
    Source(Arc<dyn Source>),
}

/// The name of a sink ends in `-sink`.
pub const KINDS: &[Kind] = &[
    Kind {
        name: "http-sink",
        example: r#"{"topics": ["orders"], "url": "https://example.com/orders"}"#,
        check: http::check,
    },
    Kind {
        name: "elasticsearch-sink",
        example: r#"{"topics": ["orders"], "url": "https://example.com:9200", "index": "orders"}"#,
        check: elasticsearch::check,
    },
    Kind {
        name: "postgres-sink",
        example: r#"{"topics": ["orders"], "url": "postgres://example.com/shop", "table": "orders"}"#,
        check: postgres::check,
    },
    Kind {
        name: "object-sink",
        example: r#"{"topics": ["orders"], "url": "s3://bucket/lake", "format": "parquet", "credentials": {"access_key": "KEY", "secret_key": "SECRET"}}"#,
        check: object::sink::check,
    },
    Kind {
        name: "object-source",
        example: r#"{"url": "s3://bucket/inbox", "topic": "orders", "format": "jsonl", "credentials": {"access_key": "KEY", "secret_key": "SECRET"}}"#,
        check: object::source::check,
    },
    Kind {
        name: "kafka-source",
        example: r#"{"bootstrap": "kafka.example.com:9092", "topics": ["orders.*"]}"#,
        check: kafka::check,
    },
];

impl Kind {
    pub(crate) fn named(name: &str) -> Result<&'static Self, String> {
        KINDS.iter().find(|kind| kind.name == name).ok_or_else(|| {
            let names = Vec::from_iter(KINDS.iter().map(|kind| kind.name));
            format!("type must be one of {}", names.join(", "))
        })
    }

    pub(crate) fn is_sink(&self) -> bool {
        self.name.ends_with("-sink")
    }
}
