//! Binding listeners, and handing their connections to the network threads.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use millrace_access::Principal;
use millrace_settings::{AllowList, Listener, Settings};
use millrace_tls::Certificates;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::transport::{MECHANISM, Transport};
use super::{Doorway, connection};
use crate::{AuditEvent, Broker, Caller, StartError};

/// The pause after a failed accept, which usually means that file descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Bound {
    pub name: Arc<str>,
    pub address: SocketAddr,
    pub certificates: Option<Arc<Certificates>>,
    allow: AllowList,
    socket: TcpListener,
}

impl Bound {
    pub fn new(listener: &Listener, settings: &Settings) -> Result<Self, StartError> {
        let port = format!("listener {}", listener.name);
        let certificates = listener.tls.as_ref().map(|tls| Certificates::for_server(&port, tls));
        let (certificates, allow) = (certificates.transpose()?, listener.allow.clone());
        let bind_any = || {
            let socket = listener.bind.bind_with(|address| bind(address, settings))?;
            Ok(Self {
                name: listener.name.as_str().into(),
                address: socket.local_addr()?,
                certificates,
                allow,
                socket,
            })
        };
        bind_any().map_err(|source| StartError::listen(listener, source))
    }
}

fn bind(address: SocketAddr, settings: &Settings) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted sockets inherit these.
    socket.set_keepalive(true)?;
    if let Some(bytes) = settings.socket_send_buffer_bytes {
        socket.set_send_buffer_size(bytes)?;
    }
    if let Some(bytes) = settings.socket_receive_buffer_bytes {
        socket.set_recv_buffer_size(bytes)?;
    }
    socket.bind(&address.into())?;
    socket.listen(settings.socket_listen_backlog_size.try_into().unwrap_or(i32::MAX))?;
    TcpListener::from_std(socket.into())
}

/// Serves connections, each on the next of `threads`, until `stopping`.
pub(crate) async fn accept(
    bound: Bound,
    broker: Arc<Broker>,
    threads: Vec<Handle>,
    doorway: Arc<Doorway>,
    connections: TaskTracker,
    stopping: CancellationToken,
) {
    let mut usher = doorway.usher(broker.reconciler.settings.subscribe());
    let accept_forever = async {
        for thread in threads.iter().cycle() {
            let accepted = bound.socket.accept().await.and_then(|(stream, peer)| {
                stream.set_nodelay(true)?;
                Ok((stream.into_std()?, peer))
            });
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection on {}: {error}", bound.address);
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            if !bound.allow.admits(peer.ip()) {
                tracing::debug!("closed a connection from {peer}, which is not in the allow list");
                continue;
            }
            let caller = Caller {
                host: peer.ip().to_canonical(),
                listener: Arc::clone(&bound.name),
                principal: Principal::anonymous(),
            };
            if !broker.limits.admits_connection(caller.host) {
                tracing::debug!("closed a connection from {peer}, whose address is past its quota");
                continue;
            }
            let Some(place) = usher.admit(&caller).await else {
                tracing::debug!("closed a connection from {peer}, whose address has too many");
                continue;
            };
            let (broker, stopping) = (Arc::clone(&broker), stopping.child_token());
            let certificates = bound.certificates.clone();
            let task = async move {
                let _place = place;
                if let Ok(stream) = TcpStream::from_std(stream) {
                    serve(&broker, stream, certificates, caller, &stopping).await;
                }
            };
            connections.spawn_on(task, thread);
        }
    };
    stopping.run_until_cancelled(accept_forever).await;
}

async fn serve(
    broker: &Broker,
    socket: TcpStream,
    certificates: Option<Arc<Certificates>>,
    mut caller: Caller,
    stopping: &CancellationToken,
) {
    let transport = match certificates {
        None => Transport::Plain(socket),
        Some(certificates) => {
            let securing = Transport::secure(broker, socket, &certificates, &mut caller);
            let secured = stopping.run_until_cancelled(securing).await;
            match secured {
                Some(Ok(transport)) => transport,
                // Port probes hang up.
                Some(Err(why))
                    if matches!(why.kind(), ErrorKind::InvalidData | ErrorKind::Other) =>
                {
                    tracing::info!(target: "millrace::refusal", "TLS with {} failed: {why}", caller.host);
                    let (mechanism, reason) = (MECHANISM.to_owned(), why.to_string());
                    let event = AuditEvent::LoginFailed { mechanism, user: String::new(), reason };
                    return broker.audit(&caller, event);
                }
                _ => return,
            }
        }
    };
    connection::serve(broker, transport, caller, stopping).await;
}
