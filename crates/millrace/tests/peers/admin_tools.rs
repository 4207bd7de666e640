//! Kafka's own tools for operators, against a cluster. They share one JVM.

use std::fs;

use kafka_protocol::messages::DescribeClientQuotasRequest;
use millrace_harness::{Cluster, PATIENT, Program, Topic, java_app, wait_for};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const REASSIGN: &str = "reassign.ReassignPartitionsCommand";
const CONFIGS: &str = "ConfigCommand";

struct Operator {
    cluster: Cluster,
    tools: Program,
    /// `FILE` in arguments stands for it.
    file: NamedTempFile,
}

#[test]
fn an_operator_runs_a_cluster_with_kafkas_tools() {
    let settings = [
        PATIENT,
        &[("auto.leader.rebalance.enable", "false"), ("offsets.topic.num.partitions", "1")],
    ]
    .concat();
    let mut operator = Operator {
        cluster: Cluster::start(BINARY, 3, &settings),
        tools: Program::start(java_app("tools", "Tools")),
        file: NamedTempFile::new().expect("a temporary file"),
    };
    let topic = operator.loads_a_topic();
    operator.changes_settings();
    operator.sets_quotas();
    operator.cluster.join(BINARY, &settings);
    operator.describes_the_cluster();
    operator.cancels_a_throttled_move();
    operator.moves_a_partition(&topic);
    operator.removes_a_node();
    operator.tools.finish();
}

