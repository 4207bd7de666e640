use std::collections::VecDeque;
use std::mem::take;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use millrace_replica::{
    Acks, Assignment, Effect, History, IsrProposal, Push, Refusal, Replica, Reply, Stream, Tick,
    Work,
};
use millrace_wire::{LeaderEpoch, NodeId, Offset};

pub const A: NodeId = NodeId(0);
pub const B: NodeId = NodeId(1);
pub const C: NodeId = NodeId(2);
const ALL: [NodeId; 3] = [A, B, C];
const TICK: Duration = Duration::from_millis(100);

/// The epoch of every offset from zero. Those below `start` cannot be looked up, but for the epoch
/// that reaches it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Log {
    pub start: usize,
    pub epochs: Vec<i32>,
}

enum Message {
    /// With the leader's log as it was, to take batches or a snapshot from.
    Push(Stream, Push, Log),
    Reply(Stream, Reply),
}

pub struct Node {
    pub replica: Replica,
    pub log: Log,
    /// It takes no messages. They wait for it.
    pub is_frozen: bool,
    /// It writes, but does not sync.
    pub is_slow_to_sync: bool,
    pub is_full: bool,
    /// As a leader, it gets to none of its pushes.
    pub is_busy: bool,
    pub is_fenced: bool,
    /// Its truncations do not end.
    pub is_slow_to_cut: bool,
    pub installs: usize,
    is_cutting: bool,
    effects: Vec<Effect>,
    inbox: VecDeque<(NodeId, Message)>,
}

pub struct Scenario {
    nodes: [Node; 3],
    leader: NodeId,
    epoch: i32,
    version: i32,
    pub isr: Vec<NodeId>,
    pub min_in_sync: usize,
    pub needs_sync: bool,
    /// Proposals pile up while it is down.
    pub is_controller_down: bool,
    pub proposals: Vec<IsrProposal>,
    pub messages: usize,
    pub watched: Vec<NodeId>,
    awake: Duration,
}

/// A write, as its producer knows it.
#[derive(Clone, Copy)]
pub struct Write(LeaderEpoch, Offset, NodeId);

impl Scenario {
    /// A leads, all are in sync, and the minimum is two.
    pub fn new() -> Self {
        let mut cluster = Self {
            nodes: ALL.map(Node::new),
            leader: A,
            epoch: 0,
            version: 0,
            isr: ALL.into(),
            min_in_sync: 2,
            needs_sync: true,
            is_controller_down: false,
            proposals: Vec::new(),
            messages: 0,
            watched: Vec::new(),
            awake: Duration::ZERO,
        };
        cluster.announce();
        cluster
    }

    pub fn leader(&mut self) -> &mut Replica {
        let leader = self.leader;
        &mut self[leader].replica
    }

    pub fn watermark(&self) -> i64 {
        self[self.leader].replica.high_watermark().0
    }

    pub fn write(&mut self, records: usize) -> Write {
        let (leader, epoch) = (self.leader, self.epoch);
        let node = &mut self[leader];
        node.log.epochs.extend(vec![epoch; records]);
        let end = node.log.end();
        node.replica.appended(end);
        self.run();
        Write(LeaderEpoch(epoch), end, leader)
    }

    pub fn answer(&self, Write(epoch, end, node): Write, acks: Acks) -> Result<bool, Refusal> {
        self[node].replica.acknowledges(epoch, end, acks)
    }

    pub fn has_synced(&self, Write(epoch, end, node): Write) -> Result<bool, Refusal> {
        self[node].replica.has_synced(epoch, end)
    }

    pub fn delete_before(&mut self, start: usize) {
        let leader = self.leader;
        self[leader].log.start = start;
        self.leader().start_moved(Offset(start as i64));
        self.run();
    }

    /// Frozen nodes do not hear of it.
    pub fn elect(&mut self, leader: NodeId, isr: &[NodeId]) {
        (self.leader, self.epoch) = (leader, self.epoch + 1);
        self.watched.clear();
        self.set_isr(isr);
    }

    pub fn set_isr(&mut self, isr: &[NodeId]) {
        (self.isr, self.version) = (isr.into(), self.version + 1);
        self.isr.sort();
        self.announce();
    }

    pub fn announce(&mut self) {
        for node in self.nodes.iter_mut().filter(|node| !node.is_frozen) {
            node.replica.assign(Assignment {
                leader: Some(self.leader),
                epoch: LeaderEpoch(self.epoch),
                version: self.version,
                replicas: &ALL,
                isr: &self.isr,
                eligible: &[],
                min_in_sync: self.min_in_sync,
                needs_sync: self.needs_sync,
            });
        }
        self.run();
    }

    /// The node starts again with the first `kept` records of its log.
    pub fn restart(&mut self, id: NodeId, kept: usize) {
        let mut log = take(&mut self[id].log);
        log.epochs.truncate(kept);
        log.start = log.start.min(kept);
        let replica = Replica::recovered(id, log.start(), log.end());
        self[id] = Node { replica, log, ..Node::new(id) };
        self.leader().connected(id);
        self.announce();
    }

    pub fn thaw(&mut self, id: NodeId) {
        self[id].is_frozen = false;
        self.announce();
    }

