//! A Spring Boot application with Spring Kafka: `tests/apps/spring`.

use millrace_harness::{Program, java_app};

use crate::clients::broker::own_broker;

#[test]
fn spring_kafka_sends_listens_and_resumes_after_a_restart() {
    let broker = own_broker();
    for orders in [0..30, 30..40] {
        let mut command = java_app("spring", "Orders");
        command.arg(format!("--spring.kafka.bootstrap-servers={}", broker.bootstrap()));
        command.arg("--spring.kafka.consumer.auto-offset-reset=earliest");
        let mut application = Program::start(command);

        let mut expected = Vec::new();
        for order in orders {
            let (kind, fate) = if order % 10 == 5 { ("bad", "dead") } else { ("good", "taken") };
            application.write_line(format!("{kind} {order}"));
            expected.push(format!("{fate} {kind} {order}"));
        }
        let mut heard: Vec<_> = expected.iter().map_while(|_| application.read_line()).collect();
        heard.extend(application.finish());
        heard.sort();
        expected.sort();
        assert_eq!(heard, expected);
    }
    assert_eq!(broker.client().partitions("orders").len(), 3);
}
