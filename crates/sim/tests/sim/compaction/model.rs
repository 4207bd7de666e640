//! Everything that was written to a partition, and what compaction may make of it.

use std::collections::BTreeMap;

use millrace_sim::Random;
use rand::RngExt;

/// A key and a value. No value is a tombstone.
pub type Entry = (Option<u32>, Option<u32>);

/// Entries by their offsets.
pub type Contents = BTreeMap<i64, Entry>;

pub fn random_entries(random: &mut Random, keys: u32) -> Vec<Entry> {
    let count = random.random_range(1..12);
    let entry = |_| {
        let value = random.random_ratio(4, 5).then(|| random.random());
        (Some(random.random_range(0..keys)), value)
    };
    (0..count).map(entry).collect()
}

/// The newest entry of each key.
pub fn newest(written: &Contents) -> Contents {
    let offsets: BTreeMap<_, _> =
        written.iter().map(|(&offset, entry)| (entry.0, offset)).collect();
    offsets.into_values().map(|offset| (offset, written[&offset])).collect()
}

/// The newest entry of each key that is not deleted.
pub fn live(written: &Contents) -> Contents {
    newest(written).into_iter().filter(|(_, (_, value))| value.is_some()).collect()
}

/// What must hold at every instant: nothing is made up or moved, and a consumer that starts now
/// ends with the same table as one that saw every record.
pub fn assert_equivalent(stored: &Contents, written: &Contents) {
    for (offset, entry) in stored {
        assert_eq!(written.get(offset), Some(entry), "at offset {offset}");
    }
    assert_eq!(live(stored), live(written));
}
