//! Small maps that the cluster keeps for its own services, each in a compacted topic of one partition.
//!
//! Every node holds a copy, which it brings up to the leader's high watermark before each use, so a
//! caller reads its own write wherever it asks. A change is decided on such a copy, and the leader
//! appends it only if its log ends where that copy did. So changes are serial without a lock or an
//! owner, and a failover has nothing to hand over.
//!
//! Nothing here authorizes: the service that owns a table does.

use std::ops::ControlFlow;
use std::time::Duration;

use bytes::Bytes;
use imbl::OrdMap;
use millrace_metadata::{FeatureLevel, TABLE_TOPICS};
use millrace_wire::{Batch, BatchBuilder, Codec, Offset, PartitionIndex, TopicId};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Broker, Caller, Error, Fault, FaultKind, Isolation, TopicKey};

const PARTITION: PartitionIndex = PartitionIndex(0);
const READ_BYTES: usize = 1 << 20;
const MAX_CHANGE_BYTES: usize = 4 << 20;
/// What a row takes in memory beside its key and value.
const ROW_OVERHEAD_BYTES: usize = 96;
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// An older copy is read anew, since compaction may have dropped deletions that it has not seen.
const COPY_LIFE: Duration = Duration::from_secs(3600);

/// These override whatever defaults the nodes have.
const SETTINGS: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("delete.retention.ms", "86400000"),
    ("segment.bytes", "16777216"),
    ("unclean.leader.election.enable", "false"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Schemas,
    Connectors,
    Instances,
}

impl Table {
    fn topic(self) -> &'static str {
        TABLE_TOPICS[self as usize]
    }
}

/// Sets a key, or with `None` deletes it.
pub type RowEdit = (String, Option<Bytes>);

/// A table at one moment. Cloning it is cheap.
#[derive(Clone, Default)]
pub struct Rows {
    rows: OrdMap<String, Bytes>,
    end: i64,
    bytes: usize,
}

impl Rows {
    pub fn get(&self, key: &str) -> Option<&Bytes> {
        self.rows.get(key)
    }

