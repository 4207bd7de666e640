//! Work is spread over the nodes, and moves when one dies.

use millrace_harness::{BRISK, Cluster};
use serde_json::json;

use super::{Api, BINARY, Receiver, SMALL, to};

#[test]
fn every_message_arrives_in_order_although_the_node_that_sends_it_dies() {
    let mut cluster = Cluster::start(BINARY, 3, &[BRISK, SMALL].concat());
    let (api, receiver) = (Api::of(&cluster[1]), Receiver::start(None));
    api.create_topics(6);
    Api::of(&cluster[2]).create("http-sink", to(&receiver));
    api.wait_for_nodes(&[1, 2, 3]);
    let mut requests = 0;
    receiver.answer(move |_| {
        requests += 1;
        if requests % 3 == 0 { "500 Oops" } else { "200 OK" }.into()
    });
    for round in 0..20 {
        if round == 10 {
            cluster[3].kill();
        }
        api.write((0..60).map(|n| json!({"partition": n % 6, "value": "v"})));
    }
    assert_eq!(api.drain()["nodes"], json!([1, 2]));

    let mut next = vec![0; 6];
    for message in receiver.messages() {
        let next = &mut next[message["partition"].as_u64().unwrap() as usize];
        let offset = message["offset"].as_i64().unwrap();
        assert!(offset <= *next, "{message} came before offset {next}");
        *next = (*next).max(offset + 1);
    }
    assert_eq!(next, api.ends());
}
