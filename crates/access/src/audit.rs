//! The entries of the audit log, and a node's backlog of those that it has yet to store.
//!
//! Strangers can cause logins and denials at will. So those are counted when they repeat, lose their
//! details past a limit, and wait and are stored apart from changes, which they can never displace.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use serde::{Deserialize, Serialize};

/// The different events of one kind that are told in full in a window, for one host and for all.
const MAX_OF_HOST: usize = 200;
const MAX_IN_WINDOW: usize = 2000;
const MAX_WAITING_BYTES: usize = 16 << 20;
const MAX_NAME_BYTES: usize = 300;
/// The whole of the largest policy fits.
const MAX_CHANGE_BYTES: usize = 17 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuditKind {
    Login,
    FailedLogin,
    Denial,
    Change,
    /// The backlog had no room for `count` entries.
    #[default]
    Loss,
}

impl AuditKind {
    /// The partition of the log that holds entries of this kind.
    fn shelf(self) -> usize {
        usize::from(self != Self::Change)
    }
}

/// It is stored as JSON, which every later release must read.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditEntry {
    pub time_ms: i64,
    pub node: i32,
    pub kind: AuditKind,
    pub principal: String,
    pub host: String,
    pub listener: String,
    pub action: String,
    pub resource: String,
    pub detail: String,
    /// How many events it stands for.
    pub count: u64,
}

impl AuditEntry {
    pub fn decode(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    fn clipped(mut self) -> Self {
        let most = if self.kind == AuditKind::Change { MAX_CHANGE_BYTES } else { MAX_NAME_BYTES };
        clip(&mut self.detail, most);
        for name in [&mut self.principal, &mut self.action, &mut self.resource] {
            clip(name, MAX_NAME_BYTES);
        }
        self
    }
}

fn clip(text: &mut String, most: usize) {
    if text.len() > most {
        *text = format!("{}…", &text[..text.floor_char_boundary(most)]);
    }
}

#[derive(Default)]
pub struct Backlog {
    shelves: [Shelf; Self::SHELVES],
    /// The events of this window, without their times, and how often each came after it was told.
    repeats: BTreeMap<AuditEntry, u64>,
    told_of_host: BTreeMap<(AuditKind, String), usize>,
    told: BTreeMap<AuditKind, usize>,
}

#[derive(Default)]
struct Shelf {
    entries: VecDeque<Vec<u8>>,
    bytes: usize,
    loss: Option<AuditEntry>,
}

impl Backlog {
    /// One for each partition of the log.
    pub const SHELVES: usize = 2;

    pub fn add(&mut self, entry: AuditEntry) {
        let (time_ms, kind) = (entry.time_ms, entry.kind);
        let entry = AuditEntry { count: 1, ..entry.clipped() };
        if kind == AuditKind::Change {
            return self.shelve(&entry);
        }
        let mut event = AuditEntry { time_ms: 0, ..entry };
        if !self.repeats.contains_key(&event) && !self.has_room_for(&event) {
            let is_known = self.told_of_host.contains_key(&(kind, event.host.clone()));
            let host = if is_known { event.host } else { String::new() };
            let detail = "too many to list".to_owned();
            event =
                AuditEntry { node: event.node, kind, host, detail, count: 1, ..Default::default() };
        }
        match self.repeats.get_mut(&event) {
            Some(repeats) => *repeats += 1,
            None => {
                self.shelve(&AuditEntry { time_ms, ..event.clone() });
                self.repeats.insert(event, 0);
            }
        }
    }

    /// Counts `event` if it may be told in full.
    fn has_room_for(&mut self, event: &AuditEntry) -> bool {
        let told = self.told.entry(event.kind).or_default();
        if *told == MAX_IN_WINDOW {
            return false;
        }
        let of_host = self.told_of_host.entry((event.kind, event.host.clone())).or_default();
        if *of_host == MAX_OF_HOST {
            return false;
        }
        (*told, *of_host) = (*told + 1, *of_host + 1);
        true
    }