    pub fn wait_ms(&mut self, ms: u64) {
        let until = self.awake + Duration::from_millis(ms);
        while self.awake < until {
            self.awake += TICK;
            for follower in take(&mut self.watched) {
                let tick = Tick {
                    awake: self.awake,
                    patience: Duration::from_secs(2),
                    is_stuck: self[follower].is_frozen,
                };
                let is_welcome = !self[follower].is_fenced;
                if self.leader().tick(follower, tick, is_welcome) {
                    self.watched.push(follower);
                }
            }
            self.run();
        }
    }

    /// Until nothing more happens without time passing.
    pub fn run(&mut self) {
        while ALL.map(|id| self.step(id)).contains(&true) {}
        if !self.is_controller_down
            && let Some(proposal) =
                take(&mut self.proposals).into_iter().find(|it| it.version == self.version)
        {
            self.set_isr(&proposal.isr);
        }
    }

    /// The node takes one message, and acts on its effects. Says whether anything happened.
    pub fn step(&mut self, id: NodeId) -> bool {
        if self[id].is_frozen {
            return false;
        }
        let welcome = ALL.map(|node| !self[node].is_fenced);
        let is_welcome = |node: NodeId| welcome[node.0 as usize];
        let node = &mut self[id];
        let has_received = node.receive(is_welcome);
        node.flush();
        node.replica.effects(|effect| node.effects.push(effect));
        let is_busy = node.is_busy;
        let is_put_off = |effect: &Effect| is_busy && matches!(effect, Effect::Push(_));
        let effects: Vec<_> = node.effects.extract_if(.., |effect| !is_put_off(effect)).collect();
        for &effect in &effects {
            let Node { replica, log, .. } = &mut self[id];
            let (to, message) = match effect {
                Effect::Push(to) => {
                    let Some((stream, push)) = replica.poll_push(to) else { continue };
                    replica.pushed(to, Some(log.end()));
                    (to, Message::Push(stream, push, log.clone()))
                }
                Effect::Reply(to) => {
                    let Some((stream, reply)) = replica.poll_reply(to, log) else { continue };
                    (to, Message::Reply(stream, reply))
                }
                Effect::Committed => continue,
                Effect::Remind(follower) => {
                    replica.remind(follower);
                    continue;
                }
                Effect::Trim(start) => {
                    log.start = start.0 as usize;
                    replica.start_moved(start);
                    continue;
                }
                Effect::ChangeIsr => {
                    let proposal = replica.poll_isr(is_welcome);
                    self.proposals.extend(proposal);
                    continue;
                }
                Effect::Watch(follower) => {
                    self.watched.push(follower);
                    continue;
                }
            };
            self.messages += 1;
            self[to].inbox.push_back((id, message));
        }
        has_received || !effects.is_empty()
    }
}

impl Node {
    fn new(id: NodeId) -> Self {
        Self {
            replica: Replica::recovered(id, Offset(0), Offset(0)),
            log: Log::default(),
            is_frozen: false,
            is_slow_to_sync: false,
            is_full: false,
            is_busy: false,
            is_fenced: false,
            is_slow_to_cut: false,
            installs: 0,
            is_cutting: false,
            effects: Vec::new(),
            inbox: VecDeque::new(),
        }
    }

    fn receive(&mut self, is_welcome: impl Fn(NodeId) -> bool) -> bool {
        match self.inbox.pop_front() {
            None => return false,
            Some((from, Message::Reply(stream, reply))) => {
                self.replica.handle_reply(from, stream, reply, is_welcome(from), &self.log);
            }
            Some((from, Message::Push(stream, push, theirs))) => {
                if let Some(work) = self.replica.handle_push(from, stream, push, &self.log) {
                    self.work(work, &theirs);
                }
            }
        }
        true
    }

    fn work(&mut self, work: Work, theirs: &Log) {
        match work {
            Work::Append if self.is_full && theirs.end() > self.log.end() => {
                self.replica.append_failed()
            }
            Work::Append => {
                self.log.epochs.extend(&theirs.epochs[self.log.epochs.len()..]);
                self.replica.appended(self.log.end());
            }
            Work::Truncate(end) => self.log.epochs.truncate(end.0 as usize),
            Work::Install => {
                self.log =
                    Log { start: theirs.start, epochs: theirs.epochs[..theirs.start].into() };
                self.installs += 1;
            }
        }
        self.is_cutting |= work != Work::Append;
    }

    fn flush(&mut self) {
        if !self.is_cutting {
            self.replica.stored(self.log.end(), !self.is_slow_to_sync);
        } else if !self.is_slow_to_cut {
            self.is_cutting = false;
            self.replica.reshaped(self.log.start(), self.log.end());
        }
    }
}

impl Log {
    fn end(&self) -> Offset {
        Offset(self.epochs.len() as i64)
    }
}

impl History for Log {
    fn start(&self) -> Offset {
        Offset(self.start as i64)
    }

    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let epoch = self.epochs.get(usize::try_from(offset.0).ok()?)?;
        let oldest_known = self.epochs.get(self.start).or(self.epochs.last())?;
        (epoch >= oldest_known).then_some(LeaderEpoch(*epoch))
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset) {
        let end = Offset(self.epochs.partition_point(|known| *known <= epoch.0) as i64);
        (self.epoch_at(end + -1).unwrap_or(epoch), end.max(self.start()))
    }
}

impl Index<NodeId> for Scenario {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl IndexMut<NodeId> for Scenario {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }
}
