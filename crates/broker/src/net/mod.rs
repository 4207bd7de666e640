//! Kafka's protocol over TCP: accepting connections, reading frames and writing answers.

mod connection;
mod doorway;
mod frames;
mod listener;
mod login;
mod outbox;
mod reach;
mod transport;

pub(crate) use doorway::Doorway;
pub(crate) use listener::{Bound, accept};
pub(crate) use outbox::Outbox;
pub(crate) use reach::warn_if_unreachable;

/// Why the node closes a connection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Close {
    #[error("the client left")]
    Left,
    #[error("it was idle for too long")]
    Idle,
    #[error("the node is stopping, or the credential that it logged in with is gone")]
    Stopping,
    #[error("the node is cut off from the quorum, so the client should ask another for metadata")]
    CutOff,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("a request or its answer stalled")]
    Stalled,
    #[error("it sent a frame of {len} bytes, and the limit is {limit}")]
    FrameSize { len: i32, limit: usize },
    #[error(transparent)]
    Request(#[from] millrace_wire::request::RequestError),
    #[error("its request or answer is very large, and others hold the memory for it")]
    Crowded,
    #[error("version {version} of API {api_key} is not served")]
    Unsupported { api_key: i16, version: i16 },
    #[error("a write with acks=0 failed: {0}")]
    Unacknowledged(String),
    #[error("an answer could not be encoded: {0}")]
    Encode(String),
    #[error("it sent a request of API {0} where its login needs another: does it use SASL?")]
    NoLogin(i16),
    #[error("its login failed: {0}")]
    Login(millrace_access::sasl::Reason),
    #[error("it did not log in within sasl.authentication.timeout.ms")]
    LoginTimeout,
    #[error("its token cannot be checked while the JWKS cannot be read")]
    NoKeys,
    #[error("its session has expired, and it did not log in again")]
    Expired,
}
