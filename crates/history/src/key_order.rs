//! The order of keys across the partitions of a range topic, as one group reads them.

use std::collections::BTreeMap;

use crate::{Offset, Violation};

/// A partition and an offset. A child has a greater id than its parents, so a key's places rise.
pub type Place = (i32, Offset);

/// Checks each read at once, and remembers only the newest of each key.
///
/// As with any topic, a member may read again what another had read and could not commit. That is the
/// same stored message, and never one from before a split or a merge that the key has passed.
#[derive(Clone, Debug, Default)]
pub struct KeyOrder {
    newest: BTreeMap<String, (u64, Place)>,
}

impl KeyOrder {
    /// Each key's messages are numbered from 0.
    pub fn read(&mut self, key: &str, number: u64, place: Place) -> Result<(), Violation> {
        let newest = self.newest.get(key).copied();
        let is_due = match newest {
            None => number == 0,
            Some((last, at)) if number > last => number == last + 1 && place > at,
            Some((last, at)) => place.0 == at.0 && place.cmp(&at) == number.cmp(&last),
        };
        if !is_due {
            return Err(Violation::OutOfTurn { key: key.to_owned(), number, place, newest });
        }
        if number == self.count(key) {
            self.newest.insert(key.to_owned(), (number, place));
        }
        Ok(())
    }

    /// How many of the key's messages have been read.
    pub fn count(&self, key: &str) -> u64 {
        self.newest.get(key).map_or(0, |(number, _)| number + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_message_or_one_that_was_read_in_this_partition_may_come() {
        let mut order = KeyOrder::default();
        assert!(order.read("key", 1, (0, 5)).is_err());
        for (number, place) in [(0, (0, 5)), (1, (2, 0)), (2, (2, 4)), (1, (2, 0)), (2, (2, 4))] {
            order.read("key", number, place).unwrap();
        }
        let (lost, stored_twice, moved) = ((4, (2, 5)), (2, (2, 5)), (2, (2, 3)));
        let (routed_twice, parent_again, in_parent) = ((2, (3, 0)), (0, (0, 5)), (3, (0, 6)));
        for (number, place) in [lost, stored_twice, moved, routed_twice, parent_again, in_parent] {
            assert!(order.read("key", number, place).is_err(), "{number} at {place:?}");
        }
        assert_eq!((order.count("key"), order.count("other")), (3, 0));
    }
}