#[test]
fn the_reassignment_tool_moves_a_replica_to_another_directory_and_cancels_a_move() {
    let directories = [(); 2].map(|()| tempfile::tempdir().expect("a temporary directory"));
    let [first, second] = directories.each_ref().map(|it| it.path().display().to_string());
    let mut operator = Operator {
        cluster: Cluster::start(BINARY, 1, &[("log.dirs", format!("{first},{second}").as_str())]),
        tools: Program::start(java_app("tools", "Tools")),
        file: NamedTempFile::new().expect("a temporary file"),
    };
    let topic = operator.cluster.create_topic("orders", 1, &[]);
    let load = "--topic orders --num-records 6000 --record-size 1000 --throughput -1";
    operator.expect("ProducerPerformance", load, &["6000 records sent"]);
    let partition =
        json!({"topic": "orders", "partition": 0, "replicas": [1], "log_dirs": [second]});
    operator.write(&json!({"version": 1, "partitions": [partition]}));
    let (verify, list) =
        ("--verify --reassignment-json-file FILE", "--describe --topic-list orders");

    operator.reassign("--execute --replica-alter-log-dirs-throttle 0", &["Successfully started"]);
    operator.expect("LogDirsCommand", list, &[r#""isFuture":true"#]);
    operator.reassign("--verify", &["still in progress"]);
    operator.reassign("--cancel --preserve-throttles", &[]);
    wait_for(|| !operator.run("LogDirsCommand", list).1.contains(r#""isFuture":true"#));

    operator.reassign(
        "--execute --replica-alter-log-dirs-throttle 50000000",
        &["Successfully started"],
    );
    operator.await_output(REASSIGN, verify, "completed successfully");
    let is_emptied = || fs::read_dir(format!("{first}/segments")).is_ok_and(|it| it.count() == 0);
    wait_for(is_emptied);
    assert_eq!(operator.cluster[1].client().fetch_all(&topic, 0).len(), 6000);
    operator.tools.finish();
}

impl Operator {
    fn loads_a_topic(&mut self) -> Topic {
        self.expect(
            "TopicCommand",
            "--create --topic orders --replica-assignment 1:2",
            &["Created"],
        );
        self.cluster.wait_until_in_sync("orders");
        let load = "--topic orders --num-records 2000 --record-size 1000 --throughput -1";
        self.expect("ProducerPerformance", load, &["2000 records sent"]);
        self.expect(
            "ConsumerPerformance",
            "--topic orders --num-records 2000 --timeout 120000",
            &[" 2000, "],
        );
        self.cluster.client().find_topic("orders").expect("the topic")
    }

    fn sets_quotas(&mut self) {
        let limits = "producer_byte_rate=1024,request_percentage=12.5";
        self.expect(
            CONFIGS,
            &format!("--alter --user ann --client-defaults --add-config {limits}"),
            &["Completed"],
        );
        self.expect(
            CONFIGS,
            "--alter --ip 192.0.2.1 --add-config connection_creation_rate=5",
            &["Completed"],
        );
        wait_for(|| {
            self.cluster.servers().all(|node| {
                let all = node.client().call(1, &DescribeClientQuotasRequest::default());
                all.entries.is_some_and(|entries| entries.len() == 2)
            })
        });
        let shown = ["'ann'", "producer_byte_rate=1024", "request_percentage=12.5"];
        self.expect(CONFIGS, "--describe --entity-type users --entity-type clients", &shown);
        self.expect(CONFIGS, "--describe --entity-type ips", &["connection_creation_rate=5"]);
        self.expect(
            CONFIGS,
            "--alter --ip 192.0.2.1 --delete-config connection_creation_rate",
            &["Completed"],
        );
    }

    fn changes_settings(&mut self) {
        self.expect(
            CONFIGS,
            "--alter --broker-defaults --add-config log.retention.ms=5000000",
            &["Completed"],
        );
        self.expect(
            CONFIGS,
            "--alter --broker 2 --add-config log.retention.ms=7000000,num.io.threads=4",
            &["Completed"],
        );
        let synonyms = "DYNAMIC_BROKER_CONFIG:log.retention.ms=7000000, DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=5000000";
        self.expect(CONFIGS, "--describe --broker 2", &[synonyms, "num.io.threads=4"]);
        self.expect(CONFIGS, "--alter --broker 2 --delete-config log.retention.ms", &["Completed"]);
        self.await_output(CONFIGS, "--describe --all --topic orders", " retention.ms=5000000");
        self.expect_refusal(
            CONFIGS,
            "--alter --broker 2 --add-config num.partitions=2",
            "num.partitions",
        );
        self.expect_refusal(CONFIGS, "--describe --broker-logger 1", "--log-level");
    }

    fn describes_the_cluster(&mut self) {
        let quorum = "MetadataQuorumCommand";
        self.expect(
            quorum,
            "describe --status",
            &[r#"CurrentVoters: [{"id": 1"#, r#"CurrentObservers: [{"id": 4"#],
        );
        self.expect(quorum, "describe --replication", &["Leader", "Follower", "Observer"]);
        self.expect("FeatureCommand", "describe", &["FinalizedVersionLevel: 4.4-IV2"]);
        self.expect(
            "FeatureCommand",
            "upgrade --feature metadata.version=33",
            &["was upgraded to 33"],
        );
        self.expect_refusal(
            "FeatureCommand",
            "downgrade --feature metadata.version=30",
            "only level 33",
        );
        self.expect("ClusterTool", "cluster-id", &["Cluster ID: "]);
        let last = self.cluster[4].bootstrap().replace(':', " ");
        self.expect("ClusterTool", "list-endpoints", &[&format!("4 {last}")]);
        let path = self.cluster[1].data_dir();
        let parts =
            [&format!(r#""logDir":"{}""#, path.display()), r#""partition":"orders-0","size":20"#];
        self.expect("LogDirsCommand", "--describe --topic-list orders --broker-list 1", &parts);
    }

    fn cancels_a_throttled_move(&mut self) {
        self.write(&json!({"version": 1, "topics": [{"topic": "orders"}]}));
        let proposal = self.expect(
            REASSIGN,
            "--generate --topics-to-move-json-file FILE --broker-list 3,4",
            &["Proposed"],
        );
        let plan = proposal.rsplit(' ').next().expect("a plan");
        self.write(&serde_json::from_str(plan).expect("JSON"));
        self.reassign("--execute --throttle 0", &["Successfully started"]);
        self.expect(REASSIGN, "--list", &["orders-0: replicas: ", "removing: 1,2"]);
        self.reassign("--verify", &["still in progress"]);
        self.reassign("--cancel", &["Successfully cancelled", "Clearing broker-level throttles"]);
        self.expect(REASSIGN, "--list", &["No partition reassignments found"]);
        self.await_output("TopicCommand", "--describe --topic orders", "Replicas: 1,2 Isr: 1,2");
    }

    fn moves_a_partition(&mut self, topic: &Topic) {
        let directories = ["any", "any", &self.cluster[1].data_dir().display().to_string()];
        let partition = json!({"topic": "orders", "partition": 0, "replicas": [3, 2, 1], "log_dirs": directories});
        self.write(&json!({"version": 1, "partitions": [partition]}));
        self.reassign("--execute --throttle 1000000", &["throttle limit was set to 1000000"]);
        self.await_output(
            REASSIGN,
            "--verify --reassignment-json-file FILE",
            "Clearing topic-level throttles",
        );
        self.expect(
            "LeaderElectionCommand",
            "--election-type preferred --topic orders --partition 0",
            &["Successfully completed"],
        );
        wait_for(|| self.cluster.leader(topic, 0) == 3);
        assert_eq!(self.cluster[3].client().fetch_all(topic, 0).len(), 2000);
    }

    fn removes_a_node(&mut self) {
        self.expect_refusal("ClusterTool", "unregister --id 4", "stop it first");
        assert!(self.cluster[4].stop().success());
        self.await_output("ClusterTool", "unregister --id 4", "no longer registered");
        wait_for(|| {
            !self
                .run("ClusterTool", "list-endpoints --include-fenced-brokers")
                .1
                .contains(" fenced")
        });
    }

    fn write(&self, plan: &Value) {
        fs::write(&self.file, plan.to_string()).expect("a writable file");
    }

    #[track_caller]
    fn reassign(&mut self, action: &str, parts: &[&str]) {
        self.expect(REASSIGN, &format!("{action} --reassignment-json-file FILE"), parts);
    }

    #[track_caller]
    fn expect(&mut self, tool: &str, arguments: &str, parts: &[&str]) -> String {
        let (succeeded, printed) = self.run(tool, arguments);
        assert!(
            succeeded && parts.iter().all(|part| printed.contains(part)),
            "{tool} {arguments}: {printed}"
        );
        printed
    }

    #[track_caller]
    fn expect_refusal(&mut self, tool: &str, arguments: &str, part: &str) {
        let (succeeded, printed) = self.run(tool, arguments);
        assert!(!succeeded && printed.contains(part), "{tool} {arguments}: {printed}");
    }

    #[track_caller]
    fn await_output(&mut self, tool: &str, arguments: &str, part: &str) {
        wait_for(|| self.run(tool, arguments).1.contains(part));
    }

    /// Whether the tool succeeded, and what it printed, with single spaces between its words.
    fn run(&mut self, tool: &str, arguments: &str) -> (bool, String) {
        let server = format!("--bootstrap-server {}", self.cluster[1].bootstrap());
        let arguments = arguments.replace("FILE", &self.file.path().to_string_lossy());
        let words = if tool == "ClusterTool" { [arguments, server] } else { [server, arguments] };
        self.tools.write_line(format!("org.apache.kafka.tools.{tool} {}", words.join(" ")));
        let mut printed = Vec::new();
        loop {
            let line = self.tools.read_line().expect("a JVM that still runs");
            if let Some(status) = line.strip_prefix("exit ") {
                return (status == "0", printed.join(" "));
            }
            printed.extend(line.split_whitespace().map(str::to_owned));
        }
    }
}
