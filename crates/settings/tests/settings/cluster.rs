use millrace_settings::{Notice, Roles};

use crate::{load, try_load};

const SECRET: &str = "cluster.secret=0123456789abcdef\n";
const COMBINED: &str = "
node.id=2
process.roles=broker,controller
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
advertised.listeners=PLAINTEXT://b.test:9092
controller.listener.names=CONTROLLER
";
const VOTERS: &str = "controller.quorum.voters=1@a.test:9093,2@b.test:9093,3@c.test:9093\n";

/// `BOUND as ADVERTISED`, then `founds` or `joins`, and the other nodes.
fn place(file: &[&str]) -> String {
    let cluster = load(file.concat()).cluster;
    let (bind, aim) = (&cluster.listener.bind, if cluster.may_found { "founds" } else { "joins" });
    let seeds: String = cluster.seeds.iter().map(|seed| format!(" {}", seed.address)).collect();
    format!("{bind} as {} {aim}{seeds}", cluster.listener.advertised(bind.port))
}

fn complaint(file: &[&str]) -> String {
    try_load(file.concat()).expect_err("a refusal").to_string()
}

#[test]
fn a_node_without_settings_can_be_joined_on_loopback() {
    assert_eq!(place(&[]), "127.0.0.1:9643 as 127.0.0.1:9643 founds");
    assert_eq!(place(&["listeners=PLAINTEXT://:9092"]), place(&[]));
    assert!(load("").cluster.port_is_default && !load(COMBINED).cluster.port_is_default);
}

#[test]
fn kafkas_quorum_keys_name_the_port_and_the_founders() {
    let expected = ":9093 as b.test:9093 founds a.test:9093 c.test:9093";
    assert_eq!(place(&[COMBINED, SECRET, VOTERS]), expected);
    let bootstrap = "controller.quorum.bootstrap.servers=a.test:9093,b.test:9093,c.test:9093
        advertised.listeners=CONTROLLER://b.test:9093";
    assert_eq!(place(&[COMBINED, SECRET, bootstrap]), expected);
    let join = "cluster.join=d.test:1";
    assert_eq!(place(&[COMBINED, SECRET, VOTERS, join]), ":9093 as b.test:9093 joins d.test:1");
}

#[test]
fn a_node_may_have_one_role() {
    let broker = "node.id=4\nprocess.roles=broker\ncontroller.listener.names=CONTROLLER
        listeners=OUT://o.test:1,IN://i.test:2\ninter.broker.listener.name=IN
        listener.security.protocol.map=OUT:PLAINTEXT,IN:PLAINTEXT,CONTROLLER:PLAINTEXT\n";
    assert!(
        place(&[broker, SECRET, VOTERS]).starts_with("i.test:9643 as i.test:9643 joins a.test")
    );
    assert!(complaint(&[broker]).contains("the address of another"));

    let controller =
        "process.roles=controller\nlisteners=CONTROLLER://:9093\nadvertised.listeners=";
    let settings = load([COMBINED, SECRET, VOTERS, controller].concat());
    assert_eq!(settings.cluster.roles, Roles { broker: false, controller: true });
    assert!(settings.listeners.is_empty());
}

#[test]
fn without_a_secret_the_port_stays_on_loopback_and_far_nodes_stop_the_start() {
    for voters in ["2@b.test:9093", "2@localhost:9093,3@[::1]:9094"] {
        let (settings, notices) =
            try_load(format!("{COMBINED}controller.quorum.voters={voters}")).unwrap();
        assert_eq!(settings.cluster.listener.bind.to_string(), "127.0.0.1:9093");
        assert!(matches!(notices[..], [Notice::KeptOnLoopback { .. }]), "{notices:?}");
    }
    for far in [VOTERS, "controller.quorum.bootstrap.servers=a.test:1", "cluster.join=a.test:1"] {
        assert!(complaint(&[COMBINED, far]).contains("the same cluster.secret"), "{far}");
    }
}

#[test]
fn a_node_that_far_nodes_cannot_reach_is_warned() {
    let notices = try_load([SECRET, "cluster.join=a.test:1"].concat()).unwrap().1;
    assert!(matches!(notices[..], [Notice::OutOfReach { .. }]), "{notices:?}");
}

#[test]
fn secrets_come_as_a_list_or_a_file_and_are_never_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "sesame-1\r\nsesame-2, sesame-3\n").unwrap();
    let from_file = format!("cluster.secret.file={}", file.path().display());
    for line in [&from_file, "cluster.secret=sesame-1, sesame-2,sesame-3"] {
        let (settings, notices) = try_load(line).unwrap();
        let secrets = Vec::from_iter(settings.cluster.secrets.iter().map(|it| it.reveal()));
        assert_eq!(secrets, ["sesame-1", "sesame-2", "sesame-3"]);
        assert!(matches!(notices[..], [Notice::WeakSecret { .. }]));
        assert!(!format!("{settings:?} {:?}", settings.describe_node()).contains("sesame"));
    }
    assert!(!complaint(&["cluster.secret=", &"sesame,".repeat(9)]).contains("sesame"));
}

#[test]
fn settings_that_contradict_themselves_are_named() {
    for line in [
        "cluster.secret=,",
        "Cluster.Secret=x",
        "cluster.secret.file=/no/such/file",
        "cluster.join=9093",
        "cluster.join=localhost:9093",
        "controller.quorum.voters=2@localhost:1,2@localhost:2",
        "controller.quorum.voters=localhost:1",
        "controller.quorum.voters=1@localhost:1,3@localhost:3",
        "controller.quorum.voters=1@localhost:1,2@localhost:2\nprocess.roles=broker",
    ] {
        assert!(complaint(&[COMBINED, line]).contains(line.split_once('=').unwrap().0), "{line}");
    }
}
