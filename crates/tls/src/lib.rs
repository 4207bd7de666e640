//! TLS for every port and client: certificates and keys, the configurations made of them, and streams.
//!
//! A port owns [`Certificates`], which follow their files and keep the last good ones. Sessions are never
//! resumed, so each connection is judged by the present truststore. A [`TlsStream`] that is idle holds no
//! buffer.
//!
//! Start reading at `certificates.rs`, then `session.rs`.

mod certificates;
mod config;
mod error;
mod principals;
mod records;
mod session;
mod stores;
mod stream;
mod subject;
mod trust;

pub use certificates::{CertificateStatus, Certificates};
pub use config::{Connector, https_client};
pub use error::TlsError;
pub use session::Session;
pub use stream::{BlockingStream, TlsStream};
pub use subject::subject_of;
