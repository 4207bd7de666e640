//! Warns of advertised addresses that clients cannot use, as far as a node can tell by itself.

use std::net::SocketAddr;
use std::sync::Arc;

use millrace_settings::Address;
use millrace_tls::Certificates;
use tokio::net::lookup_host;

pub(crate) async fn warn_if_unreachable(
    listener: Arc<str>,
    bound: SocketAddr,
    advertised: Address,
    certificates: Option<Arc<Certificates>>,
) {
    let warn = |why: &str| {
        tracing::warn!(
            "Listener {listener} tells clients to connect to {advertised}, {why}. Check \
             advertised.listeners, and try it with `millrace cluster check`"
        );
    };
    match (bound.ip().to_canonical().is_loopback(), advertised.is_loopback()) {
        (false, true) => warn("which on another machine is that machine itself"),
        (true, false) => warn("but listens only on loopback"),
        _ => {}
    }
    if certificates.is_some_and(|certificates| !certificates.is_for_host(&advertised.host)) {
        warn("which is not among the subject alternative names of its certificate");
    }
    // A name matters only to clients that can get here from elsewhere.
    if !bound.ip().is_loopback() && lookup_host((&*advertised.host, advertised.port)).await.is_err()
    {
        warn("whose name does not resolve on this machine");
    }
}
