use std::path::PathBuf;

use millrace_settings::{DiskFullPolicy, Notice, Settings, Source, read_environment};

use crate::{load, try_load};

/// The keys and values of Kafka's sample for a combined node, less the line that names the quorum.
const KRAFT: &str = "
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
transaction.abort.timed.out.transaction.cleanup.interval.ms=10000
socket.send.buffer.bytes=102400
log.dirs=/tmp/kraft-combined-logs
offsets.topic.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.min.isr=1
log.retention.hours=168
";

/// Each listener as `NAME BOUND ADVERTISED`, supposing that port 0 became 4000.
fn listeners(settings: &Settings) -> Vec<String> {
    let port = |port| if port == 0 { 4000 } else { port };
    settings
        .listeners
        .iter()
        .map(|it| format!("{} {} {}", it.name, it.bind, it.advertised(port(it.bind.port))))
        .collect()
}

#[track_caller]
fn assert_stops(file: &str, words: &str) {
    let message = try_load(file).expect_err(file).to_string();
    assert!(message.contains(words), "{file}: {message}");
}

#[test]
fn without_settings_everything_is_on_loopback() {
    let (settings, notices) = try_load("").unwrap();
    assert_eq!(listeners(&settings), ["PLAINTEXT 127.0.0.1:9092 127.0.0.1:9092"]);
    assert_eq!(settings.http_listener.to_string(), "127.0.0.1:9644");
    assert_eq!(settings.log_dirs, [PathBuf::from("./millrace-data")]);
    assert_eq!(settings.socket_send_buffer_bytes, None);
    assert!((1..=8).contains(&settings.network_threads));
    assert_eq!(notices, []);
}

#[test]
fn the_samples_of_kafka_3_and_4_load_as_one_node() {
    for quorum in [
        "controller.quorum.voters=1@localhost:9093",
        "controller.quorum.bootstrap.servers=localhost:9093",
    ] {
        let (settings, notices) = try_load(format!("{KRAFT}{quorum}")).unwrap();
        assert_eq!(listeners(&settings), ["PLAINTEXT :9092 localhost:9092"]);
        assert_eq!(settings.socket_send_buffer_bytes, Some(102_400));
        let [Notice::NoEffect(keys), Notice::KeptOnLoopback { .. }] = &notices[..] else {
            panic!("{notices:?}");
        };
        assert_eq!(keys.len(), 4);
    }
}

#[test]
fn variables_are_read_as_the_container_image_reads_them() {
    let variables = [
        ("KAFKA_NODE_ID", "7"),
        ("KAFKA_A__B___C", "x"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
        ("PATH", "/bin"),
    ];
    let pairs = read_environment(
        "KAFKA_",
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())),
    );
    assert_eq!(
        pairs,
        [("node.id".to_owned(), "7".to_owned()), ("a_b-c".to_owned(), "x".to_owned())]
    );
}

#[test]
fn listeners_take_ipv6_any_port_and_their_own_names() {
    let settings = load(
        "listeners=inside://[::1]:0, OUTSIDE://0.0.0.0:9094
         advertised.listeners=OUTSIDE://kafka.example:19094
         listener.security.protocol.map=INSIDE:PLAINTEXT, outside:plaintext",
    );
    assert_eq!(
        listeners(&settings),
        ["INSIDE [::1]:0 [::1]:4000", "OUTSIDE 0.0.0.0:9094 kafka.example:19094"]
    );
}

#[test]
fn every_interface_is_advertised_by_the_machines_name() {
    for host in ["", "0.0.0.0", "[::]"] {
        let advertised =
            load(format!("listeners=PLAINTEXT://{host}:9092")).listeners[0].advertised(9092);
        assert_eq!(advertised.host, rustix::system::uname().nodename().to_string_lossy());
    }
}

#[test]
fn the_older_names_work() {
    let (settings, notices) = try_load(
        "broker.id=0\nport=9192\nhost.name=10.0.0.5\nlog.dir=/data\nzookeeper.connect=zk:2181",
    )
    .unwrap();
    assert_eq!(settings.node_id, 0);
    assert_eq!(listeners(&settings), ["PLAINTEXT 10.0.0.5:9192 10.0.0.5:9192"]);
    assert_eq!(settings.log_dirs, [PathBuf::from("/data")]);
    assert!(notices.contains(&Notice::AloneWithoutZooKeeper));
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let text = "\u{feff}node.id = 4 \r\n# C:\\users\r\ndisk.full.policy: Delete-Oldest\t\r\nlog.dirs=/a, \\\r\n  /b,\r\n";
    let utf16: Vec<u8> =
        text.replace("# C:\\users", "").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), &utf16] {
        let (settings, notices) = try_load(file).unwrap();
        assert_eq!(
            (settings.node_id, settings.disk_full_policy),
            (4, DiskFullPolicy::DeleteOldest)
        );
        assert_eq!(settings.log_dirs, ["/a", "/b"].map(PathBuf::from));
        assert_eq!(notices, []);
    }
    assert_eq!(load("node.id=4\\").node_id, 4);
}

