//! `elasticsearch-sink` against OpenSearch. It is slow to start, so one test tells the whole story.

use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::fs::chown;
use std::process::Command;

use millrace_harness::{BRISK, Cluster, Port, Process, installed, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::connector_api::{Api, BINARY, SMALL};
use crate::http_client::Http;
use crate::postgres::{NOBODY, is_root, unprivileged};

/// The compiler's first tier alone starts sooner.
const JVM_OPTIONS: &str = "-Xms256m\n-Xmx256m\n-XX:+UseSerialGC\n-XX:TieredStopAtLevel=1\n\
    -javaagent:agent/opensearch-agent.jar\n--add-opens=java.base/java.nio=ALL-UNNAMED\n";
const LOGGING: &str = "appender.out.type=Console\nappender.out.name=out\n\
    rootLogger.level=warn\nrootLogger.appenderRef.out.ref=out\n";

struct OpenSearch {
    server: Option<Process>,
    /// For HTTP, and for other nodes.
    ports: [Port; 2],
    dir: TempDir,
}

impl OpenSearch {
    fn start() -> Self {
        let (ports, dir) =
            ([Port::reserve(), Port::reserve()], TempDir::new().expect("a directory"));
        let ([http, transport], home) =
            (ports.each_ref().map(|it| it.address().port()), dir.path().display());
        let settings = format!(
            "network.host: 127.0.0.1\nhttp.port: {http}\ntransport.port: {transport}\n\
             discovery.type: single-node\npath.data: {home}/data\npath.logs: {home}/logs\n\
             cluster.routing.allocation.disk.threshold_enabled: false\n"
        );
        let config = dir.path().join("config");
        fs::create_dir(&config).expect("a directory");
        for (name, text) in [
            ("opensearch.yml", &*settings),
            ("jvm.options", JVM_OPTIONS),
            ("log4j2.properties", LOGGING),
        ] {
            fs::write(config.join(name), text).expect("a file");
        }
        for path in [dir.path(), &config].into_iter().filter(|_| is_root()) {
            chown(path, Some(NOBODY), Some(NOBODY)).expect("a new owner");
        }
        let mut search = Self { server: None, ports, dir };
        search.launch();
        search
    }

    fn launch(&mut self) {
        let (environment, log) = (installed("opensearch").join("env"), self.dir.path().join("log"));
        let output = File::create(&log).expect("a log");
        let mut command = Command::new(environment.join("libexec/opensearch/bin/opensearch"));
        unprivileged(&mut command, self.dir.path())
            .env("PATH", "/usr/bin:/bin")
            .env("OPENSEARCH_JAVA_HOME", environment.join("lib/jvm"))
            .env("OPENSEARCH_PATH_CONF", self.dir.path().join("config"))
            .env("OPENSEARCH_TMPDIR", self.dir.path())
            .stderr(output.try_clone().expect("a log"))
            .stdout(output);
        let mut server = Process::spawn(&mut command);
        wait_for(|| {
            assert!(server.exit_status().is_none(), "{}", fs::read_to_string(&log).expect("a log"));
            TcpStream::connect(self.ports[0].address()).is_ok()
                && self.call("GET /_cluster/health", Value::Null)["number_of_nodes"] == 1
        });
        self.server = Some(server);
    }

    fn url(&self) -> String {
        format!("http://{}", self.ports[0].address())
    }

    fn call(&self, request: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let http = Http { address: self.ports[0].address().to_string() };
        http.raw(request, &["Content-Type: application/json"], &body).json
    }

    fn count(&self, index: &str) -> Value {
        self.call(&format!("POST /{index}/_refresh"), Value::Null);
        self.call(&format!("GET /{index}/_count"), Value::Null)["count"].take()
    }
}

#[test]
fn each_message_is_one_document_through_failures_and_bad_ones_are_set_aside() {
    let (mut search, mut cluster) =
        (OpenSearch::start(), Cluster::start(BINARY, 3, &[BRISK, SMALL].concat()));
    let api = Api::of(&cluster[1]);
    api.create_topics(3);
    search.call("PUT /sunk", json!({"mappings": {"properties": {"n": {"type": "long"}}}}));
    api.create(
        "elasticsearch-sink",
        json!({"url": search.url(), "index": "sunk", "dead_letter_topic": "dead"}),
    );
    api.wait_for_nodes(&[1, 2, 3]);

    let smuggler = "{}\n{\"index\": {\"_index\": \"other\"}}\n{}";
    let hostile = "{\"a\\\"}\\n{\\\"delete\\\"\":\r\n 1}";
    let values = [r#"{"n": 1}"#, r#"{"n": "many"}"#, smuggler, r#"{"_index": "other"}"#, hostile];
    api.write(values.map(|value| json!({"partition": 0, "value": value})));
    api.drain();
    assert_eq!(search.count("sunk"), 2);
    let letters = api.dead_letters();
    assert_eq!(
        Vec::from_iter(letters.iter().map(|it| &it["value"])),
        [smuggler, values[1], values[3]]
    );
    assert!(letters[1]["millrace.reason"].to_string().contains("mapper_parsing_exception"));
    assert_eq!(search.call("GET /other", Value::Null)["status"], 404);

    let write = |rounds: usize| {
        for _ in 0..rounds {
            api.write(
                (0..300).map(|n| json!({"partition": n % 3, "value": json!({"n": n}).to_string()})),
            );
        }
    };
    search.call("PUT /sunk/_settings", json!({"index.blocks.write": true}));
    write(1);
    assert!(api.error("running").contains("cluster_block_exception"));
    search.call("PUT /sunk/_settings", json!({"index.blocks.write": false}));
    write(3);
    cluster[3].kill();
    write(3);
    search.server = None;
    write(1);
    api.status(|it| it["error"].to_string().contains("cannot reach"));
    search.launch();
    let group = api.drain()["group"].as_str().expect("a group").to_owned();
    let documents = api.ends().iter().sum::<i64>() - 3;
    assert_eq!(search.count("sunk"), documents);

    let reset = json!({"topic": "t", "to": "earliest", "force": true});
    api.0.post(&format!("/groups/{group}/reset"), reset).expect(200);
    api.drain();
    assert_eq!(search.count("sunk"), documents);

    api.change(json!({"index": "latest", "document_id": "key"}));
    let keyed = |key: &str, value: Option<&str>| json!({"key": key, "value": value});
    api.write([keyed("before the index", None)]);
    api.drain();
    api.write([keyed("a", Some(r#"{"n": 1}"#)), keyed("b\"\n", Some("{}"))]);
    api.drain();
    api.write([keyed("a", Some(r#"{"n": 2}"#)), keyed("b\"\n", None), keyed("never", None)]);
    api.drain();
    assert_eq!(search.count("latest"), 1);
    assert_eq!(search.call("GET /latest/_source/a", Value::Null), json!({"n": 2}));
}
