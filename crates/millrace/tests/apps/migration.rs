//! A migration from Apache Kafka under load, over SASL and TLS, while each node is killed in turn.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use kafka_protocol::messages::{FindCoordinatorRequest, OffsetFetchRequest};
use millrace_harness::acls::{self, AUTHORIZER, On, Op};
use millrace_harness::requests::{LATEST, list_offsets};
use millrace_harness::{
    Authority, BRISK, Client, Cluster, Kafka, MORE_LISTENERS, Message, Node, Port, Topic,
    Transactor, now, text, wait_for, wait_for_some,
};
use millrace_wire::{BatchBuilder, Codec};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const TOKEN: &str = "a-token-for-the-migration";
const PASSWORD: &str = "open sesame";
const PARTITIONS: i32 = 3;

fn start_kafka(authority: &Authority, secure: &Port) -> Kafka {
    let (listener, keys) = (format!("SASL_SSL://{}", secure.address()), authority.node_settings());
    let mut settings = vec![
        AUTHORIZER,
        (MORE_LISTENERS, listener.as_str()),
        (
            "listener.security.protocol.map",
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        ),
        ("sasl.enabled.mechanisms", "SCRAM-SHA-512"),
        (
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config",
            "org.apache.kafka.common.security.scram.ScramLoginModule required;",
        ),
        ("super.users", "User:ANONYMOUS"),
        ("transaction.state.log.num.partitions", "1"),
        ("log.cleaner.backoff.ms", "100"),
        ("log.retention.hours", "100"),
    ];
    settings.extend(keys.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    Kafka::start(&settings)
}

/// Batches in every codec, updates and deletions of 50 keys, and transactions of which a third abort.
fn load(
    mut client: Client,
    [events, table, ledger]: &[Topic; 3],
    stop: &AtomicBool,
) -> Vec<String> {
    let mut writer = Transactor::new("writer");
    let given = wait_for_some(|| {
        let find = FindCoordinatorRequest::default();
        client.call(3, &find.with_key_type(1).with_key("writer".into()));
        Some(client.call(4, &writer.init())).filter(|it| it.error_code == 0)
    });
    (writer.producer, writer.epoch) = (given.producer_id.0, given.producer_epoch);
    let codecs = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
    let mut committed = Vec::new();
    for round in (0..).take_while(|round| *round < 30 || !stop.load(Relaxed)) {
        let value = format!("value {round}");
        let mut batch = BatchBuilder::new(codecs[round as usize % codecs.len()]);
        (0..20).for_each(|_| batch.push(now(), None, Some(value.as_bytes()), &[]));
        assert_eq!(client.offer(events, round % PARTITIONS, batch.finish()).error_code, 0);

        let (mut batch, key) = (BatchBuilder::new(Codec::None), (round % 50).to_string());
        batch.push(now(), Some(key.as_bytes()), (round % 7 > 0).then_some(value.as_bytes()), &[]);
        assert_eq!(client.offer(table, 0, batch.finish()).error_code, 0);

        wait_for(|| {
            let added = client.call(3, &writer.add(&[(ledger, 0)])).results_by_topic_v3_and_below;
            added[0].results_by_partition[0].partition_error_code == 0
        });
        let written = client.call(9, &writer.produce(ledger, 0, round, &value));
        assert_eq!(written.responses[0].partition_responses[0].error_code, 0);
        wait_for(|| client.call(3, &writer.end(round % 3 > 0)).error_code == 0);
        committed.extend((round % 3 > 0).then_some(value));
    }
    committed
}

/// Whether it succeeded. The command's words show when a test fails.
fn migrate(node: &Node, authority: &Authority, secure: &Port, more: &[&str]) -> bool {
    let mut command = Command::new(BINARY);
    command.args(["cluster", "migrate", "--bootstrap", &secure.address().to_string()]);
    command.args(["--source-user", "mirror", "--source-ca", &authority.ca_file()]).args(more);
    command.env("MILLRACE_URL", node.http_url()).env("MILLRACE_TOKEN", TOKEN);
    let output = command.env("MILLRACE_SOURCE_PASSWORD", PASSWORD).output().expect("a run");
    println!("{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    output.status.success()
}

/// The offsets that librdkafka reads next, in the group `readers`.
fn consume(bootstrap: &str, count: usize) -> Vec<i64> {
    let mut kcat = Command::new("kcat");
    kcat.args(["-b", bootstrap, "-q", "-f", "%o\n", "-c", &count.to_string()]);
    kcat.args(["-X", "auto.offset.reset=earliest", "-G", "readers", "ledger"]);
    let output = kcat.output().expect("kcat on the PATH");
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .map(|it| it.parse().expect("an offset"))
        .collect()
}

/// What a reader makes of a compacted topic.
fn fold(messages: Vec<Message>) -> BTreeMap<Option<Vec<u8>>, Message> {
    BTreeMap::from_iter(messages.into_iter().map(|it| (it.key.clone(), it)))
}

#[test]
fn a_live_kafka_is_migrated_with_its_offsets_while_nodes_die() {
    let (authority, secure) = (Authority::new(), Port::reserve());
    let kafka = start_kafka(&authority, &secure);
    let mut source = kafka.client();
    source.set_password("mirror", PASSWORD);
    // No more than docs/migrating.md asks for.
    let rights = [
        acls::allow("mirror", Op::Read, On::Topic("*")),
        acls::allow("mirror", Op::DescribeConfigs, On::Topic("*")),
        acls::allow("mirror", Op::Describe, On::Group("*")),
        acls::allow("mirror", Op::Describe, On::Cluster),
    ];
    source.create_acls(&rights);
    let compacted =
        [("cleanup.policy", "compact"), ("segment.ms", "200"), ("min.cleanable.dirty.ratio", "0")];
    let topics = [
        source.create_topic("events", PARTITIONS, &[]),
        source.create_topic("table", 1, &compacted),
        source.create_topic("ledger", 1, &[("message.timestamp.type", "LogAppendTime")]),
    ];
    let [events, table, ledger] = &topics;
    let own = [AUTHORIZER, ("super.users", "User:ANONYMOUS"), ("http.admin.token", TOKEN)];
    let mut cluster = Cluster::start(BINARY, 3, &[BRISK, &own].concat());

    let stop = AtomicBool::new(false);
    let (committed, read_there) = thread::scope(|scope| {
        let client = kafka.client();
        let loading = scope.spawn(|| load(client, &topics, &stop));
        let stopping = Stopping(&stop);
        let read_there = consume(&kafka.bootstrap(), 10);
        wait_for(|| source.fetch_all(table, 0).first().is_some_and(|it| it.offset > 0));
        assert!(migrate(&cluster[1], &authority, &secure, &[]));
        for id in cluster.ids() {
            cluster[id].kill();
            let (wanted, request) = (source.end_offset(events, 0), list_offsets(events, 0, LATEST));
            wait_for(|| {
                let answer = cluster[cluster.leader(events, 0)].client().call(7, &request);
                answer.topics[0].partitions[0].offset > wanted
            });
            cluster[id].restart();
            cluster.wait_until_in_sync("events");
        }
        drop(stopping);
        (loading.join().expect("the load"), read_there)
    });
    wait_for(|| migrate(&cluster[1], &authority, &secure, &["--promote"]));

    let leader = |topic: &Topic, index| cluster[cluster.leader(topic, index)].client();
    for index in 0..PARTITIONS {
        assert!(leader(events, index).fetch_all(events, index) == source.fetch_all(events, index));
    }
    assert_eq!(fold(leader(table, 0).fetch_all(table, 0)), fold(source.fetch_all(table, 0)));
    let mut expected = source.fetch_all(ledger, 0);
    expected
        .retain(|it| committed.iter().any(|value| it.value.as_deref() == Some(value.as_bytes())));
    assert_eq!(expected.len(), committed.len());
    assert!(leader(ledger, 0).fetch_all(ledger, 0) == expected);
    for topic in &topics {
        assert_eq!(leader(topic, 0).end_offset(topic, 0), source.end_offset(topic, 0));
    }

    // As it closes, kcat may commit more than it has printed.
    let asked = OffsetFetchRequest::default().with_group_id(text("readers")).with_topics(None);
    let position = source.call(7, &asked).topics[0].partitions[0].committed_offset;
    assert!(read_there.len() == 10 && read_there[9] < position, "{read_there:?} {position}");
    let unread = expected.iter().map(|it| it.offset).filter(|offset| *offset >= position);
    assert_eq!(consume(&cluster.bootstrap(), 5), Vec::from_iter(unread.take(5)));
    for right in &rights {
        let found = cluster.client().call(3, &acls::describe(acls::exactly(right))).resources;
        assert_eq!(found.len(), 1, "{right:?}");
    }
    let mut describe = Command::new(BINARY);
    describe.args(["topic", "describe", "events", "--json", "--url", &cluster[1].http_url()]);
    let described = describe.env("MILLRACE_TOKEN", TOKEN).output().expect("a run").stdout;
    assert!(String::from_utf8_lossy(&described).contains("360000000"), "the broker's retention");
    assert_eq!(leader(ledger, 0).produce(ledger, 0, &["own"]), source.end_offset(ledger, 0));
}

/// Ends the load when the test fails too.
struct Stopping<'a>(&'a AtomicBool);

impl Drop for Stopping<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
