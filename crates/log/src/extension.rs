//! What a catalog record or a snapshot holds beyond its first format.
//!
//! The extensions follow the original fields. Bytes that end with those fields have none.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Transit;
use crate::marks::LaneMarks;
use crate::producers::{LastMarkers, Producers};
use crate::transactions::Transactions;

/// Part of the stored format: variants are only ever added, at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Extension {
    Transactions(Box<Transactions>, LastMarkers),
    Marks(LaneMarks),
    Transit(Transit),
}

impl Extension {
    pub fn of_transactions(
        transactions: Option<&Transactions>,
        producers: &Producers,
    ) -> Option<Self> {
        Some(Self::Transactions(Box::new(transactions?.clone()), producers.last_markers()))
    }

    pub fn of_marks(marks: &LaneMarks) -> Option<Self> {
        (!marks.is_empty()).then(|| Self::Marks(marks.clone()))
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

#[cfg(test)]
mod tests {
    use millrace_wire::{Offset, ProducerId, ProducerStamp};

    use crate::Snapshot;
    use crate::partition::Record;

    // From the catalog of a node without extensions, to which producer 7 had sent two batches.
    const SEGMENTS: &str = "010001000100048a01e6888ceada68cc888ceada68e8888ceada6800000000";
    const EPOCHS_AND_PRODUCERS: &str =
        "010000010e0604e8888ceada680200000000cc888ceada6802020200e6888ceada6800";
    const REST: &str = "00000000040000";

    fn bytes(parts: &[&str]) -> Vec<u8> {
        let hex = parts.concat();
        (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect()
    }

    #[test]
    fn a_record_without_extensions_is_read_whole_and_written_as_it_was() {
        let stored = bytes(&[SEGMENTS, EPOCHS_AND_PRODUCERS, REST]);
        let record = Record::decode(&stored).unwrap();
        let retry =
            ProducerStamp { id: ProducerId(7), epoch: 3, first_sequence: 1, last_sequence: 1 };
        let original = record.producers.check(retry, Offset(2)).unwrap().unwrap();
        assert_eq!((original.appended(Offset(0)).base, record.committed), (Offset(1), Offset(2)));
        assert_eq!(record.encode(), stored);
    }

    #[test]
    fn and_so_is_a_snapshot() {
        let sent = bytes(&["04", EPOCHS_AND_PRODUCERS]);
        let snapshot = Snapshot::decode(&sent).unwrap();
        assert_eq!((snapshot.start(), snapshot.producers.len()), (Offset(2), 1));
        assert_eq!(snapshot.encode(), sent);
    }
}
