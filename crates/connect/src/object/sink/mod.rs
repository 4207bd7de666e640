//! `object-sink`: each partition as a row of objects that neither overlap nor leave a gap.
//!
//! Before an object is stored, its name and offsets are *claimed* in the connectors' table.
//!
//! 1. A claim replaces only the one that its writer has last seen, and starts at or above that one's
//!    end. So no offset is claimed twice, even by a writer that was deposed.
//! 2. A writer claims only once the last claim's object is stored. If that is in doubt, it reads
//!    exactly those offsets again and stores them under the same name.
//!
//! So a late or repeated request only overwrites an object with its own messages, and the store needs
//! no conditional write.

mod columns;
mod draft;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use millrace_broker::{Broker, Table};
use millrace_wire::Offset;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::draft::Draft;
use super::Format;
use super::place::{Address, Credentials, Place};
use crate::{Config, Context, Failure, Message, Partition, Plan, Sink, WriteError, Writer, store};

/// Before each partition: its last [`Claim`].
const CLAIM: &str = "claim/";
const FLUSH_SECONDS: f64 = 10.0;
const MAX_OBJECT_BYTES: usize = 64 << 20;
/// After this much silence a partition is flushed early: a sealed one, since its children wait for
/// that, and one with an upload under way, whose outcome is otherwise not looked at.
const LULL: Duration = Duration::from_millis(500);
/// How many of a sink's objects a node stores while their partitions read on.
const UPLOADS_AHEAD: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    url: String,
    format: Format,
    flush_seconds: Option<f64>,
    endpoint: Option<String>,
    region: Option<String>,
    credentials: Option<Credentials>,
}

pub(crate) fn check(config: Config) -> Result<Plan, String> {
    let Keys { url, format, flush_seconds, endpoint, region, credentials } = config.parse()?;
    Ok(Plan::Sink(Arc::new(ObjectSink(Arc::new(Shared {
        place: Place::new(&config, Address { url, endpoint, region, credentials })?,
        format,
        patience: super::seconds("flush_seconds", flush_seconds, FLUSH_SECONDS)?,
        drafts: Arc::default(),
        ahead: Arc::new(Semaphore::new(UPLOADS_AHEAD)),
    })))))
}

struct ObjectSink(Arc<Shared>);

struct Shared {
    place: Place,
    format: Format,
    patience: Duration,
    /// Each object in memory holds a reference, so this counts them.
    drafts: Arc<()>,
    ahead: Arc<Semaphore>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Claim {
    start: Offset,
    end: Offset,
    /// Keeps other connectors, and earlier topics of the same name, from being overwritten.
    tag: u32,
    format: Format,
}

impl Sink for ObjectSink {
    fn admit(&self, broker: &Broker) -> Result<(), String> {
        self.0.place.admit(broker.settings())
    }

    fn open<'a>(
        &'a self,
        context: &'a Context,
        partition: &'a Partition,
        cursor: Offset,
    ) -> BoxFuture<'a, Result<(Box<dyn Writer>, Offset), Failure>> {
        Box::pin(async move {
            let broker = context.broker();
            self.0
                .place
                .admit_folder(&partition.topic, broker.settings())
                .map_err(Failure::Fatal)?;
            let row = context.definition.note(&format!("{CLAIM}{}", partition.id));
            let mut writer = Uploader {
                sink: Arc::clone(&self.0),
                context: context.clone(),
                partition: partition.clone(),
                claim: store::get(&broker.read_table(Table::Connectors).await?, &row),
                row,
                is_owed: false,
                open: None,
                sending: None,
                grew: Instant::now(),
                end: cursor,
            };
            if let Some(claim) = writer.claim.as_ref().filter(|it| cursor < it.end) {
                let key = writer.key(claim);
                if self.0.place.has(&key).await? {
                    self.0.place.sweep(&key).await;
                    writer.end = claim.end;
                } else {
                    (writer.is_owed, writer.end) = (true, claim.start);
                }
            }
            let next = writer.end;
            Ok((Box::new(writer) as Box<dyn Writer>, next))
        })
    }
}

struct Uploader {
    sink: Arc<Shared>,
    context: Context,
    partition: Partition,
    row: String,
    claim: Option<Claim>,
    /// Whether the claim's object is still to be stored.
    is_owed: bool,
    open: Option<Open>,
    /// The upload of the claim's object, until its outcome is known.
    sending: Option<AbortOnDropHandle<Result<(), Failure>>>,
    /// When it last took a message.
    grew: Instant,
    /// Of what it has taken.
    end: Offset,
}

/// The object that is being filled.
struct Open {
    draft: Draft,
    start: Offset,
    began: Instant,
    counted: Arc<()>,
}

