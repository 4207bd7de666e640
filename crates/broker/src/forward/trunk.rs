//! One connection to each node that carries many small calls at once.
//!
//! Calls that are ready together travel in one message, and so do answers, in any order. A call
//! whose answer was lost may still be on its way, so a node stops serving a trunk when it gets the
//! same caller's next: no call takes effect after a later trunk's.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use millrace_metadata::Node;
use millrace_peer::{Contact, MAX_MESSAGE_BYTES, PeerError, Service, Stream, receive, send};
use millrace_wire::NodeId;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, BufReader, split};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::link::{Request, is_gone};
use crate::Broker;
use crate::transactions::{Answer, Call};

/// A call that takes longer is given up by the node that serves it.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A trunk that leaves a call without a word for this long is broken.
const OVERDUE: Duration = Duration::from_secs(7);
/// The most calls or answers in one message.
const BATCH: usize = 256;

/// Opens a trunk.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Opening {
    from: NodeId,
    /// Drawn once in each run of the caller.
    run: u64,
    /// Counts the trunks of that run.
    number: u64,
}

type Waiter = oneshot::Sender<Option<Answer>>;

#[derive(Clone)]
struct Trunk {
    calls: mpsc::UnboundedSender<(Call, Waiter)>,
    end: CancellationToken,
}

#[derive(Default)]
pub(crate) struct Trunks {
    /// The latest trunk to each node, and the latest opening.
    outgoing: Mutex<(BTreeMap<NodeId, Trunk>, Option<Opening>)>,
    /// The latest from each node.
    incoming: Mutex<BTreeMap<NodeId, (Opening, CancellationToken)>>,
}

impl Broker {
    /// Has any node, this one included, serve a call. Without an answer it may or may not be done.
    pub(crate) async fn call(&self, node: NodeId, call: Call) -> Option<Answer> {
        if node == self.id() {
            return self.serve_call(call).await;
        }
        let (trunk, (waiter, answer)) = (self.trunk_to(node)?, oneshot::channel());
        trunk.calls.send((call, waiter)).ok()?;
        timeout(OVERDUE, answer).await.inspect_err(|_| trunk.end.cancel()).ok()?.ok()?
    }

    async fn serve_call(&self, call: Call) -> Option<Answer> {
        timeout(CALL_TIMEOUT, call.serve(self)).await.ok()
    }

    fn trunk_to(&self, id: NodeId) -> Option<Trunk> {
        let (trunks, latest) = &mut *self.trunks.outgoing.lock();
        if let Some(trunk) = trunks.get(&id).filter(|trunk| !trunk.calls.is_closed()) {
            return Some(trunk.clone());
        }
        let first = || Opening { from: self.id(), run: self.random(), number: 0 };
        let latest = latest.get_or_insert_with(first);
        latest.number += 1;
        let (opening, image) = (*latest, self.image());
        let (node, (calls, queue)) = (image.node(id)?.clone(), mpsc::unbounded_channel());
        let trunk = Trunk { calls, end: CancellationToken::new() };
        let end = trunk.end.clone();
        self.spawn(|broker| async move {
            let mut images = broker.images();
            // However it ends, its callers learn of it when their waiters are dropped.
            tokio::select! {
                biased;
                () = end.cancelled() => {}
                _ = images.wait_for(|image| is_gone(image, &node)) => {}
                _ = broker.run_trunk(&node, opening, queue) => {}
            }
        });
        trunks.insert(id, trunk.clone());
        Some(trunk)
    }

    async fn run_trunk(
        &self,
        node: &Node,
        opening: Opening,
        mut queue: mpsc::UnboundedReceiver<(Call, Waiter)>,
    ) -> Result<(), PeerError> {
        let mut stream = self.peers.connect(&Contact::from(node), Service::Operations).await?;
        send(&mut stream, &Request::Trunk(opening)).await?;
        let (reader, mut writer) = split(stream);
        let waiters = Mutex::new(BTreeMap::<u64, Waiter>::new());
        let calling = async {
            let (mut ready, mut sent) = (Vec::new(), 0);
            while queue.recv_many(&mut ready, BATCH).await > 0 {
                let number = |(call, waiter)| {
                    sent += 1;
                    waiters.lock().insert(sent, waiter);
                    (sent, call)
                };
                let calls: Vec<(u64, Call)> = ready.drain(..).map(number).collect();
                send(&mut writer, &calls).await?;
            }
            Ok(())
        };
        let hearing = receive_each(reader, |number, answer| {
            // Its caller may have left.
            _ = waiters.lock().remove(&number).map(|waiter| waiter.send(answer));
        });
        tokio::select! {
            biased;
            ended = hearing => ended,
            ended = calling => ended,
        }
    }

    pub(super) async fn serve_trunk(
        &self,
        stream: &mut Stream,
        opening: Opening,
    ) -> Result<(), PeerError> {
        let superseded = CancellationToken::new();
        {
            let mut incoming = self.trunks.incoming.lock();
            let latest = incoming.get(&opening.from).map(|(latest, _)| latest);
            if latest.is_some_and(|it| it.run == opening.run && it.number > opening.number) {
                return Ok(());
            }
            let older = incoming.insert(opening.from, (opening, superseded.clone()));
            older.inspect(|(_, older)| older.cancel());
        }
        let (reader, mut writer) = split(stream);
        let (arrivals, mut arrived) = mpsc::unbounded_channel();
        let hearing = receive_each(reader, |number, call| _ = arrivals.send((number, call)));
        let answering = async {
            let mut serving = FuturesUnordered::new();
            loop {
                let mut finished = serving.by_ref().ready_chunks(BATCH);
                tokio::select! {
                    biased;
                    Some(answers) = finished.next() => {
                        let answers: Vec<(u64, Option<Answer>)> = answers;
                        send(&mut writer, &answers).await?;
                    }
                    Some((number, call)) = arrived.recv() => {
                        serving.push(async move { (number, self.serve_call(call).await) });
                    }
                }
            }
        };
        tokio::select! {
            biased;
            () = superseded.cancelled() => Ok(()),
            ended = hearing => ended,
            ended = answering => ended,
        }
    }
}

/// Hands over each numbered item of each message, until the connection fails.
async fn receive_each<T: DeserializeOwned>(
    reader: impl AsyncRead + Unpin,
    mut take: impl FnMut(u64, T),
) -> Result<(), PeerError> {
    let mut reader = BufReader::new(reader);
    loop {
        let items: Vec<(u64, T)> = receive(&mut reader, MAX_MESSAGE_BYTES).await?;
        items.into_iter().for_each(|(number, item)| take(number, item));
    }
}
