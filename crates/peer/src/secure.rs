//! TLS between nodes, and whose certificate passes for a node's.

use std::io;
use std::sync::Arc;

use millrace_settings::ClusterSettings;
use millrace_tls::{Certificates, TlsStream, subject_of};

use crate::{Duplex, PeerError, Stream};

pub(crate) struct Tls {
    pub certificates: Arc<Certificates>,
    /// Whose certificates are nodes', beside this node's own subject. `None` leaves it to the secret.
    subjects: Option<Vec<String>>,
}

/// A stream, and the certificate that its callee showed. Proofs of the secret cover that, so that nobody
/// with another certificate can pass them on. It is empty without TLS.
pub(crate) type Secured = (Stream, Vec<u8>);

impl Tls {
    pub fn new(settings: &ClusterSettings) -> io::Result<Option<Self>> {
        let Some(tls) = &settings.listener.tls else { return Ok(None) };
        let subjects = &settings.node_subjects;
        Ok(Some(Self {
            certificates: Certificates::for_peers("the node-to-node port", tls)?,
            subjects: (settings.secrets.is_empty() || !subjects.is_empty())
                .then(|| subjects.clone()),
        }))
    }

    pub async fn call(&self, stream: Stream, host: &str) -> Result<Secured, PeerError> {
        let session = self.certificates.call(host)?;
        let stream = TlsStream::handshake(stream, session).await.map_err(failed)?;
        self.check(stream.peer_certificate())?;
        let shown = stream.peer_certificate().unwrap_or_default().to_vec();
        Ok((Box::new(stream), shown))
    }

    pub async fn answer(&self, stream: Stream) -> Result<Secured, PeerError> {
        let (session, shown) = self.certificates.answer_showing()?;
        let stream = TlsStream::handshake(stream, session).await.map_err(failed)?;
        self.check(stream.peer_certificate())?;
        Ok((Box::new(stream), shown))
    }

    /// The authority that signs for nodes often signs for clients too, so its signature is not enough.
    fn check(&self, certificate: Option<&[u8]>) -> Result<(), PeerError> {
        match (&self.subjects, certificate) {
            (None, _) => Ok(()),
            (Some(subjects), Some(it)) if self.certificates.is_of_a_node(it, subjects) => Ok(()),
            _ => Err(PeerError::NotANode(certificate.and_then(subject_of).unwrap_or_default())),
        }
    }
}

fn failed(error: io::Error) -> PeerError {
    match error.kind() {
        io::ErrorKind::InvalidData => PeerError::Tls(error),
        _ => PeerError::Io(error),
    }
}

impl Duplex for TlsStream<Stream> {
    fn rehome(self: Box<Self>) -> io::Result<Stream> {
        Ok(Box::new(self.map_socket(|socket| socket.rehome())?))
    }
}
