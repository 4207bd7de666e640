//! A bare HTTP client, which sends exactly the headers that it is given.

use std::io::{Read, Write};
use std::net::TcpStream;

use millrace_harness::{Node, PATIENCE};
use serde_json::Value;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub head: String,
    /// Null when there is no body, and a string when that is of another type.
    pub json: Value,
}

impl Answer {
    #[track_caller]
    pub fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).expect("an answer");
        let (head, body) = text.split_once("\r\n\r\n").expect("a head");
        let json = match body {
            "" => Value::Null,
            _ if head.contains("json") => serde_json::from_str(body).expect("JSON"),
            text => text.into(),
        };
        Self { status: head[9..12].parse().expect("a status"), head: head.to_lowercase(), json }
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.json);
        self.json
    }

    /// Checks that this is a problem document whose detail holds `words`.
    #[track_caller]
    pub fn expect_problem(self, status: u16, words: &str) {
        assert!(self.head.contains("content-type: application/problem+json"), "{self:?}");
        let problem = self.expect(status);
        assert_eq!(problem["status"], status);
        assert!(
            problem["detail"].as_str().is_some_and(|detail| detail.contains(words)),
            "{problem}"
        );
    }
}

pub struct Http {
    pub address: String,
}

impl Http {
    pub fn of(node: &Node) -> Self {
        Self { address: node.http_url().replace("http://", "") }
    }

    /// What is served outside the API, such as a page of the console.
    pub fn page(&self, path: &str) -> String {
        let mut text = String::new();
        self.begin(&format!("GET {path}"), &[], "").read_to_string(&mut text).unwrap();
        text.split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    /// Sends a request such as `GET /health/live`. `Host` and `Content-Length` are added unless given.
    pub fn begin(&self, request: &str, headers: &[&str], body: &str) -> TcpStream {
        let mut head = format!("{request} HTTP/1.1\r\nConnection: close\r\n");
        head.extend(headers.iter().map(|header| format!("{header}\r\n")));
        for (name, value) in
            [("Host", self.address.clone()), ("Content-Length", body.len().to_string())]
        {
            if !headers.iter().any(|header| header.starts_with(name)) {
                head += &format!("{name}: {value}\r\n");
            }
        }
        let mut stream = TcpStream::connect(&self.address).expect("a connection");
        stream.set_read_timeout(Some(PATIENCE)).expect("a timeout");
        stream.write_all(format!("{head}\r\n{body}").as_bytes()).expect("a request");
        stream
    }

    pub fn raw(&self, request: &str, headers: &[&str], body: &str) -> Answer {
        Answer::read(self.begin(request, headers, body))
    }

    /// `path` lies under `/api/v1`.
    pub fn send(&self, method: &str, path: &str, body: Value) -> Answer {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.raw(&format!("{method} /api/v1{path}"), &[], &body)
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, Value::Null)
    }

    pub fn post(&self, path: &str, body: Value) -> Answer {
        self.send("POST", path, body)
    }
}
