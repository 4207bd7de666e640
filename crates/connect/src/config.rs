//! Checking a configuration: the keys that every type has, and then the type's own.

use std::collections::BTreeSet;

use millrace_metadata::{check_topic_name, is_internal_topic};
use millrace_settings::TlsSettings;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Plan;
use crate::filter::Filter;
use crate::kinds::Kind;
use crate::secrets::Secrets;

const MAX_CONFIG_BYTES: usize = 64 << 10;

/// A configuration as it was given, credentials included.
pub type Keys = Map<String, Value>;

/// What a type is given to check.
pub struct Config {
    own: Keys,
    /// From `tls`. Without that, it trusts what the operating system does.
    pub tls: TlsSettings,
    pub has_tls: bool,
}

impl Config {
    /// The type's own keys.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        serde_path_to_error::deserialize(&Value::Object(self.own.clone()))
            .map_err(|why| why.to_string())
    }
}

/// PEM text. Paths are not taken, since they would let a connector's author read the node's files.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tls {
    ca: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl Tls {
    fn settings(self) -> Result<TlsSettings, String> {
        let pairs = [
            ("ssl.truststore.certificates", self.ca),
            ("ssl.keystore.certificate.chain", self.certificate),
            ("ssl.keystore.key", self.key),
        ];
        let given = pairs.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text?)));
        let settings = TlsSettings::of_client(&Vec::from_iter(given));
        let settings = settings.map_err(|why| format!("tls: {why}"))?;
        millrace_tls::Connector::new(&settings).map_err(|why| format!("tls: {why}"))?;
        Ok(settings)
    }
}

/// What a sink decodes by the registry's schemas. Keys are often plain numbers that look framed.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Decode {
    #[default]
    Values,
    All,
    None,
}

/// A configuration that is ready to run.
pub(crate) struct Checked {
    pub plan: Plan,
    /// Those that a sink reads.
    pub topics: Vec<String>,
    pub filter: Option<Filter>,
    pub dead_letter_topic: Option<String>,
    pub decode: Decode,
    pub secrets: Secrets,
}

impl Checked {
    pub fn new(kind: &str, keys: &Keys) -> Result<Self, String> {
        let (kind, secrets) = (Kind::named(kind)?, Secrets::of(keys));
        if Value::Object(keys.clone()).to_string().len() > MAX_CONFIG_BYTES {
            return Err(format!("config may have at most {MAX_CONFIG_BYTES} bytes"));
        }
        Self::read(kind, keys.clone(), secrets.clone())
            .map_err(|why| secrets.scrub(&format!("config: {why}")))
    }

    fn read(kind: &Kind, mut own: Keys, secrets: Secrets) -> Result<Self, String> {
        let topics = if kind.is_sink() { topics(&mut own)? } else { Vec::new() };
        let dead_letter_topic: Option<String> = take(&mut own, "dead_letter_topic")?;
        for name in topics.iter().chain(&dead_letter_topic) {
            check_topic_name(name).map_err(|why| format!("{name:?}: {why}"))?;
            if is_internal_topic(name) {
                return Err(format!("'{name}' is an internal topic"));
            }
        }
        let filled = own.get("topic").and_then(Value::as_str);
        if dead_letter_topic
            .as_ref()
            .is_some_and(|it| topics.contains(it) || filled == Some(it.as_str()))
        {
            return Err("dead_letter_topic must not be among the topics".to_owned());
        }
        let (filter, decode): (Option<Filter>, Option<Decode>) =
            (take(&mut own, "filter")?, take(&mut own, "decode")?);
        if kind.name == "kafka-source" && (filter.is_some() || dead_letter_topic.is_some()) {
            return Err(
                "a mirror copies whole batches: it has no filter or dead_letter_topic".into()
            );
        }
        let tls = take(&mut own, "tls")?.map(Tls::settings).transpose()?;
        let plan =
            (kind.check)(Config { own, has_tls: tls.is_some(), tls: tls.unwrap_or_default() })?;
        let decode = decode.unwrap_or_default();
        Ok(Self { plan, topics, filter, dead_letter_topic, decode, secrets })
    }
}

fn take<T: DeserializeOwned>(keys: &mut Keys, key: &str) -> Result<Option<T>, String> {
    serde_json::from_value(keys.remove(key).unwrap_or_default())
        .map_err(|why| format!("{key}: {why}"))
}

/// A list, or names with commas between them as Kafka Connect has it.
fn topics(keys: &mut Keys) -> Result<Vec<String>, String> {
    let names: BTreeSet<String> = match keys.remove("topics") {
        Some(Value::String(names)) => names.split(',').map(|it| it.trim().to_owned()).collect(),
        Some(names) => serde_json::from_value(names).map_err(|why| format!("topics: {why}"))?,
        None => BTreeSet::new(),
    };
    if names.is_empty() {
        return Err("topics must name at least one topic".to_owned());
    }
    Ok(Vec::from_iter(names))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::KINDS;

    fn refusal(extra: Value) -> String {
        let mut keys: Keys = serde_json::from_str(KINDS[0].example).unwrap();
        keys.extend(extra.as_object().unwrap().clone());
        Checked::new("http-sink", &keys).err().unwrap()
    }

    #[test]
    fn every_example_passes_its_check() {
        for kind in KINDS {
            let checked = Checked::new(kind.name, &serde_json::from_str(kind.example).unwrap());
            let is_sink = checked.map(|it| matches!(it.plan, Plan::Sink(_)));
            assert_eq!(is_sink, Ok(kind.is_sink()), "{}", kind.name);
        }
    }

    #[test]
    fn a_refusal_names_the_cause_and_no_credential() {
        for (extra, cause) in [
            (json!({"topics": []}), "at least one"),
            (json!({"topics": "a, __consumer_offsets"}), "internal"),
            (json!({"dead_letter_topic": "orders"}), "among the topics"),
            (json!({"filter": {"key": "("}}), "filter: "),
            (json!({"url": "file:///tmp/hunter2"}), "http://"),
            (json!({"password": "hunter2"}), "unknown field `password`"),
            (json!({"credentials": "hunter2"}), "credentials: invalid type"),
            (json!({"tls": {"ca": "hunter2"}}), "tls: "),
        ] {
            let refusal = refusal(extra);
            assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
