//! Which parts of a configuration are secret, and which are addresses.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Url;
use serde_json::Value;

use crate::Keys;

/// What stands in for a secret.
pub(crate) const HIDDEN: &str = "********";
const ADDRESS_KEYS: [&str; 4] = ["url", "endpoint", "bootstrap", "schema_registry"];
/// Of a URL's query and of `credentials`, all else is taken for a secret.
const PUBLIC_KEYS: [&str; 6] =
    ["sslmode", "application_name", "user", "username", "mechanism", "protocol"];
const MAX_SHOWN_CHARS: usize = 1000;

/// The texts that must not appear in an error, longest first.
#[derive(Clone)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(keys: &Keys) -> Self {
        let mut found = Vec::new();
        let private_key = keys.get("tls").and_then(|tls| tls.get("key"));
        keys.get("credentials")
            .into_iter()
            .chain(private_key)
            .for_each(|it| gather(it, &mut found));
        for url in addresses(keys).filter_map(|text| Url::parse(text).ok()) {
            let (user, password) = (url.username(), url.password().unwrap_or_default());
            let secret = if password.is_empty() && is_web(&url) { user } else { password };
            if !secret.is_empty() {
                found.extend([secret.to_owned(), unescaped(secret)]);
                found.push(basic(&unescaped(user), &unescaped(password)));
            }
            let pairs = url.query().unwrap_or_default().split('&');
            let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or(("", pair)));
            // A value as short as `1` is a switch, and hiding it would garble every number.
            let values = pairs.filter(|(key, value)| !PUBLIC_KEYS.contains(key) && value.len() > 3);
            found.extend(values.flat_map(|(_, value)| [value.to_owned(), unescaped(value)]));
        }
        let quoted = found.iter().map(|secret| secret.escape_debug().to_string());
        found.extend(Vec::from_iter(quoted));
        found.retain(|secret| !secret.is_empty());
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(found)
    }

    /// `text` as one short line that is fit to be stored, logged and shown.
    pub fn scrub(&self, text: &str) -> String {
        let text = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN));
        let plain = text.chars().map(|it| if it.is_control() { ' ' } else { it });
        plain.take(MAX_SHOWN_CHARS).collect()
    }
}

fn gather(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => found.push(text.clone()),
        Value::Number(number) => found.push(number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| gather(item, found)),
        Value::Object(keys) => {
            let text = |key: &str| keys.get(key)?.as_str();
            found.extend(text("username").zip(text("password")).map(|(a, b)| basic(a, b)));
            let secret = keys.iter().filter(|(key, _)| !PUBLIC_KEYS.contains(&key.as_str()));
            secret.for_each(|(_, item)| gather(item, found));
        }
        Value::Null | Value::Bool(_) => {}
    }
}

/// A login as an `Authorization` header has it.
fn basic(user: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{user}:{password}"))
}

pub(crate) fn unescaped(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

pub(crate) fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Every URL, or list of `HOST:PORT`, that the connector calls.
pub(crate) fn addresses(keys: &Keys) -> impl Iterator<Item = &str> {
    let values = ADDRESS_KEYS.iter().filter_map(|key| keys.get(*key));
    let listed =
        values.flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    listed.filter_map(Value::as_str)
}

/// The configuration as anybody is shown it.
pub fn shown(keys: &Keys) -> Keys {
    let mut keys = keys.clone();
    if let Some(credentials) = keys.get_mut("credentials") {
        *credentials = HIDDEN.into();
    }
    if let Some(key) = keys.get_mut("tls").and_then(|tls| tls.get_mut("key")) {
        *key = HIDDEN.into();
    }
    for key in ADDRESS_KEYS {
        if let Some(Value::String(text)) = keys.get_mut(key)
            && let Ok(url) = Url::parse(text)
            && (url.query().is_some() || text.contains('@'))
        {
            *text = without_secrets(url);
        }
    }
    keys
}

fn without_secrets(mut url: Url) -> String {
    // These fail only for a URL that can have no user.
    if url.password().is_some() {
        _ = url.set_password(Some(HIDDEN));
    } else if is_web(&url) && !url.username().is_empty() {
        _ = url.set_username(HIDDEN);
    }
    let hide = |pair: &str| match pair.split_once('=') {
        Some((key, _)) if PUBLIC_KEYS.contains(&key) => pair.to_owned(),
        Some((key, _)) => format!("{key}={HIDDEN}"),
        None => HIDDEN.to_owned(),
    };
    let query = url.query().map(|query| Vec::from_iter(query.split('&').map(hide)).join("&"));
    url.set_query(query.as_deref());
    url.into()
}

/// `old` with each key of `edits` set or, by null, removed. A value as it is shown changes nothing.
/// Secrets never follow a connector to another address: whoever moves it must know them.
pub(crate) fn edited(old: &Keys, edits: &Keys) -> Result<Keys, String> {
    let (mut new, shown) = (old.clone(), shown(old));
    let edits = Keys::from_iter(edits.clone().into_iter().filter(|(k, v)| shown.get(k) != Some(v)));
    for (key, value) in &edits {
        if value.to_string().contains(HIDDEN) {
            return Err(format!("config: {key} holds {HIDDEN} in place of its secret"));
        }
        new.insert(key.clone(), value.clone());
    }
    new.retain(|_, value| !value.is_null());
    let is_kept = |key: &&str| old.get(*key) != shown.get(*key) && !edits.contains_key(*key);
    let has_moved = addresses(old).ne(addresses(&new));
    match ["credentials", "tls"].into_iter().find(is_kept).filter(|_| has_moved) {
        Some(key) => Err(format!("config: with another address, give {key} again, or null")),
        None => Ok(new),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn keys(json: Value) -> Keys {
        serde_json::from_value(json).unwrap()
    }

    fn guarded() -> Keys {
        keys(json!({
            "url": "https://ann:p%40ss@example.com/in?code=abcd&sslmode=require",
            "credentials": {"headers": {"X-Key": "s3\"cret"}},
            "tls": {"ca": "public", "key": "private"},
        }))
    }

    #[test]
    fn secrets_are_hidden_in_the_configuration_and_in_errors() {
        let expected = json!({
            "url": "https://ann:********@example.com/in?code=********&sslmode=require",
            "credentials": HIDDEN,
            "tls": {"ca": "public", "key": HIDDEN},
        });
        assert_eq!(shown(&guarded()), keys(expected));
        let said = "ann p@ss p%40ss YW5uOnBAc3M= abcd s3\"cret s3\\\"cret\nprivate";
        assert_eq!(Secrets::of(&guarded()).scrub(said), format!("ann{}", " ********".repeat(7)));
    }

    #[test]
    fn secrets_stay_through_an_edit_and_do_not_follow_the_address() {
        assert_eq!(edited(&guarded(), &shown(&guarded())), Ok(guarded()));
        let moved = json!({"url": "https://example.org", "credentials": HIDDEN});
        assert!(edited(&guarded(), &keys(moved)).unwrap_err().contains("give credentials again"));
        let bare = json!({"url": "https://example.org", "credentials": null, "tls": null});
        assert_eq!(
            edited(&guarded(), &keys(bare)),
            Ok(keys(json!({"url": "https://example.org"})))
        );
    }
}
