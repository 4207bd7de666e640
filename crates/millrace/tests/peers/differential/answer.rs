//! Turns any response into a tree, from which only what must differ between two brokers is gone.
//!
//! The tree is read from the response's `Debug` form, so a field cannot be forgotten.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::str::Lines;

use millrace_harness::now;
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::differential::batches::CHOSEN_PRODUCER_IDS;

/// Text for people.
const IGNORED: &[&str] =
    &["error_message", "acknowledge_error_message", "batch_index_error_message", "documentation"];

/// The fields that tell the entries of a list apart. Kafka lists most things in hash order.
const IDENTIFYING: &[&str] = &[
    "name",
    "topic",
    "topic_name",
    "topic_id",
    "index",
    "partition",
    "partition_index",
    "partition_id",
    "resource_type",
    "resource_name",
    "group_id",
    "transactional_id",
    "member_id",
    "producer_id",
    "key",
    "api_key",
];

/// Remembers the ids that one broker made up, and calls them by the order in which they appeared.
pub struct Normalizer {
    prefix: String,
    port: String,
    started_ms: i64,
    aliases: BTreeMap<String, BTreeMap<String, usize>>,
    topic_names: BTreeMap<String, String>,
}

impl Normalizer {
    pub fn new(prefix: &str, bootstrap: &str) -> Self {
        Self {
            prefix: prefix.to_owned(),
            port: bootstrap.rsplit(':').next().unwrap_or_default().to_owned(),
            started_ms: now().0,
            aliases: BTreeMap::new(),
            topic_names: BTreeMap::new(),
        }
    }

    pub fn tree(&mut self, answer: &impl Debug) -> Value {
        let text = format!("{answer:#?}").replace(&self.prefix, "");
        let mut lines = text.lines();
        let mut tree = parse(lines.next().unwrap_or_default(), &mut lines);
        self.normalize("", &mut tree);
        tree
    }

    /// A topic's id is called by the name that it was first seen with.
    pub fn learn_topic(&mut self, id: &str, name: &str) {
        if id != Uuid::nil().to_string() && !self.topic_names.contains_key(id) {
            let name = name.replace(&self.prefix, "");
            let alias = self.alias(&format!("{name}#"), id);
            self.topic_names.insert(id.to_owned(), alias);
        }
    }

    /// A time that the broker read from its clock, rather than one that a script sent.
    pub fn time(&self, ms: i64) -> String {
        if (self.started_ms..=now().0).contains(&ms) { "now".to_owned() } else { ms.to_string() }
    }

    fn normalize(&mut self, field: &str, value: &mut Value) {
        match value {
            Value::String(leaf) => *leaf = self.leaf(field, leaf),
            Value::Object(fields) => {
                if let (Some(Value::String(id)), Some(Value::String(name))) =
                    (fields.get("topic_id"), fields.get("name"))
                {
                    self.learn_topic(id, name.trim_matches('"'));
                }
                fields.retain(|field, _| !IGNORED.contains(&field.as_str()));
                fields.iter_mut().for_each(|(field, value)| self.normalize(field, value));
            }
            Value::Array(entries) => {
                entries.iter_mut().for_each(|entry| self.normalize(field, entry));
                // Synonyms are in order of precedence.
                if field != "synonyms" && entries.iter().all(Value::is_object) {
                    *value = by_identity(std::mem::take(entries));
                }
            }
            _ => {}
        }
    }

    fn leaf(&mut self, field: &str, leaf: &str) -> String {
        match (field, leaf.parse::<i64>()) {
            ("topic_id", _) => {
                self.topic_names.get(leaf).cloned().unwrap_or_else(|| leaf.to_owned())
            }
            ("member_id" | "leader", _) if leaf != "\"\"" => self.alias("member#", leaf),
            ("cluster_id", _) if leaf.len() > "None".len() => "cluster".to_owned(),
            ("session_id", Ok(id)) if id != 0 => self.alias("session#", leaf),
            ("producer_id", Ok(id)) if (0..CHOSEN_PRODUCER_IDS).contains(&id) => {
                self.alias("producer#", leaf)
            }
            ("port", _) if leaf == self.port => "own".to_owned(),
            (
                "timestamp" | "last_timestamp" | "log_append_time_ms" | "transaction_start_time_ms",
                Ok(ms),
            ) => self.time(ms),
            _ => leaf.to_owned(),
        }
    }

