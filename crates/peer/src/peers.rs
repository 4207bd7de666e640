//! One node's port, and its connections to the others.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use millrace_metadata::DirectoryId;
use millrace_settings::{Address, AllowList, ClusterSettings, Secret};
use millrace_tls::Certificates;
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use crate::handshake::{self, Introduction};
use crate::secure::Tls;
use crate::{Contact, Identity, Listener, Network, PeerError, Service, Stream};

/// The time to connect and authenticate.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Beyond these a new connection displaces the oldest, so idle strangers cannot lock members out.
const MAX_HANDSHAKES: usize = 64;
/// Connections of one service that wait to be taken.
const MAX_WAITING: usize = 256;
/// The pause after a failed accept, which usually means that file descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The least time between two warnings about refused connections.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// A connection, and who is at its other end, if that node has joined a cluster.
type Connection = (Option<Identity>, Stream);

/// A handle on this node's port. The port closes with [`Peers::close`] or the last handle.
#[derive(Clone)]
pub struct Peers {
    shared: Arc<Shared>,
    acceptor: Arc<tokio::sync::Mutex<JoinSet<()>>>,
}

struct Shared {
    network: Arc<dyn Network>,
    secrets: Vec<Secret>,
    tls: Option<Tls>,
    allow: AllowList,
    bound: SocketAddr,
    advertised: Address,
    random: Mutex<StdRng>,
    identity: Mutex<Option<Identity>>,
    /// What each node of this cluster said in its latest handshake.
    met: Mutex<BTreeMap<DirectoryId, Contact>>,
    successor: watch::Sender<Option<Identity>>,
    queues: BTreeMap<Service, Queue>,
}

struct Queue {
    sender: mpsc::Sender<Connection>,
    receiver: tokio::sync::Mutex<mpsc::Receiver<Connection>>,
}

impl Peers {
    /// Listens, on the present runtime. Only [`Service::Admission`] works until [`Self::identify`].
    pub async fn bind(
        network: Arc<dyn Network>,
        settings: &ClusterSettings,
        random: StdRng,
    ) -> io::Result<Self> {
        let wanted = &settings.listener.bind;
        let listener = match network.bind(wanted).await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && settings.port_is_default => {
                network.bind(&Address { port: 0, ..wanted.clone() }).await?
            }
            bound => bound?,
        };
        let queue = |service| {
            let (sender, receiver) = mpsc::channel(MAX_WAITING);
            (service, Queue { sender, receiver: receiver.into() })
        };
        let bound = listener.address()?;
        let shared = Arc::new(Shared {
            network,
            secrets: settings.secrets.clone(),
            tls: Tls::new(settings)?,
            allow: settings.listener.allow.clone(),
            bound,
            advertised: settings.listener.advertised(bound.port()),
            random: Mutex::new(random),
            identity: Mutex::default(),
            met: Mutex::default(),
            successor: watch::Sender::default(),
            queues: Service::ALL.map(queue).into(),
        });
        let mut acceptor = JoinSet::new();
        acceptor.spawn(Arc::clone(&shared).accept(listener));
        Ok(Self { shared, acceptor: Arc::new(acceptor.into()) })
    }

    /// Stops listening. Connections that were handed out stay with their owners.
    pub async fn close(&self) {
        self.acceptor.lock().await.shutdown().await;
    }

    pub fn bound(&self) -> SocketAddr {
        self.shared.bound
    }

    pub fn certificates(&self) -> Option<&Arc<Certificates>> {
        self.shared.tls.as_ref().map(|tls| &tls.certificates)
    }

    /// Where other nodes reach this one.
    pub fn advertised(&self) -> &Address {
        &self.shared.advertised
    }

    /// Sets who this node says that it is.
    pub fn identify(&self, identity: Identity) {
        *self.shared.identity.lock() = Some(identity);
    }

    /// What the node with this directory last said of itself, since this node started.
    pub fn met(&self, directory: DirectoryId) -> Option<Contact> {
        self.shared.met.lock().get(&directory).cloned()
    }

    /// Every node that [`Self::met`] knows.
    pub fn all_met(&self) -> Vec<Contact> {
        self.shared.met.lock().values().cloned().collect()
    }

    /// Shows a node of this cluster that has a later lineage than this one, once any was met.
    pub fn successor(&self) -> watch::Receiver<Option<Identity>> {
        self.shared.successor.subscribe()
    }

    /// Connects to exactly that node and directory: at the given address, or at the one that it last
    /// gave itself. After a restart either may be the newer.
    pub async fn connect(&self, to: &Contact, service: Service) -> Result<Stream, PeerError> {
        let met = self.met(to.directory).map(|contact| contact.address);
        let addresses = [&to.address].into_iter().chain(met.as_ref().filter(|a| **a != to.address));
        let attempts = addresses.map(|address| {
            Box::pin(async move {
                match self.dial(address, service).await? {
                    (Some(other), stream) if other.contact.directory == to.directory => Ok(stream),
                    _ => Err(PeerError::OtherNode(to.node)),
                }
            })
        });
        Ok(select_ok(attempts).await?.0)
    }

    /// Connects to whoever listens at `address`.
    pub async fn dial(&self, address: &Address, service: Service) -> Result<Connection, PeerError> {
        let shared = &self.shared;
        let dial = async {
            let stream = shared.network.connect(address).await?;
            let (mut stream, shown) = match &shared.tls {
                Some(tls) => tls.call(stream, &address.host).await?,
                None => (stream, Vec::new()),
            };
            let own = Introduction { service, identity: shared.identity.lock().clone() };
            let nonce = shared.random.lock().random();
            let other = handshake::call(&mut stream, &shown, &shared.secrets, nonce, &own).await?;
            shared.admit(own.identity.as_ref(), &other)?;
            Ok((other.identity, stream))
        };
        timeout(HANDSHAKE_TIMEOUT, dial).await.map_err(|_| PeerError::TimedOut)?
    }

    /// The connections that others open for `service`, from the start of this node on.
    pub fn incoming(&self, service: Service) -> Incoming {
        Incoming { shared: Arc::clone(&self.shared), service }
    }
}

