//! A client's socket, with or without TLS.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use millrace_access::Principal;
use millrace_tls::{Certificates, TlsStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::{AuditEvent, Broker, Caller};

/// The longest that a TLS handshake may take, unless `frame.stall.timeout.ms` is shorter.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// What the audit log calls a login by certificate.
pub(super) const MECHANISM: &str = "TLS";

pub(super) enum Transport {
    Plain(TcpStream),
    Tls(TlsStream<TcpStream>),
}

impl Transport {
    /// Does the handshake. A client that shows a certificate becomes the user that it names.
    pub async fn secure(
        broker: &Broker,
        socket: TcpStream,
        certificates: &Certificates,
        caller: &mut Caller,
    ) -> io::Result<Self> {
        let session = certificates.answer()?.charged_to(&broker.budget);
        let patience = HANDSHAKE_TIMEOUT.min(broker.settings().frame_stall_timeout);
        let handshake = timeout(patience, TlsStream::handshake(socket, session)).await;
        let stream = handshake.map_err(|_| io::Error::from(ErrorKind::TimedOut))??;
        if let Some(certificate) = stream.peer_certificate() {
            caller.principal = Principal::Kafka(certificates.user(certificate)?.into());
            broker.audit(caller, AuditEvent::LoggedIn { mechanism: MECHANISM.to_owned() });
        }
        Ok(Self::Tls(stream))
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_read(context, out),
            Self::Tls(stream) => Pin::new(stream).poll_read(context, out),
        }
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_write(context, bytes),
            Self::Tls(stream) => Pin::new(stream).poll_write(context, bytes),
        }
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_write_vectored(context, slices),
            Self::Tls(stream) => Pin::new(stream).poll_write_vectored(context, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_flush(context),
            Self::Tls(stream) => Pin::new(stream).poll_flush(context),
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_shutdown(context),
            Self::Tls(stream) => Pin::new(stream).poll_shutdown(context),
        }
    }
}
