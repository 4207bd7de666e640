//! The ways in which a history can be wrong.

use std::fmt;

use crate::{Message, Offset, Place, TransactionId};

/// How many violations a report spells out.
const SHOWN: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Violation {
    #[error("lost: {by} did not find {message} at offset {offset}")]
    Lost { message: Message, offset: Offset, by: String },
    #[error("repeated: {by} found {message} at offsets {first} and {second}")]
    Repeated { message: Message, first: Offset, second: Offset, by: String },
    #[error("reordered: {later} is at offset {offset}, before {earlier}")]
    Reordered { earlier: Message, later: Message, offset: Offset },
    #[error("moved: {message} was at offset {from}, and at offset {to}")]
    Moved { message: Message, from: Offset, to: Offset },
    #[error("replaced: offset {offset} held {first}, and {second}")]
    Replaced { offset: Offset, first: Message, second: Message },
    #[error("invented: {message} is at offset {offset}, but was not sent to this partition")]
    Invented { message: Message, offset: Offset },
    #[error("{message} is at offset {offset}, but its producer was told that it was not written")]
    WrittenThoughRefused { message: Message, offset: Offset },
    #[error("revived: {by} ends a key with {message} at offset {offset}, which was deleted")]
    Revived { message: Message, offset: Offset, by: String },
    #[error("backwards: {what} went from {from} to {to}")]
    WentBack { what: String, from: Offset, to: Offset },
    #[error("replicas differ: {one} and {other} at offset {offset}")]
    Differ { one: String, other: String, offset: Offset },
    #[error(
        "aborted read: offset {offset} was read, but transaction {transaction} never committed"
    )]
    AbortedRead { transaction: TransactionId, offset: Offset },
    #[error("partial read: transaction {transaction} was seen, but {by} lacks its offset {offset}")]
    PartialRead { transaction: TransactionId, offset: Offset, by: String },
    #[error("lost commit: {by} lacks offset {offset} of transaction {transaction}")]
    LostCommit { transaction: TransactionId, offset: Offset, by: String },
    #[error("aborted offset: a group has that of transaction {transaction}, which never committed")]
    AbortedOffset { transaction: TransactionId },
    #[error("lost offset: transaction {transaction} counts, but its group has {found:?}")]
    LostOffset { transaction: TransactionId, found: Option<TransactionId> },
    #[error("out of turn: {number} of key {key} came at {place:?}, and the newest was {newest:?}")]
    OutOfTurn { key: String, number: u64, place: Place, newest: Option<(u64, Place)> },
    #[error("nothing was read at the end, so losses cannot show")]
    Unread,
}

/// Never empty.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Violations(pub Vec<Violation>);

impl fmt::Display for Violations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} violations", self.0.len())?;
        self.0.iter().take(SHOWN).try_for_each(|violation| write!(f, "\n  {violation}"))
    }
}