pub struct Incoming {
    shared: Arc<Shared>,
    service: Service,
}

impl Incoming {
    /// The next connection from a node of this cluster. Dropping the future loses none.
    pub async fn accept(&self) -> (Contact, Stream) {
        loop {
            if let (Some(identity), stream) = self.accept_anyone().await {
                return (identity.contact, stream);
            }
        }
    }

    /// The next connection. For [`Service::Admission`] it may come from outside the cluster.
    pub async fn accept_anyone(&self) -> Connection {
        let mut receiver = self.shared.queues[&self.service].receiver.lock().await;
        receiver.recv().await.expect("the queue holds its own sender")
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, mut listener: Box<dyn Listener>) {
        let (mut handshakes, mut oldest_first) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
        let mut next_warning = Instant::now();
        loop {
            let (from, error) = tokio::select! {
                biased;
                Some(ended) = handshakes.join_next() => match ended {
                    Ok((from, Err(error))) => (from, error),
                    _ => continue,
                },
                accepted = listener.accept() => {
                    let Ok((stream, from)) = accepted else {
                        sleep(ACCEPT_PAUSE).await;
                        continue;
                    };
                    if self.allow.admits(from.ip()) {
                        oldest_first.retain(|handshake| !handshake.is_finished());
                        if oldest_first.len() >= MAX_HANDSHAKES {
                            oldest_first.pop_front().inspect(|oldest| oldest.abort());
                        }
                        let welcome = Arc::clone(&self).welcome(stream);
                        oldest_first.push_back(handshakes.spawn(async move { (from, welcome.await) }));
                        continue;
                    }
                    (from, PeerError::NotAllowed)
                }
            };
            // Port probes hang up, and a node that is joining is called a little early.
            let routine = matches!(error, PeerError::Io(_) | PeerError::NoCluster);
            if !routine && Instant::now() >= next_warning {
                tracing::warn!(target: "millrace::refusal", "Refused a node-to-node connection from {from}: {error}");
                next_warning = Instant::now() + WARNING_INTERVAL;
            }
        }
    }

    async fn welcome(self: Arc<Self>, stream: Stream) -> Result<(), PeerError> {
        let (own, nonce) = (self.identity.lock().clone(), self.random.lock().random());
        let answer = async {
            let (mut stream, shown) = match &self.tls {
                Some(tls) => tls.answer(stream).await?,
                None => (stream, Vec::new()),
            };
            let other = handshake::answer(&mut stream, &shown, &self.secrets, nonce, own.clone());
            let other = other.await?;
            Ok::<_, PeerError>((other, stream))
        };
        let (other, stream) =
            timeout(HANDSHAKE_TIMEOUT, answer).await.map_err(|_| PeerError::TimedOut)??;
        self.admit(own.as_ref(), &other)?;
        // If nobody takes them, the caller sees its connection close and tries again.
        let _ = self.queues[&other.service].sender.try_send((other.identity, stream));
        Ok(())
    }

    /// Both ends run this on the same two identities, so they agree.
    fn admit(&self, own: Option<&Identity>, other: &Introduction) -> Result<(), PeerError> {
        let verdict = match (own, &other.identity) {
            (Some(own), Some(other)) if own.cluster == other.cluster => {
                self.met.lock().insert(other.contact.directory, other.contact.clone());
                Ok(())
            }
            (Some(own), Some(other)) if own.cluster.id == other.cluster.id => {
                if own.cluster.lineage < other.cluster.lineage {
                    self.successor.send_replace(Some(other.clone()));
                }
                Err(PeerError::OtherLineage)
            }
            (Some(_), Some(other)) => Err(PeerError::OtherCluster(other.cluster.id)),
            _ => Err(PeerError::NoCluster),
        };
        if other.service == Service::Admission { Ok(()) } else { verdict }
    }
}
