//! A network of TCP-like connections, which delivers only when it is told that time has passed.
//!
//! A connection never loses or reorders bytes. A cut holds them back until it is mended, as
//! retransmission does, and a sender that gets too far ahead waits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use millrace_peer::{Duplex, Listener, Network, Stream};
use millrace_settings::Address;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use crate::Random;

/// A machine, named by the one port on which it listens.
pub type Host = u16;

/// The bytes that one direction of a connection holds before its sender waits.
const WINDOW_BYTES: usize = 64 << 10;
const IDLE_MOMENTS: u64 = 64;
const CONNECT_RETRY: Duration = Duration::from_millis(250);

/// A clone is another handle on the same network.
#[derive(Clone)]
pub struct SimNetwork(Arc<Mutex<State>>);

struct State {
    random: Random,
    /// The two directions of a connection differ in the lowest bit of their number.
    pipes: BTreeMap<u64, Pipe>,
    next_pipe: u64,
    /// The pipes that have something to deliver.
    busy: BTreeSet<u64>,
    listeners: BTreeMap<Host, mpsc::UnboundedSender<Socket>>,
    cuts: BTreeSet<(Host, Host)>,
    jams: BTreeMap<Host, u64>,
    /// For each pair of hosts whose idle connections are held, the pipes that are spared.
    holds: BTreeMap<(Host, Host), BTreeSet<u64>>,
    moments: u64,
    unpowered: BTreeSet<Host>,
    trace: DefaultHasher,
}

#[derive(Default)]
struct Pipe {
    from: Host,
    to: Host,
    /// An empty packet ends the stream.
    flying: VecDeque<Bytes>,
    arrived: VecDeque<Bytes>,
    held_bytes: usize,
    /// The moment at which it last took a packet.
    used_at: u64,
    reader: Option<Waker>,
    writer: Option<Waker>,
    is_abandoned: bool,
    is_reset: bool,
    /// Its sender lost power, and so says nothing unless it is spoken to.
    is_orphaned: bool,
}

impl State {
    fn reaches(&self, from: Host, to: Host) -> bool {
        !(self.cuts.contains(&(from, to)) || self.unpowered.contains(&to))
    }

    fn pipe(&mut self, number: u64) -> &mut Pipe {
        self.pipes.get_mut(&number).expect("a pipe outlives both of its sockets")
    }

    fn send(&mut self, number: u64, packet: Bytes) {
        let now = self.moments;
        let pipe = self.pipe(number);
        pipe.used_at = now;
        pipe.held_bytes += packet.len();
        pipe.flying.push_back(packet);
        self.busy.insert(number);
    }

    fn reset(&mut self, number: u64) {
        for number in [number, number ^ 1] {
            let pipe = self.pipe(number);
            pipe.is_reset = true;
            pipe.flying.clear();
            [pipe.reader.take(), pipe.writer.take()].into_iter().flatten().for_each(Waker::wake);
        }
    }

    /// Says whether the pipe has more to deliver.
    fn deliver(&mut self, number: u64) -> bool {
        let Some(&Pipe { from, to, .. }) = self.pipes.get(&number) else { return false };
        let jams = |host| self.jams.get(host).is_some_and(|mask| mask >> (number % 64) & 1 == 1);
        if self.holds.get(&(from, to)).is_some_and(|spared| !spared.contains(&number)) {
            return true;
        }
        if !self.reaches(from, to) || jams(&from) || jams(&to) || self.random.random_ratio(1, 8) {
            return true;
        }
        if self.pipe(number ^ 1).is_abandoned {
            let is_answered = self.reaches(to, from);
            is_answered.then(|| self.reset(number));
            return !is_answered;
        }
        let pipe = self.pipe(number);
        pipe.arrived.append(&mut pipe.flying);
        pipe.reader.take().into_iter().for_each(Waker::wake);
        false
    }
}

impl SimNetwork {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: Random::seed_from_u64(seed),
            pipes: BTreeMap::new(),
            next_pipe: 0,
            busy: BTreeSet::new(),
            listeners: BTreeMap::new(),
            cuts: BTreeSet::new(),
            jams: BTreeMap::new(),
            holds: BTreeMap::new(),
            moments: 0,
            unpowered: BTreeSet::new(),
            trace: DefaultHasher::new(),
        })))
    }

    /// Powers `host`, and gives its side of the network.
    pub fn attach(&self, host: Host) -> Arc<dyn Network> {
        self.0.lock().unpowered.remove(&host);
        Arc::new(Interface { network: self.clone(), host })
    }

    /// The host's connections end without a word to their other sides.
    pub fn cut_power(&self, host: Host) {
        let mut state = self.0.lock();
        state.unpowered.insert(host);
        for pipe in state.pipes.values_mut().filter(|pipe| pipe.from == host) {
            pipe.is_orphaned = true;
            pipe.flying.clear();
        }
    }

    /// Holds back all that `from` sends to `to`.
    pub fn cut(&self, from: Host, to: Host) {
        self.0.lock().cuts.insert((from, to));
    }

    pub fn mend(&self, from: Host, to: Host) {
        let mut state = self.0.lock();
        state.cuts.remove(&(from, to));
        state.holds.remove(&(from, to));
    }

    /// Like a cut, but it spares the connections that are in steady use, as a firewall does that has
    /// run out of room.
    pub fn cut_idle(&self, from: Host, to: Host) {
        let mut state = self.0.lock();
        let used = state.pipes.iter().filter(|(_, it)| it.used_at + IDLE_MOMENTS > state.moments);
        let spared = used.map(|(number, _)| *number).collect();
        state.holds.insert((from, to), spared);
    }

    /// Holds back some directions of some of the host's connections, as a run of lost packets does.
    /// Each bit of `mask` stands for a 64th of them.
    pub fn jam(&self, host: Host, mask: u64) {
        self.0.lock().jams.insert(host, mask);
    }

    /// Breaks every connection of `host`, and loses what was on its way.
    pub fn reset(&self, host: Host) {
        let mut state = self.0.lock();
        let own = state.pipes.iter().filter(|(_, pipe)| pipe.from == host);
        let numbers: Vec<_> = own.map(|(number, _)| *number).collect();
        numbers.into_iter().for_each(|number| state.reset(number));
    }

    /// Lets a moment pass, in which most of what is on its way arrives.
    pub fn deliver(&self) {
        let mut state = self.0.lock();
        state.moments += 1;
        let mut busy = std::mem::take(&mut state.busy);
        busy.retain(|&number| state.deliver(number));
        state.busy = busy;
    }

    /// A digest of all that was sent, in order.
    pub fn trace(&self) -> u64 {
        self.0.lock().trace.finish()
    }
}

