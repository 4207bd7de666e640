//! Kafka's `ssl.*` keys: where a port's or a client's certificates are, and what it accepts.

use std::path::PathBuf;

use crate::key::Kind::{List, OneOf, Text};
use crate::key::{Case, Key, Kind, keys};
use crate::values::Values;
use crate::{Secret, SecurityProtocol, SettingError};

keys! { TLS_KEYS:
    KEYSTORE = "ssl.keystore.location", Text, "", "A PEM or PKCS12 file with the private key and its chain of certificates.";
    KEYSTORE_TYPE = "ssl.keystore.type", Text, "JKS", "Not needed: a file's content tells its format.";
    KEYSTORE_PASSWORD = "ssl.keystore.password", Kind::Secret, "", "The password of a PKCS12 keystore.";
    KEYSTORE_PASSWORD_FILE = "ssl.keystore.password.file", Text, "", "A file that holds it.";
    PRIVATE_KEY = "ssl.keystore.key", Kind::Secret, "", "The private key as PEM text, in place of a keystore.";
    KEY_FILE = "ssl.keystore.key.file", Text, "", "A file that holds it.";
    CHAIN = "ssl.keystore.certificate.chain", Kind::Secret, "", "That key's chain of certificates, as PEM text.";
    CHAIN_FILE = "ssl.keystore.certificate.chain.file", Text, "", "A file that holds it.";
    KEY_PASSWORD = "ssl.key.password", Kind::Secret, "", "The password of an encrypted PEM key.";
    KEY_PASSWORD_FILE = "ssl.key.password.file", Text, "", "A file that holds it.";
    TRUSTSTORE = "ssl.truststore.location", Text, "", "A PEM or PKCS12 file with the trusted certificates. Without any, servers are judged by the operating system's.";
    TRUSTSTORE_TYPE = "ssl.truststore.type", Text, "JKS", "Not needed: a file's content tells its format.";
    TRUSTSTORE_PASSWORD = "ssl.truststore.password", Kind::Secret, "", "The password of a PKCS12 truststore.";
    TRUSTSTORE_PASSWORD_FILE = "ssl.truststore.password.file", Text, "", "A file that holds it.";
    TRUSTED = "ssl.truststore.certificates", Kind::Secret, "", "The trusted certificates as PEM text, in place of a truststore.";
    TRUSTED_FILE = "ssl.truststore.certificates.file", Text, "", "A file that holds them.";
    CLIENT_AUTH = "ssl.client.auth", OneOf(&["required", "requested", "none"]), "none",
        "Whether clients show certificates. As in Kafka, a `SASL_SSL` listener heeds only its own `listener.name.NAME.ssl.client.auth`.";
    PROTOCOLS = "ssl.enabled.protocols", List, "TLSv1.2,TLSv1.3", "The versions of TLS. Older ones are never used.";
    CIPHER_SUITES = "ssl.cipher.suites", List, "", "Cipher suites by Java's names, the preferred first. By default all with AES-GCM or ChaCha20 and forward secrecy.";
    NAME_CHECK = "ssl.endpoint.identification.algorithm", Text, "https", "When empty, a node does not check that another's certificate is for the host that it called.";
    MAPPING_RULES = "ssl.principal.mapping.rules", Text, "DEFAULT", "`RULE:pattern/replacement/[LU]` and `DEFAULT`, which make a user's name of a certificate's subject.";
}