#[test]
fn an_unknown_key_gets_the_nearest_known_one() {
    for (key, nearest) in [
        ("log.retension.hours", Some("log.retention.hours")),
        ("Log.Dirs", Some("log.dirs")),
        ("max.message.bytes", Some("message.max.bytes")),
        ("zzzzzz", None),
    ] {
        assert_eq!(
            try_load(format!("{key}=1")).unwrap().1,
            [Notice::Unknown { key: key.to_owned(), nearest }]
        );
    }
}

#[test]
fn a_bad_value_names_its_key() {
    for line in [
        "num.partitions=0",
        "num.partitions=3 # three",
        "log.segment.bytes=1GB",
        "message.max.bytes=99999999999",
        "auto.create.topics.enable=yes",
        "log.cleanup.policy=shred",
        "log.retention.hours=0",
        "log.cleaner.min.compaction.lag.ms=9\nlog.cleaner.max.compaction.lag.ms=8",
        "listeners=localhost:9092",
        "listeners=PLAINTEXT://:70000",
        "listeners=PLAINTEXT://:1,PLAINTEXT://:2",
        "listeners=CONTROLLER://:9093\ncontroller.listener.names=CONTROLLER",
        "listener.security.protocol.map=OTHER:PLAINTEXT",
        "advertised.listeners=PLAINTEXT://0.0.0.0:9092",
        "advertised.listeners=OTHER://host:9092",
        "broker.id=2\nnode.id=3",
        "controller.quorum.voters=2@other:9093",
        "group.min.session.timeout.ms=2000000",
        "log.dirs=/a,/a/",
        "log.dirs=",
        "http.listener=9644",
        "http.admin.token=",
        "http.admin.token.file=/no/such/file",
    ] {
        assert_stops(line, line.split_once('=').unwrap().0);
    }
}

#[test]
fn a_request_for_protection_or_a_missing_feature_stops_the_start() {
    for line in [
        "sasl.enabled.mechanisms=GSSAPI\nlisteners=SASL_PLAINTEXT://:1",
        "delegation.token.secret.key=k",
        "principal.builder.class=Mine",
        "Authorizer.Class.Name=x",
        "http.ssl.keystore.path=/x",
        "remote.log.storage.manager.class.name=Mine",
    ] {
        assert_stops(line, line.split_once('=').unwrap().0);
        assert_stops(line, "does not provide");
    }
    assert!(try_load("authorizer.class.name=\nremote.log.storage.system.enable=False").is_ok());
}

#[test]
fn a_token_can_come_from_a_file_and_is_never_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}sesame\r\n").unwrap();
    let from_file = load(format!("http.admin.token.file={}", file.path().display()));
    assert_eq!(from_file.http_admin_token.unwrap().reveal(), "sesame");

    let secrets = load(format!("cluster.secret.file={}", file.path().display())).cluster.secrets;
    assert_eq!(Vec::from_iter(secrets.iter().map(|it| it.reveal())), ["\u{feff}sesame", "sesame"]);

    let settings = load("http.admin.token=sesame");
    assert!(!format!("{settings:?} {:?}", settings.describe_node()).contains("sesame"));
    assert!(!try_load("http.admin.token=open sesame").unwrap_err().to_string().contains("sesame"));
}

#[test]
fn node_keys_are_described_with_their_source() {
    let described = load("num.partitions=+3").describe_node();
    let find = |name| {
        described.iter().find(|key| key.name == name).map(|key| (key.value.as_deref(), key.source))
    };
    assert_eq!(find("num.partitions"), Some((Some("3"), Source::Node)));
    assert_eq!(find("message.max.bytes"), Some((Some("1048588"), Source::Default)));
    assert_eq!(find("log.retention.ms"), Some((None, Source::Default)));
}

#[test]
fn any_value_of_any_key_is_loaded_or_refused_by_name() {
    let values = [
        "",
        "-2",
        "-1",
        "0",
        "1",
        "32768",
        "2147483647",
        "9223372036854775807",
        "-9223372036854775808",
        "é,:",
    ];
    for key in load("").describe_node() {
        for value in values {
            match Settings::load([(key.name, value)]) {
                Ok((settings, _)) => {
                    assert!(settings.topic_config(&Default::default()).segment_ms > 0)
                }
                Err(error) => {
                    assert!(error.to_string().contains(key.name), "{}={value}: {error}", key.name)
                }
            }
        }
    }
}

#[test]
fn only_kafkas_own_authorizer_is_taken_and_super_users_are_checked() {
    let on = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let text = format!("{on}\nsuper.users= User:root ;;User:CN=a,OU=b");
    let authorizer = try_load(&text).unwrap().0.authorizer.unwrap();
    assert_eq!(Vec::from_iter(authorizer.super_users), ["CN=a,OU=b", "root"]);
    assert!(!authorizer.allows_everyone);
    assert_stops("authorizer.class.name=com.example.Ranger", "no plug-ins");
    for users in ["root", "user:root", "User:a, User:b"] {
        assert_stops(&format!("{on}\nsuper.users={users}"), "User:NAME;User:NAME");
    }
}

#[test]
fn a_slip_in_the_case_of_a_provided_key_gets_its_spelling() {
    let (_, notices) = try_load("Registry.Listener=127.0.0.1:8081").unwrap();
    let key = "Registry.Listener".to_owned();
    assert_eq!(notices, [Notice::Unknown { key, nearest: Some("registry.listener") }]);
}
