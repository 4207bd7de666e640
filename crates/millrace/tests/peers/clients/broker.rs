//! The broker under test: Millrace, or Apache Kafka if `MILLRACE_TEST_BROKER=kafka`.

use std::env;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;

use millrace_harness::{Kafka, Node, Server};

/// A broker that may be shared with other tests, since Kafka is slow to start.
pub fn any_broker() -> Box<dyn Deref<Target = Server>> {
    static KAFKA: LazyLock<Kafka> = LazyLock::new(|| Kafka::start(&[]));
    if testing_kafka() { Box::new(&**KAFKA) } else { own_broker() }
}

/// A broker that the test may stop.
pub fn own_broker() -> Box<dyn DerefMut<Target = Server>> {
    if testing_kafka() {
        // After a crash, Kafka does not start until the session of its last run has expired.
        Box::new(Kafka::start(&[("broker.session.timeout.ms", "18000")]))
    } else {
        Box::new(Node::start(env!("CARGO_BIN_EXE_millrace"), &[]))
    }
}

fn testing_kafka() -> bool {
    match env::var("MILLRACE_TEST_BROKER").as_deref() {
        Ok("kafka") => true,
        Ok("millrace") | Err(_) => false,
        Ok(other) => panic!("MILLRACE_TEST_BROKER is {other:?}; use kafka or millrace"),
    }
}
