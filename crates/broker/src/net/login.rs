//! A SASL login, which has the connection to itself until it is over.
//!
//! Meanwhile frames are small, no API but the login's own is served, and a deadline runs.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, StrBytes};
use millrace_access::Principal;
use millrace_access::sasl::{Exchange, Identity, Reason, Rejection, Step};
use millrace_settings::Mechanism;
use millrace_wire::request::{RequestHeader, decode_body, parse_header};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::frames::Frames;
use super::{Close, Outbox};
use crate::api::{self, Call};
use crate::security::{Admission, Gate};
use crate::{AuditEvent, Broker, Caller, Tether};

/// ApiVersions, again if its version was too new, once more to spare, and the handshake.
const MAX_OPENING_REQUESTS: usize = 4;
/// The memory that one of a login's requests may take when it is decoded.
const MAX_DECODED_BYTES: usize = 16 << 10;
const MAX_GRACE: Duration = Duration::from_secs(30);

/// What a login has earned.
pub(super) struct Session<'a> {
    mechanism: Mechanism,
    /// From then on the only request that is served is another login.
    pub expires: Option<Instant>,
    /// How long after that a fetch may still wait.
    grace: Duration,
    _admission: Option<Admission<'a>>,
}

impl Session<'_> {
    /// Returns when a fetch that began in `session` has waited too long past its end.
    pub async fn outlived(session: Option<&Self>) {
        match session.and_then(|session| session.expires?.checked_add(session.grace)) {
            Some(end) => Box::pin(sleep_until(end)).await,
            None => std::future::pending().await,
        }
    }
}

/// The parts of a connection that a login needs.
pub(super) struct Login<'a, 'c, S> {
    pub broker: &'a Broker,
    pub gate: &'a Gate,
    pub caller: &'c mut Caller,
    pub stream: &'c mut S,
    pub frames: &'c mut Frames,
    pub outbox: &'c mut Outbox,
    /// Cancelling it ends this connection and no other.
    pub ending: &'c CancellationToken,
}

/// The session that a client renews, and the handshake with which it asks for that.
pub(super) type Renewal<'a> = (Session<'a>, (RequestHeader, Bytes));

