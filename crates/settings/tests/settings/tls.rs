//! Which port gets which protection.

use millrace_settings::{ClientAuth, Notice};

use crate::{load, try_load};

const STORES: &str = "ssl.keystore.location=/k\nssl.truststore.location=/t\n";
const FAR_VOTERS: &str = "node.id=1\ncontroller.quorum.voters=1@a:1,2@b:1\ncontroller.listener.names=C\n\
                          listeners=A://:2,C://:1\n";

#[track_caller]
fn assert_refused(file: &str, words: &str) {
    let error = try_load(file).expect_err(file).to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn only_mutual_tls_takes_the_place_of_a_secret() {
    let file = format!("{STORES}{FAR_VOTERS}listener.security.protocol.map=A:PLAINTEXT,C:SSL\n");
    assert_refused(&file, "cluster.secret");
    assert_refused(&format!("{file}ssl.client.auth=requested"), "cluster.secret");
    assert_eq!(load(format!("{file}SSL.Client.Auth=Required")).cluster.listener.bind.host, "");
}

#[test]
fn tls_that_is_asked_for_between_brokers_reaches_the_port_that_carries_their_traffic() {
    let file = format!(
        "{STORES}{FAR_VOTERS}cluster.secret=x\nlistener.security.protocol.map=A:SSL,C:PLAINTEXT\n"
    );
    let has_tls = |more| load(format!("{file}{more}")).cluster.listener.tls.is_some();
    assert!(
        has_tls("inter.broker.listener.name=A") && has_tls("security.inter.broker.protocol=SSL")
    );
    assert!(!has_tls(""));
}

#[test]
fn a_sasl_listener_asks_for_certificates_only_by_its_own_key() {
    let file = format!(
        "{STORES}listeners=SASL_SSL://:1\nsasl.enabled.mechanisms=SCRAM-SHA-256\nssl.client.auth=required\n"
    );
    let asked = |more| {
        let (settings, notices) = try_load(format!("{file}{more}")).expect("valid settings");
        let warned = notices.iter().any(|notice| matches!(notice, Notice::NoClientAuth { .. }));
        (settings.listeners[0].tls.as_ref().map(|tls| tls.client_auth), warned)
    };
    assert_eq!(asked(""), (Some(ClientAuth::None), true));
    let own = "listener.name.sasl_ssl.ssl.client.auth=required";
    assert_eq!(asked(own), (Some(ClientAuth::Required), false));
}

#[test]
fn a_protection_that_would_reach_nothing_stops_the_start() {
    assert_refused("listeners=SSL://:1", "ssl.keystore.location");
    assert_refused("http.ssl.client.auth=required", "http.ssl.keystore.location");
    assert_refused("listener.name.plantext.allow=10.0.0.0/8", "no listener has that name");
    assert_refused("listener.name.plaintext.allow=10.0.0.0/33", "listener.name.plaintext.allow");
    assert_refused("listener.name.plaintext.allow= ", "remove the key to admit all");
    assert_refused("cluster.ssl.subjects=CN=node", "ssl.client.auth=required");
    assert_refused("ssl.engine.factory.class=Other", "does not provide");
    let sasl = "listeners=A://:1,C://:2\ncontroller.listener.names=C\n\
                listener.security.protocol.map=A:PLAINTEXT,C:SASL_PLAINTEXT";
    assert_refused(sasl, "cluster.secret");
}

#[test]
fn keys_and_passwords_are_never_shown() {
    let settings = load("listeners=SSL://:1\nssl.keystore.key=sesame\nssl.key.password=sesame");
    assert!(!format!("{settings:?} {:?}", settings.describe_node()).contains("sesame"));
}
