//! OAUTHBEARER (RFC 7628) with signed JWTs (RFC 7519).

use millrace_settings::OAuth;
use serde_json::Value;

use super::scram::split_header;
use super::{Identity, Realm, Reason, Rejection};

pub(super) fn check(realm: &Realm, message: &str) -> Result<Identity, Rejection> {
    let (acting_as, pairs) = split_header(message)?;
    let token = bearer_token(pairs).ok_or(Reason::Malformed)?;
    let rules = realm.sasl.oauth.as_ref().ok_or(Reason::Mechanism)?;
    let claims = realm.keys.as_ref().ok_or(Reason::UnknownKey)?.claims(token)?;
    let subject = claims[rules.subject_claim.as_str()].as_str();
    let user = subject.filter(|user| !user.trim().is_empty() && !user.contains(char::is_control));
    let user = user.ok_or(Reason::Token("names no subject"))?;
    let expires_ms =
        check_claims(rules, &claims, realm.now_ms).map_err(|why| Reason::Token(why).of(user))?;
    if acting_as.is_some_and(|other| other != user) {
        return Err(Reason::OtherIdentity.of(user));
    }
    Ok(Identity { user: user.into(), credential: None, expires_ms: Some(expires_ms) })
}

/// Extensions beside the token are passed over, as Kafka does by default.
fn bearer_token(pairs: &str) -> Option<&str> {
    let mut pairs = pairs.strip_prefix('\x01')?.strip_suffix("\x01\x01")?.split('\x01');
    let (scheme, token) = pairs.find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Says from when on the token is no longer accepted.
fn check_claims(rules: &OAuth, claims: &Value, now_ms: i64) -> Result<i64, &'static str> {
    if rules.issuer.as_deref().is_some_and(|issuer| claims["iss"].as_str() != Some(issuer)) {
        return Err("is from another issuer");
    }
    let named = &claims["aud"];
    let audiences = named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice);
    let is_ours = |audience: &str| rules.audiences.iter().any(|ours| ours == audience);
    if !rules.audiences.is_empty() && !audiences.iter().filter_map(Value::as_str).any(is_ours) {
        return Err("is for another audience");
    }
    let skew = rules.clock_skew.as_secs_f64();
    let millis = |seconds: f64| (seconds * 1000.0) as i64;
    if let Some(start) = claims.get("nbf")
        && start.as_f64().is_none_or(|start| now_ms < millis(start - skew))
    {
        return Err("is not valid yet");
    }
    let end = millis(claims["exp"].as_f64().ok_or("has no expiry")? + skew);
    if now_ms < end { Ok(end) } else { Err("has expired") }
}