    /// The rows whose keys start with `prefix`, in order, each with the rest of its key.
    pub fn under<'a>(
        &'a self,
        prefix: &str,
    ) -> impl Iterator<Item = (&'a str, &'a Bytes)> + use<'a> {
        let prefix = prefix.to_owned();
        let rest = self.rows.range(prefix.clone()..);
        rest.map_while(move |(key, value)| Some((key.strip_prefix(prefix.as_str())?, value)))
    }

    /// Changes this copy alone.
    pub fn apply(&mut self, (key, value): RowEdit) {
        let overhead = key.len() + ROW_OVERHEAD_BYTES;
        self.bytes += value.as_ref().map_or(0, |value| overhead + value.len());
        let old = match value {
            Some(value) => self.rows.insert(key, value),
            None => self.rows.remove(&key),
        };
        self.bytes -= old.map_or(0, |value| overhead + value.len());
    }

    fn replay(&mut self, batch: &Batch) -> Result<(), Error> {
        batch.for_each_record(|record| {
            let key = String::from_utf8_lossy(record.key.unwrap_or_default()).into_owned();
            self.apply((key, record.value.map(Bytes::copy_from_slice)));
            ControlFlow::Continue(())
        })?;
        self.end = batch.end_offset().0;
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Tables {
    /// Each with the time at which it was last known to be whole.
    copies: [parking_lot::Mutex<Option<(Rows, Instant)>>; TABLE_TOPICS.len()],
    /// Readers of a table that this node has no copy of wait for the first of them.
    loading: [Mutex<()>; TABLE_TOPICS.len()],
    /// This node's writers take turns, or all but one would decide in vain.
    writing: [Mutex<()>; TABLE_TOPICS.len()],
    /// Held by a leader from its look at the log's end until it has appended.
    pub appending: parking_lot::Mutex<()>,
}

impl Broker {
    /// The table with every change that was acknowledged before this call. It creates nothing.
    pub async fn read_table(&self, table: Table) -> Result<Rows, Fault> {
        if self.table_topic(table).is_none() {
            self.catch_up().await;
        }
        let Some(topic) = self.table_topic(table) else { return Ok(Rows::default()) };
        let copy = &self.tables.copies[table as usize];
        let kept = || copy.lock().clone().filter(|(_, at)| at.elapsed() < COPY_LIFE);
        let deadline = Instant::now() + PATIENCE;
        let _loading = match kept() {
            Some(_) => None,
            None => {
                let turn = timeout_at(deadline, self.tables.loading[table as usize].lock()).await;
                Some(turn.map_err(|_| busy(table))?).filter(|_| kept().is_none())
            }
        };
        let (mut rows, began) = (kept().map(|(rows, _)| rows).unwrap_or_default(), Instant::now());
        let caller = Caller::node();
        loop {
            let place = (PARTITION, Offset(rows.end));
            match self.read_page(&caller, topic, place, READ_BYTES, Isolation::Uncommitted).await {
                Ok(page) if page.batches.is_empty() => break,
                Ok(page) => page.batches.iter().try_for_each(|batch| rows.replay(batch))?,
                Err(fault) if fault.kind == FaultKind::Damaged => return Err(fault),
                Err(fault) if Instant::now() >= deadline => {
                    let message = format!("{} cannot be read: {fault}", table.topic());
                    return Err(Fault::new(FaultKind::Unavailable, message));
                }
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
        let mut copy = copy.lock();
        if copy.as_ref().is_none_or(|(kept, _)| kept.end <= rows.end) {
            *copy = Some((rows.clone(), began));
        }
        Ok(rows)
    }

    /// Commits the edits that `decide` makes of the newest rows, all or none. If another change comes
    /// first, it is asked again. After [`FaultKind::Unavailable`] they may still take effect.
    pub async fn change_table<T, E, F>(
        &self,
        table: Table,
        mut decide: impl FnMut(Rows) -> F,
    ) -> Result<T, E>
    where
        E: From<Fault>,
        F: Future<Output = Result<(Vec<RowEdit>, T), E>>,
    {
        let turn = timeout(PATIENCE, self.tables.writing[table as usize].lock()).await;
        let (_turn, deadline) = (turn.map_err(|_| busy(table))?, Instant::now() + PATIENCE);
        loop {
            let rows = self.read_table(table).await?;
            let (edits, answer) = decide(rows.clone()).await?;
            if edits.is_empty() {
                return Ok(answer);
            }
            let (end, batch) = (Offset(rows.end), self.batch_of(table, rows, edits)?);
            let topic = self.create_table(table).await?;
            match self.write_own_at(topic, (PARTITION, end), batch).await {
                Ok(true) => return Ok(answer),
                Err(fault) if !matches!(fault.kind, FaultKind::NotFound | FaultKind::Moving) => {
                    return Err(fault.into());
                }
                _ if Instant::now() >= deadline => return Err(busy(table).into()),
                _ => sleep(RETRY_PAUSE.mul_f64((self.random() % 100) as f64 / 100.0)).await,
            }
        }
    }

    /// Waits until the table may differ from `seen`. A table that was never written costs nothing.
    pub async fn table_changed(&self, table: Table, seen: &Rows) {
        let mut images = self.images();
        _ = images.wait_for(|image| image.topic(table.topic()).is_some()).await.map(drop);
        if let Some(topic) = self.table_topic(table) {
            let (caller, cursors) = (Caller::node(), [(PARTITION, Offset(seen.end))]);
            self.wait_at_leaders(&caller, topic, &cursors, Isolation::Uncommitted).await;
        }
        sleep(RETRY_PAUSE).await;
    }

    /// A table may grow to an eighth of `memory.max.bytes`, and can always shrink.
    fn batch_of(&self, table: Table, mut rows: Rows, edits: Vec<RowEdit>) -> Result<Bytes, Fault> {
        let (mut batch, now, before) = (BatchBuilder::new(Codec::None), self.now(), rows.bytes);
        for (key, value) in edits {
            batch.push(now, Some(key.as_bytes()), value.as_deref(), &[]);
            rows.apply((key, value));
        }
        let (limit, name) = (self.settings().memory_max_bytes / 8, table.topic());
        let fault = if batch.size() > MAX_CHANGE_BYTES {
            format!("one change to {name} may have at most {MAX_CHANGE_BYTES} bytes")
        } else if rows.bytes > limit.max(before) {
            format!("{name} is full at {limit} bytes: delete from it, or raise memory.max.bytes")
        } else {
            return Ok(batch.finish());
        };
        Err(Fault::new(FaultKind::TooLarge, fault))
    }

    pub(crate) fn is_table(&self, topic: TopicKey<'_>) -> bool {
        match topic {
            TopicKey::Name(name) => TABLE_TOPICS.contains(&name),
            TopicKey::Id(id) => {
                self.partitions.metadata(id).is_some_and(|it| TABLE_TOPICS.contains(&&*it.name))
            }
        }
    }

    fn table_topic(&self, table: Table) -> Option<TopicId> {
        self.image().topic(table.topic()).map(|topic| topic.id)
    }

    async fn create_table(&self, table: Table) -> Result<TopicId, Fault> {
        if let Some(topic) = self.table_topic(table) {
            return Ok(topic);
        }
        // An older node would let clients write to it.
        if self.image().feature_level() < FeatureLevel(3) {
            let message = "this needs every node upgraded, and then `millrace cluster upgrade`";
            return Err(Fault::new(FaultKind::Conflict, message));
        }
        let overrides = SETTINGS.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let shape = (1, self.settings().offsets_topic_replication_factor);
        let topic = self.create_internal(table.topic(), shape, overrides).await;
        topic.map(|topic| topic.id).ok_or_else(|| busy(table))
    }
}

fn busy(table: Table) -> Fault {
    Fault::new(FaultKind::Unavailable, format!("{} is not available now", table.topic()))
}
