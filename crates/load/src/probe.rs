//! Tries one advertised address as a client would, up to the point where it would log in.

use std::io::{self, ErrorKind};
use std::net::ToSocketAddrs;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use millrace_settings::Address;
use millrace_tls::Connector;

use crate::LoadError;
use crate::broker::Broker;
use crate::error::accepted;
use crate::security::{open, secure};

/// For each step.
const PATIENCE: Duration = Duration::from_secs(10);
/// From this version on, a client can say whom it expects (KIP-1242).
const NAMING_VERSION: i16 = 5;

/// The step at which an address failed.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("the name does not resolve: {0}")]
    Unresolved(io::Error),
    #[error("cannot connect: {0}")]
    Unreachable(io::Error),
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error("it takes connections, but does not answer a Kafka client: {0}")]
    Unanswered(LoadError),
    #[error("another node, or another cluster, answers there")]
    OtherNode,
}

/// Succeeds if `node` of `cluster` answers at `address`.
pub fn probe(
    address: &Address,
    tls: Option<&Connector>,
    cluster: &str,
    node: i32,
) -> Result<(), Unusable> {
    let found = (&*address.host, address.port).to_socket_addrs().map_err(Unusable::Unresolved)?;
    let socket = open(found, PATIENCE).map_err(Unusable::Unreachable)?;
    // TLS 1.3 tells a client that its certificate is refused only in place of the first answer.
    let classify = |error| match error {
        LoadError::Io(cause) if cause.kind() == ErrorKind::InvalidData => Unusable::Tls(cause),
        LoadError::Refused { error: ResponseError::RebootstrapRequired, .. } => Unusable::OtherNode,
        other => Unusable::Unanswered(other),
    };
    let stream = secure(socket, tls, &address.host).map_err(|cause| classify(cause.into()))?;
    let request = ApiVersionsRequest::default()
        .with_client_software_name("millrace".into())
        .with_client_software_version(env!("CARGO_PKG_VERSION").into())
        .with_cluster_id(Some(cluster.to_owned().into()))
        .with_node_id(node);
    let answer = Broker::over(stream, PATIENCE).call_at(&request, NAMING_VERSION);
    answer.and_then(|answer| accepted(ApiKey::ApiVersions, answer.error_code)).map_err(classify)
}
