//! Instances whose brokers are pods.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpStream;

use millrace_harness::{Program, wait_for, wait_for_some};
use serde_json::{Value, json};

use super::cluster::Kubernetes;
use super::outcome;
use super::traffic::Traffic;
use crate::http_client::{Answer, Http};

const TOKEN: &str = "the-token-of-the-administrator";
const SPACE: &str = "m-instances";
const KINDS: [(&str, &str); 7] = [
    ("apis/apps/v1", "statefulsets"),
    ("api/v1", "pods"),
    ("api/v1", "persistentvolumeclaims"),
    ("api/v1", "secrets"),
    ("api/v1", "services"),
    ("apis/policy/v1", "poddisruptionbudgets"),
    ("apis/networking.k8s.io/v1", "networkpolicies"),
];

struct Fleet<'a> {
    kubernetes: &'a Kubernetes,
    http: Http,
}

impl<'a> Fleet<'a> {
    /// By the chart, so it has only the rights of the chart's Role.
    fn install(kubernetes: &'a Kubernetes) -> Self {
        kubernetes.create_namespace("main");
        let data =
            json!({"admin-token": TOKEN, "cluster-secret": "the secret of the fleet's nodes"});
        let secret = json!({"metadata": {"name": "own"}, "stringData": data});
        kubernetes.create("/api/v1/namespaces/main/secrets", secret);
        let fleet = json!({"enabled": true, "versions": ["2", "broken", "absent"]});
        let values =
            json!({"image": {"tag": "1"}, "replicas": 1, "existingSecret": "own", "fleet": fleet});
        kubernetes.helm(values).unwrap();
        Self { kubernetes, http: kubernetes.http() }.once_open()
    }

    fn once_open(self) -> Self {
        wait_for(|| TcpStream::connect(&self.http.address).is_ok());
        wait_for(|| self.send("GET", "versions", Value::Null).json["versions"][0] == "1");
        self
    }

    fn send(&self, method: &str, path: &str, body: Value) -> Answer {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let login = format!("Authorization: Bearer {TOKEN}");
        self.http.raw(&format!("{method} /api/v1/{path}"), &[login.as_str()], &body)
    }

    fn create(&self, name: &str, mut spec: Value) -> Value {
        spec["name"] = json!(name);
        spec["traffic_mb_per_second"] = json!(600);
        spec["disk_gb"] = json!(12);
        self.send("POST", "instances", spec).expect(201);
        self.settled(name)
    }

    fn change(&self, name: &str, change: Value) -> Value {
        self.send("PATCH", &format!("instances/{name}"), change).expect(200);
        self.settled(name)
    }

    fn settled(&self, name: &str) -> Value {
        wait_for_some(|| {
            let instance = self.send("GET", &format!("instances/{name}"), Value::Null).expect(200);
            (instance["state"] == "running").then_some(instance)
        })
    }

    /// The instance `a`, with a client writing to it.
    fn busy_instance(&self) -> Traffic<'a> {
        let instance = self.create("a", json!({"vpc_cidr": "127.0.0.0/8"}));
        self.send("POST", "instances/a/topics", Traffic::topic()).expect(201);
        Traffic::start(self.kubernetes, instance["endpoints"]["vpc"].as_str().unwrap())
    }

    fn objects(&self, kind: &str) -> Vec<Value> {
        let (group, _) = KINDS.iter().find(|(_, known)| *known == kind).unwrap();
        self.kubernetes.list(&format!("/{group}/namespaces/{SPACE}/{kind}"))
    }

    /// The text at `pointer` in each object of that kind.
    fn each(&self, kind: &str, pointer: &str) -> Vec<String> {
        let text = |object: &Value| object.pointer(pointer).unwrap().as_str().unwrap().to_owned();
        self.objects(kind).iter().map(text).collect()
    }

    /// In the order of `KINDS`.
    fn counts(&self) -> [usize; 7] {
        KINDS.map(|(_, kind)| self.objects(kind).len())
    }
}

#[test]
fn an_instance_is_scaled_out_and_in_under_a_writer_and_leaves_nothing_behind() {
    Kubernetes::run(|kubernetes| {
        let fleet = Fleet::install(kubernetes);
        let mut traffic = fleet.busy_instance();
        traffic.during(|| fleet.change("a", json!({"traffic_mb_per_second": 800})));
        assert_eq!(fleet.counts(), [4, 4, 4, 4, 1, 1, 1]);
        let cluster = fleet.send("GET", "instances/a/cluster", Value::Null).expect(200);
        assert!(cluster["nodes"][3]["replicas"].as_u64().unwrap() > 0, "{cluster}");

        traffic.during(|| fleet.change("a", json!({"traffic_mb_per_second": 600})));
        wait_for(|| fleet.counts() == [3, 3, 3, 3, 1, 1, 1]);
        traffic.check();

        fleet.send("DELETE", "instances/a", Value::Null).expect(204);
        wait_for(|| fleet.send("GET", "instances/a", Value::Null).status == 404);
        wait_for(|| fleet.counts() == [0; 7]);
    });
}

