//! What a catalog record or a snapshot holds beyond its first format.
//!
//! The extensions follow the original fields. Bytes that end with those fields have none.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::producers::{LastMarkers, Producers};
use crate::transactions::Transactions;

/// Part of the stored format: variants are only ever added, at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Extension {
    Transactions(Box<Transactions>, LastMarkers),
}

impl Extension {
    pub fn of_transactions(
        transactions: Option<&Transactions>,
        producers: &Producers,
    ) -> Option<Self> {
        Some(Self::Transactions(Box::new(transactions?.clone()), producers.last_markers()))
    }
}

pub(crate) fn encode(
    fields: &impl Serialize,
    extensions: impl IntoIterator<Item = Extension>,
) -> Bytes {
    let extensions = Vec::from_iter(extensions);
    let bytes = if extensions.is_empty() {
        postcard::to_stdvec(fields)
    } else {
        postcard::to_stdvec(&(fields, extensions))
    };
    bytes.expect("plain data always encodes").into()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<(T, Vec<Extension>)> {
    match postcard::take_from_bytes(bytes).ok()? {
        (fields, []) => Some((fields, Vec::new())),
        (fields, rest) => Some((fields, postcard::from_bytes(rest).ok()?)),
    }
}
