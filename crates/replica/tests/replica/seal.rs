//! When a partition that takes no more writes may say where it ends.

use millrace_wire::Offset;

use crate::scenario::{A, B, C, Scenario};

#[test]
fn an_end_is_final_only_once_it_is_committed() {
    let mut cluster = Scenario::new();
    cluster[B].is_frozen = true;
    cluster.write(2);
    assert_eq!(cluster.leader().final_end(), None);
    cluster.thaw(B);
    assert_eq!(cluster.leader().final_end(), Some(Offset(2)));
}

#[test]
fn an_end_is_not_final_while_an_electable_replica_may_have_more() {
    let mut cluster = Scenario::new();
    cluster[B].is_frozen = true;
    cluster.write(3);
    (cluster[A].is_frozen, cluster[C].is_frozen) = (true, true);
    cluster.elect(B, &[B, C]);
    cluster.restart(B, 0);
    assert_eq!((cluster.watermark(), cluster.leader().final_end()), (0, None));
    cluster.set_isr(&[B]);
    assert_eq!(cluster.leader().final_end(), None, "below the minimum, C stays electable");
    cluster.thaw(C);
    assert_eq!((cluster[C].log.epochs.len(), cluster.leader().final_end()), (0, Some(Offset(0))));
}
