//! From settings and their files to rustls's configurations.

use std::io;
use std::path::Path;
use std::sync::Arc;

use millrace_settings::{ClientAuth, Material, TlsSettings};
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};
use x509_parser::parse_x509_certificate;

use crate::stores::{Files, Store};
use crate::trust::{OfClients, OfServers, Trust};
use crate::{Session, TlsError};

/// What the configurations of both ends are made of.
pub(crate) struct Parts<'a> {
    settings: &'a TlsSettings,
    provider: Arc<CryptoProvider>,
    versions: Vec<&'static SupportedProtocolVersion>,
    pub identity: Option<Arc<CertifiedKey>>,
    trust: Option<Arc<Trust>>,
}

impl<'a> Parts<'a> {
    pub fn new(settings: &'a TlsSettings, files: &Files) -> Result<Self, TlsError> {
        let provider = Arc::new(provider(&settings.cipher_suites));
        let enabled =
            |name: &str| settings.protocols.iter().any(|it| it.eq_ignore_ascii_case(name));
        let versions = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)].into_iter();
        let identity = files.keystore()?.map(|store| identity(store, &provider)).transpose()?;
        Ok(Self {
            settings,
            versions: versions.filter(|(name, _)| enabled(name)).map(|(_, it)| it).collect(),
            identity: identity.map(Arc::new),
            trust: files.truststore()?.map(|trusted| Arc::new(Trust::new(trusted))),
            provider,
        })
    }

    pub fn server(&self) -> Result<ServerConfig, TlsError> {
        let identity =
            self.identity.clone().ok_or_else(|| TlsError("it has no keystore".into()))?;
        let builder = ServerConfig::builder_with_provider(Arc::clone(&self.provider))
            .with_protocol_versions(&self.versions)
            .map_err(|_| no_suite())?;
        let builder = match (self.settings.client_auth, self.trust.clone()) {
            (ClientAuth::None, _) => builder.with_no_client_auth(),
            (_, None) => return Err(TlsError("ssl.client.auth needs a truststore".into())),
            (asked, Some(trust)) => {
                let (provider, must) = (Arc::clone(&self.provider), asked == ClientAuth::Required);
                builder.with_client_cert_verifier(Arc::new(OfClients::new(trust, provider, must)?))
            }
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.ignore_client_order = true;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    /// Without a truststore it trusts what the operating system does.
    pub fn client(&self) -> Result<ClientConfig, TlsError> {
        let trust = self.trust.clone();
        let verifier = OfServers { trust, checks_names: self.settings.checks_names };
        let builder = ClientConfig::builder_with_provider(Arc::clone(&self.provider))
            .with_protocol_versions(&self.versions)
            .map_err(|_| no_suite())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.identity.clone() {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

/// With the suites in `names`, in that order. By default with all, the fastest first.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and quick to build"
)]
pub(crate) fn provider(names: &[String]) -> CryptoProvider {
    let mut provider = ring::default_provider();
    let all = &mut provider.cipher_suites;
    if names.is_empty() {
        all.sort_by_key(|suite| !java_name(suite).contains("AES_128"));
    } else {
        let named = |name: &String| all.iter().find(|it| java_name(it).eq_ignore_ascii_case(name));
        let chosen = names.iter().filter_map(named).copied().collect();
        *all = chosen;
    }
    provider
}

fn java_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

fn no_suite() -> TlsError {
    let known: Vec<_> = provider(&[]).cipher_suites.iter().map(java_name).collect();
    TlsError(format!(
        "ssl.enabled.protocols and ssl.cipher.suites leave nothing to use. There are TLSv1.3 and \
         TLSv1.2, with {}",
        known.join(", ")
    ))
}

/// The first key that has a certificate, and the chain from there up, in whatever order it was stored.
fn identity(store: Store, provider: &CryptoProvider) -> Result<CertifiedKey, TlsError> {
    let parse = |der| parse_x509_certificate(der).map(|(_, parsed)| parsed);
    let parsed: Result<Vec<_>, _> = store.certificates.iter().map(|der| parse(&der[..])).collect();
    let parsed = parsed.map_err(|why| TlsError(format!("a certificate is malformed: {why}")))?;
    for key in store.keys {
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            TlsError("the key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519".into())
        })?;
        let public = key.public_key().map(|public| public.to_vec());
        let own = parsed.iter().position(|it| Some(it.public_key().raw) == public.as_deref());
        let Some(mut last) = own else { continue };
        let mut chain = vec![last];
        while let Some(issuer) = (0..parsed.len()).find(|at| {
            !chain.contains(at) && parsed[*at].subject().as_raw() == parsed[last].issuer().as_raw()
        }) {
            chain.push(issuer);
            last = issuer;
        }
        let chain: Vec<CertificateDer<'static>> =
            chain.into_iter().map(|at| store.certificates[at].clone()).collect();
        return Ok(CertifiedKey::new(chain, key));
    }
    Err(TlsError("the private key belongs to none of the certificates".into()))
}

/// The client's end of connections.
#[derive(Clone, Debug)]
pub struct Connector(Arc<ClientConfig>);

impl Connector {
    pub fn new(settings: &TlsSettings) -> Result<Self, TlsError> {
        Ok(Self(Arc::new(Parts::new(settings, &Files::read(settings)?)?.client()?)))
    }

    /// For a server that must have a certificate for `host`.
    pub fn session(&self, host: &str) -> io::Result<Session> {
        Session::client(Arc::clone(&self.0), host)
    }

    /// For reqwest's `tls_backend_preconfigured`.
    pub fn for_https(&self) -> ClientConfig {
        ClientConfig::clone(&self.0)
    }
}

/// For reqwest's `tls_backend_preconfigured`. It trusts the file `ca`, or else what the operating system does.
pub fn https_client(ca: Option<&Path>) -> Result<ClientConfig, TlsError> {
    let truststore = ca.map(|path| Material::File(path.to_owned()));
    Ok(Connector::new(&TlsSettings { truststore, ..TlsSettings::default() })?.for_https())
}
