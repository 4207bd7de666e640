//! A Kubernetes in a network namespace of its own.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::{fs, thread};

use millrace_harness::{Network, Program, installed, wait_for_some};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{BINARY, contained, outcome, source};
use crate::http_client::Http;

pub struct Kubernetes {
    program: Mutex<Program>,
    home: TempDir,
}

impl Kubernetes {
    /// The images `millrace:1` and `millrace:2` hold this build. `millrace:broken` exits at once.
    pub fn run(test: impl FnOnce(&Self) + Send) {
        Network::run(0, |_| {
            let home = tempfile::tempdir().unwrap();
            let mut command = Command::new("unshare");
            command.args(["--pid", "--fork", "--kill-child", "python3", "-B"]);
            command.arg(source("tests/kubernetes/cluster.py"));
            command.arg(installed("kubernetes").join("env/bin")).arg(home.path());
            command.args([1, 2].map(|tag| format!("millrace:{tag}={BINARY}")));
            command.arg("millrace:broken=/bin/false");
            let program = Program::start(command);
            assert_eq!(program.read_line().as_deref(), Some("ready"));
            test(&Self { program: Mutex::new(program), home });
        });
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// As the cluster's administrator.
    pub fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let program = self.program.lock().unwrap();
        program.write_line(json!([method, path, body]).to_string());
        serde_json::from_str(&program.read_line().expect("an answer")).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, answer) = self.call("GET", path, Value::Null);
        assert_eq!(status, 200, "{answer}");
        answer
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)["items"].take()).unwrap()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) -> Value {
        let (status, answer) = self.call("POST", path, object);
        assert_eq!(status, 201, "{answer}");
        answer
    }

    /// One that admits only pods of the restricted standard.
    pub fn create_namespace(&self, name: &str) {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        self.create("/api/v1/namespaces", json!({"metadata": {"name": name, "labels": labels}}));
    }

    /// The status of a request to evict the pod, which is not carried out.
    pub fn would_evict(&self, namespace: &str, pod: &str) -> u16 {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/eviction?dryRun=All");
        let body =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        self.call("POST", &path, body).0
    }

    /// Installs or upgrades the release `m` in the namespace `main`, and waits until its pods are ready.
    pub fn helm(&self, values: Value) -> Result<String, String> {
        fs::write(self.path("values.json"), values.to_string()).unwrap();
        let mut helm = Command::new(installed("kubernetes").join("env/bin/helm"));
        helm.env_clear().env("HOME", self.home.path());
        helm.args(["upgrade", "--install", "m"]).arg(source("deploy/helm/millrace"));
        helm.args(["--namespace", "main", "--wait", "--timeout", "3m"]);
        // Pods share one network here.
        helm.args(["--set", "image.repository=millrace,listenHost=$(POD_NAME)"]);
        helm.arg("--values").arg(self.path("values.json"));
        outcome(helm.arg("--kubeconfig").arg(self.path("kubeconfig")))
    }

    /// The HTTP port of the release's first node.
    pub fn http(&self) -> Http {
        let address = || {
            let pod = self.get("/api/v1/namespaces/main/pods/m-0");
            Some(format!("{}:9644", pod["status"]["podIP"].as_str()?))
        };
        Http { address: wait_for_some(address) }
    }

    /// For a program that sees the cluster's DNS.
    pub fn inside(&self, mounts: &[(PathBuf, &str)]) -> Command {
        let hosts = [(self.path("hosts"), "/etc/hosts")];
        contained(self.home.path(), "/work", &[&hosts[..], mounts].concat())
    }
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        let files = fs::read_dir(self.home.path()).unwrap().map(|entry| entry.unwrap().path());
        let logs = files.filter(|path| path.extension().is_some_and(|it| it == "log"));
        for path in logs.filter(|_| thread::panicking()) {
            let log = fs::read_to_string(&path).unwrap_or_default();
            let lines = Vec::from_iter(log.lines());
            let tail = lines[lines.len().saturating_sub(30)..].join("\n");
            eprintln!("---- {} ----\n{tail}", path.display());
        }
    }
}
