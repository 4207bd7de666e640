//! What loading has to say: errors, which stop it, and notices, which do not.

use std::fmt;

use crate::Address;

/// The most characters of someone's input that a message repeats.
const MAX_QUOTED_CHARS: usize = 120;

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    #[error("Invalid value {} for configuration {key}: {reason}", quote(value))]
    Invalid { key: String, value: String, reason: String },
    #[error("Unknown {of} config name: {}{}", quote(key), suggest(*nearest))]
    UnknownKey { of: &'static str, key: String, nearest: Option<&'static str> },
    #[error("{} asks for {feature}, which this version of Millrace does not provide", quote(key))]
    Unsupported { key: String, feature: &'static str },
    #[error(
        "{key} names {address}, which is not on loopback. Nodes on several machines must \
         authenticate each other: give them all the same cluster.secret or cluster.secret.file, \
         or require mutual TLS on the controller listener"
    )]
    NeedsSecret { key: &'static str, address: Address },
    #[error("Cannot update {} dynamically: edit the node's settings and restart it", quote(key))]
    Fixed { key: String },
    #[error("{0}")]
    Syntax(String),
}

impl SettingError {
    pub(crate) fn invalid(key: &str, value: impl fmt::Display, reason: impl Into<String>) -> Self {
        Self::Invalid { key: key.to_owned(), value: value.to_string(), reason: reason.into() }
    }

    /// The same complaint about a value, naming the key as it was given.
    pub(crate) fn under_key(self, key: &str) -> Self {
        match self {
            Self::Invalid { value, reason, .. } => Self::invalid(key, value, reason),
            other => other,
        }
    }

    pub(crate) fn unsupported(key: &str, feature: &'static str) -> Self {
        Self::Unsupported { key: key.to_owned(), feature }
    }
}

/// Something that the operator should read once, at start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Kafka's keys that change nothing here.
    NoEffect(Vec<String>),
    Unknown {
        key: String,
        nearest: Option<&'static str>,
    },
    /// `zookeeper.connect` is set, and no other node is named.
    AloneWithoutZooKeeper,
    /// The node-to-node port was to leave loopback, and there is no secret.
    KeptOnLoopback {
        asked: Address,
    },
    /// The node tells a far node to reach it on loopback.
    OutOfReach {
        of: Address,
    },
    WeakSecret {
        chars: usize,
    },
    /// `ssl.client.auth` is set for the node, and a SASL_SSL listener does not heed that.
    NoClientAuth {
        listener: String,
    },
}

impl Notice {
    /// Whether the node may not be what its settings were meant to make it.
    pub fn is_warning(&self) -> bool {
        !matches!(self, Self::NoEffect(_))
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoEffect(keys) => write!(f, "These settings have no effect in Millrace: {}", keys.join(", ")),
            Self::Unknown { key, nearest } => write!(f, "Ignoring unknown setting {}{}", quote(key), suggest(*nearest)),
            Self::AloneWithoutZooKeeper => f.write_str(
                "zookeeper.connect is not used, so this node is alone, in a cluster of its own. Nodes join each \
                 other by controller.quorum.voters or --join",
            ),
            Self::KeptOnLoopback { asked } => write!(
                f,
                "The node-to-node port stays on loopback, not on {asked}, because cluster.secret is unset. \
                 Set it, or require mutual TLS there, before nodes on other machines join"
            ),
            Self::OutOfReach { of } => write!(
                f,
                "This node's node-to-node address is on loopback, where {of} may not reach it. Set listeners"
            ),
            Self::NoClientAuth { listener } => write!(
                f,
                "As in Kafka, ssl.client.auth does not apply to the SASL_SSL listener {listener}. To ask its \
                 clients for certificates, set listener.name.{}.ssl.client.auth",
                listener.to_lowercase()
            ),
            Self::WeakSecret { chars } => write!(f, "cluster.secret may be guessed: use {chars} or more random characters"),
        }
    }
}

/// The known name that `key` is most likely a misspelling of.
pub(crate) fn nearest(
    key: &str,
    known: impl Iterator<Item = &'static str>,
) -> Option<&'static str> {
    let key = key.chars().take(MAX_QUOTED_CHARS).collect::<String>().to_lowercase();
    let (distance, name) = known.map(|name| (strsim::osa_distance(&key, name), name)).min()?;
    (distance <= key.len().max(name.len()) / 2).then_some(name)
}

fn suggest(nearest: Option<&str>) -> String {
    nearest.map(|name| format!(" (did you mean {name}?)")).unwrap_or_default()
}

/// Bounds `text` and makes its invisible characters visible.
fn quote(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((cut, _)) => format!("{}...", text[..cut].escape_debug()),
        None if text.is_empty() => "(empty)".to_owned(),
        None => text.escape_debug().to_string(),
    }
}
