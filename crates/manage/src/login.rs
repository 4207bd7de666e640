//! Turns credentials into a [`Session`]: a request's token, and the console's passwords and cookies.
//!
//! Every wrong credential is recorded, and answered late.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use millrace_access::Principal;
use millrace_access::tokens::{
    Cookie, Opener, TOKEN_PREFIX, administrator_cookie, is_administrator_cookie,
};
use millrace_broker::{AuditEvent, Broker, Caller};
use millrace_metadata as metadata;
use tokio::time::Instant;

use crate::error::ApiError;
use crate::routes::Session;
use crate::token::{Token, presented};

/// How long a session of the console lasts.
pub(crate) const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// Only the administrator's token can be weak, so every wrong token or cookie counts as a guess at it.
/// No user has this name.
const ADMINISTRATOR: &str = "";

pub(crate) struct Backend {
    pub broker: Arc<Broker>,
    pub registry: millrace_registry::Registry,
    token: Option<Token>,
}

impl Backend {
    pub fn new(broker: Arc<Broker>, token: Option<Token>) -> Self {
        if token.is_some() {
            broker.want_audit_log();
        }
        Self { registry: millrace_registry::Registry::new(Arc::clone(&broker)), broker, token }
    }

    /// Another node may bring logins or an authorizer to the cluster while this one runs.
    pub fn needs_credentials(&self) -> bool {
        self.token.is_some() || self.broker.guards_kafka()
    }

    /// For a request to the API. A user's token counts where none is needed, too.
    pub async fn admit(&self, host: IpAddr, headers: &HeaderMap) -> Result<Session, ApiError> {
        let is_open = !self.needs_credentials();
        match presented(headers).filter(|token| !is_open || token.starts_with(TOKEN_PREFIX)) {
            Some(token) => Ok(self.log_in_with_token(host, &token).await?.0),
            None if is_open => Ok(self.session(host, Principal::Administrator)),
            None => Err(ApiError::new(
                StatusCode::UNAUTHORIZED,
                "This node needs a token, as a Bearer credential or as the password of a Basic one.",
            )),
        }
    }

    /// Logs in to the console with a user's password or, without a user, with a token. Gives the value
    /// of the session's cookie, which needs no escaping.
    pub async fn open_session(
        &self,
        host: IpAddr,
        user: &str,
        secret: &str,
    ) -> Result<String, ApiError> {
        let (session, token) = match user {
            "" => self.log_in_with_token(host, secret.trim()).await?,
            user => (self.log_in_with_password(host, user, secret).await?, None),
        };
        let Session { broker, caller } = &session;
        let Principal::Http(user) = &caller.principal else {
            let expires = broker.now().plus_ms(SESSION_LIFETIME.as_millis() as i64);
            return Ok(administrator_cookie(secret.trim(), expires.0));
        };
        let opener = token.as_ref().map_or(Opener::Password, Opener::Token);
        Ok(broker.open_session(caller, (user, opener), SESSION_LIFETIME).await?.reveal())
    }

    /// For a request to the console. `None` if its sender must log in first.
    pub async fn resume_session(&self, host: IpAddr, cookie: Option<&str>) -> Option<Session> {
        let anybody =
            (!self.needs_credentials()).then(|| self.session(host, Principal::Administrator));
        let (Some(cookie), began) = (cookie, Instant::now()) else { return anybody };
        if let Some(cookie) = Cookie::parse(cookie)
            && self.broker.has_session(&cookie).await
        {
            return Some(self.session(host, Principal::Http(cookie.user.into())));
        } else if anybody.is_some() {
            return anybody;
        }
        let now = self.broker.now().0;
        let is_right =
            self.token.as_ref().is_some_and(|it| is_administrator_cookie(cookie, it.reveal(), now));
        if !is_right {
            self.note_failure(host, "session", "");
        }
        self.broker.pace_login(host, ADMINISTRATOR, began, is_right).await;
        is_right.then(|| self.session(host, Principal::Administrator))
    }

    async fn log_in_with_token(
        &self,
        host: IpAddr,
        text: &str,
    ) -> Result<(Session, Option<metadata::Token>), ApiError> {
        let began = Instant::now();
        if text.starts_with(TOKEN_PREFIX)
            && let Some((user, token)) = self.broker.user_of_token(text).await
        {
            let mechanism = format!("token {}", token.id);
            return Ok((self.logged_in(host, Principal::Http(user), mechanism), Some(token)));
        }
        let is_right = self.token.as_ref().is_some_and(|token| token.is(text));
        // Before the wait, in which a guesser would hang up.
        let session =
            is_right.then(|| self.logged_in(host, Principal::Administrator, "token".to_owned()));
        if !is_right {
            self.note_failure(host, "token", "");
        }
        self.broker.pace_login(host, ADMINISTRATOR, began, is_right).await;
        let refusal =
            || ApiError::new(StatusCode::UNAUTHORIZED, "The token is wrong, expired or revoked.");
        Ok((session.ok_or_else(refusal)?, None))
    }

    async fn log_in_with_password(
        &self,
        host: IpAddr,
        user: &str,
        password: &str,
    ) -> Result<Session, ApiError> {
        let began = Instant::now();
        let is_right = self.broker.opens_console(user, password).await;
        let session = is_right
            .then(|| self.logged_in(host, Principal::Http(user.into()), "password".to_owned()));
        if !is_right {
            // What is no user's name may be a password, typed into the wrong field.
            let is_user = self.broker.image().users().get(user).is_some();
            self.note_failure(host, "password", if is_user { user } else { "" });
        }
        self.broker.pace_login(host, user, began, is_right).await;
        session.ok_or_else(|| {
            ApiError::new(StatusCode::UNAUTHORIZED, "The user or the password is wrong.")
        })
    }

    fn session(&self, host: IpAddr, principal: Principal) -> Session {
        let caller = Caller { host: host.to_canonical(), listener: "HTTP".into(), principal };
        Session { broker: Arc::clone(&self.broker), caller }
    }

    fn logged_in(&self, host: IpAddr, principal: Principal, mechanism: String) -> Session {
        let session = self.session(host, principal);
        self.broker.audit(&session.caller, AuditEvent::LoggedIn { mechanism });
        session
    }

    fn note_failure(&self, host: IpAddr, mechanism: &str, user: &str) {
        let (mechanism, user) = (mechanism.to_owned(), user.to_owned());
        let event = AuditEvent::LoginFailed { mechanism, user, reason: String::new() };
        self.broker.audit(&self.session(host, Principal::anonymous()).caller, event);
    }
}

impl Session {
    /// Ends the session that has this cookie, on every node. The administrator's only expires.
    pub async fn close(&self, cookie: &str) -> Result<(), ApiError> {
        match Cookie::parse(cookie) {
            Some(cookie) => Ok(self.broker.close_session(&self.caller, &cookie).await?),
            None => Ok(()),
        }
    }
}