/// A client's message, and the request that carried it. After handshake v0 there is none.
struct Message {
    bytes: Bytes,
    request: Option<RequestHeader>,
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Login<'a, '_, S> {
    pub async fn run(mut self, renewal: Option<Renewal<'a>>) -> Result<Session<'a>, Close> {
        let (sasl, ending) = (&self.gate.sasl, self.ending);
        let (deadline, usual) = (sasl.timeout, self.frames.ceiling);
        self.frames.ceiling = sasl.max_frame_bytes;
        let outcome = ending.run_until_cancelled(timeout(deadline, self.converse(renewal))).await;
        self.frames.ceiling = usual;
        outcome.ok_or(Close::Stopping)?.unwrap_or(Err(Close::LoginTimeout))
    }

    async fn converse(&mut self, renewal: Option<Renewal<'a>>) -> Result<Session<'a>, Close> {
        let (former, (header, body)) = match renewal {
            Some((session, handshake)) => (Some(session), handshake),
            None => (None, self.await_handshake().await?),
        };
        let mechanism = self.shake_hands(&header, body).await?;
        let mut exchange = Exchange::new(mechanism);
        loop {
            let message = self.next_message(header.version > 0).await?;
            let began = Instant::now();
            let verdict = match self.step(exchange, &message.bytes).await? {
                Ok(Step::Challenge(next, challenge)) => {
                    exchange = next;
                    self.reply(&message, challenge, Duration::ZERO).await?;
                    continue;
                }
                Ok(Step::Accepted(identity, last)) => self
                    .open(mechanism, identity, former.as_ref(), began)
                    .await
                    .map(|it| (it, last)),
                Err(rejection) => Err(rejection),
            };
            return match verdict {
                Ok(((session, lifetime), last)) => {
                    self.reply(&message, last, lifetime).await.map(|()| session)
                }
                Err(rejection) => {
                    self.record(mechanism.name(), &rejection, began).await;
                    self.refuse(message, rejection.reason).await?;
                    Err(Close::Login(rejection.reason))
                }
            };
        }
    }

    async fn await_handshake(&mut self) -> Result<(RequestHeader, Bytes), Close> {
        for _ in 0..MAX_OPENING_REQUESTS {
            let (header, body) = self.next_request().await?;
            if header.api_key != ApiKey::ApiVersions as i16 {
                return Ok((header, body));
            }
            let call =
                Call::new(header, self.caller.clone(), Tether::default(), Default::default());
            api::dispatch(self.broker, &call, body, self.outbox)?.await?;
            self.flush().await?;
        }
        Err(Close::NoLogin(ApiKey::ApiVersions as i16))
    }

    async fn shake_hands(
        &mut self,
        header: &RequestHeader,
        body: Bytes,
    ) -> Result<Mechanism, Close> {
        let request: SaslHandshakeRequest = expect(ApiKey::SaslHandshake, header, body)?;
        let enabled = self.gate.sasl.mechanisms.keys().copied();
        let chosen = enabled.clone().find(|known| known.name() == request.mechanism.as_str());
        let names = enabled.map(|known| StrBytes::from_static_str(known.name())).collect();
        let mut response = SaslHandshakeResponse::default().with_mechanisms(names);
        if chosen.is_none() {
            response.error_code = ResponseError::UnsupportedSaslMechanism.code();
            // RFC 4422 gives a mechanism's name at most 20 characters.
            let asked: String = request.mechanism.chars().take(20).collect();
            self.record(&asked, &Reason::Mechanism.into(), Instant::now()).await;
        }
        self.outbox.answer(header.correlation_id, header.version, &response)?;
        self.flush().await?;
        chosen.ok_or(Close::Login(Reason::Mechanism))
    }

    /// An unknown key may be one that the issuer has just begun to use. If the issuer cannot be asked,
    /// the connection closes without a verdict: clients retry after that, and give up after a refusal.
    async fn step(
        &mut self,
        exchange: Exchange,
        message: &Bytes,
    ) -> Result<Result<Step, Rejection>, Close> {
        let (broker, gate) = (self.broker, self.gate);
        match step(broker, gate, exchange.clone(), message.clone()).await {
            Err(Rejection { reason: Reason::UnknownKey, .. }) => {
                if !gate.issuer.read_again().await {
                    return Err(Close::NoKeys);
                }
                Ok(step(broker, gate, exchange, message.clone()).await)
            }
            outcome => Ok(outcome),
        }
    }

    /// The session, and its lifetime or else zero.
    async fn open(
        &mut self,
        mechanism: Mechanism,
        identity: Identity,
        former: Option<&Session<'a>>,
        began: Instant,
    ) -> Result<(Session<'a>, Duration), Rejection> {
        let (broker, Identity { user, credential, expires_ms }) = (self.broker, identity);
        broker.pace_login(self.caller.host, &user, began, true).await;
        let principal = Principal::Kafka(user.clone());
        if former.is_some_and(|it| it.mechanism != mechanism || self.caller.principal != principal)
        {
            return Err(Reason::Changed.of(&user));
        }
        let admit = |credential| {
            let admission = broker.logins.admit(user.clone(), credential, self.ending.clone());
            admission.ok_or_else(|| Reason::Credentials.of(&user))
        };
        let admission = credential.map(admit).transpose()?;
        let left = |end: i64| Duration::from_millis((end - broker.now().0).max(1).unsigned_abs());
        let longest = self.gate.sasl.mechanisms[&mechanism];
        let lifetime = expires_ms.map(left).into_iter().chain(longest).min();
        let expires = lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime));
        self.caller.principal = principal;
        if former.is_none() {
            broker.audit(self.caller, AuditEvent::LoggedIn { mechanism: mechanism.to_string() });
        } else {
            tracing::debug!("{user:?} has logged in again by {mechanism}");
        }
        let lifetime = lifetime.unwrap_or_default();
        let grace = lifetime.min(MAX_GRACE);
        Ok((Session { mechanism, expires, grace, _admission: admission }, lifetime))
    }

    /// Audits a failure, and waits until it may be told.
    async fn record(&mut self, mechanism: &str, rejection: &Rejection, began: Instant) {
        let event = AuditEvent::LoginFailed {
            mechanism: mechanism.to_owned(),
            user: rejection.user.clone(),
            reason: rejection.to_string(),
        };
        self.broker.audit(self.caller, event);
        self.broker.pace_login(self.caller.host, &rejection.user, began, false).await;
    }

    async fn refuse(&mut self, mut message: Message, reason: Reason) -> Result<(), Close> {
        if let Some(challenge) = reason.last_challenge() {
            self.reply(&message, challenge.into(), Duration::ZERO).await?;
            message = self.next_message(message.request.is_some()).await?;
        }
        // Bare frames have no way to say it.
        let Some(request) = message.request else { return Ok(()) };
        let response = SaslAuthenticateResponse::default()
            .with_error_code(ResponseError::SaslAuthenticationFailed.code())
            .with_error_message(Some(format!("Authentication failed: {reason}").into()));
        self.outbox.answer(request.correlation_id, request.version, &response)?;
        self.flush().await
    }

    async fn reply(
        &mut self,
        to: &Message,
        bytes: Vec<u8>,
        lifetime: Duration,
    ) -> Result<(), Close> {
        if let Some(request) = &to.request {
            let response = SaslAuthenticateResponse::default()
                .with_error_message(Some(StrBytes::default()))
                .with_auth_bytes(bytes.into())
                .with_session_lifetime_ms(lifetime.as_millis().try_into().unwrap_or(i64::MAX));
            self.outbox.answer(request.correlation_id, request.version, &response)?;
        } else {
            self.outbox.buffer().put_u32(bytes.len() as u32);
            self.outbox.buffer().put_slice(&bytes);
        }
        self.flush().await
    }

    async fn next_message(&mut self, is_wrapped: bool) -> Result<Message, Close> {
        if !is_wrapped {
            return Ok(Message { bytes: self.next_frame().await?, request: None });
        }
        let (header, body) = self.next_request().await?;
        let request: SaslAuthenticateRequest = expect(ApiKey::SaslAuthenticate, &header, body)?;
        Ok(Message { bytes: request.auth_bytes, request: Some(header) })
    }

    async fn next_request(&mut self) -> Result<(RequestHeader, Bytes), Close> {
        let mut frame = self.next_frame().await?;
        Ok((parse_header(&mut frame)?, frame))
    }

    async fn next_frame(&mut self) -> Result<Bytes, Close> {
        loop {
            match self.frames.next() {
                Some(frame) => return Ok(frame),
                None => self.frames.fill(self.stream).await?,
            }
        }
    }

    async fn flush(&mut self) -> Result<(), Close> {
        while !self.outbox.is_empty() {
            self.outbox.write_to(self.stream).await?;
        }
        Ok(self.stream.flush().await?)
    }
}

async fn step(
    broker: &Broker,
    gate: &Gate,
    exchange: Exchange,
    message: Bytes,
) -> Result<Step, Rejection> {
    let realm = broker.realm(gate);
    if exchange.is_slow() {
        broker.logins.hash(move || exchange.step(&realm, &message)).await
    } else {
        exchange.step(&realm, &message)
    }
}

fn expect<R: Decodable>(api: ApiKey, header: &RequestHeader, body: Bytes) -> Result<R, Close> {
    if header.api_key != api as i16 {
        return Err(Close::NoLogin(header.api_key));
    }
    Ok(decode_body(body, header.version, MAX_DECODED_BYTES)?.0)
}
