//! Raft's vote, log and snapshot: held in memory, and stored as a sequence of events.
//!
//! A file starts with a checkpoint, the events that restate everything, and each write adds a frame.
//! When it is full, the next checkpoint goes to a second file, and so on in turn. Both keep their space,
//! so writing can go on for ever on a full disk as long as the metadata does not grow.
//!
//! Taking a snapshot and purging the log behind it write nothing. The file still holds an older snapshot
//! and the entries since, which amount to the same, until the next checkpoint.
//!
//! A truncation is stored only together with the entries or the snapshot that it makes way for. Before
//! a snapshot, openraft may cut committed entries. A crash in between must not leave that log, whose
//! members may be those of long ago: a founder would take itself for the only voter again.
//!
//! `event.rs` has what is written, `frame.rs` how it is checked, and `files.rs` where it goes.

mod event;
mod files;
mod frame;
mod state;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use millrace_metadata::{DirectoryId, Image};
use millrace_peer::Lineage;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{
    EntryPayload, LogId, LogIdOptionExt, LogState, Membership, RaftLogReader, SnapshotMeta,
    StoredMembership, Vote,
};
use tokio::sync::{Mutex, watch};

use crate::StoreError;
use crate::identity::Home;
use crate::member::until;
use crate::raft::{Snapshot, Term, Types, voter};
use event::Event;
pub(crate) use files::DIRECTORY;
use files::Files;
use state::State;

/// More than the bytes that an event puts around a change.
const EVENT_OVERHEAD_BYTES: usize = 128;

/// Makes the files of a store: one that awaits the log of `joining`, or else a founder's.
pub(crate) async fn create(home: &Home, joining: Option<Lineage>) -> Result<(), StoreError> {
    let founder = joining.is_none().then(|| (home.directory, Image::default()));
    Files::create(home, &event::encode(&beginning(joining.unwrap_or_default(), founder))).await
}

/// The start of a log. A founder's makes it the only voter, over the image that it brings.
fn beginning(lineage: Lineage, founder: Option<(DirectoryId, Image)>) -> Vec<Event> {
    let mut events = vec![Event::Began(lineage)];
    if let Some((directory, image)) = founder {
        let (vote, voters) = (Vote::new(0, voter(directory)), BTreeSet::from([voter(directory)]));
        let first = LogId::new(vote.leader_id, 0);
        let members = Membership::new_with_defaults(vec![voters], []);
        let last_membership = StoredMembership::new(Some(first), members);
        let meta = SnapshotMeta { last_log_id: Some(first), last_membership };
        let snapshot = Event::from(&Snapshot { meta, snapshot: image });
        events.extend([Event::from(&vote), snapshot, Event::Purged(first.into())]);
    }
    events
}

/// What a store says of its quorum, before Raft has applied any of it.
pub(crate) struct Outline {
    pub lineage: Lineage,
    /// Voters and learners.
    members: usize,
    pub log_end: Option<(Term, u64)>,
}

impl Outline {
    pub fn is_alone(&self) -> bool {
        self.members == 1
    }
}

#[derive(Clone)]
pub(crate) struct Store {
    inner: Arc<Mutex<Inner>>,
    failure: watch::Sender<Option<String>>,
}

struct Inner {
    files: Files,
    state: State,
    /// The first entry that Raft has cut, but that is still in `state` and in the files.
    cut: Option<u64>,
    /// Off during a write, so it stays off after one that failed or was dropped.
    writable: bool,
}

impl Store {
    pub async fn open(home: &Home) -> Result<Self, StoreError> {
        let mut state = State::default();
        let replay =
            |frame: &[u8]| event::decode(frame)?.into_iter().try_for_each(|e| state.apply(e));
        let mut files = Files::open(home, replay).await?;
        if !files.is_sealed() {
            files.start_over(&event::encode(&state.checkpoint()), 0).await?;
        }
        let inner = Arc::new(Mutex::new(Inner { files, state, cut: None, writable: true }));
        Ok(Self { inner, failure: watch::Sender::default() })
    }

    pub async fn outline(&self) -> Outline {
        self.inner.lock().await.state.outline()
    }

    /// The image after every entry, whether committed or not.
    pub async fn projected(&self) -> Result<Image, StoreError> {
        Ok(self.inner.lock().await.state.projected()?)
    }

    /// Replaces everything, in one write, with the [`beginning`] of another lineage's log.
    pub async fn begin_anew(
        &self,
        lineage: Lineage,
        founder: Option<(DirectoryId, Image)>,
    ) -> Result<(), StoreError> {
        self.change(0, beginning(lineage, founder)).await
    }

