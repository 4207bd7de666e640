//! The administrator's token, and the token that a request carries.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use millrace_broker::Broker;
use subtle::ConstantTimeEq;

pub(crate) struct Token(String);

impl Token {
    /// The administrator's token: the configured one or, where HTTP needs credentials, one kept in the first data directory.
    pub fn required(broker: &Broker, bound: IpAddr) -> io::Result<Option<Self>> {
        let settings = broker.settings();
        if let Some(token) = &settings.http_admin_token {
            return Ok(Some(Self(token.reveal().to_owned())));
        }
        let why = match (bound.to_canonical().is_loopback(), broker.guards_kafka()) {
            (true, false) => return Ok(None),
            (true, true) => "must not be a way around what guards Kafka's listeners",
            (false, _) => "is not on loopback",
        };
        let path = settings.log_dirs[0].join("admin.token");
        let token = Self::read_or_generate(&path).map_err(|why| {
            io::Error::new(why.kind(), format!("cannot keep a token in {}: {why}", path.display()))
        })?;
        tracing::info!(
            "HTTP {why}, so it needs a token. The administrator's is in {}",
            path.display()
        );
        Ok(Some(token))
    }

    fn read_or_generate(path: &Path) -> io::Result<Self> {
        match fs::read_to_string(path) {
            Ok(text) if !text.trim().is_empty() => return Ok(Self(text.trim().to_owned())),
            // A crash between creating and writing left it empty.
            Ok(_) => fs::remove_file(path)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        let token = BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(format!("{token}\n").as_bytes())?;
        file.sync_all()?;
        Ok(Self(token))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub fn is(&self, text: &str) -> bool {
        text.as_bytes().ct_eq(self.0.as_bytes()).into()
    }
}

/// The token in a request's headers.
pub(crate) fn presented(headers: &HeaderMap) -> Option<String> {
    let (scheme, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(credentials.trim()).ok()?;
            String::from_utf8(pair.splitn(2, |byte| *byte == b':').nth(1)?.to_vec()).ok()
        }
        _ => None,
    }
}
