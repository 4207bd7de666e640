//! A blocking Kafka connection that sends exactly what it is given: no retries, no negotiation.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use millrace_tls::{BlockingStream, Connector};

use crate::PATIENCE;

const CLIENT_ID: &str = "harness";

/// Any of the protocol's string types: `TopicName`, `GroupId`, `StrBytes`.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// A request with its header, but without the length that precedes it on the wire.
#[track_caller]
pub fn request_frame<R: Request>(version: i16, correlation_id: i32, request: &R) -> BytesMut {
    frame_from(CLIENT_ID, version, correlation_id, request)
}

#[track_caller]
fn frame_from<R: Request>(
    client_id: &str,
    version: i16,
    correlation_id: i32,
    request: &R,
) -> BytesMut {
    let mut frame = BytesMut::new();
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(text(client_id)))
        .encode(&mut frame, R::header_version(version))
        .expect("a header");
    request.encode(&mut frame, version).expect("a request that this version can express");
    frame
}

/// One connection. Methods named `try_` return the errors on which the others panic.
#[derive(Debug)]
pub struct Client {
    stream: BlockingStream<TcpStream>,
    last_sent: i32,
    last_answered: i32,
    client_id: &'static str,
}

impl Client {
    #[track_caller]
    pub fn connect(address: &str) -> Self {
        Self::try_connect(address).expect("a connection")
    }

    pub fn try_connect(address: &str) -> io::Result<Self> {
        Self::open(address, |socket| Ok(socket.into()))
    }

    /// Under TLS 1.3, a broker that refuses the client's certificate says so only at the first call.
    pub fn try_connect_tls(address: &str, tls: &Connector) -> io::Result<Self> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        Self::open(address, |socket| BlockingStream::handshake(socket, tls.session(host)?))
    }

    /// The subject of the broker's certificate.
    pub fn broker_subject(&self) -> Option<String> {
        millrace_tls::subject_of(self.stream.peer_certificate()?)
    }

    fn open(
        address: &str,
        secure: impl FnOnce(TcpStream) -> io::Result<BlockingStream<TcpStream>>,
    ) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream: secure(stream)?, last_sent: 0, last_answered: 0, client_id: CLIENT_ID })
    }

    #[must_use]
    pub fn named(self, client_id: &'static str) -> Self {
        Self { client_id, ..self }
    }

    /// Sends a request and waits for its response.
    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.try_call(version, request).expect("a response")
    }

    #[track_caller]
    pub fn try_call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        self.try_send(version, request)?;
        let response = self.try_receive::<R>(version)?;
        assert_eq!(self.last_answered, self.last_sent, "the response answers an earlier request");
        Ok(response)
    }

    /// Sends a request without waiting, to pipeline or for `acks=0`.
    #[track_caller]
    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.try_send(version, request).expect("an open connection");
    }

    #[track_caller]
    pub fn try_send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<()> {
        self.last_sent += 1;
        self.send_frame(&frame_from(self.client_id, version, self.last_sent, request))
    }

    /// Waits for the next response, which answers a request of type `R`.
    #[track_caller]
    pub fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        self.try_receive::<R>(version).expect("a response")
    }

    /// A response that is malformed, too long or out of order is `ErrorKind::InvalidData`.
    pub fn try_receive<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let mut frame = self.receive_frame()?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))
            .map_err(invalid)?;
        if header.correlation_id <= self.last_answered || header.correlation_id > self.last_sent {
            return Err(invalid(format!(
                "correlation id {} is out of order",
                header.correlation_id
            )));
        }
        self.last_answered = header.correlation_id;
        let response = R::Response::decode(&mut frame, version).map_err(invalid)?;
        if !frame.is_empty() {
            return Err(invalid(format!("{} bytes follow the response", frame.len())));
        }
        Ok(response)
    }

    /// Sends `frame` behind its length.
    pub fn send_frame(&mut self, frame: &[u8]) -> io::Result<()> {
        let length = i32::try_from(frame.len()).map_err(invalid)?;
        self.send_bytes(&[&length.to_be_bytes(), frame].concat())
    }

    /// Sends `bytes` as they are.
    pub fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes)
    }

    /// Waits for the next frame, and returns it without its length.
    pub fn receive_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let mut frame = vec![0; usize::try_from(i32::from_be_bytes(length)).map_err(invalid)?];
        self.stream.read_exact(&mut frame)?;
        Ok(frame.into())
    }

    /// Waits for the broker's next move: true if it closes the connection, false if it sends something.
    #[track_caller]
    pub fn is_closed(&mut self) -> bool {
        match self.stream().peek(&mut [0]) {
            Ok(read) => read == 0,
            Err(error) if error.kind() == ErrorKind::ConnectionReset => true,
            Err(error) => panic!("the broker neither answered nor closed the connection: {error}"),
        }
    }

    /// The socket, to half-close it or to change its timeouts.
    pub fn stream(&self) -> &TcpStream {
        self.stream.socket()
    }
}

fn invalid(error: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error.to_string())
}
