//! `unclean.leader.election.enable`, when the only replica with every message is down.

use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use millrace_harness::requests::creatable;
use millrace_harness::{Cluster, PATIENT, now, wait_for};
use millrace_wire::{BatchBuilder, Codec};

#[test]
fn a_stale_replica_leads_only_where_that_is_allowed_and_warns_of_it() {
    // Five, so that the quorum outlasts both replicas.
    let mut cluster = Cluster::start(env!("CARGO_BIN_EXE_millrace"), 5, PATIENT);
    let unclean = ("unclean.leader.election.enable", "true");
    let [risky, safe] = [("risky", &[unclean][..]), ("safe", &[])].map(|(name, configs)| {
        let topic = cluster.client().create(on_nodes(creatable(name, -1, configs), [1, 2]));
        cluster.wait_until_in_sync(name);
        topic
    });
    let write = |cluster: &Cluster| {
        for topic in [&risky, &safe] {
            let mut batch = BatchBuilder::new(Codec::None);
            batch.push(now(), None, Some(&b"message"[..]), &[]);
            assert_eq!(cluster[1].client().offer(topic, 0, batch.finish()).error_code, 0);
        }
    };
    write(&cluster);
    assert!(cluster[2].stop().success());
    wait_for(|| cluster[1].client().partitions("safe")[0].isr_nodes.len() == 1);
    write(&cluster);
    assert!(cluster[1].stop().success());

    cluster[2].restart();
    let mut client = cluster[2].client();
    wait_for(|| client.partitions("risky")[0].leader_id.0 == 2);
    assert_eq!(client.fetch_all(&risky, 0).len(), 1);
    assert_eq!(client.partitions("safe")[0].leader_id.0, -1);
    let log = cluster[2].log();
    assert!(log.contains("topic risky, though") && !log.contains("topic safe, though"), "{log}");
}

fn on_nodes(topic: CreatableTopic, nodes: [i32; 2]) -> CreatableTopic {
    let assignment =
        CreatableReplicaAssignment::default().with_broker_ids(nodes.map(BrokerId).into());
    topic.with_replication_factor(-1).with_assignments(vec![assignment])
}
