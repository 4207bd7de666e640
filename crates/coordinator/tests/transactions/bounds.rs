use millrace_coordinator::transactions::Init;
use millrace_coordinator::transactions::TransactionError::*;
use millrace_wire::Outcome::Commit;

use crate::scenario::*;

fn init(id: &str, timeout_ms: i32) -> Init<'_> {
    Init { id, timeout_ms, current: None }
}

#[test]
fn bad_ids_and_timeouts_are_refused_and_leave_nothing() {
    let mut it = Scenario::new();
    for id in [String::new(), "x".repeat(32_768)] {
        assert_eq!(it.init_as(init(&id, 1)), Err(InvalidId));
    }
    for timeout_ms in [-1, 0, 900_001] {
        assert_eq!(it.init_as(init(ID, timeout_ms)), Err(InvalidTimeout));
    }
    assert!(it.log.is_empty());
}

#[test]
fn a_flood_of_ids_is_refused_while_established_ones_work() {
    let mut it = Scenario::with_memory(100_000);
    let own = it.start();
    let refusal = (0..1000).find_map(|n| it.init_as(init(&n.to_string(), 1)).err());
    assert_eq!(refusal, Some(Full));
    assert_eq!((it.add(own, &[0, 1, 2]), it.end(own, Commit)), (Ok(()), Ok(own)));
    assert!(it.allowance.used_bytes() <= 100_000);
}

#[test]
fn a_transaction_at_its_limit_refuses_partitions_and_still_ends() {
    let (mut it, own) = Scenario::ongoing();
    let most: Vec<_> = (0..MAX_PARTITIONS as i32).collect();
    assert_eq!((it.add(own, &most), it.add(own, &[1000])), (Ok(()), Err(Full)));
    assert_eq!(it.end(own, Commit), Ok(own));
}
