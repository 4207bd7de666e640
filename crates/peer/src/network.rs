//! The seam between a node and its sockets.

use std::io;
use std::net::SocketAddr;

use futures_util::future::BoxFuture;
use millrace_settings::Address;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

pub type Stream = Box<dyn Duplex>;

/// Both directions of a connection.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {
    /// Has the present runtime watch the connection, in place of the one that opened it.
    fn rehome(self: Box<Self>) -> io::Result<Stream>;
}

pub trait Network: Send + Sync {
    fn bind<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Listener>>>;

    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Stream>>;
}

pub trait Listener: Send {
    fn address(&self) -> io::Result<SocketAddr>;

    /// Dropping the future loses no connection.
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Stream, SocketAddr)>>;
}

/// The operating system's network.
pub struct Tcp;

impl Network for Tcp {
    fn bind<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let listener = address.bind_with(|address| {
                let listener = std::net::TcpListener::bind(address)?;
                listener.set_nonblocking(true)?;
                TcpListener::from_std(listener)
            });
            Ok(Box::new(listener?) as _)
        })
    }

    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move { tuned(TcpStream::connect((&*address.host, address.port)).await?) })
    }
}

impl Listener for TcpListener {
    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }

    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Stream, SocketAddr)>> {
        Box::pin(async move {
            let (stream, from) = TcpListener::accept(self).await?;
            Ok((tuned(stream)?, from))
        })
    }
}

impl Duplex for TcpStream {
    fn rehome(self: Box<Self>) -> io::Result<Stream> {
        Ok(Box::new(Self::from_std(self.into_std()?)?))
    }
}

/// Keep-alive ends the connections of a machine that vanished.
fn tuned(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    socket2::SockRef::from(&stream).set_keepalive(true)?;
    Ok(Box::new(stream))
}

/// A network on which nobody calls and nobody answers, for simulations of one node.
pub struct NoNetwork;

impl Network for NoNetwork {
    fn bind<'a>(&'a self, _: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async { Ok(Box::new(Self) as _) })
    }

    fn connect<'a>(&'a self, _: &'a Address) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async { Err(io::ErrorKind::NetworkUnreachable.into()) })
    }
}

impl Listener for NoNetwork {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(([127, 0, 0, 1], 0).into())
    }

    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Stream, SocketAddr)>> {
        Box::pin(std::future::pending())
    }
}
