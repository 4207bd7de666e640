//! The Dockerfile's command, on the variables and mounts that Kafka's image takes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use millrace_harness::{Authority, Client, Network, Program};

use super::{contained, outcome, source};

/// Starts it, and waits until it serves. `mount` is where `scratch/mount` appears.
fn start(scratch: &Path, mount: &str, variables: &[(&str, &str)]) -> Program {
    let dockerfile = fs::read_to_string(source("deploy/docker/Dockerfile")).unwrap();
    let last = |word: &str| dockerfile.lines().rev().find_map(|it| it.strip_prefix(word)).unwrap();
    fs::write(scratch.join("hosts"), "127.0.0.1 localhost broker\n").unwrap();
    fs::create_dir_all(scratch.join("mount")).unwrap();
    let mounts = [
        (source("deploy/docker/millrace-container"), "/usr/local/bin/millrace-container"),
        (scratch.join("hosts"), "/etc/hosts"),
        (scratch.join("mount"), mount),
    ];
    let mut command = contained(scratch, last("WORKDIR "), &mounts);
    command.args(serde_json::from_str::<Vec<String>>(last("CMD ")).unwrap());
    command.envs(variables.iter().copied());
    let container = Program::start(command);
    assert!(container.read_line().is_some_and(|line| line.starts_with("Millrace is ready")));
    container
}

/// Writes and reads a message, and gives the number of partitions that a topic has by default.
fn use_it(mut client: Client) -> usize {
    let topic = client.create_topic("orders", 1, &[]);
    client.produce(&topic, 0, &["one"]);
    assert_eq!(client.fetch_all(&topic, 0).len(), 1);
    client.create(millrace_harness::requests::creatable("usual", -1, &[]));
    client.partitions("usual").len()
}

#[test]
fn with_no_variable_it_serves_a_published_port() {
    Network::run(0, |_| {
        let scratch = tempfile::tempdir().unwrap();
        let _container = start(scratch.path(), "/mnt/shared/config", &[]);
        assert_eq!(use_it(Client::connect("127.0.0.2:9092")), 1);
    });
}

#[test]
fn variables_win_over_a_mounted_file() {
    Network::run(0, |_| {
        let scratch = tempfile::tempdir().unwrap();
        fs::create_dir(scratch.path().join("mount")).unwrap();
        let file = "listeners=PLAINTEXT://:7000\nnum.partitions=2\n";
        fs::write(scratch.path().join("mount/server.properties"), file).unwrap();
        let variables = [("KAFKA_NUM_PARTITIONS", "3"), ("KAFKA_HEAP_OPTS", "-Xmx1G")];
        let _container = start(scratch.path(), "/mnt/shared/config", &variables);
        assert_eq!(use_it(Client::connect("127.0.0.2:7000")), 3);
    });
}

#[test]
fn a_keystore_and_its_password_are_found_among_the_mounted_secrets() {
    Network::run(0, |_| {
        let (scratch, authority) = (tempfile::tempdir().unwrap(), Authority::new());
        let secrets = scratch.path().join("mount");
        fs::create_dir(&secrets).unwrap();
        fs::write(secrets.join("password"), "open sesame\n").unwrap();
        let mut export = Command::new("openssl");
        export.args(["pkcs12", "-export", "-passout", "file:password", "-out", "store.p12", "-in"]);
        outcome(export.arg(authority.issue("broker").pem_file).current_dir(&secrets)).unwrap();
        fs::set_permissions(secrets.join("store.p12"), PermissionsExt::from_mode(0o644)).unwrap();
        let variables = [
            ("KAFKA_ADVERTISED_LISTENERS", "SSL://localhost:9094,PLAINTEXT://broker:7000"),
            ("KAFKA_SSL_KEYSTORE_FILENAME", "store.p12"),
            ("KAFKA_SSL_KEYSTORE_CREDENTIALS", "password"),
            ("KAFKA_SSL_KEY_CREDENTIALS", "password"),
        ];
        let _container = start(scratch.path(), "/etc/kafka/secrets", &variables);
        let tls = Client::try_connect_tls("127.0.0.1:9094", &authority.connector(None));
        assert_eq!(use_it(tls.unwrap()), 1);
        assert!(Client::connect("127.0.0.2:7000").find_topic("orders").is_some());
    });
}
