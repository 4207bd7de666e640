//! An issuer's public keys (RFC 7517), and the signatures that they vouch for.

use jsonwebtoken::jwk::{Jwk, KeyAlgorithm, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde_json::Value;

use super::Reason;

/// It bounds the work for a token that names no key.
const MAX_KEYS: usize = 100;
const ED25519_BYTES: usize = 32;

pub struct KeySet(Vec<Key>);

struct Key {
    id: Option<String>,
    algorithm: Option<KeyAlgorithm>,
    public: DecodingKey,
}

impl KeySet {
    /// Passes over keys that verify no signature, and shared secrets, with which any reader could sign.
    pub fn parse(document: &[u8]) -> Result<Self, String> {
        let document = document.strip_prefix("\u{feff}".as_bytes()).unwrap_or(document);
        let document: Value =
            serde_json::from_slice(document).map_err(|error| format!("it is not JSON: {error}"))?;
        let listed = document["keys"].as_array().ok_or("it has no list named \"keys\"")?;
        let keys: Vec<_> = listed.iter().filter_map(Key::new).collect();
        if keys.len() > MAX_KEYS {
            return Err(format!("it has more than {MAX_KEYS} keys"));
        }
        Ok(Self(keys))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The claims of a token that one of these keys has signed. None of them is checked yet.
    pub(super) fn claims(&self, token: &str) -> Result<Value, Reason> {
        let header = jsonwebtoken::decode_header(token).ok();
        let header = header.filter(|header| header.alg.family() != AlgorithmFamily::Hmac);
        let header = header.ok_or(Reason::Token("is not a JWT with a public-key signature"))?;
        let mut only_signature = Validation::new(header.alg);
        only_signature.required_spec_claims.clear();
        (only_signature.validate_exp, only_signature.validate_aud) = (false, false);
        let fits = |key: &&Key| {
            (header.kid.is_none() || key.id == header.kid)
                && key.public.family() == header.alg.family()
                && key.algorithm.is_none_or(|only| only == KeyAlgorithm::from(header.alg))
        };
        let verify =
            |key: &Key| jsonwebtoken::decode::<Value>(token, &key.public, &only_signature).ok();
        let verified = self.0.iter().filter(fits).find_map(verify);
        Ok(verified.ok_or(Reason::UnknownKey)?.claims)
    }
}

impl Key {
    fn new(entry: &Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(entry.clone()).ok()?;
        let public = DecodingKey::from_jwk(&jwk).ok()?;
        let is_usable = match public.family() {
            AlgorithmFamily::Hmac => false,
            // The library panics on a shorter one.
            AlgorithmFamily::Ed => public.try_get_as_bytes().ok()?.len() == ED25519_BYTES,
            AlgorithmFamily::Rsa | AlgorithmFamily::Ec => true,
        };
        let common = jwk.common;
        let signs = matches!(common.public_key_use, None | Some(PublicKeyUse::Signature));
        let key = Self { id: common.key_id, algorithm: common.key_algorithm, public };
        (is_usable && signs).then_some(key)
    }
}
