//! The tokens of HTTP's users, and their sessions in the console.

use std::sync::Arc;
use std::time::Duration;

use millrace_access::tokens::{Cookie, Opener, is_current, new_token, token_hash};
use millrace_access::{Operation, Resource};
use millrace_metadata::{Image, Refusal, Request, Session, Token, UserChange, UserFault, Users};
use millrace_wire::Timestamp;

use crate::{Broker, Caller, Error};

impl Broker {
    pub fn list_users(&self, caller: &Caller) -> Result<Users, Error> {
        self.authorize(caller, Operation::Read, Resource::Cluster)?;
        Ok(self.image().users().clone())
    }

    /// A token, and what [`UserChange::AddToken`] stores of it.
    pub fn draw_token(&self, lifetime: Option<Duration>) -> (String, Token) {
        let (text, created) = (new_token(self.random_secret()), self.now());
        let id = format!("{:016x}", self.random());
        let expires = lifetime.map(|lifetime| after(created, lifetime));
        let token = Token { id, hash: token_hash(&text), created, expires };
        (text, token)
    }

    /// The user that has this token, unless it has expired.
    pub async fn user_of_token(&self, text: &str) -> Option<(Arc<str>, Token)> {
        let hash = token_hash(text);
        let find = |image: &Image| {
            let (user, _, token) = image.users().by_token(&hash)?;
            Some((Arc::clone(user), token.clone()))
        };
        self.find_fresh(find).await.filter(|(_, token)| is_current(token, self.now().0))
    }

    /// Whether `password` is the user's, and was set over HTTP.
    pub async fn opens_console(&self, user: &str, password: &str) -> bool {
        self.catch_up().await;
        let before = self.image().users().get(user).cloned();
        let is_right = self.check_password(user.to_owned(), password.to_owned()).await;
        // What was checked must be what was admitted, and not a password that replaced it meanwhile.
        let after = self.image().users().get(user).cloned();
        before.zip(after).is_some_and(|(before, after)| {
            is_right && before.password_opens_console && before.verifiers == after.verifiers
        })
    }

    /// For a user who has just logged in with `opener`.
    pub async fn open_session(
        &self,
        caller: &Caller,
        (user, opener): (&str, Opener<'_>),
        lifetime: Duration,
    ) -> Result<Cookie, Error> {
        let cookie = Cookie::new(user, self.random_secret());
        let hash = self.image().users().get(user).and_then(|user| cookie.hash(user, opener));
        let hash = hash.ok_or(Refusal::User(UserFault::Unknown))?;
        let session = Session { hash, expires: after(self.now(), lifetime) };
        self.change_session(caller, user, UserChange::OpenSession(session)).await.map(|()| cookie)
    }

    pub async fn has_session(&self, cookie: &Cookie) -> bool {
        self.find_session(cookie).await.is_some()
    }

    pub async fn close_session(&self, caller: &Caller, cookie: &Cookie) -> Result<(), Error> {
        let Some(hash) = self.find_session(cookie).await else { return Ok(()) };
        self.change_session(caller, &cookie.user, UserChange::CloseSession(hash)).await
    }

    async fn find_session(&self, cookie: &Cookie) -> Option<[u8; 32]> {
        self.find_fresh(|image| cookie.session(image.users(), self.now().0)).await
    }

    /// Any user can do this at will, so it is recorded as a login and not among the changes.
    async fn change_session(
        &self,
        caller: &Caller,
        user: &str,
        step: UserChange,
    ) -> Result<(), Error> {
        let changes = vec![(user.to_owned(), vec![step])];
        self.decide_each(&caller.cleared(), changes, Request::ChangeUsers).await.remove(0)
    }

    /// Another node may have given out a credential only a moment ago.
    async fn find_fresh<T>(&self, find: impl Fn(&Image) -> Option<T>) -> Option<T> {
        if let Some(found) = find(&self.image()) {
            return Some(found);
        }
        self.catch_up().await;
        find(&self.image())
    }
}

fn after(now: Timestamp, lifetime: Duration) -> Timestamp {
    now.plus_ms(i64::try_from(lifetime.as_millis()).unwrap_or(i64::MAX))
}
