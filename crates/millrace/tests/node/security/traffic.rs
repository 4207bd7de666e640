//! What a user's traffic is charged to, and who may learn of it.

use millrace_harness::{batch_of, requests, wait_for};
use serde_json::json;

use super::{each, start};

const NO_READING: &str =
    r#"forbid (principal == User::"eve", action == Action::"Read", resource);"#;
const NO_TOPIC: &str = r#"forbid (principal == User::"eve", action, resource == Topic::"t");"#;

#[test]
fn keys_need_the_grant_to_read_and_a_hidden_topic_has_no_traffic() {
    let (_node, admin) = start(&[]);
    let eve = admin.create_user("eve", &["admin"]);
    admin.send("POST /topics", json!({"name": "t"})).expect(201);
    wait_for(|| {
        let messages = json!({"messages": [{"key": "card", "value": "v"}]});
        eve.send("POST /topics/t/messages", messages).expect(200);
        eve.get("/topics/t/traffic")["keys"][0]["key"] == "card"
    });
    admin.put_policy("eve", NO_READING);
    let traffic = eve.get("/topics/t/traffic");
    assert_eq!(
        (&traffic["keys"], each(&traffic["clients"], "user")),
        (&json!(null), json!(["eve"]))
    );

    admin.put_policy("eve", NO_TOPIC);
    assert_eq!(eve.get("/traffic")["topics"], json!([]));
    eve.ask("GET /history?topic=t").expect(403);
}

#[test]
fn a_users_kafka_writes_use_up_the_quota_of_its_http_writes_and_no_other_users() {
    let (node, admin) = start(&[]);
    let [same, other] = ["ANONYMOUS", "bob"].map(|name| admin.create_user(name, &["operator"]));
    let topic = node.client().create_topic("t", 1, &[]);
    admin.send("PUT /quotas", json!({"user": "<default>", "producer_byte_rate": 1000})).expect(200);
    node.client().call(9, &requests::produce(&topic, 0, batch_of(&[[0; 250_000]])));
    let messages = json!({"messages": [{"value": "v"}]});
    same.send("POST /topics/t/messages", messages.clone()).expect_problem(429, "quota");
    other.send("POST /topics/t/messages", messages).expect(200);
}
