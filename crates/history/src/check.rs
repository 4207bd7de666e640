//! The checks.

use std::collections::{BTreeMap, BTreeSet};

use crate::{History, Keyed, Message, Offset, Pass, Tick, Violation, Violations};

impl History {
    pub fn check(&self) -> Result<(), Violations> {
        let mut check = Check {
            history: self,
            placed: BTreeMap::new(),
            offsets: BTreeMap::new(),
            newest: BTreeMap::new(),
            found: Vec::new(),
        };
        check.place();
        if !self.losses_allowed {
            check.found.extend(self.went_back.iter().cloned());
            self.passes.iter().for_each(|pass| check.completeness(pass));
            if !self.repeats_allowed {
                check.uniqueness();
                check.order();
            }
        }
        check.agreement();
        if check.found.is_empty() { Ok(()) } else { Err(Violations(check.found)) }
    }

    fn keyed(&self, message: Message) -> Option<Keyed> {
        self.sent.get(&message)?.keyed
    }

    /// Every placement that counts. Where losses are allowed, only the final ones do.
    fn placements(&self) -> impl Iterator<Item = (Offset, Message)> {
        let passes = self.passes.iter().filter(|pass| pass.is_final || !self.losses_allowed);
        let acknowledged = self.acknowledged.iter().copied().filter(|_| !self.losses_allowed);
        acknowledged.chain(passes.flat_map(Pass::messages))
    }
}

impl Pass {
    fn messages(&self) -> impl Iterator<Item = (Offset, Message)> {
        self.found.iter().map(|&(offset, message, _)| (offset, message))
    }
}

impl Keyed {
    fn key(self) -> u64 {
        let (Self::Value(key) | Self::Tombstone(key)) = self;
        key
    }
}

struct Check<'a> {
    history: &'a History,
    placed: BTreeMap<Offset, Message>,
    /// Each message's offsets, in the order in which they were met.
    offsets: BTreeMap<Message, Vec<Offset>>,
    /// The greatest offset that each key has, or may have.
    newest: BTreeMap<u64, Offset>,
    found: Vec<Violation>,
}

impl Check<'_> {
    fn place(&mut self) {
        for (offset, message) in self.history.placements() {
            let offsets = self.offsets.entry(message).or_default();
            if offsets.contains(&offset) {
                continue;
            }
            offsets.push(offset);
            let first = *self.placed.entry(offset).or_insert(message);
            if first != message {
                self.found.push(Violation::Replaced { offset, first, second: message });
            }
            match self.history.sent.get(&message) {
                None => self.found.push(Violation::Invented { message, offset }),
                Some(sent) if sent.refused => {
                    self.found.push(Violation::WrittenThoughRefused { message, offset });
                }
                Some(_) => {}
            }
        }
        for (message, sent) in &self.history.sent {
            let offset = match (self.offsets.get(message), sent.keyed) {
                (Some(offsets), _) => offsets.iter().copied().max(),
                // A tombstone in doubt may have come and gone unseen.
                (None, Some(Keyed::Tombstone(_))) if !sent.refused => Some(Offset::MAX),
                (None, _) => None,
            };
            if let Some((keyed, offset)) = sent.keyed.zip(offset) {
                let newest = self.newest.entry(keyed.key()).or_default();
                *newest = offset.max(*newest);
            }
        }
    }

    /// Whether the message may have been deleted by the time `at`.
    fn may_be_gone(&self, offset: Offset, message: Message, at: Tick) -> bool {
        let sent = self.history.sent.get(&message);
        let is_compactable = match sent.and_then(|sent| sent.keyed) {
            Some(Keyed::Value(key)) => self.newest.get(&key).is_some_and(|&new| new > offset),
            Some(Keyed::Tombstone(_)) => true,
            None => false,
        };
        is_compactable
            || sent.and_then(|sent| sent.expired).is_some_and(|since| since < at)
            || self.history.deletions.iter().any(|&(end, since)| offset < end && since < at)
    }

    /// A pass goes forwards, and steps over nothing that must be there.
    fn completeness(&mut self, pass: &Pass) {
        let steps = pass.found.iter().map(|&(offset, _, at)| (offset, at));
        let beyond = pass.is_final.then_some((Offset::MAX, Tick::MAX));
        let mut next = pass.from;
        for (reached, at) in steps.chain(beyond) {
            if reached < next {
                let what = format!("the position of {}", pass.by);
                self.found.push(Violation::WentBack { what, from: next, to: reached });
                continue;
            }
            for (&offset, &message) in self.placed.range(next..reached) {
                if !self.may_be_gone(offset, message, at) {
                    self.found.push(Violation::Lost { message, offset, by: pass.by.clone() });
                }
            }
            next = reached.saturating_add(1);
        }
    }

    /// A message with two offsets was repeated if one pass met it twice, and otherwise moved.
    fn uniqueness(&mut self) {
        let mut repeated = BTreeSet::new();
        for pass in &self.history.passes {
            let mut met = BTreeMap::new();
            for (second, message) in pass.messages() {
                let first = *met.entry(message).or_insert(second);
                if first != second && repeated.insert(message) {
                    let by = pass.by.clone();
                    self.found.push(Violation::Repeated { message, first, second, by });
                }
            }
        }
        for (&message, offsets) in &self.offsets {
            if let [from, to, ..] = offsets[..]
                && !repeated.contains(&message)
            {
                self.found.push(Violation::Moved { message, from, to });
            }
        }
    }

    fn order(&mut self) {
        let firsts = || self.offsets.iter().map(|(&message, offsets)| (message, offsets[0]));
        for ((earlier, before), (later, offset)) in firsts().zip(firsts().skip(1)) {
            if earlier.producer == later.producer && offset < before {
                self.found.push(Violation::Reordered { earlier, later, offset });
            }
        }
    }

    /// Replicas delete at their own pace. Apart from that they hold the same.
    fn agreement(&mut self) {
        let finals: Vec<_> = self.history.passes.iter().filter(|pass| pass.is_final).collect();
        if finals.is_empty() {
            self.found.push(Violation::Unread);
        }
        let held = |pass: &Pass| -> BTreeSet<_> {
            let stays = |&(offset, message): &_| !self.may_be_gone(offset, message, Tick::MAX);
            pass.messages().filter(stays).collect()
        };
        let differ = |(one, other): (&&Pass, &&Pass)| {
            let offset = held(one).symmetric_difference(&held(other)).next()?.0;
            Some(Violation::Differ { one: one.by.clone(), other: other.by.clone(), offset })
        };
        let differences: Vec<_> =
            finals.iter().zip(finals.iter().skip(1)).filter_map(differ).collect();
        self.found.extend(differences);
        finals.into_iter().for_each(|pass| self.revivals(pass));
    }

    /// Whoever has dropped a tombstone must have dropped the values before it.
    fn revivals(&mut self, pass: &Pass) {
        let with_key = |(offset, message)| {
            let keyed = self.history.keyed(message)?;
            Some((keyed.key(), (offset, message, keyed)))
        };
        let last: BTreeMap<_, _> = pass.messages().filter_map(with_key).collect();
        for (key, (offset, message, keyed)) in last {
            let deletes = |(_, &later): (_, &Message)| {
                self.history.keyed(later) == Some(Keyed::Tombstone(key))
            };
            if keyed == Keyed::Value(key) && self.placed.range(offset..).any(deletes) {
                self.found.push(Violation::Revived { message, offset, by: pass.by.clone() });
            }
        }
    }
}
