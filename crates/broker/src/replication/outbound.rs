//! A leader's end of a link: it pushes, reads the replies, and keeps time for the follower.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use millrace_metadata::Incarnation;
use millrace_peer::{Contact, PeerError, Service, Stream};
use millrace_replica::Tick;
use millrace_wire::NodeId;
use tokio::io::AsyncReadExt;
use tokio::sync::Notify;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, sleep, timeout};

use super::catch_up::CatchUp;
use super::frame::{self, Frame, Memory};
use super::window_bytes;
use crate::Broker;
use crate::net::Outbox;
use crate::partitions::{Cargo, Replied, Throttle};

/// How often a link is probed, and its follower's progress looked at.
const TICK: Duration = Duration::from_millis(200);
/// A link that is silent for this long, or for the patience if that is shorter, is opened anew.
const MAX_SILENCE: Duration = Duration::from_secs(5);
/// How long a moved watermark waits for a batch to take it along to a follower that has readers.
const REMINDER_DELAY: Duration = Duration::from_millis(5);

/// What outlasts a connection.
struct Follower<'a> {
    broker: &'a Broker,
    node: NodeId,
    /// Time is counted in ticks, and a stall of this thread makes only one.
    ticks: Interval,
    awake: Duration,
    last_heard: Duration,
}

/// Positions count the bytes of the connection's frames.
struct Link<'a> {
    out: Outbox,
    cargo: Cargo,
    catch_up: CatchUp<'a>,
    throttle: Throttle,
    window: u64,
    sent: u64,
    /// The follower has stored all up to here.
    settled: u64,
    /// `sent` and `settled` at the last tick.
    before: (u64, u64),
    /// Whether the table may have more to push.
    has_pushes: bool,
    is_probe_due: bool,
}

/// Keeps a link to `node` for as long as it is polled.
pub(super) async fn run(broker: &Broker, node: NodeId) {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut follower =
        Follower { broker, node, ticks, awake: Duration::ZERO, last_heard: Duration::ZERO };
    loop {
        let (stream, incarnation) = follower.connect().await;
        let Err(error) = follower.push(stream, incarnation).await;
        broker.partitions.link_down(node);
        tracing::info!("lost the replication link to node {node}: {error}");
        follower.ticks.tick().await;
        follower.tick(true);
    }
}

async fn dial(broker: &Broker, node: NodeId) -> Result<(Stream, Incarnation), PeerError> {
    let contact = broker.image().node(node).map(|node| Contact::from(&**node));
    let contact = contact.ok_or(PeerError::OtherNode(node))?;
    let mut stream = broker.peers.connect(&contact, Service::Replication).await?;
    // A node that is still recovering its logs does not answer yet.
    let incarnation = timeout(MAX_SILENCE, stream.read_u64()).await;
    Ok((stream, Incarnation(incarnation.map_err(|_| PeerError::TimedOut)??)))
}

