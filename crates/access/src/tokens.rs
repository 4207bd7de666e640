//! The secrets by which users of HTTP are known: tokens, and the cookies of the console's sessions.
//!
//! Both hold 256 random bits, so a plain hash of one tells nothing.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use millrace_metadata::{Token, User, Users};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// Every user's token starts with this, by which a scanner can find one that leaked.
pub const TOKEN_PREFIX: &str = "mrt_";

pub fn new_token(random: [u8; 32]) -> String {
    format!("{TOKEN_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(random))
}

pub fn token_hash(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

pub fn is_current(token: &Token, now_ms: i64) -> bool {
    token.expires.is_none_or(|at| now_ms < at.0)
}

/// What a user logged in to the console with.
#[derive(Clone, Copy)]
pub enum Opener<'a> {
    Token(&'a Token),
    Password,
}

/// A session's cookie: its user's name and a secret.
pub struct Cookie {
    pub user: String,
    secret: Vec<u8>,
}

impl Cookie {
    pub fn new(user: &str, random: [u8; 32]) -> Self {
        Self { user: user.to_owned(), secret: random.into() }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (user, secret) = text.split_once('.')?;
        let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
        let secret = decode(secret).filter(|secret| secret.len() == 32)?;
        Some(Self { user: String::from_utf8(decode(user)?).ok()?, secret })
    }

    pub fn reveal(&self) -> String {
        [self.user.as_bytes(), &self.secret]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
            .join(".")
    }

    /// What is stored of the session. `None` if the user's password does not open the console.
    pub fn hash(&self, user: &User, opener: Opener<'_>) -> Option<[u8; 32]> {
        let credential: &[u8] = match opener {
            Opener::Token(token) => &token.hash,
            Opener::Password if user.password_opens_console => {
                &user.verifiers.values().next()?.stored_key
            }
            Opener::Password => return None,
        };
        Some(Sha256::new().chain_update(&self.secret).chain_update(credential).finalize().into())
    }

    /// The hash of its session, while that lasts and what opened it would still do so.
    pub fn session(&self, users: &Users, now_ms: i64) -> Option<[u8; 32]> {
        let user = users.get(&self.user)?;
        let tokens = user.tokens.iter().filter(|token| is_current(token, now_ms));
        let openers = tokens.map(Opener::Token).chain([Opener::Password]);
        let is_open = |hash: &[u8; 32]| {
            user.sessions.iter().any(|session| session.hash == *hash && now_ms < session.expires.0)
        };
        openers.filter_map(|opener| self.hash(user, opener)).find(is_open)
    }
}

/// The cookie of a session that `http.admin.token` opened. Nothing is stored of it, so an administrator
/// can log in while the quorum is down.
pub fn administrator_cookie(token: &str, expires_ms: i64) -> String {
    let mac = <Hmac<Sha256> as KeyInit>::new_from_slice(token.as_bytes());
    let mac = mac.expect("HMAC takes a key of any length").chain_update(expires_ms.to_be_bytes());
    format!("{expires_ms}~{}", BASE64_URL_SAFE_NO_PAD.encode(mac.finalize().into_bytes()))
}

pub fn is_administrator_cookie(cookie: &str, token: &str, now_ms: i64) -> bool {
    let expires_ms = cookie.split_once('~').and_then(|(expires, _)| expires.parse::<i64>().ok());
    expires_ms.filter(|at| now_ms < *at).is_some_and(|expires_ms| {
        administrator_cookie(token, expires_ms).as_bytes().ct_eq(cookie.as_bytes()).into()
    })
}

#[cfg(test)]
mod tests {
    use millrace_metadata::{Image, Record, Session};

    use super::*;

    #[test]
    fn a_session_ends_with_its_time_and_with_the_credential_that_opened_it() {
        let token = Token {
            id: String::new(),
            hash: token_hash("t"),
            created: Default::default(),
            expires: None,
        };
        let (mut user, cookie) = (
            User { tokens: vec![token.clone()], ..User::default() },
            Cookie::new("ann.é", [7; 32]),
        );
        assert_eq!(cookie.hash(&user, Opener::Password), None);
        let hash = cookie.hash(&user, Opener::Token(&token)).expect("a hash");
        user.sessions.push(Session { hash, expires: token.created.plus_ms(100) });
        let is_open = |cookie: &Cookie, user: &User, now_ms| {
            let record =
                Record::UserChanged { name: "ann.é".into(), user: Some(user.clone().into()) };
            let cookie = Cookie::parse(&cookie.reveal()).expect("a cookie");
            cookie.session(Image::from_iter([&record]).users(), now_ms).is_some()
        };
        assert!(is_open(&cookie, &user, 99) && !is_open(&cookie, &user, 100));
        assert!(!is_open(&Cookie::new("ann.é", [8; 32]), &user, 0));
        user.tokens[0].expires = Some(token.created.plus_ms(50));
        assert!(is_open(&cookie, &user, 49) && !is_open(&cookie, &user, 50));
        user.tokens[0].hash = token_hash("another");
        assert!(!is_open(&cookie, &user, 0));
    }

    #[test]
    fn an_administrators_session_ends_with_its_time_or_its_token() {
        let cookie = administrator_cookie("sesame", 100);
        assert!(is_administrator_cookie(&cookie, "sesame", 99));
        assert!(!is_administrator_cookie(&cookie, "sesame", 100));
        assert!(!is_administrator_cookie(&cookie, "rotated", 99));
        assert!(!is_administrator_cookie(&cookie.replacen("100", "999", 1), "sesame", 99));
    }
}
