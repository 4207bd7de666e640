//! The administrator's requests to a node's API and console, each on a connection of its own.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use millrace_harness::Node;

/// The node's `http.admin.token`.
pub(crate) const TOKEN: &str = "the-token-of-the-benchmark";
const FORM: &str = "application/x-www-form-urlencoded";

pub(crate) struct Web {
    address: String,
    /// Empty if the login failed, which then shows in every page.
    cookie: String,
}

impl Web {
    pub(crate) fn log_in(node: &Node) -> Result<Self> {
        let web = Self { address: node.http_url().replace("http://", ""), cookie: String::new() };
        let form = format!("password={TOKEN}");
        let (head, _) = web.exchange("POST /login", FORM, &form)?;
        let cookie =
            head.lines().find_map(|line| line.strip_prefix("set-cookie: ")?.split(';').next());
        Ok(Self { cookie: cookie.unwrap_or_default().to_owned(), ..web })
    }

    pub(crate) fn get(&self, path: &str) -> Result<String> {
        self.send(&format!("GET {path}"), "")
    }

    /// `request` is a method and a path.
    pub(crate) fn send(&self, request: &str, json: &str) -> Result<String> {
        let (head, body) = self.exchange(request, "application/json", json)?;
        let status = head.lines().next().unwrap_or_default();
        ensure!(head.get(9..11) == Some("20"), "{status} {body:.300}");
        Ok(body)
    }

    /// Sends one of the console's forms, which leads to another page if it is taken.
    pub(crate) fn submit(&self, path: &str, form: &str) -> Result<()> {
        let (head, _) = self.exchange(&format!("POST {path}"), FORM, form)?;
        ensure!(head.get(9..12) == Some("303"), "{}", head.lines().next().unwrap_or_default());
        Ok(())
    }

    fn exchange(&self, request: &str, kind: &str, body: &str) -> Result<(String, String)> {
        let (Self { address, cookie }, length) = (self, body.len());
        // Version 1.0 has no chunks, and ends an answer by closing.
        let message = format!(
            "{request} HTTP/1.0\r\nHost: {address}\r\nOrigin: http://{address}\r\n\
             Authorization: Bearer {TOKEN}\r\nCookie: {cookie}\r\n\
             Content-Type: {kind}\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        let (mut stream, mut answer) = (TcpStream::connect(address)?, Vec::new());
        stream.write_all(message.as_bytes())?;
        stream.read_to_end(&mut answer)?;
        let answer = String::from_utf8_lossy(&answer);
        let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
        Ok((head.to_owned(), body.to_owned()))
    }
}
