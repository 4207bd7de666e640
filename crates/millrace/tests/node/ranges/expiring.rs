//! What readers meet when a range topic's messages are deleted, and what is left of its partitions.

use kafka_protocol::ResponseError;
use millrace_harness::requests::{self, EARLIEST};
use millrace_harness::{Cluster, Node, PATIENT, batch_of, wait_for};
use serde_json::{Value, json};

use super::{BINARY, Orders, delete_below};
use crate::groups::http::{Consumer, put_group};
use crate::http_client::Http;

const ONE_SHARD: (&str, &str) = ("offsets.topic.num.partitions", "1");

#[test]
fn a_running_consumer_that_retention_overtakes_is_not_left_to_its_reset_policy() {
    let node = Node::start(BINARY, &[]);
    let (orders, mut client) = (Orders::create(&node, 1, json!({})), node.client());
    let topic = client.find_topic("orders").unwrap();
    // The new start lies inside a batch.
    for _ in 0..3 {
        let same_lane = json!({"key": "key", "value": "value"});
        orders
            .0
            .post("/topics/orders/messages", json!({"messages": [same_lane, same_lane]}))
            .expect(200);
        orders.await_routing();
    }
    assert_eq!(delete_below(&mut client, 3), 3);
    let mut expect_the_rest = || {
        let mut messages = Vec::new();
        assert_eq!(client.fetch_into(&mut messages, &topic, 0, 1), Some(6));
        assert_eq!(Vec::from_iter(messages.iter().map(|it| it.offset)), [3, 4, 5]);
    };
    expect_the_rest();
    orders.split(0, Value::Null).expect(200);
    expect_the_rest();
}

#[test]
fn an_expired_partition_has_no_replica_and_every_node_shows_it_as_empty() {
    let cluster = Cluster::start(BINARY, 3, &[PATIENT, &[ONE_SHARD]].concat());
    let orders = Orders::create(&cluster[1], 1, json!({}));
    orders.write(0..6);
    orders.await_routing();
    orders.split(0, Value::Null).expect(200);
    let topic = cluster[1].client().find_topic("orders").unwrap();
    assert_eq!(delete_below(&mut cluster[cluster.leader(&topic, 0)].client(), 6), 6);

    for id in cluster.ids() {
        let (orders, mut client) = (Orders(Http::of(&cluster[id])), cluster[id].client());
        wait_for(|| orders.each("replicas")[0] == json!([]));
        let fields = ["earliest_offset", "latest_offset", "bytes", "error"];
        assert_eq!(json!(fields.map(|field| orders.each(field)[0].take())), json!([6, 6, 0, null]));
        assert_eq!(orders.describe()["partition_replicas"], 6);
        let shown = client.partitions("orders").remove(0);
        assert_eq!((shown.error_code, shown.leader_id.0), (0, 1));

        let listed = client.call(7, &requests::list_offsets(&topic, 0, EARLIEST));
        assert_eq!((listed.topics[0].partitions[0].offset, client.end_offset(&topic, 0)), (6, 6));
        let [behind, at_the_end] = [5, 6].map(|from| {
            let fetch = requests::fetch(&topic, 0, from).with_max_wait_ms(0);
            client.call(12, &fetch).responses.remove(0).partitions.remove(0)
        });
        assert_eq!(behind.error_code, ResponseError::OffsetOutOfRange.code());
        assert_eq!((at_the_end.error_code, at_the_end.high_watermark), (0, 6));
        let refused = client.offer(&topic, 0, batch_of(&["past the inlet"]));
        assert_eq!(refused.error_code, ResponseError::InvalidTopicException.code());
        assert_eq!(delete_below(&mut client, 6), 6);
        let page = orders.0.get("/topics/orders/messages?partition=0").expect(200);
        assert_eq!([&page["messages"], &page["next_offset"]], [&json!([]), &json!(6)]);
    }
    assert_eq!(orders.split(1, Value::Null).expect(200)["partition_ids"], json!([3, 4]));
    assert_eq!(orders.each("replicas")[4].as_array().unwrap().len(), 3);
}

#[test]
fn a_new_group_passes_every_empty_generation_in_its_first_heartbeat() {
    let mut node = Node::start(BINARY, &[ONE_SHARD]);
    let orders = Orders::create(&node, 1, json!({}));
    for whole in (0..15).step_by(3) {
        orders.split(whole, Value::Null).expect(200);
        orders.merge(whole + 1, whole + 2).expect(200);
    }
    node.kill();
    node.restart();
    orders.write(0..40);
    put_group(&orders.0, json!({"timeout_seconds": 3600}));
    assert_eq!(Consumer::join(&orders.0, "billing").beat(&orders.0, &[]), [(15, 0)]);
    assert_eq!(orders.describe()["partition_replicas"], 1);
    let group = orders.0.get("/groups/g").expect(200);
    assert_eq!(group["partitions"].as_array().unwrap().len(), 1);
    orders.assert_holds(40);
}
