//! A lane keeps its messages until they are routed, and no longer.

use millrace_harness::{Cluster, Node, PATIENT, batch_of, requests, wait_for};
use millrace_wire::{BatchBuilder, Codec};
use serde_json::json;

use super::{BINARY, Orders, RETENTION_CHECK};
use crate::http_client::Http;

#[test]
fn lanes_are_emptied_and_batches_keep_their_codec_and_their_limit() {
    let node = Node::start(BINARY, &[]);
    let orders = Orders::create(&node, 1, json!({"range.lanes": 1, "max.message.bytes": 1000}));
    let mut client = node.client();
    let inlet = client.find_topic("inlet.orders").unwrap();
    assert_ne!(client.offer(&inlet, 0, batch_of(&[[0; 1000]])).error_code, 0);
    let mut batch = BatchBuilder::new(Codec::Zstd);
    batch.push(millrace_harness::now(), None, Some(&[7; 100_000]), &[]);
    assert_eq!(client.offer(&inlet, 0, batch.finish()).error_code, 0);

    wait_for(|| {
        Http::of(&node).get("/topics/inlet.orders").expect(200)["partitions"][0]["bytes"] == 0
    });
    assert!(orders.each("bytes")[0].as_u64() < Some(1000));
    let topic = client.find_topic("orders").unwrap();
    assert_eq!(client.fetch_all(&topic, 0)[0].value, Some(vec![7; 100_000]));
}

#[test]
fn what_cannot_be_routed_shows_as_lag_and_outlasts_retention_and_a_full_disk() {
    let policy = [
        ("disk.capacity.bytes", "33554432"),
        ("disk.full.policy", "delete-oldest"),
        RETENTION_CHECK,
    ];
    let mut cluster = Cluster::start(BINARY, 3, &[PATIENT, &policy].concat());
    let config = [("partitioning", "range"), ("range.lanes", "1"), ("retention.ms", "1")];
    cluster[1].client().create(requests::creatable("orders", 1, &config));
    let leader = |name| cluster[1].client().partitions(name)[0].leader_id.0;
    let (home, entrance) = (leader("orders"), leader("inlet.orders"));
    assert_ne!(home, entrance);
    assert!(cluster[home].stop().success());

    let (orders, mut client) = (Orders(Http::of(&cluster[entrance])), cluster[entrance].client());
    let inlet = client.find_topic("inlet.orders").unwrap();
    client.produce(&inlet, 0, &["one", "two", "three"]);
    wait_for(|| {
        orders.describe()["routing"]["error"].as_str().is_some_and(|it| it.contains("no leader"))
    });
    assert_eq!(orders.describe()["routing"]["lag"], 3);
    let filler = client.create(requests::creatable("filler", 2, &[]));
    let own = client.partitions("filler").iter().position(|it| it.leader_id.0 == entrance).unwrap();
    wait_for(|| {
        client.offer(&filler, own as i32, batch_of(&[vec![0; 512 << 10]]));
        client.start_offset(&filler, own as i32) > 0
    });

    cluster[home].restart();
    wait_for(|| orders.each("latest_offset") == json!([3]));
    orders.await_routing();
}

#[test]
fn what_the_inlet_took_before_the_disk_filled_is_still_routed() {
    let node = Node::start(BINARY, &[("disk.capacity.bytes", "33554432")]);
    let (orders, mut client) = (Orders::create(&node, 1, json!({})), node.client());
    let (inlet, filler) =
        (client.find_topic("inlet.orders").unwrap(), client.create_topic("filler", 1, &[]));
    let mut offer =
        |topic, bytes| client.offer(topic, 0, batch_of(&[vec![0; bytes]])).error_code == 0;
    while offer(&filler, 512 << 10) {}
    // The first size that fits leaves less than itself.
    let taken = (0..20).rev().any(|power| offer(&inlet, 1 << power));
    wait_for(|| orders.each("latest_offset") == json!([i32::from(taken)]));
}
