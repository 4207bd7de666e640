//! An HTTP server on loopback for a sink to call.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use millrace_harness::Authority;
use millrace_settings::TlsSettings;
use millrace_tls::{BlockingStream, Certificates};
use serde_json::Value;

/// From a request's head and body to the answer's status, with any headers behind it, and body.
type Judge = Box<dyn FnMut(&str, &str) -> (String, String) + Send>;

pub struct Receiver {
    pub url: String,
    state: Arc<Mutex<State>>,
}

struct State {
    judge: Judge,
    /// The heads of all requests.
    heads: Vec<String>,
    /// The messages of those that were answered with 200.
    taken: Vec<Value>,
}

impl Receiver {
    /// With an authority it speaks TLS, and wants a client certificate.
    pub fn start(authority: Option<&Authority>) -> Self {
        let tls = authority.map(|authority| {
            let mut settings = authority.node_settings();
            settings.push(("ssl.client.auth".into(), "required".into()));
            Certificates::for_server("receiver", &TlsSettings::of_client(&settings).unwrap())
                .unwrap()
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let judge: Judge = Box::new(|_, _| ("200 OK".into(), String::new()));
        let state = Arc::new(Mutex::new(State { judge, heads: Vec::new(), taken: Vec::new() }));
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (state, tls) = (Arc::clone(&shared), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => serve(BlockingStream::handshake(socket, tls.answer()?)?, &state),
                    None => serve(socket, &state),
                });
            }
        });
        Self { url, state }
    }

    /// `judge` gives the status for a body. The answer repeats the request's head, as careless servers do.
    pub fn answer(&self, mut judge: impl FnMut(&str) -> String + Send + 'static) {
        self.state.lock().unwrap().judge = Box::new(move |head, body| (judge(body), head.into()));
    }

    pub fn heads(&self) -> Vec<String> {
        self.state.lock().unwrap().heads.clone()
    }

    pub fn messages(&self) -> Vec<Value> {
        self.state.lock().unwrap().taken.clone()
    }

    pub fn values(&self) -> Vec<Value> {
        self.messages().iter().map(|message| message["value"].clone()).collect()
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        stream.read_exact(&mut body)?;
        let (body, mut state) = (String::from_utf8(body).unwrap(), state.lock().unwrap());
        let (status, text) = (state.judge)(&head, &body);
        if status.starts_with("200") {
            let body: Value = serde_json::from_str(&body).unwrap();
            state.taken.extend(body["messages"].as_array().unwrap().iter().cloned());
        }
        state.heads.push(head);
        drop(state);
        let answer = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{text}", text.len());
        stream.get_mut().write_all(answer.as_bytes())?;
    }
}
