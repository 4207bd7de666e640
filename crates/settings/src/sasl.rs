//! How the clients of a SASL listener log in.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::key::{Key, Kind, keys};
use crate::node_keys::*;
use crate::values::Values;
use crate::{Secret, SettingError, jaas, secret};

keys! { SASL_LISTENER_KEYS:
    PLAIN_JAAS = "plain.sasl.jaas.config", Kind::Secret, "", "A `PlainLoginModule` entry. Each `user_NAME=\"PASSWORD\"` in it is a user of this listener.";
    PLAIN_JAAS_FILE = "plain.sasl.jaas.config.file", Kind::Text, "", "A file that holds that entry.";
}

const PLAIN_MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";

/// Kafka's classes whose work is built in, without their common package.
const BUILT_IN: [&str; 6] = [
    "plain.internals.PlainServerCallbackHandler",
    "scram.internals.ScramServerCallbackHandler",
    "oauthbearer.OAuthBearerValidatorCallbackHandler",
    "oauthbearer.secured.OAuthBearerValidatorCallbackHandler",
    "oauthbearer.DefaultJwtValidator",
    "oauthbearer.BrokerJwtValidator",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OAuthBearer,
}

impl Mechanism {
    const ALL: [Self; 4] = [Self::Plain, Self::ScramSha256, Self::ScramSha512, Self::OAuthBearer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    /// In any case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug)]
pub struct Sasl {
    /// Those that are enabled, each with its `connections.max.reauth.ms`. Never empty.
    pub mechanisms: BTreeMap<Mechanism, Option<Duration>>,
    /// The passwords of the JAAS entry, by user.
    pub plain_users: BTreeMap<String, Secret>,
    /// There exactly when OAUTHBEARER is enabled.
    pub oauth: Option<OAuth>,
    pub max_frame_bytes: usize,
    pub timeout: Duration,
}

/// Which tokens are accepted.
#[derive(Clone, Debug)]
pub struct OAuth {
    pub keys: KeySource,
    pub refresh: Duration,
    pub first_retry: Duration,
    pub longest_retry: Duration,
    /// `None` accepts any.
    pub issuer: Option<String>,
    /// Empty accepts any.
    pub audiences: Vec<String>,
    pub clock_skew: Duration,
    pub subject_claim: String,
}

/// Where a JWKS is read from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    File(PathBuf),
    Web { url: String, authority: Option<PathBuf> },
}

impl Sasl {
    pub(crate) fn of_listener(node: &Values, listener: &str) -> Result<Self, SettingError> {
        let values = node.of_listener(listener);
        let (mut mechanisms, mut oauth) = (BTreeMap::new(), None);
        for name in values.list(SASL_MECHANISMS) {
            let mechanism = Mechanism::named(name).ok_or_else(|| unknown(&values, name))?;
            // `listener.name.NAME.MECHANISM.KEY` reads as a key of the listener `NAME.MECHANISM`.
            let own = node.only_of_listener(&format!("{listener}.{mechanism}"));
            let values = values.clone().under(&own);
            check_built_in(&values, SASL_HANDLER)?;
            if mechanism == Mechanism::OAuthBearer {
                oauth = Some(OAuth::new(&values)?);
            }
            let longest = values.millis(MAX_REAUTH_MS);
            mechanisms.insert(mechanism, (!longest.is_zero()).then_some(longest));
        }
        if mechanisms.is_empty() {
            return Err(values.invalid(SASL_MECHANISMS, format!("{listener} needs a mechanism")));
        }
        let prefix = format!("listener.name.{}.", listener.to_lowercase());
        let plain_users = plain_users(&values)
            .map_err(|error| error.under_key(&format!("{prefix}{}", PLAIN_JAAS.name)))?;
        Ok(Self {
            mechanisms,
            plain_users,
            oauth,
            max_frame_bytes: values.get(SASL_MAX_BYTES),
            timeout: values.millis(SASL_TIMEOUT_MS),
        })
    }
}

fn unknown(values: &Values, mechanism: &str) -> SettingError {
    if mechanism.eq_ignore_ascii_case("GSSAPI") {
        return SettingError::unsupported(SASL_MECHANISMS.name, "GSSAPI (Kerberos)");
    }
    let known = Mechanism::ALL.map(Mechanism::name).join(", ");
    values.invalid(SASL_MECHANISMS, format!("expected a list of {known}"))
}

/// Another class would have decided who gets in, so passing over it could let others in.
fn check_built_in(values: &Values, key: &Key) -> Result<(), SettingError> {
    let class = values.text(key);
    let short = class.strip_prefix("org.apache.kafka.common.security.");
    if class.is_empty() || short.is_some_and(|short| BUILT_IN.contains(&short)) {
        return Ok(());
    }
    Err(SettingError::unsupported(key.name, "a Java class that checks logins"))
}

fn plain_users(values: &Values) -> Result<BTreeMap<String, Secret>, SettingError> {
    let Some((key, entry)) = secret::read(values, PLAIN_JAAS, PLAIN_JAAS_FILE)? else {
        return Ok(BTreeMap::new());
    };
    let (module, options) = jaas::parse(&entry).map_err(|why| secret::invalid(key, why))?;
    if module != PLAIN_MODULE {
        return Err(secret::invalid(key, format!("the login module must be {PLAIN_MODULE}")));
    }
    let user = |(option, password): (String, String)| {
        Some((option.strip_prefix("user_")?.to_owned(), Secret(password)))
    };
    Ok(options.into_iter().filter_map(user).collect())
}

impl OAuth {
    fn new(values: &Values) -> Result<Self, SettingError> {
        check_built_in(values, JWT_VALIDATOR)?;
        let keys = KeySource::new(values)?;
        for (key, waiver) in [(JWT_ISSUER, JWT_ANY_ISSUER), (JWT_AUDIENCE, JWT_ANY_AUDIENCE)] {
            if values.text(key).is_empty() && !values.get::<bool>(waiver) {
                let reason = format!("OAUTHBEARER needs it, unless {} is true", waiver.name);
                return Err(values.invalid(key, reason));
            }
        }
        Ok(Self {
            keys,
            refresh: values.millis(JWKS_REFRESH_MS),
            first_retry: values.millis(JWKS_RETRY_MS),
            longest_retry: values.millis(JWKS_RETRY_MAX_MS),
            issuer: values.optional(JWT_ISSUER),
            audiences: values.list(JWT_AUDIENCE).map(str::to_owned).collect(),
            clock_skew: Duration::from_secs(values.get(JWT_SKEW_SECONDS)),
            subject_claim: values.text(JWT_SUBJECT).to_owned(),
        })
    }
}

impl KeySource {
    fn new(values: &Values) -> Result<Self, SettingError> {
        let url = values.text(JWKS_URL);
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        match scheme.to_lowercase().as_str() {
            "file" => Ok(Self::File(rest.strip_prefix("//").unwrap_or(rest).into())),
            "http" | "https" => {
                Ok(Self::Web { url: url.to_owned(), authority: values.optional(JWKS_CA_FILE) })
            }
            _ => Err(values.invalid(
                JWKS_URL,
                "OAUTHBEARER needs the https, http or file URL of a JWKS: unsigned tokens are never accepted",
            )),
        }
    }
}
