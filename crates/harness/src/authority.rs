//! A certificate authority, and the files of what it issues.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use millrace_settings::TlsSettings;
use millrace_tls::Connector;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    PKCS_ECDSA_P256_SHA256, date_time_ymd,
};
use tempfile::TempDir;

/// Its files last as long as it does.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    issued: AtomicUsize,
    dir: TempDir,
}

/// The paths of a certificate and its key, as PEM.
#[derive(Clone, Debug)]
pub struct Credential {
    pub certificate_file: String,
    pub key_file: String,
    /// Both in one: a keystore of Kafka's type `PEM`.
    pub pem_file: String,
}

impl Default for Authority {
    fn default() -> Self {
        Self::new()
    }
}

impl Authority {
    pub fn new() -> Self {
        let dir = TempDir::with_prefix("authority-").expect("a temporary directory");
        let name = dir.path().file_name().expect("a name").to_string_lossy().into_owned();
        let mut params = params(&name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, key()).expect("a certificate");
        let authority = Self { issuer, issued: AtomicUsize::new(0), dir };
        authority.write("ca.pem", &authority.issuer.pem());
        authority
    }

    /// The authority's own certificate, as PEM.
    pub fn ca_file(&self) -> String {
        self.path("ca.pem")
    }

    /// With the subject `CN=name`, for `localhost` and 127.0.0.1. It serves a client and a server alike.
    pub fn issue(&self, name: &str) -> Credential {
        self.issue_for(name, &["localhost", "127.0.0.1"])
    }

    pub fn issue_for(&self, name: &str, hosts: &[&str]) -> Credential {
        self.sign(&params(name, hosts))
    }

    pub fn issue_expired(&self, name: &str) -> Credential {
        let mut params = params(name, &["localhost", "127.0.0.1"]);
        params.not_after = date_time_ymd(2001, 1, 1);
        self.sign(&params)
    }

    /// The `ssl.*` keys for a new certificate named `node`. Millrace and Kafka both take them.
    pub fn node_settings(&self) -> Vec<(String, String)> {
        self.settings(Some(&self.issue("node")))
    }

    /// The `ssl.*` keys of a node or a Java client that trusts this authority, and shows `own`.
    pub fn settings(&self, own: Option<&Credential>) -> Vec<(String, String)> {
        let stores =
            [("truststore", Some(self.ca_file())), ("keystore", own.map(|it| it.pem_file.clone()))];
        let keys = |(store, path): (&str, Option<String>)| {
            let location = (format!("ssl.{store}.location"), path?);
            Some([location, (format!("ssl.{store}.type"), "PEM".to_owned())])
        };
        stores.into_iter().filter_map(keys).flatten().collect()
    }

    /// For a client that trusts this authority, and shows `own`.
    pub fn connector(&self, own: Option<&Credential>) -> Connector {
        let settings = TlsSettings::of_client(&self.settings(own)).expect("valid settings");
        Connector::new(&settings).expect("valid files")
    }

    fn sign(&self, params: &CertificateParams) -> Credential {
        let (key, number) = (key(), self.issued.fetch_add(1, Relaxed));
        let certificate = params.signed_by(&key, &*self.issuer).expect("a certificate").pem();
        let key = key.serialize_pem();
        Credential {
            certificate_file: self.write(&format!("{number}.crt"), &certificate),
            key_file: self.write(&format!("{number}.key"), &key),
            pem_file: self.write(&format!("{number}.pem"), &(key + &certificate)),
        }
    }

    /// A path in the authority's directory.
    pub fn path(&self, name: &str) -> String {
        self.dir.path().join(name).to_string_lossy().into_owned()
    }

    fn write(&self, name: &str, text: &str) -> String {
        fs::write(self.path(name), text).expect("a writable directory");
        self.path(name)
    }
}

fn params(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|host| (*host).to_owned()).collect();
    let mut params = CertificateParams::new(hosts).expect("host names");
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).expect("a key")
}