#[test]
fn an_instance_is_updated_under_a_writer_and_a_bad_image_is_rolled_back() {
    Kubernetes::run(|kubernetes| {
        let fleet = Fleet::install(kubernetes);
        let mut traffic = fleet.busy_instance();
        let volumes = fleet.each("persistentvolumeclaims", "/metadata/uid");
        for (version, failure) in
            [("2", None), ("broken", Some("status 1")), ("absent", Some("ErrImagePull"))]
        {
            let instance = traffic.during(|| fleet.change("a", json!({"version": version})));
            let reason = instance["failed_update"]["reason"].as_str();
            assert_eq!(reason.is_some(), failure.is_some(), "{instance}");
            assert!(reason.zip(failure).is_none_or(|(it, words)| it.contains(words)), "{instance}");
            assert_eq!(fleet.each("pods", "/spec/containers/0/image"), ["millrace:2"; 3]);
        }
        assert_eq!(fleet.each("persistentvolumeclaims", "/metadata/uid"), volumes);
        traffic.check();
    });
}

#[test]
fn the_fleet_of_the_chart_has_no_rights_outside_its_instances_namespace() {
    Kubernetes::run(|kubernetes| {
        Fleet::install(kubernetes);
        let may = |verb: &str, resource: &str, namespace: &str| {
            let asked = json!({"verb": verb, "resource": resource, "namespace": namespace});
            let spec = json!({"user": "system:serviceaccount:main:m", "resourceAttributes": asked});
            let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            kubernetes.create(reviews, json!({"spec": spec}))["status"]["allowed"] == true
        };
        assert!(may("list", "pods", SPACE) && may("patch", "secrets", SPACE));
        assert!(!may("list", "pods", "main") && !may("patch", "secrets", "main"));
        assert!(!may("list", "pods", "") && !may("patch", "namespaces", SPACE));
    });
}

#[test]
fn instances_of_a_fleet_with_a_kubeconfig_share_nothing_and_outlive_it() {
    Kubernetes::run(|kubernetes| {
        kubernetes.create_namespace(SPACE);
        let authority = kubernetes.path("certificate.pem");
        let mut serve = kubernetes.inside(&[
            (kubernetes.path("kubeconfig"), "/kubeconfig"),
            (authority.clone(), authority.to_str().unwrap()),
        ]);
        serve.args(["millrace", "serve", "--fleet", "--override=fleet.driver=kubernetes"]);
        serve.arg(format!("--override=http.admin.token={TOKEN}"));
        let keys = [("config", "/kubeconfig"), ("namespace", SPACE), ("image", "millrace")];
        for (key, value) in keys.into_iter().chain([("versions", "1")]) {
            serve.arg(format!("--override=fleet.kubernetes.{key}={value}"));
        }
        let node = Program::start(serve);
        let fleet = Fleet { kubernetes, http: Http { address: "127.0.0.1:9644".into() } };
        let fleet = fleet.once_open();
        let mut traffic = fleet.busy_instance();
        let public = fleet.create("b", json!({"network": "internet"}));
        assert_eq!(fleet.counts(), [6, 6, 6, 6, 5, 2, 2]);

        let balancer = public["endpoints"]["internet"].as_str().unwrap().split(',').next().unwrap();
        fs::write(kubernetes.path("b.pem"), public["ca_certificate"].as_str().unwrap()).unwrap();
        let mut handshake = kubernetes.inside(&[(kubernetes.path("b.pem"), "/b.pem")]);
        handshake.args(["openssl", "s_client", "-verify_return_error", "-CAfile", "/b.pem"]);
        let host = balancer.strip_suffix(":9094").unwrap();
        outcome(handshake.args(["-connect", balancer, "-verify_hostname", host])).unwrap();

        let mounted = fleet.each("pods", "/spec/volumes/0/secret/secretName");
        let claimed = fleet.each("pods", "/spec/volumes/1/persistentVolumeClaim/claimName");
        assert_eq!(BTreeSet::from_iter(mounted.iter().chain(&claimed)).len(), 12);
        let sets = json!(fleet.objects("statefulsets")).to_string();
        assert!(
            !["cluster.secret", "admin.token", "PRIVATE KEY"].iter().any(|it| sets.contains(it))
        );
        let policy = fleet.objects("networkpolicies").remove(0)["spec"].take();
        assert_eq!(policy["ingress"][2]["from"], json!([{"ipBlock": {"cidr": "127.0.0.0/8"}}]));

        // No volume can grow here, which must not keep a broker down.
        traffic.during(|| fleet.change("a", json!({"disk_gb": 24})));

        drop(node);
        let pods = fleet.each("pods", "/metadata/name");
        wait_for(|| kubernetes.would_evict(SPACE, &pods[0]) == 201);
        let lost = fleet.each("pods", "/metadata/uid").remove(0);
        traffic.during(|| {
            let path = format!("/api/v1/namespaces/{SPACE}/pods/{}", pods[0]);
            assert_eq!(kubernetes.call("DELETE", &path, Value::Null).0, 200);
            let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
            let is_new = |pod: &&Value| pod["metadata"]["uid"] != lost.as_str() && is_ready(pod);
            wait_for(|| fleet.objects("pods").iter().filter(is_new).count() == 6);
        });
        traffic.check();

        // While one broker is stopped, as the fleet stops it, no other may be evicted.
        let second = fleet.each("statefulsets", "/metadata/name").remove(1);
        let second = format!("/apis/apps/v1/namespaces/{SPACE}/statefulsets/{second}");
        assert_eq!(kubernetes.call("PATCH", &second, json!({"spec": {"replicas": 0}})).0, 200);
        wait_for(|| kubernetes.would_evict(SPACE, &pods[0]) == 429);
    });
}
