//! Getting a chunk past its bad messages. It decides what to write next, and does no I/O.

use std::collections::BTreeMap;

use millrace_wire::Offset;

use crate::Message;

pub(super) type Letters = Vec<(Message, String)>;

pub(super) struct Delivery {
    /// Runs of messages, each with the offset at which it ends. The last is the next to be written.
    runs: Vec<(Vec<Message>, Offset)>,
    /// Without dead letters, nothing from the first bad message on is delivered.
    has_dead_letters: bool,
    /// That message.
    pub obstacle: Letters,
}

impl Delivery {
    pub fn new(messages: Vec<Message>, end: Offset, has_dead_letters: bool) -> Self {
        Self { runs: vec![(messages, end)], has_dead_letters, obstacle: Vec::new() }
    }

    pub fn next(&self) -> Option<(&[Message], Offset)> {
        self.runs.last().map(|(messages, end)| (&messages[..], *end))
    }

    pub fn written(&mut self) {
        self.runs.pop();
    }

    /// Halves the next run, and says whether it was long enough for that.
    pub fn halve(&mut self) -> bool {
        let Some((mut first, end)) = self.runs.pop_if(|(messages, _)| messages.len() > 1) else {
            return false;
        };
        let second = first.split_off(first.len() / 2);
        let middle = second[0].offset;
        self.runs.extend([(second, end), (first, middle)]);
        true
    }

    /// Takes bad messages out of the next run, and gives the dead letters that must be stored before
    /// anything else is written. `None` if the run has none of them.
    pub fn set_aside(&mut self, bad: Vec<(Offset, String)>) -> Option<Letters> {
        let (mut reasons, (messages, _)) = (BTreeMap::from_iter(bad), self.runs.last_mut()?);
        let taken = Vec::from_iter(messages.extract_if(.., |it| reasons.contains_key(&it.offset)));
        let first = taken.first()?.offset;
        let letters =
            taken.into_iter().filter_map(|it| reasons.remove(&it.offset).map(|why| (it, why)));
        if self.has_dead_letters {
            return Some(letters.collect());
        }
        self.obstacle = letters.take(1).collect();
        messages.retain(|it| it.offset < first);
        self.runs = vec![(std::mem::take(messages), first)];
        Some(Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a target that refuses `bad` without naming them gets of offsets 0 to 9, the dead letters,
    /// and the last position.
    fn deliver(bad: &[i64], has_dead_letters: bool) -> (Vec<i64>, Vec<i64>, i64) {
        let messages = (0..10).map(|n| Message { offset: Offset(n), ..Message::default() });
        let mut delivery = Delivery::new(messages.collect(), Offset(12), has_dead_letters);
        let (mut taken, mut letters, mut position) = (Vec::new(), Vec::new(), 0);
        while let Some((run, end)) = delivery.next() {
            let offsets = Vec::from_iter(run.iter().map(|it| it.offset.0));
            if !offsets.iter().any(|it| bad.contains(it)) {
                taken.extend(offsets);
                position = end.0;
                delivery.written();
            } else if !delivery.halve() {
                let aside = delivery.set_aside(vec![(Offset(offsets[0]), "no".into())]).unwrap();
                letters.extend(aside.iter().map(|(message, _)| message.offset.0));
            }
        }
        (taken, letters, position)
    }

    #[test]
    fn halving_finds_each_bad_message_and_keeps_the_others_in_order() {
        assert_eq!(deliver(&[0, 4, 9], true), (vec![1, 2, 3, 5, 6, 7, 8], vec![0, 4, 9], 12));
    }

    #[test]
    fn without_dead_letters_the_position_stops_at_the_first_bad_message() {
        assert_eq!(deliver(&[3, 7], false), (vec![0, 1, 2], vec![], 3));
    }
}
