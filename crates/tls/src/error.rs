//! What is wrong with a certificate, a key or a handshake, in words for an operator.

use std::io;

use rustls::{AlertDescription, CertificateError, Error, InvalidMessage};

/// Settings that no TLS configuration can be made of. It never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(pub(crate) String);

impl TlsError {
    /// Puts what it is about in front.
    pub(crate) fn about(self, subject: impl std::fmt::Display) -> Self {
        Self(format!("{subject}: {}", self.0))
    }
}

impl From<TlsError> for io::Error {
    fn from(error: TlsError) -> Self {
        Self::other(error)
    }
}

/// Why a handshake failed, and what to do about it. "It" is the other end.
fn explain(error: &Error) -> String {
    use AlertDescription as Alert;
    use CertificateError as Bad;
    let text = match error {
        Error::InvalidCertificate(
            Bad::UnknownIssuer
            | Bad::BadSignature
            | Bad::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => {
            "its certificate is not signed by a trusted authority: trust its issuer, or add the \
             intermediate certificates to its chain"
        }
        Error::InvalidCertificate(Bad::NotValidForNameContext { expected, .. }) => {
            return format!(
                "its certificate is not for {}: add that to the certificate's subject alternative \
                 names, or use an address that is among them",
                expected.to_str()
            );
        }
        Error::InvalidCertificate(Bad::Expired | Bad::ExpiredContext { .. }) => {
            "its certificate has expired: renew it"
        }
        Error::InvalidCertificate(Bad::NotValidYet | Bad::NotValidYetContext { .. }) => {
            "its certificate is not valid yet: check both clocks"
        }
        Error::InvalidCertificate(Bad::Other(_) | Bad::BadEncoding) => {
            return format!("its certificate must be X.509 version 3, and not a CA's ({error})");
        }
        Error::NoCertificatesPresented => "it showed no certificate, and one is required",
        Error::AlertReceived(Alert::CertificateRequired) => "it requires a client certificate",
        Error::AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::DecryptError,
        ) => return format!("it does not accept the certificate that it was shown ({error})"),
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "it does not speak TLS",
        other => return other.to_string(),
    };
    text.to_owned()
}

pub(crate) fn failed(error: Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, explain(&error))
}
