//! One connection to a broker of the source, with one request under way at a time.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader, SaslAuthenticateRequest,
    SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use millrace_access::sasl::Login;
use millrace_budget::Budget;
use millrace_settings::{Account, Address};
use millrace_tls::{Connector, TlsStream};
use millrace_wire::request::decode_body;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::Failure;

const CLIENT_ID: &str = "millrace-mirror";
const PATIENCE: Duration = Duration::from_secs(30);
/// Above Kafka's default limit for a request, and so for a batch.
const MAX_ANSWER_BYTES: usize = 128 << 20;

/// The versions that may be sent. Kafka has the lowest of each from release 2.5.
fn versions(api: ApiKey) -> RangeInclusive<i16> {
    match api {
        ApiKey::Metadata => 7..=12,
        ApiKey::Fetch => 11..=13,
        ApiKey::ListOffsets => 5..=5,
        ApiKey::DescribeConfigs => 1..=2,
        ApiKey::ListGroups => 2..=4,
        ApiKey::OffsetFetch => 7..=7,
        _ => 1..=1,
    }
}

/// How the source's brokers are reached.
pub struct Access {
    pub bootstrap: Vec<Address>,
    pub tls: Option<Connector>,
    pub account: Option<Account>,
    pub budget: Budget,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// It is of no use after a failure, or after a call that was cancelled.
pub struct Link {
    stream: Box<dyn Stream>,
    address: Address,
    served: Vec<ApiVersion>,
    budget: Budget,
}

impl Link {
    pub async fn open(access: &Access, address: &Address) -> Result<Self, Failure> {
        let connect = async {
            let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
            socket.set_nodelay(true)?;
            let stream: Box<dyn Stream> = match &access.tls {
                Some(tls) => {
                    Box::new(TlsStream::handshake(socket, tls.session(&address.host)?).await?)
                }
                None => Box::new(socket),
            };
            Ok::<_, std::io::Error>(stream)
        };
        let stream = timeout(PATIENCE, connect).await.unwrap_or_else(|late| Err(late.into()));
        let stream =
            stream.map_err(|why| Failure::retry(format!("cannot connect to {address}: {why}")))?;
        let (address, budget) = (address.clone(), access.budget.clone());
        let mut link = Self { stream, address, served: Vec::new(), budget };
        link.served = link.call_at(&ApiVersionsRequest::default(), 0).await?.api_keys;
        if let Some(account) = &access.account {
            link.log_in(account).await?;
        }
        Ok(link)
    }

    async fn log_in(&mut self, account: &Account) -> Result<(), Failure> {
        let Account { mechanism, user, password } = account;
        let failed = |why: &dyn Display| {
            Failure::fatal(format!("cannot log in to the source by {mechanism}: {why}"))
        };
        let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.name().into());
        let answer = self.call(&handshake).await?;
        if answer.error_code != 0 {
            let offered = Vec::from_iter(answer.mechanisms.iter().map(|it| it.as_str()));
            return Err(failed(&format!("this listener offers [{}]", offered.join(", "))));
        }
        let login = Login::new(*mechanism, user, password.reveal(), rand::random());
        let mut login = login.map_err(|why| failed(&why))?;
        let mut next = Some(login.first());
        while let Some(message) = next {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
            let answer = self.call(&request).await?;
            if answer.error_code != 0 {
                return Err(failed(&"it refuses the user name or the password"));
            }
            next = login.answer(&answer.auth_bytes).map_err(|why| failed(&why))?;
        }
        Ok(())
    }

    /// In the highest version that both ends know.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, Failure> {
        let api = api_of::<R>();
        let own = versions(api);
        let served = self.served.iter().find(|it| it.api_key == R::KEY);
        let shared =
            served.map(|it| it.min_version.max(*own.start())..=it.max_version.min(*own.end()));
        let version = shared.and_then(|mut shared| shared.next_back()).ok_or_else(|| {
            Failure::fatal(format!(
                "the source lacks {api:?} {own:?}: it must be Kafka 2.5 or later"
            ))
        })?;
        self.call_at(request, version).await
    }

    async fn call_at<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, Failure> {
        let mut frame = vec![0; 4];
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_client_id(Some(CLIENT_ID.into()))
            .encode(&mut frame, R::header_version(version))
            .and_then(|()| request.encode(&mut frame, version))
            .map_err(Failure::fatal)?;
        let size = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&size.to_be_bytes());
        let answer = timeout(PATIENCE, self.exchange(&frame)).await;
        let (address, api) = (&self.address, api_of::<R>());
        let unanswered = |why: &dyn Display| {
            Failure::retry(format!(
                "{address} does not answer {api:?} ({why}); check whether it needs tls or credentials"
            ))
        };
        let mut answer = answer.map_err(|why| unanswered(&why))?.map_err(|why| unanswered(&why))?;
        ResponseHeader::decode(&mut answer, R::Response::header_version(version))
            .map_err(|why| unanswered(&why))?;
        let decoded = decode_body::<R::Response>(answer, version, usize::MAX);
        decoded.map(|(answer, _)| answer).map_err(|_| {
            Failure::retry(format!("the answer of {address} to {api:?} is malformed or too large"))
        })
    }

    async fn exchange(&mut self, frame: &[u8]) -> std::io::Result<Bytes> {
        self.stream.write_all(frame).await?;
        let size = self.stream.read_u32().await? as usize;
        if size > MAX_ANSWER_BYTES {
            return Err(std::io::Error::other("what it sends is not Kafka's protocol"));
        }
        let charge = self.budget.reserve(size).await;
        let mut answer = vec![0; size];
        self.stream.read_exact(&mut answer).await?;
        Ok(charge.pin(answer))
    }
}

fn api_of<R: Request>() -> ApiKey {
    ApiKey::try_from(R::KEY).expect("a request's own key")
}

/// Turns an error code into a failure of `what`.
pub fn accepted(code: i16, what: impl Display) -> Result<(), Failure> {
    match ResponseError::try_from_code(code) {
        None => Ok(()),
        Some(error) => Err(Failure::retry(format!("the source refuses {what}: {error}"))),
    }
}