struct Interface {
    network: SimNetwork,
    host: Host,
}

impl Interface {
    /// `None` while the packets of either side do not get through.
    fn try_connect(&self, to: Host) -> Option<io::Result<Socket>> {
        let mut state = self.network.0.lock();
        (state.reaches(self.host, to) && state.reaches(to, self.host)).then_some(())?;
        let Some(backlog) = state.listeners.get(&to).filter(|it| !it.is_closed()).cloned() else {
            return Some(Err(ErrorKind::ConnectionRefused.into()));
        };
        let [near, far] = [(self.host, to), (to, self.host)].map(|(from, to)| {
            let outgoing = state.next_pipe;
            state.next_pipe += 1;
            state.pipes.insert(outgoing, Pipe { from, to, ..Pipe::default() });
            Socket { network: self.network.clone(), outgoing }
        });
        drop(state);
        Some(backlog.send(far).map(|()| near).map_err(|_| ErrorKind::ConnectionRefused.into()))
    }
}

impl Network for Interface {
    fn bind<'a>(&'a self, _: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        let (sender, backlog) = mpsc::unbounded_channel();
        let former = self.network.0.lock().listeners.insert(self.host, sender);
        drop(former);
        Box::pin(async move { Ok(Box::new(Port { host: self.host, backlog }) as _) })
    }

    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move {
            loop {
                match self.try_connect(address.port) {
                    Some(socket) => return Ok(Box::new(socket?) as _),
                    None => tokio::time::sleep(CONNECT_RETRY).await,
                }
            }
        })
    }
}

struct Port {
    host: Host,
    backlog: mpsc::UnboundedReceiver<Socket>,
}

impl Listener for Port {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(([127, 0, 0, 1], self.host).into())
    }

    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Stream, SocketAddr)>> {
        Box::pin(async move {
            let socket = self.backlog.recv().await.ok_or(ErrorKind::NotConnected)?;
            let from = socket.network.0.lock().pipe(socket.outgoing).to;
            Ok((Box::new(socket) as _, ([127, 0, 0, 1], from).into()))
        })
    }
}

struct Socket {
    network: SimNetwork,
    outgoing: u64,
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.network.0.lock();
        let pipe = state.pipe(self.outgoing ^ 1);
        let Some(packet) = pipe.arrived.front_mut() else {
            if pipe.is_reset {
                return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
            }
            pipe.reader = Some(context.waker().clone());
            return Poll::Pending;
        };
        let len = packet.len().min(buffer.remaining());
        buffer.put_slice(&packet[..len]);
        packet.advance(len);
        if len > 0 && packet.is_empty() {
            pipe.arrived.pop_front();
        }
        pipe.held_bytes -= len;
        pipe.writer.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.network.0.lock();
        let pipe = state.pipe(self.outgoing);
        let (room, mut packet) = (WINDOW_BYTES - pipe.held_bytes, Vec::new());
        if pipe.is_reset {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        } else if room == 0 {
            pipe.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        for slice in slices {
            packet.extend_from_slice(&slice[..slice.len().min(room - packet.len())]);
        }
        let len = packet.len();
        if len > 0 {
            let checksum = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, &packet);
            (self.outgoing, checksum).hash(&mut state.trace);
            state.send(self.outgoing, packet.into());
        }
        Poll::Ready(Ok(len))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.network.0.lock().send(self.outgoing, Bytes::new());
        Poll::Ready(Ok(()))
    }
}

impl Duplex for Socket {
    fn rehome(self: Box<Self>) -> io::Result<Stream> {
        Ok(self)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let mut state = self.network.0.lock();
        state.pipe(self.outgoing).is_abandoned = true;
        if state.pipe(self.outgoing ^ 1).is_abandoned {
            state.pipes.remove(&self.outgoing);
            state.pipes.remove(&(self.outgoing ^ 1));
        } else if !state.pipe(self.outgoing).is_orphaned {
            state.send(self.outgoing, Bytes::new());
            // A sender that waits for room is retransmitting, and will be told.
            if state.pipe(self.outgoing ^ 1).held_bytes > 0 {
                state.busy.insert(self.outgoing ^ 1);
            }
        }
    }
}
