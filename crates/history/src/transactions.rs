//! Transactions over several partitions, whose readers take only what is committed.
//!
//! A transaction *counts* once its commit was acknowledged or anybody has seen a part of it. Its
//! messages are then held to the same promises as acknowledged ones. No other may be seen at all.

use std::collections::{BTreeMap, BTreeSet};

use crate::{History, Message, Offset, Violation, Violations};

/// Counts the transactions as they begin. It is also the offset that each commits for its writer.
pub type TransactionId = i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    /// It is open or aborted.
    Uncommitted,
    InDoubt,
    Committed,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Transaction {
    writer: u32,
    stage: Stage,
    /// By partition, with their offsets once they are acknowledged.
    messages: BTreeMap<(usize, Message), Option<Offset>>,
    commits_offset: bool,
}

/// What transactional writers did. Their messages are also [sent](History::sent) and
/// [read](History::read) in the partitions' histories, but not acknowledged there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Transactions {
    all: BTreeMap<TransactionId, Transaction>,
    /// A writer, the offset that it was given, and how many transactions had begun by then.
    fetched: Vec<(u32, Option<TransactionId>, TransactionId)>,
}

impl Transactions {
    /// A writer has one transaction at a time.
    pub fn begin(&mut self, writer: u32) -> TransactionId {
        let (id, messages) = (self.all.len() as TransactionId, BTreeMap::new());
        let stage = Stage::Uncommitted;
        self.all.insert(id, Transaction { writer, stage, messages, commits_offset: false });
        id
    }

    /// Call this before the message first leaves, and again with the offset that it is given.
    pub fn wrote(
        &mut self,
        id: TransactionId,
        partition: usize,
        message: Message,
        at: Option<Offset>,
    ) {
        self.all.entry(id).and_modify(|it| _ = it.messages.insert((partition, message), at));
    }

    /// The transaction sets its writer's offset to its own id.
    pub fn committed_offset(&mut self, id: TransactionId) {
        self.all.entry(id).and_modify(|it| it.commits_offset = true);
    }

    /// Call this before the request to commit first leaves.
    pub fn committing(&mut self, id: TransactionId) {
        self.all.entry(id).and_modify(|it| it.stage = Stage::InDoubt);
    }

    pub fn committed(&mut self, id: TransactionId) {
        self.all.entry(id).and_modify(|it| it.stage = Stage::Committed);
    }

    /// Between two of its transactions, the writer has fetched its stable offset.
    pub fn fetched_offset(&mut self, writer: u32, offset: Option<TransactionId>) {
        self.fetched.push((writer, offset, self.all.len() as TransactionId));
    }

    pub fn committed_count(&self) -> usize {
        self.all.values().filter(|it| it.stage == Stage::Committed).count()
    }

    /// Also makes all of [`History::check`] on each partition.
    pub fn check(&self, partitions: &[History]) -> Result<(), Violations> {
        let (seen, mut found) = (self.seen(partitions), Vec::new());
        let (mut partitions, mut owners) = (partitions.to_vec(), BTreeMap::new());
        let counts = |id, it: &Transaction| match it.stage {
            Stage::Uncommitted => false,
            Stage::InDoubt => seen.contains(&id),
            Stage::Committed => true,
        };
        for (&id, transaction) in &self.all {
            for (&(partition, message), &offset) in &transaction.messages {
                owners.insert((partition, message), id);
                if transaction.stage == Stage::Uncommitted {
                    partitions[partition].refused(message);
                } else if let Some(offset) = offset.filter(|_| counts(id, transaction)) {
                    partitions[partition].acknowledged(message, offset);
                }
            }
        }
        for (partition, history) in partitions.iter().enumerate() {
            let owner = |message| owners.get(&(partition, message)).copied();
            let violations = history.check().err().into_iter().flat_map(|it| it.0);
            found.extend(violations.map(|violation| self.explain(violation, owner)));
        }
        for &(writer, offset, begun) in &self.fetched {
            let own = || self.all.range(..begun).filter(|(_, it)| it.writer == writer);
            let mut due = own().filter(|&(&id, it)| it.commits_offset && counts(id, it));
            let may_be = |(&id, it): (_, &Transaction)| Some(id) == offset && counts(id, it);
            if let Some(transaction) = offset.filter(|_| !own().any(may_be)) {
                found.push(Violation::AbortedOffset { transaction });
            } else if let Some((&transaction, _)) =
                due.next_back().filter(|it| Some(*it.0) > offset)
            {
                found.push(Violation::LostOffset { transaction, found: offset });
            }
        }
        if found.is_empty() { Ok(()) } else { Err(Violations(found)) }
    }

    /// The transactions of which a message was read, or the offset fetched.
    fn seen(&self, partitions: &[History]) -> BTreeSet<TransactionId> {
        let mut read = BTreeSet::new();
        for (partition, history) in partitions.iter().enumerate() {
            let found = history.passes.iter().flat_map(|pass| &pass.found);
            read.extend(found.map(|&(_, message, _)| (partition, message)));
        }
        let shown =
            self.all.iter().filter(|(_, it)| it.messages.keys().any(|it| read.contains(it)));
        shown.map(|(&id, _)| id).chain(self.fetched.iter().filter_map(|it| it.1)).collect()
    }

    /// Says what a partition's violation means for the transaction that owns its message.
    fn explain(
        &self,
        violation: Violation,
        owner: impl Fn(Message) -> Option<TransactionId>,
    ) -> Violation {
        let (Violation::Lost { message, offset, .. }
        | Violation::WrittenThoughRefused { message, offset }) = violation
        else {
            return violation;
        };
        let Some(transaction) = owner(message) else { return violation };
        match (self.all[&transaction].stage, violation) {
            (Stage::Committed, Violation::Lost { by, .. }) => {
                Violation::LostCommit { transaction, offset, by }
            }
            (Stage::InDoubt, Violation::Lost { by, .. }) => {
                Violation::PartialRead { transaction, offset, by }
            }
            _ => Violation::AbortedRead { transaction, offset },
        }
    }
}
