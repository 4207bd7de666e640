//! A worker of distributed Kafka Connect, and its REST API.

use std::fs;

use millrace_harness::{PATIENCE, Port, Program, installed, java_app, wait_for, wait_for_some};
use reqwest::Method;
use serde_json::Value;
use tempfile::NamedTempFile;

/// A lost worker is replaced as soon as Kafka's limits allow, and progress is stored often.
const SETTINGS: &str = "\
group.id=workers
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
config.storage.replication.factor=-1
offset.storage.replication.factor=-1
status.storage.replication.factor=-1
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
plugin.discovery=service_load
session.timeout.ms=6000
heartbeat.interval.ms=500
consumer.session.timeout.ms=6000
consumer.heartbeat.interval.ms=500
scheduled.rebalance.max.delay.ms=0
offset.flush.interval.ms=200
";

/// Dropping it is `kill -9`.
pub struct Worker {
    program: Program,
    port: Port,
    _settings: NamedTempFile,
}

impl Worker {
    /// `plugin` is an application of `tests/apps`, and `more` are lines of settings.
    pub fn start(bootstrap: &str, plugin: &str, more: &str) -> Self {
        let (port, file) = (Port::reserve(), NamedTempFile::new().expect("a temporary file"));
        let (address, plugin) = (port.address(), installed(plugin));
        let settings = format!(
            "{SETTINGS}bootstrap.servers={bootstrap}\nlisteners=http://{address}\n\
             plugin.path={}\n{more}",
            plugin.display()
        );
        fs::write(&file, settings).expect("a writable file");
        let mut command = java_app("kafka", "org.apache.kafka.connect.cli.ConnectDistributed");
        command.arg(file.path());
        Self { program: Program::start(command), port, _settings: file }
    }

    /// Creates the connector. A worker refuses that while it starts or rebalances.
    #[track_caller]
    pub fn add(&mut self, connector: &str, config: &Value) {
        let path = format!("{connector}/config");
        wait_for(|| self.call(Method::PUT, &path, Some(config)).is_some());
    }

    /// Waits until the connector's one task runs, and gives the address of its worker.
    #[track_caller]
    pub fn runner_of(&mut self, connector: &str) -> String {
        wait_for_some(|| {
            let task = self.get(&format!("{connector}/tasks/0/status"))?;
            assert_ne!(task["state"], "FAILED", "{task}");
            Some(task["worker_id"].as_str()?.to_owned()).filter(|_| task["state"] == "RUNNING")
        })
    }

    /// `path` lies under `/connectors/`.
    #[track_caller]
    pub fn get(&mut self, path: &str) -> Option<Value> {
        self.call(Method::GET, path, None)
    }

    #[track_caller]
    fn call(&mut self, method: Method, path: &str, body: Option<&Value>) -> Option<Value> {
        self.program.read_arrived().iter().for_each(|logged| eprintln!("{logged}"));
        let tls = millrace_tls::https_client(None).expect("a TLS configuration");
        let client = reqwest::Client::builder().tls_backend_preconfigured(tls);
        let client = client.no_proxy().timeout(PATIENCE).build();
        let url = format!("http://{}/connectors/{path}", self.port.address());
        let mut request = client.expect("an HTTP client").request(method, url);
        if let Some(body) = body {
            request = request.json(body);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (status, answer): (_, Value) = runtime.expect("a runtime").block_on(async {
            let response = request.send().await.ok()?;
            Some((response.status(), response.json().await.ok()?))
        })?;
        assert_ne!(status, 400, "{answer}");
        status.is_success().then_some(answer)
    }
}
