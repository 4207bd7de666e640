//! Advertised addresses, allow lists, HTTPS, and the check of all that.

use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use millrace_harness::{Authority, Client, MORE_LISTENERS, Node, Port, wait_for};
use serde_json::{Value, json};

use super::{BINARY, Secured, assert_says, borrowed, millrace};

#[test]
fn each_listener_advertises_its_own_address_and_admits_its_own_networks() {
    let ports = [Port::reserve(), Port::reserve()];
    let [near, far] = [&ports[0], &ports[1]].map(|port| port.address().to_string());
    let node = Node::start(
        BINARY,
        &[
            (MORE_LISTENERS, &format!("NEAR://{near},FAR://{far}")),
            ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,NEAR:PLAINTEXT,FAR:PLAINTEXT"),
            ("advertised.listeners", "NEAR://kafka.example:443"),
            ("listener.name.near.allow", "10.0.0.0/8, 127.0.0.0/8"),
            ("listener.name.far.allow", "10.0.0.0/8, ::2"),
        ],
    );
    let told = Client::connect(&near).call(1, &MetadataRequest::default()).brokers.remove(0);
    assert_eq!((told.host.as_str(), told.port), ("kafka.example", 443));
    assert!(Client::connect(&far).try_call(0, &ApiVersionsRequest::default()).is_err());
    wait_for(|| node.log().contains("kafka.example:443, but listens only on loopback"));
}

#[test]
fn the_check_passes_what_works_and_says_what_to_fix_in_the_rest() {
    let authority = Authority::new();
    let other = Node::start(BINARY, &[]);
    let names = ["GOOD", "MISNAMED", "MUTUAL", "CLOSED", "BARRED", "CROSSED"];
    let (ports, closed) = (names.map(|_| Port::reserve()), Port::reserve());
    let listeners =
        names.iter().zip(&ports).map(|(name, port)| format!("{name}://{}", port.address()));
    let listeners = listeners.collect::<Vec<_>>().join(",");
    let advertised = format!("CLOSED://{},CROSSED://{}", closed.address(), other.bootstrap());
    let (stores, misnamed) =
        (authority.node_settings(), authority.issue_for("node", &["elsewhere"]));
    let protocols = "PLAINTEXT:PLAINTEXT,GOOD:SSL,MISNAMED:SSL,MUTUAL:SSL,CLOSED:PLAINTEXT,\
                     BARRED:PLAINTEXT,CROSSED:PLAINTEXT";
    let own = [
        (MORE_LISTENERS, listeners.as_str()),
        ("advertised.listeners", &advertised),
        ("listener.security.protocol.map", protocols),
        ("listener.name.misnamed.ssl.keystore.location", &misnamed.pem_file),
        ("listener.name.mutual.ssl.client.auth", "required"),
        ("listener.name.barred.allow", "10.0.0.0/8"),
        ("http.admin.token", super::TOKEN),
    ];
    let node = Node::start(BINARY, &[&own[..], &borrowed(&stores)].concat());
    wait_for(|| node.log().contains("not among the subject alternative names"));

    let check = format!("cluster check --url {} --ca {}", node.http_url(), authority.ca_file());
    let problems = |more: &str| {
        let said = millrace(&format!("{check} --json{more}")).unwrap_err();
        let report: Value = serde_json::from_str(said.rsplit_once("error:").unwrap().0).unwrap();
        let endpoints = report["endpoints"].as_array().unwrap().iter();
        let named =
            endpoints.map(|it| (it["listener"].as_str().unwrap().into(), it["problem"].clone()));
        Value::Object(named.collect())
    };
    let found = problems("");
    assert_eq!([&found["PLAINTEXT"], &found["GOOD"]], [&json!(null); 2], "{found}");
    assert_says(&found["MISNAMED"], "its certificate is not for 127.0.0.1");
    assert_says(&found["MUTUAL"], "--cert");
    assert_says(&found["CLOSED"], "cannot connect");
    assert_says(&found["BARRED"], "listener.name.barred.allow");
    assert_says(&found["CROSSED"], "another node");
    let found = problems(&format!(" --cert {}", authority.issue("ops").pem_file));
    assert_eq!(found["MUTUAL"], json!(null));
    assert_says(millrace(&check).unwrap_err(), "5 of 7 endpoints do not work");
    let healthy = millrace(&format!("cluster check --url {}", other.http_url()));
    assert_says(healthy.unwrap(), "ok, from this machine only");
}

#[test]
fn https_takes_only_clients_that_trust_it_and_that_it_trusts() {
    let authority = Authority::new();
    let (ca, own, ops) = (authority.ca_file(), authority.issue("node"), authority.issue("ops"));
    let secured = Secured::start_with(
        authority,
        &[
            ("ssl.keystore.location", &own.pem_file),
            ("http.ssl.keystore.location", &own.pem_file),
            ("http.ssl.truststore.location", &ca),
            ("http.ssl.client.auth", "required"),
        ],
    );
    let (plain, url) =
        (secured.node.http_url(), secured.node.http_url().replace("http:", "https:"));
    assert_says(secured.node.log(), &format!("HTTP on {url}"));
    let describe = |options: String| millrace(&format!("cluster describe --json --url {options}"));
    let shown = format!("--cert {} --cert-key {}", ops.certificate_file, ops.key_file);

    let cluster: Value =
        serde_json::from_str(&describe(format!("{url} --ca {ca} {shown}")).unwrap()).unwrap();
    let port = secured.port.address().port();
    let endpoint = json!({"listener": "SSL", "host": "127.0.0.1", "port": port, "protocol": "SSL"});
    assert_eq!(cluster["nodes"][0]["endpoints"][1], endpoint);
    assert_says(describe(format!("{url} {shown}")).unwrap_err(), "--ca");
    assert!(describe(format!("{url} --ca {ca}")).is_err());
    assert_says(describe(plain).unwrap_err(), "https://");
}
