//! Bytes in JSON: text where they are UTF-8, and `{"base64": "..."}` where they are not.

use std::fmt;
use std::iter::repeat_n;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{OneOfBuilder, Schema};
use utoipa::{PartialSchema, ToSchema};

/// A value is not formatted if that would make it this many times as long, unless it stays small.
const MAX_GROWTH: usize = 8;
const SMALL_BYTES: usize = 4096;

/// A key, a value or a header's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload(pub Vec<u8>);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Encoded {
    base64: String,
}

impl Payload {
    /// With line breaks and indentation, if it is a JSON object or array. Only white space changes:
    /// numbers, escapes and the order of keys stay as they were written.
    pub fn formatted(&self) -> Option<String> {
        let text = str::from_utf8(&self.0).ok()?.trim_ascii();
        if !text.starts_with(['{', '[']) {
            return None;
        }
        serde_json::from_str::<IgnoredAny>(text).ok()?;
        let (mut out, mut depth) = (String::new(), 0);
        let (mut in_string, mut is_escaped, mut last) = (false, false, ' ');
        for next in text.chars() {
            if in_string {
                in_string = is_escaped || next != '"';
                is_escaped = !is_escaped && next == '\\';
            } else if next.is_ascii_whitespace() {
                continue;
            } else {
                let (has_opened, closes) = (matches!(last, '{' | '['), matches!(next, '}' | ']'));
                depth = depth + usize::from(has_opened) - usize::from(closes);
                if has_opened != closes || last == ',' {
                    out.push('\n');
                    out.extend(repeat_n(' ', 2 * depth));
                } else if last == ':' {
                    out.push(' ');
                }
                // Indentation grows with the square of the depth.
                if out.len() > MAX_GROWTH * text.len() + SMALL_BYTES {
                    return None;
                }
                (in_string, last) = (next == '"', next);
            }
            out.push(next);
        }
        Some(out)
    }
}

impl From<&[u8]> for Payload {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl std::ops::Deref for Payload {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => Encoded { base64: BASE64_STANDARD.encode(&self.0) }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PayloadVisitor)
    }
}

struct PayloadVisitor;

impl<'de> Visitor<'de> for PayloadVisitor {
    type Value = Payload;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a string, or {"base64": "..."}"#)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Payload, E> {
        Ok(text.as_bytes().into())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Payload, A::Error> {
        let encoded = Encoded::deserialize(MapAccessDeserializer::new(map)).map_err(|error| {
            A::Error::custom(format!("{error} (to store JSON, send it as a string)"))
        })?;
        BASE64_STANDARD
            .decode(encoded.base64)
            .map(Payload)
            .map_err(|why| A::Error::custom(format!("bad base64: {why}")))
    }
}

impl PartialSchema for Payload {
    fn schema() -> RefOr<Schema> {
        Schema::OneOf(OneOfBuilder::new().item(String::schema()).item(Encoded::schema()).build())
            .into()
    }
}

impl ToSchema for Payload {}

#[cfg(test)]
mod tests {
    use super::Payload;

    fn formatted(text: &str) -> Option<String> {
        Payload::from(text.as_bytes()).formatted()
    }

    #[test]
    fn formatting_changes_only_white_space() {
        let text = r#" {"z":[1.10, 1e999,{ }],"z" : "a\\\", {\u0041\\","":[]}"#;
        let lines = [
            "{",
            r#"  "z": ["#,
            "    1.10,",
            "    1e999,",
            "    {}",
            "  ],",
            r#"  "z": "a\\\", {\u0041\\","#,
            r#"  "": []"#,
            "}",
        ];
        assert_eq!(formatted(text), Some(lines.join("\n")));
    }

    #[test]
    fn what_is_not_json_or_would_grow_too_much_is_left_alone() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        for text in ["", "42", "{", "[1]]", "{a: 1}", &deep] {
            assert_eq!(formatted(text), None);
        }
    }
}