impl Writer for Uploader {
    fn write<'a>(
        &'a mut self,
        mut messages: &'a [Message],
        end: Offset,
    ) -> BoxFuture<'a, Result<Offset, WriteError>> {
        Box::pin(async move {
            if let Some(claim) = self.claim.clone().filter(|_| self.is_owed) {
                let owed;
                (owed, messages) =
                    messages.split_at(messages.partition_point(|it| it.offset < claim.end));
                self.take(owed, claim.format)?;
                if end < claim.end {
                    return Ok(claim.start);
                }
                self.send(&claim).await?;
                self.land().await?;
                self.sink.place.sweep(&self.key(&claim)).await;
                self.is_owed = false;
            }
            self.take(messages, self.sink.format)?;
            self.end = end;
            if self.sending.as_ref().is_some_and(AbortOnDropHandle::is_finished) {
                self.land().await?;
            }
            if self.is_full() {
                self.close().await?;
            }
            let unsure = self.claim.as_ref().filter(|_| self.sending.is_some()).map(|it| it.start);
            Ok(unsure.or(self.open.as_ref().map(|open| open.start)).unwrap_or(end))
        })
    }

    fn flush_at(&self) -> Option<Instant> {
        if self.is_owed || (self.open.is_none() && self.sending.is_none()) {
            return None;
        }
        let (image, id) = (self.context.broker().image(), self.partition.id);
        let lineage = image.topic_by_id(id.topic).and_then(|topic| topic.lineage());
        let is_early = self.sending.is_some() || lineage.is_some_and(|it| !it.is_open(id.index));
        let due = self.open.as_ref().map(|open| open.began + self.sink.patience);
        due.into_iter().chain(is_early.then(|| self.grew + LULL)).min()
    }

    /// Part of an owed object cannot be stored. The next writer goes back to its start.
    fn flush(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            if !self.is_owed {
                self.close().await?;
            }
            self.land().await
        })
    }
}

impl Uploader {
    fn take(&mut self, messages: &[Message], format: Format) -> Result<(), Failure> {
        let (Some(first), now) = (messages.first(), Instant::now()) else { return Ok(()) };
        let mut open = match self.open.take() {
            Some(open) => open,
            None => Open {
                draft: Draft::new(&self.context, format)?,
                start: first.offset,
                began: now,
                counted: Arc::clone(&self.sink.drafts),
            },
        };
        open.draft.add(&self.context, &self.partition, messages)?;
        (self.open, self.grew) = (Some(open), now);
        Ok(())
    }

    /// The sink's objects divide half of the connectors' memory. When that is short for other reasons,
    /// nothing is held back.
    fn is_full(&self) -> bool {
        let share = self.context.share();
        let holders = Arc::strong_count(&self.sink.drafts) - 1;
        let fair = (share.limit() / 2 / holders.max(1)).min(MAX_OBJECT_BYTES);
        self.open.as_ref().is_some_and(|it| it.draft.bytes() >= fair || share.is_exhausted())
    }

    /// Claims the open object, and sends it.
    async fn close(&mut self) -> Result<(), Failure> {
        let Some(start) = self.open.as_ref().map(|it| it.start) else { return Ok(()) };
        self.land().await?;
        let claim = Claim { start, end: self.end, tag: rand::random(), format: self.sink.format };
        let (row, seen) = (&self.row, &self.claim);
        let claimed = self.context.change(|rows, _| {
            if store::get::<Claim>(rows, row) != *seen {
                return Err(Failure::retry("another node has taken the partition over"));
            }
            Ok((vec![store::put(row.clone(), &claim)], ()))
        });
        claimed.await?;
        self.claim = Some(claim.clone());
        self.send(&claim).await
    }

    /// Starts to store the open object. It waits for the outcome if the sink has enough under way.
    async fn send(&mut self, claim: &Claim) -> Result<(), Failure> {
        let Some(Open { draft, counted, .. }) = self.open.take() else { return Ok(()) };
        let (parts, memory) = draft.finish(&self.partition)?;
        let turn = Arc::clone(&self.sink.ahead).try_acquire_owned();
        let must_wait = turn.is_err() || self.context.share().is_exhausted();
        let (sink, key) = (Arc::clone(&self.sink), self.key(claim));
        self.sending = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let _held = (memory, counted, turn);
            sink.place.put(&key, parts).await
        })));
        if must_wait { self.land().await } else { Ok(()) }
    }

    /// Returns once the claim's object is stored.
    async fn land(&mut self) -> Result<(), Failure> {
        let Some(sending) = self.sending.take() else { return Ok(()) };
        sending.await.map_err(Failure::retry)?
    }

    fn key(&self, Claim { start, tag, format, .. }: &Claim) -> String {
        let Partition { id, topic } = &self.partition;
        format!("{topic}/{}/{:020}-{tag:08x}.{}", id.index, start.0, format.extension())
    }
}
