use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use millrace_access::sasl::{KeySet, Realm, Reason};
use millrace_settings::Mechanism::OAuthBearer;
use serde_json::{Value, json};

use crate::{log_in, realm};

/// OpenSSL made this key, and signed the token with it.
const MODULUS: &str = "s8UIScz_OHjMIWQGMCypsE3gXJ7pbphqs8rVqZTkWpplaxC4dzpahXDIEN_w8bmysRYiuISlWrVYeg5QJySWKrOf9hlWsdNp8a4U1oiYhbq92X6lXbhgrTFJZWa2p9x6bbLbgqlV8a5hJhwFzIS7R9ykrBUW99yNDKPd96L21gofWGBPbwP9TwsDREGgtyIsphno5i6hUxB93v9Jj5tH9-0TTFP4szN3a0yywstd4XJcpL395q89OYkqOmykXovpHxJ88sHkiNNM-1FP5iJFriRooKH3WK6sfEK7T63eI9DkeojyYVm_h004uVZg-3dTfZ6MJvRmMqOnGeiHEYkmDQ";
const RS256_TOKEN: &str = "eyJhbGciOiJSUzI1NiIsImtpZCI6InJzYSJ9.eyJzdWIiOiJhbGljZSIsImlzcyI6InVzIiwiYXVkIjoia2Fma2EiLCJleHAiOjIwMDB9.LnfMN20CXrbhDqjCZESpu70hJOQzo7KJXAGBXAzeO_Giy-gW6CYeh_RVZlDUFdNV5VD7f1dwr7xZhCIlH4nez7VLpVp2QEWRaWg1rE0jFcQg_grJB-1zEjdczuStfLjusgdOG_tWB_QMqP1es64jm4BV2JuAt5-1VEAHfGShIidkvvi3lyv2TJNjO2PCTHDRCDqesjK8QpF0zy13malMoAEJ7kxRyCeasdPXlLEfBpCVDpGEiG3Jxx0vS0mquOreV_b1sd33zLkvb0VEsSFyhvTJ-9k-oJNgqUfe3evbSkGfWklF8BB79NuUyvBoNu3EdK5BWUB6AQNSEuM1yL7tsA";

fn key(seed: u8) -> EncodingKey {
    let pkcs8 = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    EncodingKey::from_ed_der(&[pkcs8.as_slice(), &[seed; 32]].concat())
}

fn trusting(keys: Value) -> Realm {
    let keys = KeySet::parse(json!({ "keys": keys }).to_string().as_bytes()).unwrap();
    let realm = realm(&[
        ("sasl.enabled.mechanisms", "OAUTHBEARER"),
        ("sasl.oauthbearer.jwks.endpoint.url", "file:keys"),
        ("sasl.oauthbearer.expected.issuer", "us"),
        ("sasl.oauthbearer.expected.audience", "other,kafka"),
    ]);
    Realm { keys: Some(Arc::new(keys)), ..realm }
}

fn public(seed: u8) -> Value {
    json!(Jwk::from_encoding_key(&key(seed), Algorithm::EdDSA).unwrap())
}

/// Good claims with `changes`, where null removes one.
fn claims(changes: &Value) -> Value {
    let mut claims = json!({ "sub": "alice", "iss": "us", "aud": "kafka", "exp": 2000 });
    let all = claims.as_object_mut().unwrap();
    all.extend(changes.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    claims
}

fn signed(seed: u8, changes: &Value) -> String {
    jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims(changes), &key(seed)).unwrap()
}

fn end_of(realm: &Realm, token: &str) -> Result<Option<i64>, Reason> {
    log_in(realm, OAuthBearer, "", token).map(|identity| identity.expires_ms)
}

#[test]
fn every_claim_is_checked_with_thirty_seconds_of_grace() {
    let realm = trusting(json!([public(2), public(1)]));
    for (changes, expected) in [
        (json!({}), Ok(2_030_000)),
        (json!({ "aud": ["x", "kafka"], "nbf": 1030, "exp": 970.5 }), Ok(1_000_500)),
        (json!({ "exp": 970 }), Err("has expired")),
        (json!({ "exp": null }), Err("has no expiry")),
        (json!({ "exp": "2000" }), Err("has no expiry")),
        (json!({ "nbf": 1031 }), Err("is not valid yet")),
        (json!({ "nbf": "soon" }), Err("is not valid yet")),
        (json!({ "iss": "them" }), Err("is from another issuer")),
        (json!({ "iss": null }), Err("is from another issuer")),
        (json!({ "aud": ["x"] }), Err("is for another audience")),
        (json!({ "aud": null }), Err("is for another audience")),
        (json!({ "sub": " " }), Err("names no subject")),
        (json!({ "sub": 7 }), Err("names no subject")),
    ] {
        let expected = expected.map(Some).map_err(Reason::Token);
        assert_eq!(end_of(&realm, &signed(1, &changes)), expected, "{changes}");
    }
}

#[test]
fn an_rsa_key_verifies_only_what_it_is_published_for() {
    let outcome = |field: &str, value: &str| {
        let mut key = json!({ "kty": "RSA", "kid": "rsa", "n": MODULUS, "e": "AQAB" });
        key[field] = value.into();
        end_of(&trusting(json!([key])), RS256_TOKEN)
    };
    assert_eq!(outcome("alg", "RS256"), Ok(Some(2_030_000)));
    for (field, value) in [("alg", "PS256"), ("use", "enc"), ("kid", "another"), ("e", "Aw")] {
        assert_eq!(outcome(field, value), Err(Reason::UnknownKey), "{field}");
    }
}

#[test]
fn nothing_but_a_signature_by_a_published_key_counts() {
    let shared = json!({ "kty": "oct", "k": URL_SAFE_NO_PAD.encode([7; 32]) });
    let short = json!({ "kty": "OKP", "crv": "Ed25519", "x": "AAAA" });
    let realm = trusting(json!([shared, short, "nonsense", public(1)]));
    let (good, other) = (signed(1, &json!({})), signed(1, &json!({ "sub": "root" })));
    assert!(end_of(&realm, &good).is_ok());

    let (unsigned, signature) =
        (other.rsplit_once('.').unwrap().0, good.rsplit_once('.').unwrap().1);
    let none = URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#);
    let secret = EncodingKey::from_secret(&[7; 32]).unwrap();
    for token in [
        signed(2, &json!({})),
        format!("{unsigned}."),
        format!("{unsigned}.{signature}"),
        format!("{none}.{}.", good.split('.').nth(1).unwrap()),
        jsonwebtoken::encode(&Header::default(), &claims(&json!({})), &secret).unwrap(),
        "..".to_owned(),
    ] {
        assert!(end_of(&realm, &token).is_err(), "{token}");
    }
}

#[test]
fn a_jwks_reads_as_editors_save_it_or_says_what_is_wrong() {
    let saved = format!("\u{feff}{{\r\n\"keys\": [{}]\r\n}}\r\n", public(1));
    assert!(!KeySet::parse(saved.as_bytes()).unwrap().is_empty());
    assert!(KeySet::parse(b"<html>").err().unwrap().contains("not JSON"));
    assert!(KeySet::parse(b"[]").err().unwrap().contains("\"keys\""));
}
