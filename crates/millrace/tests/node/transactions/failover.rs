//! Transactions while coordinators and leaders are lost.

use millrace_harness::requests::creatable;
use millrace_harness::{BRISK, Cluster, Topic, wait_for};

use super::producer::*;
use super::{BINARY, everywhere};
use crate::groups::requests::TOPIC;

fn start() -> (Cluster, Topic) {
    let settings = [BRISK, &[("transaction.state.log.num.partitions", "3")]].concat();
    let cluster = Cluster::start(BINARY, 3, &settings);
    let topic = cluster.create_topic(TOPIC, 3, &[]);
    (cluster, topic)
}

#[test]
fn open_transactions_of_both_protocols_end_after_the_loss_of_each_node() {
    let (mut cluster, topic) = start();
    let mut producers = PROTOCOLS.map(|it| Producer::start(&cluster, &format!("{it:?}"), it));
    for (id, value) in cluster.ids().zip(["a", "b", "c"]) {
        let [kept, dropped] = &mut producers;
        dropped.fill(&cluster, &topic, 3, "-", 0);
        kept.fill(&cluster, &topic, 3, value, id.into());
        if id == 2 {
            cluster[id].freeze()
        } else {
            cluster[id].kill()
        }
        assert_eq!((kept.end(&cluster, true), dropped.end(&cluster, false)), (Ok(()), Ok(())));
        assert_eq!(settled(&cluster, &topic, 3).1, i64::from(id));
        if id == 2 {
            cluster[id].thaw()
        } else {
            cluster[id].restart()
        }
        for name in [TOPIC, "__transaction_state", "__consumer_offsets"] {
            cluster.wait_until_in_sync(name);
        }
        producers.reverse();
    }
    assert_eq!(settled(&cluster, &topic, 3), everywhere("a b c", 3, 3));
}

#[test]
fn a_new_coordinator_finishes_a_commit_when_its_last_partition_returns() {
    let (mut cluster, topic) = start();
    let lone = cluster.client().create(creatable("lone", 1, &[]));
    let holder = cluster.leader(&lone, 0);
    let mut candidates = (0..).map(|n| Producer::start(&cluster, &n.to_string(), Protocol::Second));
    let mut producer = candidates.find(|it| it.coordinator(&cluster) != holder).unwrap();
    producer.fill(&cluster, &topic, 3, "a", 1);
    assert_eq!(producer.write(&cluster, &lone, 0, "a"), Ok(()));

    cluster[holder].kill();
    assert_eq!(producer.end(&cluster, true), Ok(()));
    assert_eq!(settled(&cluster, &topic, 3), everywhere("a", 3, 1));
    assert_eq!(producer.state(&cluster), "PrepareCommit");

    let coordinator = producer.coordinator(&cluster);
    cluster[coordinator].kill();
    cluster[coordinator].launch();
    cluster[holder].restart();
    cluster[coordinator].wait_until_ready();
    wait_for(|| producer.state(&cluster) == "CompleteCommit");
    assert_eq!(settled(&cluster, &lone, 1), everywhere("a", 1, 1));
}
