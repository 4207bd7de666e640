//! Elections, and requests that cross them.

use futures_util::future::join_all;
use millrace_disk::Op;
use millrace_metadata::{Request, Response};
use millrace_quorum::ProposeError;
use millrace_sim::{Fault, Random, seeds};
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};

use crate::nodes::{SECOND, VOTERS, simulate, until};
use crate::{create, names};

#[test]
fn any_node_reads_its_own_write_and_the_refusal_that_another_nodes_caused() {
    simulate(0, async |nodes| {
        nodes.start(&[1, 2, 3], VOTERS).await;
        for (writer, other) in [(1, 2), (2, 3), (3, 1)] {
            let name = format!("from-{writer}");
            for host in [writer, other] {
                let answer = create(&nodes[host], &name, 1).await;
                assert!(
                    matches!(answer, Ok(Response::Topics(it)) if it[0].is_ok() == (host == writer))
                );
                assert!(names(&nodes[host]).contains(&name));
            }
        }
    });
}

/// The clock is simulated, so these times do not depend on the machine.
#[test]
fn a_dead_leader_is_replaced_within_a_second_and_a_stopping_one_at_once() {
    for seed in seeds(4) {
        simulate(seed, async |nodes| {
            nodes.start(&[1, 2, 3], VOTERS).await;
            let ((leader, others), began) = (nodes.leader().await, Instant::now());
            nodes.cut_power(&[leader]).await;
            create(&nodes[others[0]], "after-a-crash", 1).await.unwrap();
            assert!(began.elapsed() < SECOND, "{:?}", began.elapsed());
            let successor = nodes[others[0]].leader().borrow().clone().unwrap();
            assert_eq!(successor.predecessor.unwrap().0.0, i32::from(leader));

            nodes.start(&[leader], VOTERS).await;
            let ((leader, others), began) = (nodes.leader().await, Instant::now());
            nodes.running.remove(&leader).unwrap().stop().await;
            create(&nodes[others[0]], "after-a-stop", 1).await.unwrap();
            assert!(began.elapsed() < SECOND / 4, "{:?}", began.elapsed());
        });
    }
}

#[test]
fn a_follower_that_was_cut_off_deposes_nobody_and_catches_up_from_a_snapshot() {
    simulate(0, async |nodes| {
        nodes.start(&[1, 2, 3], VOTERS).await;
        let (leader, others) = nodes.leader().await;
        let term = || nodes[leader].leader().borrow().as_ref().map(|leader| leader.term);
        let before = term();
        nodes.isolate(others[0], true);
        for number in 0..100 {
            create(&nodes[leader], &format!("topic-{number}"), 1).await.unwrap();
            sleep(SECOND / 10).await;
        }
        assert_eq!(nodes.leader_seen_by(others[0]), None);
        nodes.isolate(others[0], false);
        until(|| nodes[others[0]].image() == nodes[leader].image()).await;
        assert_eq!(term(), before);
    });
}

#[test]
fn a_leader_that_is_heard_but_hears_nobody_is_replaced_and_decides_nothing() {
    simulate(0, async |nodes| {
        nodes.start(&[1, 2, 3], VOTERS).await;
        let (leader, others) = nodes.leader().await;
        let term = nodes[leader].leader().borrow().as_ref().unwrap().term;
        others.iter().for_each(|other| nodes.network.cut(*other, leader));
        let barrier = nodes[leader].propose_as_leader(term, Request::Fence(Vec::new())).await;
        assert!(matches!(barrier, Err(ProposeError::NotLeader)));
        create(&nodes[others[0]], "orders", 1).await.unwrap();
        assert!(matches!(create(&nodes[leader], "late", 1).await, Err(ProposeError::TimedOut)));
        assert_eq!(nodes.leader_seen_by(leader), None);
    });
}

#[test]
fn a_leader_whose_disk_fails_or_stalls_is_replaced_and_returns() {
    for fault in [Fault::Fail, Fault::Stall(20 * SECOND)] {
        simulate(0, async |nodes| {
            nodes.start(&[1, 2, 3], VOTERS).await;
            let (leader, others) = nodes.leader().await;
            nodes.disks[&leader].inject(move |op| matches!(op, Op::Sync(_)).then_some(fault));
            let created = create(&nodes[others[0]], "orders", 1).await;
            assert!(matches!(created, Ok(Response::Topics(it)) if it[0].is_ok()));
            assert_ne!(nodes.leader_seen_by(others[0]), Some(leader));
            nodes.disks[&leader].inject(|_| None);
            until(|| names(&nodes[leader]) == ["orders"]).await;
        });
    }
}

#[test]
fn disks_that_sync_slower_than_the_election_timeout_still_elect() {
    simulate(0, async |nodes| {
        nodes.start(&[1, 2, 3], VOTERS).await;
        let (leader, others) = nodes.leader().await;
        for disk in nodes.disks.values() {
            disk.inject(|op| matches!(op, Op::Sync(_)).then_some(Fault::Stall(SECOND * 6 / 10)));
        }
        nodes.cut_power(&[leader]).await;
        create(&nodes[others[0]], "orders", 1).await.unwrap();
    });
}

/// A request that was decided twice would leave a block of producer ids that nobody was given.
#[test]
fn no_request_is_decided_twice_whatever_happens_to_its_answer() {
    for seed in seeds(4) {
        simulate(seed, async |nodes| {
            nodes.start(&[1, 2, 3], VOTERS).await;
            let (nodes, end) = (&*nodes, Instant::now() + 15 * SECOND);
            let allocate = async |host| {
                let (mut starts, mut unknown) = (Vec::new(), 0);
                while Instant::now() < end {
                    match nodes[host].propose(Request::AllocateProducerIds).await {
                        Ok(Response::ProducerIds(ids)) => starts.push(ids.start.0),
                        _ => unknown += 1,
                    }
                    sleep(SECOND / 50).await;
                }
                (starts, unknown)
            };
            let disturb = async {
                let mut random = Random::seed_from_u64(seed);
                while Instant::now() < end {
                    let host = random.random_range(1..=3);
                    for _ in 0..5 {
                        sleep(SECOND / 1000 * random.random_range(0..50)).await;
                        nodes.network.reset(host);
                    }
                    let leader = nodes.leader().await.0;
                    sleep(SECOND / 1000 * random.random_range(0..50)).await;
                    nodes.isolate(leader, true);
                    sleep(SECOND * 3 / 4).await;
                    nodes.isolate(leader, false);
                    sleep(SECOND / 2).await;
                }
            };
            let (outcomes, ()) = tokio::join!(join_all([1, 2, 3].map(allocate)), disturb);

            let unknown: i64 = outcomes.iter().map(|(_, unknown)| unknown).sum();
            let mut starts = Vec::from_iter(outcomes.into_iter().flat_map(|(starts, _)| starts));
            starts.sort_unstable();
            assert!(starts.windows(2).all(|pair| pair[0] < pair[1]), "seed {seed}");
            assert!(starts.len() > 50, "seed {seed}: {}", starts.len());
            let decided = starts[starts.len() - 1] / 1000 + 1;
            assert!(decided <= starts.len() as i64 + unknown, "seed {seed}");
            assert!(unknown < 10, "seed {seed}: {unknown}");
        });
    }
}
