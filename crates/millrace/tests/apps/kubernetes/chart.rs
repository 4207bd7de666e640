//! The Helm chart, as a plain cluster.

use millrace_harness::wait_for;
use serde_json::{Value, json};

use super::cluster::Kubernetes;
use super::traffic::Traffic;

const PODS: &str = "/api/v1/namespaces/main/pods";

#[test]
fn a_cluster_is_installed_grown_upgraded_and_killed_and_loses_no_write() {
    Kubernetes::run(|kubernetes| {
        kubernetes.create_namespace("main");
        let install = |tag: &str, replicas: u8| {
            let settings = json!({"log.retention.bytes": 10_000_000_000_u64});
            let values = json!({"image": {"tag": tag}, "replicas": replicas, "settings": settings});
            kubernetes.helm(values).unwrap();
        };
        let secret = || kubernetes.get("/api/v1/namespaces/main/secrets/m")["data"].take();
        install("1", 3);
        let first_secret = secret();

        let http = kubernetes.http();
        http.get("/cluster").expect(401);
        // What `kubectl get secret | base64 -d` gives.
        let mut decode = std::process::Command::new("sh");
        decode.args(["-c", r#"echo "$0" | base64 -d"#]);
        let token = super::outcome(decode.arg(first_secret["admin-token"].as_str().unwrap()));
        let login = format!("Authorization: Bearer {}", token.unwrap());
        let headers = [login.as_str(), "Host: m.main.svc:9644"];
        http.raw("POST /api/v1/topics", &headers, &Traffic::topic().to_string()).expect(201);
        let mut traffic = Traffic::start(kubernetes, "m.main.svc.cluster.local:9092");
        wait_for(|| kubernetes.would_evict("main", "m-0") == 201);

        let first = kubernetes.get(&format!("{PODS}/m-0"))["metadata"]["uid"].take();
        traffic.during(|| install("1", 4));
        assert_eq!(kubernetes.get(&format!("{PODS}/m-0"))["metadata"]["uid"], first);
        let nodes = http.raw("GET /api/v1/cluster", &headers, "").expect(200)["nodes"].take();
        assert_eq!(nodes.as_array().unwrap().len(), 4);

        traffic.during(|| install("2", 4));
        for pod in kubernetes.list(PODS) {
            assert_eq!(pod["spec"]["containers"][0]["image"], "millrace:2");
            assert_eq!(pod["spec"]["automountServiceAccountToken"], false);
        }
        let log = std::fs::read_to_string(kubernetes.path("m-0.log")).unwrap();
        assert!(log.contains("safe-to-stop\"}\npreStop ended with 0"), "{log}");
        assert_eq!(secret(), first_secret);

        // Only the volumes are left of the messages.
        let uids = || kubernetes.list(PODS).into_iter().map(|mut it| it["metadata"]["uid"].take());
        let killed: Vec<Value> = uids().collect();
        traffic.during(|| {
            assert_eq!(kubernetes.call("DELETE", PODS, json!({"gracePeriodSeconds": 1})).0, 200);
            wait_for(|| uids().filter(|uid| !killed.contains(uid)).count() == 4);
        });
        traffic.check();
    });
}

#[test]
fn values_that_would_leak_a_secret_or_do_nothing_are_refused() {
    Kubernetes::run(|kubernetes| {
        for (values, words) in [
            (json!({"settings": {"ssl.key.password": "x"}}), "set ssl.key.password.file"),
            (json!({"fleet": {"enabled": true, "namespace": "main"}}), "fleet.namespace"),
            (json!({"replica": 5}), "replica"),
            (json!({"networkPolicy": {"from": []}}), "networkPolicy"),
        ] {
            let refusal = kubernetes.helm(values).unwrap_err();
            assert!(refusal.contains(words), "{refusal}");
        }
    });
}