impl Follower<'_> {
    async fn connect(&mut self) -> (Stream, Incarnation) {
        let (broker, node) = (self.broker, self.node);
        let mut connected = pin!(async {
            loop {
                match dial(broker, node).await {
                    Ok(connected) => return connected,
                    Err(error) => tracing::debug!("cannot link to node {node}: {error}"),
                }
                sleep(TICK / 2).await;
            }
        });
        loop {
            tokio::select! {
                biased;
                connected = &mut connected => return connected,
                _ = self.ticks.tick() => self.tick(true),
            }
        }
    }

    async fn push(
        &mut self,
        stream: Stream,
        incarnation: Incarnation,
    ) -> io::Result<std::convert::Infallible> {
        let (broker, node, partitions) = (self.broker, self.node, &self.broker.partitions);
        let (reader, mut writer) = tokio::io::split(stream);
        let mut replies = pin!(frame::frames(reader, Memory::new(&broker.budget)));
        let (mut link, wake) = (Link::new(broker, node), Arc::new(Notify::new()));
        let mut woken = pin!(wake.notified());
        let (mut reminder, mut is_reminder_set) = (pin!(sleep(Duration::ZERO)), false);
        self.last_heard = self.awake;
        partitions.link_up(node, incarnation, Arc::clone(&wake));
        partitions.set_follower_heard(node, true);
        loop {
            if link.out.is_empty() && link.load(broker, node)? && !is_reminder_set {
                reminder.as_mut().reset(Instant::now() + self.reminder_delay());
                is_reminder_set = true;
            }
            // Replies come before ticks, so those that waited out a stall of ours count.
            tokio::select! {
                biased;
                written = link.out.write_to(&mut writer), if !link.out.is_empty() => {
                    if written? > 0 && !link.out.is_empty() {
                        // It takes a large frame, and cannot answer the probes behind that.
                        self.last_heard = self.awake;
                    }
                }
                Some(frame) = replies.next() => {
                    let Frame::<(u64, Vec<Replied>)> { head: (settled, replies), .. } = frame?;
                    (link.settled, self.last_heard) = (settled.min(link.sent), self.awake);
                    partitions.handle_replies(node, &replies);
                }
                () = &mut woken => {
                    woken.set(wake.notified());
                    link.has_pushes = true;
                }
                () = link.catch_up.read(), if link.catch_up.is_reading() => {}
                () = &mut reminder, if is_reminder_set => {
                    is_reminder_set = false;
                    partitions.remind(node);
                }
                _ = self.ticks.tick() => {
                    self.tick(link.probe());
                    partitions.resume(node, link.throttle.tick(TICK));
                    if self.awake - self.last_heard > self.patience().clamp(2 * TICK, MAX_SILENCE) {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                }
            }
        }
    }

    fn tick(&mut self, is_stuck: bool) {
        self.awake += TICK;
        let (partitions, patience) = (&self.broker.partitions, self.patience());
        partitions.set_follower_heard(self.node, self.awake - self.last_heard <= patience);
        partitions.tick(self.node, Tick { awake: self.awake, patience, is_stuck });
    }

    /// Consumers are sent only to followers in their rack. Nothing else waits for a watermark.
    fn reminder_delay(&self) -> Duration {
        let has_rack = self.broker.image().node(self.node).is_some_and(|node| node.rack.is_some());
        if has_rack { REMINDER_DELAY } else { TICK }
    }

    fn patience(&self) -> Duration {
        self.broker.settings().replica_lag_time_max
    }
}

impl<'a> Link<'a> {
    fn new(broker: &'a Broker, node: NodeId) -> Self {
        let window = window_bytes(broker);
        Self {
            out: Outbox::default(),
            cargo: Cargo::default(),
            catch_up: CatchUp::new(broker, window / 4),
            throttle: Throttle::new((broker.id(), node), broker.quorum.watch()),
            window,
            sent: 0,
            settled: 0,
            before: (0, 0),
            has_pushes: true,
            is_probe_due: false,
        }
    }

    /// Puts the next frame, if there is one, into the outbox. Says whether reminders are queued.
    fn load(&mut self, broker: &Broker, node: NodeId) -> io::Result<bool> {
        let mut has_reminders = false;
        if std::mem::take(&mut self.is_probe_due) {
            self.put_frame()?;
        }
        if self.sent - self.settled < self.window {
            self.throttle.follow_metadata();
            while self.has_pushes && self.cargo.entries.is_empty() {
                let left = broker.partitions.load(
                    node,
                    &mut self.cargo,
                    &mut self.catch_up.waiting,
                    &mut self.throttle,
                );
                (self.has_pushes, has_reminders) = (left.pushes, left.reminders);
            }
            self.catch_up.load(
                node,
                &mut self.cargo,
                &mut self.throttle,
                (self.sent, self.settled),
            );
            if !self.cargo.entries.is_empty() {
                self.put_frame()?;
            }
        }
        Ok(has_reminders)
    }

    fn put_frame(&mut self) -> io::Result<()> {
        let Cargo { entries, batches, .. } = &mut self.cargo;
        self.sent += frame::put(&mut self.out, entries, entries.len(), batches)?;
        self.cargo.clear();
        Ok(())
    }

    /// Has an empty frame sent, which is always answered. Says whether the follower has stored
    /// nothing of what it already had at the last tick.
    fn probe(&mut self) -> bool {
        self.is_probe_due = true;
        let (sent, settled) = std::mem::replace(&mut self.before, (self.sent, self.settled));
        settled == self.settled && sent > settled
    }
}
