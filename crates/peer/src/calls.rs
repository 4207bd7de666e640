//! Typed requests and answers, one at a time on a connection.

use std::marker::PhantomData;

use millrace_metadata::DirectoryId;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Contact, MAX_MESSAGE_BYTES, PeerError, Peers, Service, Stream, receive, send};

/// Asks `Q` and is answered `A`. It keeps its connection from one call to the next.
pub struct Client<Q, A> {
    peers: Peers,
    service: Service,
    /// Never locked: the mutex only makes a client `Sync`.
    idle: Mutex<Option<(DirectoryId, Stream)>>,
    messages: PhantomData<fn(Q) -> A>,
}

impl<Q: Serialize, A: DeserializeOwned> Client<Q, A> {
    pub fn new(peers: &Peers, service: Service) -> Self {
        Self { peers: peers.clone(), service, idle: Mutex::new(None), messages: PhantomData }
    }

    /// Waits for the answer without limit. A call that fails or is dropped takes its connection with
    /// it, and may or may not have been served.
    pub async fn call(&mut self, to: &Contact, request: &Q) -> Result<A, PeerError> {
        let mut stream = match self.idle.get_mut().take() {
            Some((directory, stream)) if directory == to.directory => stream,
            _ => self.peers.connect(to, self.service).await?,
        };
        send(&mut stream, request).await?;
        let answer = receive(&mut stream, MAX_MESSAGE_BYTES).await?;
        *self.idle.get_mut() = Some((to.directory, stream));
        Ok(answer)
    }
}

/// Answers a [`Client`] until its connection ends.
pub async fn serve<Q: DeserializeOwned, A: Serialize, F: Future<Output = A>>(
    mut stream: Stream,
    mut answer: impl FnMut(Q) -> F,
) {
    while let Ok(request) = receive(&mut stream, MAX_MESSAGE_BYTES).await {
        if send(&mut stream, &answer(request).await).await.is_err() {
            break;
        }
    }
}
