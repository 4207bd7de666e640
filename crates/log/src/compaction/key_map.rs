//! The newest offset of each key, in a fixed amount of memory.

use millrace_wire::Offset;
use siphasher::sip128::SipHasher13;

/// A key's 128-bit hash, then its offset counted from 1. All zeros is a free slot.
type Slot = [u32; 5];

/// Keys are told apart by their hashes alone. The hash is keyed with a secret, so that a client
/// cannot make up a key that erases someone else's, or keys that pile up in one place.
pub(super) struct KeyMap {
    hasher: SipHasher13,
    slots: Vec<Slot>,
    free_for_keys: usize,
    first: Offset,
}

impl KeyMap {
    /// A map of about `max_bytes` at most, for up to `records` offsets from `first` on.
    pub fn new(first: Offset, records: usize, max_bytes: usize, secret: u64) -> Self {
        // A fifth of the slots stay free, which keeps searches short and ends each of them.
        let keys = records.min(max_bytes / size_of::<Slot>() / 5 * 4).max(1);
        Self {
            hasher: SipHasher13::new_with_keys(secret, !secret),
            slots: vec![Slot::default(); keys + keys.div_ceil(4)],
            free_for_keys: keys,
            first,
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    /// Says whether there was room. Offsets must come in order.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let Ok(number) = u32::try_from(offset - self.first + 1) else { return false };
        let (place, [a, b, c, d]) = self.find(key);
        if self.slots[place][4] == 0 {
            let Some(left) = self.free_for_keys.checked_sub(1) else { return false };
            self.free_for_keys = left;
        }
        self.slots[place] = [a, b, c, d, number];
        true
    }

    pub fn newest(&self, key: &[u8]) -> Option<Offset> {
        let number = self.slots[self.find(key).0][4].checked_sub(1)?;
        Some(self.first + number.into())
    }

    /// The slot that holds `key` or else would, and the key's hash.
    fn find(&self, key: &[u8]) -> (usize, [u32; 4]) {
        let hash = self.hasher.hash(key).as_u128();
        let words = [0, 32, 64, 96].map(|shift| (hash >> shift) as u32);
        let mut place = hash as usize % self.slots.len();
        while self.slots[place][4] != 0 && self.slots[place][..4] != words {
            place = if place + 1 == self.slots.len() { 0 } else { place + 1 };
        }
        (place, words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_map_takes_newer_offsets_but_no_new_keys() {
        let mut map = KeyMap::new(Offset(10), usize::MAX, 1000, 7);
        let fitted = (0u8..).take_while(|&n| map.insert(&[n], Offset(10) + n.into())).count();
        assert_eq!((fitted, map.bytes()), (40, 1000));
        assert!(map.insert(&[3], Offset(99)));
        let newest = [0, 3, 39, 40].map(|n| map.newest(&[n]).map(|offset| offset.0));
        assert_eq!(newest, [Some(10), Some(99), Some(49), None]);
    }

    #[test]
    fn an_offset_too_far_from_the_first_ends_the_map() {
        let mut map = KeyMap::new(Offset(0), 10, 1000, 7);
        assert!(!map.insert(b"key", Offset(u32::MAX.into())));
    }
}
