//! A [`Session`] with its socket, as an asynchronous stream or as one of the standard library's.
//!
//! Neither needs a flush. A write that would block must be repeated with the same bytes in front.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::Session;

pub struct TlsStream<S> {
    socket: S,
    session: Box<Session>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> TlsStream<S> {
    /// The caller bounds its time.
    pub async fn handshake(socket: S, session: Session) -> io::Result<Self> {
        let mut stream = Self { socket, session: Box::new(session) };
        poll_fn(|context| stream.poll(context, |session, socket| session.handshake(socket)))
            .await?;
        Ok(stream)
    }

    /// The other end's own certificate, which has been verified.
    pub fn peer_certificate(&self) -> Option<&[u8]> {
        self.session.peer_certificate()
    }

    /// Goes on over the same connection in another form.
    pub fn map_socket(self, change: impl FnOnce(S) -> io::Result<S>) -> io::Result<Self> {
        Ok(Self { socket: change(self.socket)?, session: self.session })
    }

    fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        call: impl FnOnce(&mut Session, &mut Polled<'_, '_, S>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        match call(&mut self.session, &mut Polled { socket: &mut self.socket, context }) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
            outcome => Poll::Ready(outcome),
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for TlsStream<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().poll(context, |session, socket| session.read(socket, out))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for TlsStream<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll(context, |session, socket| session.write(socket, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll(context, |session, socket| session.flush(socket))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.poll(context, |session, socket| session.close(socket)))?;
        Pin::new(&mut this.socket).poll_shutdown(context)
    }
}

/// An asynchronous socket that says that it would block, once it has arranged to wake the task.
struct Polled<'a, 'b, S> {
    socket: &'a mut S,
    context: &'a mut Context<'b>,
}

fn or_would_block<T>(polled: Poll<io::Result<T>>) -> io::Result<T> {
    match polled {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(ErrorKind::WouldBlock.into()),
    }
}

impl<S: AsyncRead + Unpin> Read for Polled<'_, '_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        or_would_block(Pin::new(&mut *self.socket).poll_read(self.context, &mut buffer))?;
        Ok(buffer.filled().len())
    }
}

impl<S: AsyncWrite + Unpin> Write for Polled<'_, '_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        or_would_block(Pin::new(&mut *self.socket).poll_write(self.context, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        or_would_block(Pin::new(&mut *self.socket).poll_flush(self.context))
    }
}

/// A socket of the standard library's kind, with or without TLS. Once that is set up, the socket need
/// not block.
pub struct BlockingStream<S> {
    socket: S,
    session: Option<Box<Session>>,
}

/// Without TLS.
impl<S> From<S> for BlockingStream<S> {
    fn from(socket: S) -> Self {
        Self { socket, session: None }
    }
}

impl<S: Read + Write> BlockingStream<S> {
    /// The socket's own timeouts bound its time.
    pub fn handshake(mut socket: S, mut session: Session) -> io::Result<Self> {
        session.handshake(&mut socket)?;
        Ok(Self { socket, session: Some(Box::new(session)) })
    }

    pub fn is_encrypted(&self) -> bool {
        self.session.is_some()
    }

    pub fn socket(&self) -> &S {
        &self.socket
    }

    /// The other end's own certificate, which has been verified.
    pub fn peer_certificate(&self) -> Option<&[u8]> {
        self.session.as_ref()?.peer_certificate()
    }

    /// Goes on over the same connection in another form.
    pub fn map_socket<T>(
        self,
        change: impl FnOnce(S) -> io::Result<T>,
    ) -> io::Result<BlockingStream<T>> {
        Ok(BlockingStream { socket: change(self.socket)?, session: self.session })
    }
}

impl<S: std::fmt::Debug> std::fmt::Debug for BlockingStream<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.socket.fmt(f)
    }
}

impl<S: Read + Write> Read for BlockingStream<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &mut self.session else { return self.socket.read(buffer) };
        let mut buffer = ReadBuf::new(buffer);
        session.read(&mut self.socket, &mut buffer)?;
        Ok(buffer.filled().len())
    }
}

impl<S: Write> Write for BlockingStream<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.session {
            Some(session) => session.write(&mut self.socket, &[IoSlice::new(bytes)]),
            None => self.socket.write(bytes),
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.session {
            Some(session) => session.write(&mut self.socket, slices),
            None => self.socket.write_vectored(slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}
