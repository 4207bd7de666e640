//! The keys of a SASL listener.

use std::time::Duration;

use millrace_settings::{KeySource, Mechanism, jaas_options};

use crate::{load, try_load};

const LISTENERS: &str = "listeners=A://:1,B://:2,C://:3\n\
    listener.security.protocol.map=A:SASL_PLAINTEXT,B:SASL_PLAINTEXT,C:PLAINTEXT\n";
const JAAS: &str = "listener.name.a.plain.sasl.jaas.config";
const MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";
const OAUTH: &str = "sasl.enabled.mechanisms=OAUTHBEARER\n\
    sasl.oauthbearer.jwks.endpoint.url=file:///keys\n\
    sasl.oauthbearer.expected.issuer=us\nsasl.oauthbearer.expected.audience=a, b\n";

#[test]
fn a_mechanisms_key_wins_over_its_listeners_and_that_over_the_nodes() {
    let settings = load(format!(
        "{LISTENERS}{OAUTH}connections.max.reauth.ms=1\n\
         listener.name.a.sasl.enabled.mechanisms=plain, SCRAM-SHA-512\n\
         listener.name.a.connections.max.reauth.ms=2\n\
         listener.name.A.scram-sha-512.connections.max.reauth.ms=0\n\
         listener.name.b.oauthbearer.sasl.oauthbearer.sub.claim.name=email"
    ));
    let [a, b] = [0, 1].map(|index| settings.listeners[index].sasl.clone().unwrap());
    let millis = |count| Some(Duration::from_millis(count));
    assert_eq!(
        a.mechanisms,
        [(Mechanism::Plain, millis(2)), (Mechanism::ScramSha512, None)].into()
    );
    assert_eq!(b.mechanisms, [(Mechanism::OAuthBearer, millis(1))].into());
    let oauth = b.oauth.as_ref().unwrap();
    assert_eq!(oauth.keys, KeySource::File("/keys".into()));
    assert_eq!((oauth.subject_claim.as_str(), oauth.audiences.join("+")), ("email", "a+b".into()));
    assert!(a.oauth.is_none() && settings.listeners[2].sasl.is_none());
}

#[test]
fn the_users_of_a_jaas_entry_belong_to_its_listener_and_are_never_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let entry = format!("{MODULE} required username=\"node\"\r\n user_alice=\"sesame\";\r\n");
    std::fs::write(&file, format!("\u{feff}// Who may enter\r\n{entry}")).unwrap();
    let inline = format!("{JAAS}={}", entry.replacen("\r\n", " \\\r\n", 1));
    for line in [inline, format!("{JAAS}.file={}", file.path().display())] {
        let settings = load(format!("{LISTENERS}{line}"));
        let [a, b] = [0, 1].map(|index| settings.listeners[index].sasl.clone().unwrap());
        let users: Vec<_> = a.plain_users.iter().map(|(name, it)| (&**name, it.reveal())).collect();
        assert_eq!(users, [("alice", "sesame")]);
        assert!(b.plain_users.is_empty());
        assert!(!format!("{settings:?} {:?}", settings.describe_node()).contains("sesame"));
    }
}

#[test]
fn jaas_values_are_read_as_java_reads_them() {
    let options = jaas_options(r#"M Required a = bare /* x="y" */ b="; \"/\\" "c@d"='e' f="";"#);
    let expected = [("a", "bare"), ("b", r#"; "/\"#), ("c@d", "e"), ("f", "")];
    assert_eq!(options, Ok(expected.map(|(key, value)| (key.into(), value.into())).into()));
    for bad in ["", ";", "M required a=b", "M a=b;", "M required a;", "M required a=\"b;"] {
        assert!(jaas_options(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_listener_that_would_be_less_safe_than_asked_stops_the_start() {
    for (lines, named) in [
        ("sasl.enabled.mechanisms=PLAIN,GSSAPI".to_owned(), "GSSAPI (Kerberos)"),
        ("sasl.enabled.mechanisms=".to_owned(), "A needs a mechanism"),
        ("sasl.enabled.mechanisms=SCRAM".to_owned(), "SCRAM-SHA-256"),
        ("sasl.enabled.mechanisms=OAUTHBEARER".to_owned(), "unsigned tokens"),
        (format!("{OAUTH}sasl.oauthbearer.expected.issuer="), "allow.unverified.issuer"),
        (format!("{OAUTH}sasl.oauthbearer.expected.audience="), "allow.unverified.audience"),
        (format!("{OAUTH}sasl.oauthbearer.jwt.validator.class=Mine"), "a Java class"),
        ("listener.name.a.plain.sasl.server.callback.handler.class=Ldap".into(), "a Java class"),
        (format!("{JAAS}=Ldap required user_a=\"sesame\";"), MODULE),
        (format!("{JAAS}={MODULE} required user_a=\"sesame\""), JAAS),
    ] {
        let error = try_load(format!("{LISTENERS}{lines}")).unwrap_err().to_string();
        assert!(error.contains(named) && !error.contains("sesame"), "{lines}: {error}");
    }
}
