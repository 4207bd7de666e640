//! The checker of transactions finds each kind of violation, and passes what is allowed.

use millrace_history::{History, Message, Transactions, Violation};

const MESSAGE: Message = Message { producer: 1, number: 0 };

const ABORTED: fn(&mut Transactions) = |_| {};
const IN_DOUBT: fn(&mut Transactions) = |it| it.committing(0);
const COMMITTED: fn(&mut Transactions) = |it| it.committed(0);

/// Transaction 0 writes to two partitions, commits an offset and ends. Then all three are read.
fn verdict(end: fn(&mut Transactions), shown: [bool; 3]) -> Vec<Violation> {
    let (mut transactions, mut partitions) = (Transactions::default(), vec![History::default(); 2]);
    let id = transactions.begin(7);
    for (partition, history) in partitions.iter_mut().enumerate() {
        history.sent(MESSAGE, None);
        transactions.wrote(id, partition, MESSAGE, Some(5));
        history.remains("end", shown[partition].then_some((5, MESSAGE)));
    }
    transactions.committed_offset(id);
    end(&mut transactions);
    transactions.fetched_offset(7, shown[2].then_some(id));
    transactions.check(&partitions).err().map_or_else(Vec::new, |violations| violations.0)
}

#[test]
fn all_or_nothing_passes_as_the_outcome_allows() {
    for (end, shown) in [(ABORTED, false), (IN_DOUBT, false), (IN_DOUBT, true), (COMMITTED, true)] {
        assert_eq!(verdict(end, [shown; 3]), []);
    }
}

#[test]
fn nothing_of_an_aborted_transaction_may_be_seen() {
    let read = Violation::AbortedRead { transaction: 0, offset: 5 };
    assert_eq!(verdict(ABORTED, [false, true, false]), [read]);
    let fetched = Violation::AbortedOffset { transaction: 0 };
    assert_eq!(verdict(ABORTED, [false, false, true]), [fetched]);
}

#[test]
fn a_transaction_in_doubt_must_not_be_seen_in_part() {
    let partial = Violation::PartialRead { transaction: 0, offset: 5, by: "end".into() };
    assert_eq!(verdict(IN_DOUBT, [false, false, true]), [partial.clone(), partial.clone()]);
    let offset = Violation::LostOffset { transaction: 0, found: None };
    assert_eq!(verdict(IN_DOUBT, [true, false, false]), [partial, offset]);
}

#[test]
fn a_committed_transaction_must_be_seen() {
    let lost = Violation::LostCommit { transaction: 0, offset: 5, by: "end".into() };
    let offset = Violation::LostOffset { transaction: 0, found: None };
    assert_eq!(verdict(COMMITTED, [false; 3]), [lost.clone(), lost, offset]);
}