/// Where a certificate, a key or a password is. A file is read again when it changes.
#[derive(Clone, Debug)]
pub enum Material {
    Inline { key: &'static str, text: Secret },
    File(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

#[derive(Clone, Debug)]
pub struct TlsSettings {
    /// Together they hold a key and its chain. A client may have none.
    pub keystore: Vec<Material>,
    pub keystore_password: Option<Material>,
    pub key_password: Option<Material>,
    pub truststore: Option<Material>,
    pub truststore_password: Option<Material>,
    pub client_auth: ClientAuth,
    pub protocols: Vec<String>,
    /// Empty for the default ones.
    pub cipher_suites: Vec<String>,
    /// Whether a server's certificate must be for the host that was called.
    pub checks_names: bool,
    pub principal_mapping_rules: String,
}

/// A client without a certificate, which trusts what the operating system does.
impl Default for TlsSettings {
    fn default() -> Self {
        Self::without_files(&Values::default())
    }
}

impl TlsSettings {
    /// From a Kafka client's properties. Keys that are not about TLS are passed over.
    pub fn of_client(pairs: &[(String, String)]) -> Result<Self, SettingError> {
        let mut values = Values::default();
        for (name, text) in pairs {
            if let Some(key) = find(name) {
                values.set(key, key.canonical(text, Case::Any)?);
            }
        }
        Self::read(&values)
    }

    /// `None` unless `protocol` has TLS.
    pub(crate) fn of_listener(
        values: &Values,
        name: &str,
        protocol: SecurityProtocol,
    ) -> Result<Option<Self>, SettingError> {
        let mut own = values.of_listener(name);
        if overlooks_client_auth(values, name, protocol) {
            own.set(CLIENT_AUTH, CLIENT_AUTH.default.to_owned());
        }
        let port = format!("the listener {name}");
        protocol.has_tls().then(|| Self::of_port(&own, &port, "")).transpose()
    }

    /// `prefix` is what comes before the keys in messages.
    fn of_port(values: &Values, port: &str, prefix: &str) -> Result<Self, SettingError> {
        let settings = Self::read(values)?;
        let missing = |key: &Key, reason: &str| {
            SettingError::invalid(&format!("{prefix}{}", key.name), "", format!("{port} {reason}"))
        };
        if settings.keystore.is_empty() {
            return Err(missing(KEYSTORE, "needs a key and a certificate for TLS"));
        }
        if settings.client_auth != ClientAuth::None && settings.truststore.is_none() {
            return Err(missing(TRUSTSTORE, "needs certificates to trust for ssl.client.auth"));
        }
        Ok(settings)
    }

    /// HTTPS is on as soon as any `http.ssl.*` key is set. It takes nothing from `ssl.*`.
    pub(crate) fn of_http(values: &Values) -> Result<Option<Self>, SettingError> {
        let own = values.only_of_listener(HTTP_SCOPE);
        let is_on = TLS_KEYS.iter().any(|key| is_set(&own, key));
        is_on.then(|| Self::of_port(&own, "HTTP", "http.")).transpose()
    }

    fn read(values: &Values) -> Result<Self, SettingError> {
        let one_of = |keys: &[&'static Key]| material(values, keys);
        let keystore =
            match (one_of(&[KEYSTORE, PRIVATE_KEY, KEY_FILE])?, one_of(&[CHAIN, CHAIN_FILE])?) {
                (None, Some(_)) => {
                    return Err(SettingError::invalid(
                        PRIVATE_KEY.name,
                        "",
                        "the certificate needs its key",
                    ));
                }
                (key, chain) => key.into_iter().chain(chain).collect(),
            };
        Ok(Self {
            keystore,
            keystore_password: one_of(&[KEYSTORE_PASSWORD, KEYSTORE_PASSWORD_FILE])?,
            key_password: one_of(&[KEY_PASSWORD, KEY_PASSWORD_FILE])?,
            truststore: one_of(&[TRUSTSTORE, TRUSTED, TRUSTED_FILE])?,
            truststore_password: one_of(&[TRUSTSTORE_PASSWORD, TRUSTSTORE_PASSWORD_FILE])?,
            ..Self::without_files(values)
        })
    }

    fn without_files(values: &Values) -> Self {
        let list = |key| values.list(key).map(str::to_owned).collect::<Vec<_>>();
        let protocols = match list(PROTOCOLS) {
            none if none.is_empty() => PROTOCOLS.default.split(',').map(str::to_owned).collect(),
            some => some,
        };
        Self {
            keystore: Vec::new(),
            keystore_password: None,
            key_password: None,
            truststore: None,
            truststore_password: None,
            client_auth: match values.text(CLIENT_AUTH) {
                "required" => ClientAuth::Required,
                "requested" => ClientAuth::Requested,
                _ => ClientAuth::None,
            },
            protocols,
            cipher_suites: list(CIPHER_SUITES),
            checks_names: !["", "none"].contains(&values.text(NAME_CHECK)),
            principal_mapping_rules: (values.optional(MAPPING_RULES))
                .unwrap_or_else(|| MAPPING_RULES.default.to_owned()),
        }
    }
}

/// Whether `ssl.client.auth` asks for certificates, and this listener does not heed it.
pub(crate) fn overlooks_client_auth(
    values: &Values,
    name: &str,
    protocol: SecurityProtocol,
) -> bool {
    protocol == SecurityProtocol::SaslSsl
        && values.text(CLIENT_AUTH) != CLIENT_AUTH.default
        && values.only_of_listener(name).given(CLIENT_AUTH).is_none()
}

/// Where `http.ssl.*` is kept, like a listener's keys. No listener can have this name.
const HTTP_SCOPE: &str = "http://";

/// Takes `name` if it is `ssl.KEY` or `http.ssl.KEY`, and says whether it was. A slip in its case must not
/// lose a protection.
pub(crate) fn read_key(values: &mut Values, name: &str, text: &str) -> Result<bool, SettingError> {
    let lowercase = name.to_lowercase();
    let of_http = lowercase.strip_prefix("http.");
    let Some(key) = find(of_http.unwrap_or(&lowercase)) else { return Ok(false) };
    let canonical = key.canonical(text, Case::Any).map_err(|error| error.under_key(name))?;
    match of_http {
        Some(_) => values.set_for_listener(HTTP_SCOPE.to_owned(), key, canonical),
        None => values.set(key, canonical),
    }
    Ok(true)
}

fn find(name: &str) -> Option<&'static Key> {
    TLS_KEYS.iter().copied().find(|key| key.name == name)
}

fn is_set(values: &Values, key: &Key) -> bool {
    values.given(key).is_some_and(|text| !text.is_empty())
}

/// From whichever of `keys` is set. Those that are not secret name files.
fn material(values: &Values, keys: &[&'static Key]) -> Result<Option<Material>, SettingError> {
    let mut set = keys.iter().filter(|key| is_set(values, key));
    let Some(key) = set.next() else { return Ok(None) };
    if let Some(other) = set.next() {
        return Err(crate::secret::invalid(other, format!("{} is set too", key.name)));
    }
    let text = values.text(key).to_owned();
    Ok(Some(match key.kind {
        Kind::Secret => Material::Inline { key: key.name, text: Secret(text) },
        _ => Material::File(text.into()),
    }))
}
