//! Raft's vote, log and snapshot: held in memory, and stored as a sequence of events.
//!
//! A file starts with a checkpoint, the events that restate everything, and each write adds a frame.
//! When it is full, the next checkpoint goes to a second file, and so on in turn. Both keep their space,
//! so writing can go on for ever on a full disk as long as the metadata does not grow.
//!
//! Taking a snapshot and purging the log behind it write nothing. The file still holds an older snapshot
//! and the entries since, which amount to the same, until the next checkpoint.
//!
//! `event.rs` has what is written, `frame.rs` how it is checked, and `files.rs` where it goes.

mod event;
mod files;
mod frame;
mod state;

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use tokio::sync::Mutex;

use crate::StoreError;
use crate::identity::Home;
use crate::raft::{Snapshot, Types};
use event::Event;
pub(crate) use files::DIRECTORY;
use files::Files;
use state::State;

/// More than the bytes that an event puts around a change.
const EVENT_OVERHEAD_BYTES: usize = 128;

/// Makes the files of an empty store.
pub(crate) async fn create(home: &Home) -> Result<(), StoreError> {
    Files::create(home, &event::encode(&[])).await
}

#[derive(Clone)]
pub(crate) struct Store(Arc<Mutex<Inner>>);

struct Inner {
    files: Files,
    state: State,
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
        Ok(Self(Arc::new(Mutex::new(Inner { files, state }))))
    }

    /// After this, changes of so many bytes need no new space.
    pub async fn make_room(&self, bytes: usize) -> Result<(), StoreError> {
        self.0.lock().await.make_room(bytes + EVENT_OVERHEAD_BYTES).await
    }

    pub async fn close(&self) -> Result<(), StoreError> {
        self.0.lock().await.files.close().await
    }

    pub async fn snapshot(&self) -> Option<Snapshot> {
        self.0.lock().await.state.snapshot.clone()
    }

    /// Takes a snapshot of this node's own log, unless a later one was installed meanwhile.
    pub async fn keep_snapshot(&self, snapshot: Snapshot) {
        let kept = &mut self.0.lock().await.state.snapshot;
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
        let frame = event::encode(&events);
        let mut inner = self.0.lock().await;
        inner.make_room(frame.len()).await?;
        inner.files.append(&frame).await?;
        events.into_iter().try_for_each(|event| inner.state.apply(event)).map_err(io::Error::other)
    }
}

impl Inner {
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
        let entries = &self.0.lock().await.state.entries;
        let from = entries.range((range.start_bound(), std::ops::Bound::Unbounded));
        Ok(from.take_while(|(index, _)| range.contains(index)).map(|(_, e)| e.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.lock().await.state.vote)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = &self.0.lock().await.state;
        let last = state.entries.last_key_value().map(|(_, entry)| entry.log_id);
        Ok(LogState { last_purged_log_id: state.purged, last_log_id: last.or(state.purged) })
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
        self.write(vec![Event::Truncated { from_index: last.next_index() }]).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.0.lock().await.state.purge(last);
        Ok(())
    }
}
