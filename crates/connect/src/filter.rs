//! Which messages a connector passes on.

use std::collections::BTreeMap;

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

use crate::Message;

const MAX_PATTERN_BYTES: usize = 256 << 10;
const MAX_PATTERNS: usize = 16;

/// All of its patterns must be found. What is null or missing matches none.
#[derive(Deserialize)]
#[serde(try_from = "Written")]
pub(crate) struct Filter(Vec<(Part, Regex)>);

enum Part {
    Key,
    Value,
    Header(String),
    /// By its JSON pointer.
    Field(String),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with key, value, headers or fields")]
struct Written {
    key: Option<String>,
    value: Option<String>,
    headers: BTreeMap<String, String>,
    fields: BTreeMap<String, String>,
}

impl TryFrom<Written> for Filter {
    type Error = String;

    fn try_from(Written { key, value, headers, fields }: Written) -> Result<Self, String> {
        if headers.len() + fields.len() > MAX_PATTERNS {
            return Err(format!("it may test at most {MAX_PATTERNS} headers and fields"));
        }
        let pointer = |name: String| if name.starts_with('/') { name } else { format!("/{name}") };
        let parts = (key.map(|it| (Part::Key, it)).into_iter())
            .chain(value.map(|it| (Part::Value, it)))
            .chain(headers.into_iter().map(|(name, it)| (Part::Header(name), it)))
            .chain(fields.into_iter().map(|(name, it)| (Part::Field(pointer(name)), it)));
        let compiled = parts.map(|(part, pattern)| {
            let regex = RegexBuilder::new(&pattern).size_limit(MAX_PATTERN_BYTES).build();
            regex.map(|regex| (part, regex)).map_err(|why| why.to_string())
        });
        compiled.collect::<Result<_, _>>().map(Self)
    }
}

impl Filter {
    pub fn admits(&self, message: &Message) -> bool {
        let mut json: Option<Value> = None;
        let parse = || message.json_value().and_then(|it| serde_json::from_str(it).ok());
        self.0.iter().all(|(part, regex)| {
            let matches = |bytes: Option<&[u8]>| bytes.is_some_and(|it| regex.is_match(it));
            match part {
                Part::Key => matches(message.key()),
                Part::Value => matches(message.value()),
                Part::Header(wanted) => (message.headers.iter())
                    .any(|(name, value)| name == wanted.as_bytes() && matches(value.as_deref())),
                Part::Field(pointer) => {
                    match json.get_or_insert_with(|| parse().unwrap_or_default()).pointer(pointer) {
                        None | Some(Value::Null) => false,
                        Some(Value::String(text)) => regex.is_match(text.as_bytes()),
                        Some(other) => regex.is_match(other.to_string().as_bytes()),
                    }
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_pattern_must_be_found() {
        let message = Message {
            value: Some(r#"{"to": {"country": "DE"}, "total": 12}"#.into()),
            headers: vec![("kind".into(), None), ("kind".into(), Some("order".into()))],
            ..Message::default()
        };
        let admits = |filter| serde_json::from_value::<Filter>(filter).unwrap().admits(&message);
        assert!(admits(json!({"headers": {"kind": "^order$"}, "fields": {"/to/country": "^DE$"}})));
        assert!(admits(json!({"value": "total", "fields": {"total": "^12$"}})));
        assert!(!admits(json!({"value": "total", "fields": {"total": "^1$"}})));
        assert!(!admits(json!({"key": ""})));
        assert!(!admits(json!({"fields": {"missing": ""}})));
    }

    #[test]
    fn a_byte_order_mark_hides_no_field() {
        let message = Message { value: Some("\u{feff}{\"a\": 1}".into()), ..Message::default() };
        let filter: Filter = serde_json::from_value(json!({"fields": {"a": "^1$"}})).unwrap();
        assert!(filter.admits(&message));
    }
}
