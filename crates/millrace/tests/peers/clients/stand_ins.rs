//! A producer of a `message.order=normal` topic does not notice that a partition has no leader.

use std::collections::BTreeSet;

use millrace_harness::{Cluster, PATIENT, requests, wait_for};
use serde_json::json;

use super::program::Library;
use super::record::{Record, records};
use super::stage::Stage;

pub fn writes_on_while_a_partition_is_down(library: &Library) {
    const EACH: i64 = 20;
    let mut cluster = Cluster::start(env!("CARGO_BIN_EXE_millrace"), 3, PATIENT);
    let mut stage = Stage::new(cluster.any(), library);
    let wanted = requests::creatable(&stage.name, 2, &[("message.order", "normal")]);
    let topic = cluster.client().create(wanted);
    let [home, sibling] = [0, 1].map(|partition| cluster.leader(&topic, partition));
    stage.bootstrap = cluster[sibling].bootstrap();
    let mut client = cluster[sibling].client();
    let stored = |cluster: &Cluster, partition| -> BTreeSet<_> {
        let leader = &cluster[cluster.leader(&topic, partition)];
        leader.client().fetch_all(&topic, partition).into_iter().map(|it| it.value).collect()
    };
    let round = |number: i64| records(Record::plain, [0, 1], number * EACH..(number + 1) * EACH);
    let values = |records: Vec<Record>| -> BTreeSet<_> {
        records.into_iter().map(|record| record.value.map(String::into_bytes)).collect()
    };
    let producer = stage.start("produce", json!({"idempotent": true}));
    producer.send(&round(0));
    wait_for(|| &stored(&cluster, 0) | &stored(&cluster, 1) == values(round(0)));

    assert!(cluster[home].stop().success());
    producer.send(&round(1));
    wait_for(|| stored(&cluster, 1).is_superset(&values(round(1))));

    cluster[home].restart();
    wait_for(|| client.partitions(&topic.name)[0].leader_id.0 == home);
    producer.send(&round(2));
    producer.finish();
    let all = values((0..3).flat_map(round).collect());
    assert_eq!(all.len() as i64, 6 * EACH);
    assert_eq!(&stored(&cluster, 0) | &stored(&cluster, 1), all);
    assert_eq!(stored(&cluster, 0).len() as i64, 2 * EACH);
}
