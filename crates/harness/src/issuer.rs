//! An issuer of OAUTHBEARER tokens.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tempfile::TempDir;
use uuid::Uuid;

const NAME: &str = "https://issuer.example";
const AUDIENCE: &str = "millrace";

/// It has one key at a time, and keeps its JWKS in a file.
pub struct Issuer {
    id: String,
    key: EncodingKey,
    dir: TempDir,
}

impl Default for Issuer {
    fn default() -> Self {
        let (id, key) = new_key();
        let issuer = Self { id, key, dir: TempDir::new().expect("a temporary directory") };
        issuer.publish();
        issuer
    }
}

impl Issuer {
    /// Replaces the key.
    pub fn rotate(&mut self) {
        (self.id, self.key) = new_key();
        self.publish();
    }

    pub fn jwks(&self) -> String {
        let mut jwk = Jwk::from_encoding_key(&self.key, Algorithm::ES256).expect("a public key");
        jwk.common.key_id = Some(self.id.clone());
        json!({ "keys": [jwk] }).to_string()
    }

    /// What makes a node offer every mechanism, and trust this issuer.
    pub fn node_settings(&self) -> Vec<(&'static str, String)> {
        let url = format!("file://{}/jwks.json", self.dir.path().display());
        vec![
            ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER".into()),
            ("sasl.oauthbearer.jwks.endpoint.url", url),
            ("sasl.oauthbearer.expected.issuer", NAME.into()),
            ("sasl.oauthbearer.expected.audience", AUDIENCE.into()),
        ]
    }

    /// A token that expires after `seconds`.
    pub fn token(&self, user: &str, seconds: i64) -> String {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("a sane clock");
        let now = now.as_secs().cast_signed();
        let claims: Value =
            json!({ "sub": user, "iss": NAME, "aud": AUDIENCE, "iat": now, "exp": now + seconds });
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(self.id.clone());
        jsonwebtoken::encode(&header, &claims, &self.key).expect("a signature")
    }

    fn publish(&self) {
        let draft = self.dir.path().join("draft");
        fs::write(&draft, self.jwks()).expect("a writable directory");
        fs::rename(draft, self.dir.path().join("jwks.json")).expect("a writable directory");
    }
}

fn new_key() -> (String, EncodingKey) {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a P-256 key");
    (Uuid::new_v4().to_string(), EncodingKey::from_ec_der(&pair.serialize_der()))
}