    /// After this, changes of so many bytes need no new space.
    pub async fn make_room(&self, bytes: usize) -> Result<(), StoreError> {
        self.change(bytes + EVENT_OVERHEAD_BYTES, Vec::new()).await
    }

    pub fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }

    /// Returns why, once a write has failed. Only a new [`Self::open`] may write then.
    pub async fn failed(&self) -> String {
        until(&mut self.failure.subscribe(), Clone::clone).await
    }

    pub async fn close(&self) -> Result<(), StoreError> {
        let mut inner = self.inner.lock().await;
        inner.writable = false;
        inner.files.close().await
    }

    pub async fn snapshot(&self) -> Option<Snapshot> {
        self.inner.lock().await.state.snapshot.clone()
    }

    /// Takes a snapshot of this node's own log, unless a later one was installed meanwhile.
    pub async fn keep_snapshot(&self, snapshot: Snapshot) {
        let kept = &mut self.inner.lock().await.state.snapshot;
        if kept.as_ref().is_none_or(|kept| kept.meta.last_log_id <= snapshot.meta.last_log_id) {
            *kept = Some(snapshot);
        }
    }

    /// Stores a leader's snapshot, which stands for entries that this log may never have held.
    pub async fn install_snapshot(&self, snapshot: &Snapshot) -> io::Result<()> {
        let purged = snapshot.meta.last_log_id.map(|id| Event::Purged(id.into()));
        self.write([Event::from(snapshot)].into_iter().chain(purged).collect()).await
    }

    async fn write(&self, events: Vec<Event>) -> io::Result<()> {
        Ok(self.change(0, events).await?)
    }

    async fn change(&self, room_bytes: usize, events: Vec<Event>) -> Result<(), StoreError> {
        let mut inner = self.inner.lock().await;
        if !std::mem::take(&mut inner.writable) {
            return Err(StoreError::Closed);
        }
        let changed = inner.change(room_bytes, events).await;
        match &changed {
            Ok(()) | Err(StoreError::Full) => inner.writable = true,
            Err(error) => drop(self.failure.send_replace(Some(error.to_string()))),
        }
        changed
    }
}

impl Inner {
    /// The entries from `first` on, as Raft sees them.
    fn entries(&self, first: Bound<&u64>) -> impl DoubleEndedIterator<Item = &EntryOf<Types>> {
        let stored = self.state.entries.range((first, Bound::Unbounded)).map(|(_, entry)| entry);
        stored.filter(|entry| self.cut.is_none_or(|cut| entry.log_id.index < cut))
    }

    async fn change(
        &mut self,
        room_bytes: usize,
        mut events: Vec<Event>,
    ) -> Result<(), StoreError> {
        if events.is_empty() {
            return self.make_room(room_bytes).await;
        }
        let cut = self.cut.filter(|_| !matches!(events[..], [Event::Voted { .. }]));
        events.splice(..0, cut.map(|from_index| Event::Truncated { from_index }));
        let frame = event::encode(&events);
        self.make_room(frame.len()).await?;
        self.files.append(&frame).await?;
        self.cut.take_if(|_| cut.is_some());
        Ok(events.into_iter().try_for_each(|event| self.state.apply(event))?)
    }

    async fn make_room(&mut self, bytes: usize) -> Result<(), StoreError> {
        if self.files.has_room(bytes) {
            return Ok(());
        }
        self.files.start_over(&event::encode(&self.state.checkpoint()), bytes).await
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let inner = self.inner.lock().await;
        let from = inner.entries(range.start_bound());
        Ok(from.take_while(|entry| range.contains(&entry.log_id.index)).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.inner.lock().await.state.vote)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let inner = self.inner.lock().await;
        let last = inner.entries(Bound::Unbounded).next_back().map(|entry| entry.log_id);
        let purged = inner.state.purged;
        Ok(LogState { last_purged_log_id: purged, last_log_id: last.or(purged) })
    }

    /// How far the log is committed is not stored. But members change only once their last change is
    /// committed, and openraft relies on being told that much.
    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        let inner = self.inner.lock().await;
        let is_change =
            |entry: &&EntryOf<Types>| matches!(entry.payload, EntryPayload::Membership(_));
        Ok(inner.entries(Bound::Unbounded).filter(is_change).nth_back(1).map(|entry| entry.log_id))
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(vec![Event::from(vote)]).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        self.write(entries.into_iter().map(|entry| Event::from(&entry)).collect()).await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let cut = &mut self.inner.lock().await.cut;
        *cut = Some(last.next_index().min(cut.unwrap_or(u64::MAX)));
        Ok(())
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.inner.lock().await.state.purge(last);
        Ok(())
    }
}
