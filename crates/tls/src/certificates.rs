//! One port's certificates, which follow their files.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use millrace_settings::TlsSettings;
use parking_lot::Mutex;
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ServerConfig};

use crate::config::Parts;
use crate::principals::{Rules, names};
use crate::stores::Files;
use crate::subject::{is_valid_at, validity};
use crate::{Session, TlsError, subject_of};

/// Files are compared by content, which also sees a swapped symbolic link.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct Certificates {
    /// What messages call the port.
    port: String,
    settings: TlsSettings,
    also_calls: bool,
    rules: Rules,
    current: Mutex<Arc<Loaded>>,
    /// Why the files are not the ones in use.
    refusal: Mutex<Option<TlsError>>,
}

struct Loaded {
    files: Files,
    /// The port's own certificate comes first.
    chain: Vec<CertificateDer<'static>>,
    server: Arc<ServerConfig>,
    client: Option<Arc<ClientConfig>>,
}

/// One certificate of the chain that a port shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateStatus {
    pub port: String,
    pub subject: String,
    /// Its last second, since 1970.
    pub expires_at_seconds: i64,
    /// Why the port's files were not taken when they changed.
    pub reload_failure: Option<String>,
}

impl Certificates {
    /// For a port that only answers.
    pub fn for_server(port: &str, settings: &TlsSettings) -> Result<Arc<Self>, TlsError> {
        Self::start(port, settings, false).map_err(|error| error.about(format!("TLS for {port}")))
    }

    /// For a port whose node also calls its like.
    pub fn for_peers(port: &str, settings: &TlsSettings) -> Result<Arc<Self>, TlsError> {
        Self::start(port, settings, true).map_err(|error| error.about(format!("TLS for {port}")))
    }

    fn start(port: &str, settings: &TlsSettings, also_calls: bool) -> Result<Arc<Self>, TlsError> {
        let loaded = Loaded::new(settings, Files::read(settings)?, also_calls)?;
        if !loaded.is_valid_now() {
            tracing::warn!("The certificate of {port} has expired, or is not valid yet");
        }
        let certificates = Arc::new(Self {
            port: port.to_owned(),
            settings: settings.clone(),
            also_calls,
            rules: Rules::parse(&settings.principal_mapping_rules)?,
            current: Mutex::new(Arc::new(loaded)),
            refusal: Mutex::default(),
        });
        let weak = Arc::downgrade(&certificates);
        let follow = move || {
            while weak.upgrade().map(|certificates| certificates.reload()).is_some() {
                thread::sleep(RELOAD_INTERVAL);
            }
        };
        let spawned = thread::Builder::new().name("certificates".to_owned()).spawn(follow);
        spawned.map_err(|why| TlsError(format!("cannot start a thread: {why}")))?;
        Ok(certificates)
    }

    fn reload(&self) {
        let refusal = self.take_changed_files().err();
        let mut last = self.refusal.lock();
        if let Some(why) = refusal.as_ref().filter(|_| *last != refusal) {
            tracing::warn!("Keeping the old certificates of {}: {why}", self.port);
        }
        *last = refusal;
    }

    fn take_changed_files(&self) -> Result<(), TlsError> {
        let files = Files::read(&self.settings)?;
        if files == self.loaded().files {
            return Ok(());
        }
        let loaded = Loaded::new(&self.settings, files, self.also_calls)?;
        if !loaded.is_valid_now() && self.loaded().is_valid_now() {
            return Err(TlsError("the new certificate has expired, or is not valid yet".into()));
        }
        *self.current.lock() = Arc::new(loaded);
        tracing::info!("Reloaded the certificates of {}", self.port);
        Ok(())
    }

    fn loaded(&self) -> Arc<Loaded> {
        Arc::clone(&self.current.lock())
    }

    /// For a connection that was accepted.
    pub fn answer(&self) -> io::Result<Session> {
        Session::server(Arc::clone(&self.loaded().server))
    }

    /// [`Self::answer`], with the certificate that the session will show.
    pub fn answer_showing(&self) -> io::Result<(Session, Vec<u8>)> {
        let loaded = self.loaded();
        Ok((Session::server(Arc::clone(&loaded.server))?, loaded.chain[0].to_vec()))
    }

    /// For a connection to `host`. Only for certificates from [`Self::for_peers`].
    pub fn call(&self, host: &str) -> io::Result<Session> {
        Session::client(self.loaded().client.clone().ok_or(io::ErrorKind::Unsupported)?, host)
    }

    /// The name of the user who holds `certificate`.
    pub fn user(&self, certificate: &[u8]) -> Result<String, TlsError> {
        let subject = subject_of(certificate).unwrap_or_default();
        self.rules.apply(&subject).filter(|name| !name.is_empty()).ok_or_else(|| {
            TlsError(format!(
                "ssl.principal.mapping.rules gives no name to the subject {subject:?}"
            ))
        })
    }

    /// Whether `certificate` has this port's own subject, or one that fits any of `patterns`. An empty
    /// subject names nobody, so such a certificate must be the very same.
    pub fn is_of_a_node(&self, certificate: &[u8], patterns: &[String]) -> bool {
        let loaded = self.loaded();
        let own: &[u8] = &loaded.chain[0];
        match subject_of(certificate).filter(|subject| !subject.is_empty()) {
            Some(subject) => {
                patterns.iter().any(|pattern| names(pattern, &subject))
                    || subject_of(own) == Some(subject)
            }
            None => own == certificate,
        }
    }

    /// Whether a client that calls `host` finds that name in the port's certificate.
    pub fn is_for_host(&self, host: &str) -> bool {
        let loaded = self.loaded();
        match (ParsedCertificate::try_from(&loaded.chain[0]), ServerName::try_from(host)) {
            (Ok(certificate), Ok(name)) => verify_server_name(&certificate, &name).is_ok(),
            _ => false,
        }
    }

    pub fn statuses(&self) -> Vec<CertificateStatus> {
        let reload_failure = self.refusal.lock().as_ref().map(TlsError::to_string);
        let status = |certificate: &CertificateDer<'_>| {
            Some(CertificateStatus {
                port: self.port.clone(),
                subject: subject_of(certificate)?,
                expires_at_seconds: validity(certificate)?.1,
                reload_failure: reload_failure.clone(),
            })
        };
        self.loaded().chain.iter().filter_map(status).collect()
    }
}

impl Loaded {
    fn new(settings: &TlsSettings, files: Files, also_calls: bool) -> Result<Self, TlsError> {
        let parts = Parts::new(settings, &files)?;
        Ok(Self {
            server: Arc::new(parts.server()?),
            client: also_calls.then(|| parts.client()).transpose()?.map(Arc::new),
            chain: parts.identity.iter().flat_map(|identity| identity.cert.clone()).collect(),
            files,
        })
    }

    fn is_valid_now(&self) -> bool {
        is_valid_at(&self.chain[0], UnixTime::now())
    }
}
