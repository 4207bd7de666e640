//! Bytes in JSON: text where they are UTF-8, and `{"base64": "..."}` where they are not.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{OneOfBuilder, Schema};
use utoipa::{PartialSchema, ToSchema};

/// A key, a value or a header's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload(pub Vec<u8>);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Encoded {
    base64: String,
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