    fn alias(&mut self, kind: &str, id: &str) -> String {
        let seen = self.aliases.entry(kind.to_owned()).or_default();
        let next = seen.len() + 1;
        format!("{kind}{}", seen.entry(id.to_owned()).or_insert(next))
    }
}

/// Reads the value that begins with `head` and, if it has parts, goes on in `lines`.
fn parse(head: &str, lines: &mut Lines<'_>) -> Value {
    let head = head.trim_end_matches(',');
    let Some(opening @ ('{' | '[' | '(')) = head.chars().last() else {
        return if head == "[]" { Value::Array(Vec::new()) } else { head.into() };
    };
    let (mut fields, mut entries) = (Map::new(), Vec::new());
    while let Some(line) =
        lines.next().map(str::trim).filter(|line| !line.starts_with(['}', ']', ')']))
    {
        match line.split_once(": ").filter(|_| opening == '{') {
            Some((field, rest)) => drop(fields.insert(field.to_owned(), parse(rest, lines))),
            None => entries.push(parse(line, lines)),
        }
    }
    match opening {
        '{' => Value::Object(fields),
        '(' if entries.len() == 1 => entries.remove(0),
        _ => Value::Array(entries),
    }
}

/// Keys a list by what identifies its entries. Entries that repeat keep their order.
fn by_identity(entries: Vec<Value>) -> Value {
    let mut keyed = Map::new();
    let unset = ["\"\"", "None", &Uuid::nil().to_string()].map(str::to_owned);
    for entry in entries {
        let parts = IDENTIFYING.iter().filter_map(|field| entry[field].as_str());
        let parts: Vec<_> = parts.filter(|part| !unset.iter().any(|unset| unset == part)).collect();
        // A name alone identifies a topic, so that a wrong id beside it shows as just that.
        let named = if entry["topic_id"].is_string() { 1 } else { parts.len() };
        let mut key = format!(
            "[{}]",
            parts
                .iter()
                .take(named)
                .map(|part| part.trim_matches('"'))
                .collect::<Vec<_>>()
                .join(" ")
        );
        while keyed.contains_key(&key) {
            key.push('+');
        }
        keyed.insert(key, entry);
    }
    Value::Object(keyed)
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::CreateTopicsResponse;
    use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
    use millrace_harness::text;

    use super::*;

    fn tree_of(topics: &[(&str, u128, i16, &str)]) -> Value {
        let topics = topics.iter().map(|&(name, id, error, message)| {
            CreatableTopicResult::default()
                .with_name(text(name))
                .with_topic_id(Uuid::from_u128(id))
                .with_error_code(error)
                .with_error_message(Some(text(message)))
        });
        Normalizer::new("prefix", "host:1")
            .tree(&CreateTopicsResponse::default().with_topics(topics.collect()))
    }

    #[test]
    fn ids_wording_and_order_do_not_count() {
        assert_eq!(
            tree_of(&[("a", 1, 0, "x"), ("b", 2, 0, "x")]),
            tree_of(&[("b", 3, 0, "y"), ("a", 4, 0, "z")])
        );
    }

    #[test]
    fn codes_missing_ids_shared_ids_and_repeats_count() {
        let usual = tree_of(&[("a", 1, 0, ""), ("b", 2, 0, "")]);
        assert_ne!(usual, tree_of(&[("a", 1, 0, ""), ("b", 2, 36, "")]));
        assert_ne!(usual, tree_of(&[("a", 1, 0, ""), ("b", 0, 0, "")]));
        assert_ne!(usual, tree_of(&[("a", 1, 0, ""), ("b", 1, 0, "")]));
        assert_ne!(usual, tree_of(&[("a", 1, 0, ""), ("b", 2, 0, ""), ("b", 2, 0, "")]));
    }
}
