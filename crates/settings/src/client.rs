//! How a Kafka client protects its connections, by its properties.

use crate::{Mechanism, Secret, SecurityProtocol, TlsSettings, jaas_options};

#[derive(Clone, Debug)]
pub struct ClientSecurity {
    pub tls: Option<TlsSettings>,
    pub account: Option<Account>,
}

#[derive(Clone, Debug)]
pub struct Account {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

impl ClientSecurity {
    /// From `security.protocol`, `ssl.*` and `sasl.*`. Of two values for one key, the later wins.
    pub fn read(properties: &[(String, String)]) -> Result<Self, String> {
        let value = |key: &str| {
            properties.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.trim())
        };
        let protocol =
            SecurityProtocol::parse(value("security.protocol").unwrap_or("PLAINTEXT"))
                .ok_or("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")?;
        let account = || {
            let entry = value("sasl.jaas.config").map(jaas_options).transpose();
            let mut entry = entry.map_err(|why| format!("sasl.jaas.config: {why}"))?;
            // The second way is librdkafka's.
            let mut option = |name: &str| {
                let in_entry = entry.as_mut().and_then(|entry| entry.remove(name));
                let given = value(&format!("sasl.{name}")).map(str::to_owned).or(in_entry);
                given.ok_or_else(|| format!("give sasl.jaas.config or sasl.{name}"))
            };
            let mechanism = value("sasl.mechanism").unwrap_or_default();
            Account::new(mechanism, option("username")?, option("password")?)
                .map_err(|why| format!("sasl.mechanism {why}"))
        };
        let tls = protocol.has_tls().then(|| TlsSettings::of_client(properties));
        Ok(Self {
            tls: tls.transpose().map_err(|why| why.to_string())?,
            account: protocol.has_sasl().then(account).transpose()?,
        })
    }
}

impl Account {
    /// The error says what the mechanism must be.
    pub fn new(mechanism: &str, user: String, password: String) -> Result<Self, &'static str> {
        let mechanism = Mechanism::named(mechanism).filter(|it| *it != Mechanism::OAuthBearer);
        let mechanism = mechanism.ok_or("must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")?;
        Ok(Self { mechanism, user, password: Secret(password) })
    }
}
