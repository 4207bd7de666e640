//! The records that scenarios send. Each follows from its partition and offset, so one that is
//! lost, repeated, moved or changed shows in a comparison.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub partition: i32,
    pub offset: i64,
    pub key: Option<String>,
    pub value: Option<String>,
    #[serde(default)]
    pub headers: Vec<(String, String)>,
}

impl Record {
    /// A keyed record that shrinks under any codec: some clients compress only when that pays.
    pub fn plain(partition: i32, offset: i64) -> Self {
        Self {
            partition,
            offset,
            key: Some(format!("key {partition}/{offset}")),
            value: Some(format!("value {partition}/{offset}, größer als 水; ").repeat(12)),
            headers: Vec::new(),
        }
    }

    /// One of four shapes. They come in runs because kcat needs a process for each run.
    pub fn varied(partition: i32, offset: i64) -> Self {
        let plain = Self::plain(partition, offset);
        let headers = [("trace", "größe"), ("empty", "")];
        match offset / 10 % 4 {
            0 => plain,
            1 => Self { headers: headers.map(|(k, v)| (k.into(), v.into())).into(), ..plain },
            2 => Self { value: None, ..plain },
            _ => Self { key: None, ..plain },
        }
    }
}

/// The records at `offsets` of each of `partitions`, one partition after another.
pub fn records(
    shape: fn(i32, i64) -> Record,
    partitions: impl IntoIterator<Item = i32>,
    offsets: Range<i64>,
) -> Vec<Record> {
    let of_partition = |partition| offsets.clone().map(move |offset| shape(partition, offset));
    partitions.into_iter().flat_map(of_partition).collect()
}

/// Partitions may interleave in `seen`, but each must be in order.
#[track_caller]
pub fn assert_same(mut seen: Vec<Record>, expected: &[Record]) {
    seen.sort_by_key(|record| record.partition);
    if let Some((seen, expected)) = seen.iter().zip(expected).find(|(a, b)| a != b) {
        panic!(
            "    seen: {:.600}\nexpected: {:.600}",
            format!("{seen:?}"),
            format!("{expected:?}")
        );
    }
    assert_eq!(seen.len(), expected.len());
}
