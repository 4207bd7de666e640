//! The listener, its thread and its connections.

use std::io;
use std::net::{SocketAddr, TcpListener as StdListener};
use std::pin::Pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use millrace_broker::Broker;
use millrace_fleet::Fleet;
use millrace_settings::{Address, Settings};
use millrace_tls::{Certificates, TlsStream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::login::Backend;
use crate::routes::{self, Api};
use crate::token::Token;

/// Further connections wait in the backlog, and so cannot use up the node's open files.
const MAX_CONNECTIONS: usize = 512;
/// How long a connection may take over a request's head, idle time before it included.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 80 << 10;
/// How long requests under way get to finish when the node stops.
const STOP_GRACE: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A running HTTP listener. Until [`HttpServer::serve`] it is live, but not ready.
pub struct HttpServer {
    address: SocketAddr,
    registry_address: Option<SocketAddr>,
    certificates: Option<Arc<Certificates>>,
    api: Arc<Api>,
    /// Closes when the thread's work is done.
    finished: oneshot::Receiver<()>,
}

impl HttpServer {
    pub fn start(settings: &Settings) -> io::Result<Self> {
        let certificates =
            settings.http_tls.as_ref().map(|it| Certificates::for_server("HTTP", it));
        let certificates = certificates.transpose()?;
        let listen = |address: &Address, key: &str| {
            bind(address).map_err(|why| {
                io::Error::new(why.kind(), format!("cannot listen on {address} ({key}): {why}"))
            })
        };
        let listener = listen(&settings.http_listener, "http.listener")?;
        let registry =
            settings.registry_listener.as_ref().map(|it| listen(it, "registry.listener"));
        let (registry, address) = (registry.transpose()?, listener.local_addr()?);
        let registry_address = registry.as_ref().map(|it| it.local_addr()).transpose()?;
        if let Some(address) = registry_address {
            tracing::info!("The schema registry listens on {address}");
        }
        // The caller's thread may not drop a runtime, so it is made after all that usually fails.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (listener, registry) = {
            let _context = runtime.enter();
            (TcpListener::from_std(listener)?, registry.map(TcpListener::from_std).transpose()?)
        };
        let api = Arc::new(Api::new(settings));
        let (finish, finished) = oneshot::channel();
        let (thread_api, tls) = (api.clone(), certificates.clone());
        thread::Builder::new().name("http".to_owned()).spawn(move || {
            let serve = |listener, router: fn(Arc<Api>) -> Router| {
                accept(listener, tls.clone(), router(thread_api.clone()), thread_api.clone())
            };
            let registry = registry.map(|listener| serve(listener, routes::registry_router));
            let servers = [serve(listener, routes::router)].into_iter().chain(registry);
            runtime.block_on(futures_util::future::join_all(servers));
            drop((runtime, finish));
        })?;
        Ok(Self { address, registry_address, certificates, api, finished })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// `http://HOST:PORT`, or the same with `https`.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.certificates.is_some() { "https" } else { "http" }, self.address)
    }

    /// Lets the API create and change instances. It comes before [`Self::serve`].
    pub fn offer_instances(&self, fleet: Arc<Fleet>) {
        self.api.fleet.get_or_init(|| fleet);
    }

    /// Opens the API on a node that has started.
    pub fn serve(&self, broker: Arc<Broker>) -> io::Result<()> {
        self.certificates.iter().for_each(|certificates| broker.watch_certificates(certificates));
        let exposed = self.registry_address.filter(|it| !it.ip().to_canonical().is_loopback());
        let token = Token::required(&broker, exposed.unwrap_or(self.address).ip())?;
        self.api.backend.get_or_init(|| Backend::new(broker, token));
        Ok(())
    }

    /// Ends long polls, lets other requests finish, and closes every connection.
    pub async fn stop(self) {
        self.api.stopping.cancel();
        let _closed = self.finished.await;
    }
}

fn bind(address: &Address) -> io::Result<StdListener> {
    let listener = address.bind_with(StdListener::bind)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

async fn accept(
    listener: TcpListener,
    tls: Option<Arc<Certificates>>,
    router: Router,
    api: Arc<Api>,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = api.stopping.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, peer)) => {
                    connections.spawn(welcome(stream, peer, tls.clone(), router.clone(), api.stopping.clone()));
                }
                Err(error) => {
                    tracing::warn!("Cannot accept an HTTP connection: {error}");
                    sleep(ACCEPT_RETRY).await;
                }
            },
        }
    }
    drop(listener);
    let _unfinished = timeout(STOP_GRACE, connections.join_all()).await;
}

async fn welcome(
    socket: TcpStream,
    peer: SocketAddr,
    tls: Option<Arc<Certificates>>,
    router: Router,
    stopping: CancellationToken,
) {
    // Without it answers are only slower.
    let _ = socket.set_nodelay(true);
    let Some(tls) = tls else { return converse(socket, peer, router, stopping).await };
    let handshake = async { TlsStream::handshake(socket, tls.answer()?).await };
    let secured = stopping.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, handshake)).await;
    match secured {
        Some(Ok(Ok(stream))) => converse(stream, peer, router, stopping).await,
        Some(Ok(Err(why))) => tracing::debug!("HTTPS with {peer} failed: {why}"),
        _ => {}
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    router: Router,
    stopping: CancellationToken,
) {
    let routes = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.extensions_mut().insert(peer);
        routes.call(request)
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    match stopping.run_until_cancelled(&mut connection).await {
        Some(Ok(())) => {
            // A refused request's body may still be arriving. Closing on it would reset the connection, and a
            // client that reads only once it has written would never see why it was refused.
            let (mut stream, mut nowhere) =
                (connection.into_parts().io.into_inner(), tokio::io::sink());
            stopping
                .run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut stream, &mut nowhere)))
                .await;
        }
        Some(Err(error)) => tracing::debug!("An HTTP connection ended: {error}"),
        None => {
            Pin::new(&mut connection).graceful_shutdown();
            let _either_way = connection.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_in_use_is_not_shared_by_taking_another_address_of_its_name() {
        let first = bind(&Address { host: "localhost".to_owned(), port: 0 }).unwrap();
        let port = first.local_addr().unwrap().port();
        let second = bind(&Address { host: "localhost".to_owned(), port });
        assert_eq!(second.unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }
}
