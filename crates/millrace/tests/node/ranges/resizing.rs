//! Automatic resizing. The limits are so low that any writer exceeds them, however slow the machine.

use millrace_harness::{Node, wait_for, wait_for_some};
use serde_json::{Value, json};

use super::{BINARY, Orders};

fn resizing(node: &Node) -> Orders {
    let config = json!({
        "range.split.bytes.per.second": 10, "range.max.partitions": 3, "range.cooldown.ms": 1000
    });
    Orders::create(node, 1, config)
}

fn open_count(orders: &Orders) -> usize {
    orders.each("state").as_array().unwrap().iter().filter(|state| *state == "open").count()
}

fn overload(orders: &Orders) -> Option<Value> {
    orders.describe()["routing"]["overloads"].get(0).cloned()
}

#[test]
fn a_busy_topic_grows_to_its_cap_and_shrinks_when_it_is_quiet() {
    let node = Node::start(BINARY, &[]);
    let (orders, mut count) = (resizing(&node), 0);
    let overload = wait_for_some(|| {
        orders.write(count..count + 20);
        count += 20;
        overload(&orders).filter(|_| open_count(&orders) == 3)
    });
    assert_eq!(overload["hot_key"], Value::Null);

    let config = json!({"range.merge.bytes.per.second": 5, "range.cooldown.ms": 100});
    orders.0.send("PATCH", "/topics/orders", json!({"config": config})).expect(200);
    wait_for(|| open_count(&orders) == 1);
    orders.assert_holds(count);
}

#[test]
fn one_hot_key_is_reported_instead_of_split() {
    let node = Node::start(BINARY, &[]);
    let orders = resizing(&node);
    let overload = wait_for_some(|| {
        orders.write(7..8);
        overload(&orders)
    });
    assert_eq!(
        [&overload["hot_key"]["key"], &overload["hot_key"]["percent"]],
        [&json!("key-7"), &json!(100)]
    );
    assert_eq!(orders.each("state"), json!(["open"]));
}