    /// Whether [`Self::end_window`] has anything to do.
    pub fn has_window(&self) -> bool {
        !self.repeats.is_empty()
    }

    /// Tells how often each event was repeated, and starts to count anew.
    pub fn end_window(&mut self, time_ms: i64) {
        self.told.clear();
        self.told_of_host.clear();
        for (event, count) in mem::take(&mut self.repeats) {
            if count > 0 {
                self.shelve(&AuditEntry { time_ms, count, ..event });
            }
        }
    }

    fn shelve(&mut self, entry: &AuditEntry) {
        let shelf = &mut self.shelves[entry.kind.shelf()];
        if shelf.bytes < MAX_WAITING_BYTES {
            return shelf.push(entry);
        }
        let (time_ms, node) = (entry.time_ms, entry.node);
        let loss = || AuditEntry { time_ms, node, kind: AuditKind::Loss, ..Default::default() };
        shelf.loss.get_or_insert_with(loss).count += entry.count;
    }

    pub fn is_empty(&self) -> bool {
        self.shelves.iter().all(|shelf| shelf.entries.is_empty())
    }

    /// A shelf's entries in their stored form, oldest first. They stay until [`Self::stored`].
    pub fn waiting(&self, shelf: usize) -> impl Iterator<Item = &[u8]> {
        self.shelves[shelf].entries.iter().map(Vec::as_slice)
    }

    /// The first `count` of [`Self::waiting`] are in the log.
    pub fn stored(&mut self, shelf: usize, count: usize) {
        let shelf = &mut self.shelves[shelf];
        shelf.bytes -= shelf.entries.drain(..count).map(|json| json.len()).sum::<usize>();
        if let Some(loss) = shelf.loss.take() {
            shelf.push(&loss);
        }
    }
}

impl Shelf {
    fn push(&mut self, entry: &AuditEntry) {
        let json = serde_json::to_vec(entry).expect("an entry holds only text and numbers");
        self.bytes += json.len();
        self.entries.push_back(json);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(kind: AuditKind, host: usize, resource: usize) -> AuditEntry {
        let (host, resource) = (host.to_string(), resource.to_string());
        AuditEntry { kind, host, resource, ..Default::default() }
    }

    fn waiting(backlog: &Backlog, shelf: usize) -> Vec<AuditEntry> {
        backlog.waiting(shelf).map(|json| AuditEntry::decode(json).expect("an entry")).collect()
    }

    #[test]
    fn a_flood_of_denials_is_counted_and_hides_nothing_else() {
        let mut backlog = Backlog::default();
        (0..50_000).for_each(|number| backlog.add(event(AuditKind::Denial, 0, number)));
        backlog.add(event(AuditKind::Denial, 1, 7));
        (0..50_000).for_each(|number| backlog.add(event(AuditKind::Denial, number, 0)));
        backlog.add(event(AuditKind::Login, 0, 0));
        backlog.add(event(AuditKind::Change, 0, 0));
        backlog.end_window(1);

        let entries = waiting(&backlog, 1);
        assert!(entries.len() < 2 * MAX_IN_WINDOW, "{}", entries.len());
        assert_eq!(entries.iter().map(|entry| entry.count).sum::<u64>(), 100_002);
        for told in [event(AuditKind::Denial, 1, 7), event(AuditKind::Login, 0, 0)] {
            assert!(entries.contains(&AuditEntry { count: 1, ..told }));
        }
        assert_eq!(waiting(&backlog, 0).len(), 1);
    }

    #[test]
    fn what_finds_no_room_is_owned_up_to() {
        let (mut backlog, detail) = (Backlog::default(), "é".repeat(MAX_CHANGE_BYTES));
        for _ in 0..1000 {
            backlog.add(AuditEntry { detail: detail.clone(), ..event(AuditKind::Change, 0, 0) });
        }
        let kept = backlog.waiting(0).count();
        backlog.stored(0, kept);
        let loss = AuditEntry { count: 1000 - kept as u64, ..Default::default() };
        assert_eq!(waiting(&backlog, 0), [loss]);
    }
}
