//! How a listener protects its connections.

use std::fmt;

use crate::key::items;
use crate::node_keys::PROTOCOL_MAP;
use crate::values::Values;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecurityProtocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl SecurityProtocol {
    const ALL: [Self; 4] = [Self::Plaintext, Self::Ssl, Self::SaslPlaintext, Self::SaslSsl];

    /// Kafka's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plaintext => "PLAINTEXT",
            Self::Ssl => "SSL",
            Self::SaslPlaintext => "SASL_PLAINTEXT",
            Self::SaslSsl => "SASL_SSL",
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }

    /// What `listener.security.protocol.map` gives `listener`, if it has exactly one valid entry for it.
    pub(crate) fn mapped(values: &Values, listener: &str) -> Option<Self> {
        let mut entries = items(values.text(PROTOCOL_MAP))
            .filter_map(|entry| entry.split_once(':'))
            .filter(|(name, _)| name.trim().eq_ignore_ascii_case(listener));
        let (_, protocol) = entries.next().filter(|_| entries.next().is_none())?;
        Self::parse(protocol)
    }
}

impl fmt::Display for SecurityProtocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
