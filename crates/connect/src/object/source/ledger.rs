//! How far each object has been read, in rows of the connectors' table.
//!
//! Objects are known by a hash of their URL, and spread over 1,024 rows by that. A row is a sorted
//! list of fixed-size entries, so a listing is checked against it without decoding anything.

use std::hash::Hasher;

use bytes::Bytes;
use millrace_broker::{RowEdit, Rows};
use serde::{Deserialize, Serialize};
use siphasher::{sip, sip128};

use crate::store::Definition;

const SHARDS: &str = "objects/";
const ENTRY_BYTES: usize = 40;
pub(super) const MAX_OBJECTS: usize = 200_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Name([u8; 16]);

/// An object's first rows. By their digest, they are recognized in a later version of it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub rows: u64,
    digest: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Account {
    /// The rows that are dealt with.
    pub mark: Mark,
    /// The [`version`] that was read to its end, or 0.
    pub finished: u64,
}

pub(super) struct Ledger<'a> {
    pub definition: &'a Definition,
    pub rows: &'a Rows,
}

pub(super) fn version(text: &str) -> u64 {
    sip::SipHasher13::new().hash(text.as_bytes()).max(1)
}

impl Name {
    pub fn of(url: &str) -> Self {
        Self(sip128::SipHasher13::new().hash(url.as_bytes()).as_bytes())
    }

    fn shard(self) -> String {
        format!("{SHARDS}{:03x}", u16::from_be_bytes([self.0[0], self.0[1]]) >> 6)
    }
}

impl Mark {
    pub fn after(self, row: &[u8]) -> Self {
        let mut hasher = sip::SipHasher13::new_with_keys(self.digest, self.rows);
        hasher.write(row);
        Self { rows: self.rows + 1, digest: hasher.finish() }
    }
}

impl Ledger<'_> {
    pub fn len(&self) -> usize {
        self.rows.under(&self.definition.note(SHARDS)).map(|(_, it)| it.len() / ENTRY_BYTES).sum()
    }

    pub fn get(&self, name: Name) -> Option<Account> {
        let (_, entries, place) = self.find(name);
        let (numbers, _) = entries[place.ok()?][size_of::<Name>()..].as_chunks::<8>();
        let [rows, digest, finished] = [0, 1, 2].map(|n| u64::from_le_bytes(numbers[n]));
        Some(Account { mark: Mark { rows, digest }, finished })
    }

    pub fn set(&self, name: Name, Account { mark, finished }: Account) -> RowEdit {
        let (key, entries, place) = self.find(name);
        let (before, after) = place.map_or_else(|at| (at, at), |at| (at, at + 1));
        let numbers = [mark.rows, mark.digest, finished].map(u64::to_le_bytes);
        let (before, after) = (entries[..before].as_flattened(), entries[after..].as_flattened());
        (key, Some([before, &name.0[..], numbers.as_flattened(), after].concat().into()))
    }

    /// The edits that forget all but `kept`, which is sorted.
    pub fn retain(&self, kept: &[Name]) -> Vec<RowEdit> {
        let prefix = self.definition.note(SHARDS);
        let is_kept = |entry: &&[u8; ENTRY_BYTES]| {
            kept.binary_search_by(|name| name.0[..].cmp(&entry[..size_of::<Name>()])).is_ok()
        };
        let edit = |(rest, row): (&str, &Bytes)| {
            let entries = row.as_chunks::<ENTRY_BYTES>().0.iter().filter(is_kept);
            let left = Vec::from_iter(entries.flatten().copied());
            (left.len() < row.len()).then(|| (format!("{prefix}{rest}"), Some(Bytes::from(left))))
        };
        self.rows.under(&prefix).filter_map(edit).collect()
    }

    fn find(&self, name: Name) -> (String, &[[u8; ENTRY_BYTES]], Result<usize, usize>) {
        let key = self.definition.note(&name.shard());
        let entries = self.rows.get(&key).map_or(&[][..], |row| row.as_chunks::<ENTRY_BYTES>().0);
        let place = entries.binary_search_by(|entry| entry[..size_of::<Name>()].cmp(&name.0[..]));
        (key, entries, place)
    }
}
