//! Who gets into a cluster, and what it becomes with them.

use kafka_protocol::messages::MetadataRequest;
use millrace_harness::{BRISK, Cluster, Node, PATIENT, wait_for};

use super::{BINARY, assert_replicated, coordinator, write};
use crate::groups::requests::TOPIC;
use crate::http_client::Http;

/// Waits until the node's present directory has a vote in the quorum.
#[track_caller]
pub fn wait_until_voting(cluster: &Cluster, id: i32) {
    let http = Http::of(&cluster[id]);
    wait_for(|| {
        http.get("/cluster").expect(200)["voters"].as_array().unwrap().contains(&id.into())
    });
}

#[test]
fn a_single_node_grows_into_three_with_its_data() {
    let mut cluster = Cluster::of(Node::start(BINARY, BRISK));
    let old = cluster.create_topic(TOPIC, 1, &[]);
    let offset = write(&cluster, &old, 0, "from the single node");
    let mut member = coordinator::join(&cluster);
    coordinator::commit(&cluster, &mut member, 7);

    cluster.join(BINARY, BRISK);
    cluster.join(BINARY, BRISK);
    cluster.ids().for_each(|id| wait_until_voting(&cluster, id));
    wait_for(|| {
        let partitions = cluster.wait_until_in_sync("__consumer_offsets");
        partitions.iter().all(|partition| partition.isr_nodes.len() == 3)
    });
    let new = cluster.create_topic("new", 1, &[]);

    // The quorum, the group and the new topic now outlive the first node.
    cluster[1].kill();
    let written = [(write(&cluster, &new, 0, "without it"), "without it".to_owned())];
    assert_eq!(coordinator::committed(&cluster), 7);
    coordinator::commit(&cluster, &mut member, 8);

    cluster[1].restart();
    assert_replicated(&cluster, &new, 0, &written);
    let kept = cluster.replica(1, &old, 0, offset + 1).remove(offset as usize);
    assert_eq!(kept.value.unwrap(), b"from the single node");
}

#[test]
fn a_node_without_the_secret_is_refused_and_says_why() {
    let with = |secret| [PATIENT, &[("cluster.secret", secret)]].concat();
    let first = Node::start(BINARY, &with("the secret of this cluster"));
    let brokers = || first.client().call(1, &MetadataRequest::default()).brokers.len();
    for settings in [with("the secret of another one"), PATIENT.to_vec()] {
        let mut stranger = Node::joiner(BINARY, 2, &first.peer_address(), &settings);
        stranger.launch();
        wait_for(|| stranger.log().contains("shares no cluster.secret"));
        assert!(!stranger.log().contains("Millrace is ready"));
        assert_eq!(brokers(), 1);
        assert!(!(stranger.log() + &first.log()).contains("the secret of"));
    }

    let rotating = with("the next secret of this cluster,the secret of this cluster");
    let mut friend = Node::joiner(BINARY, 2, &first.peer_address(), &rotating);
    friend.restart();
    wait_for(|| brokers() == 2);
}
