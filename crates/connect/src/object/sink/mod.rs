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
use tokio::time::Instant;

use self::draft::Draft;
use super::Format;
use super::place::{Address, Credentials, Place};
use crate::{Config, Context, Failure, Message, Partition, Plan, Sink, WriteError, Writer, store};

/// Before each partition: its last [`Claim`].
const CLAIM: &str = "claim/";
const FLUSH_SECONDS: f64 = 10.0;
const MAX_OBJECT_BYTES: usize = 64 << 20;
/// A sealed partition's children wait for its last object, so that is stored after this much silence.
const SEALED_PAUSE: Duration = Duration::from_millis(500);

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
    })))))
}

struct ObjectSink(Arc<Shared>);

struct Shared {
    place: Place,
    format: Format,
    patience: Duration,
    /// Each open draft holds a reference, so this counts them.
    drafts: Arc<()>,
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
    /// Of what it has taken.
    end: Offset,
}

/// The object that is being filled.
struct Open {
    draft: Draft,
    start: Offset,
    began: Instant,
    grew: Instant,
    _counted: Arc<()>,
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
                self.upload(&claim).await?;
                self.sink.place.sweep(&self.key(&claim)).await;
                self.is_owed = false;
            }
            self.take(messages, self.sink.format)?;
            self.end = end;
            if self.is_full() {
                self.flush().await?;
            }
            Ok(self.open.as_ref().map_or(end, |open| open.start))
        })
    }

    fn flush_at(&self) -> Option<Instant> {
        let open = self.open.as_ref().filter(|_| !self.is_owed)?;
        let (image, id) = (self.context.broker().image(), self.partition.id);
        let lineage = image.topic_by_id(id.topic).and_then(|topic| topic.lineage());
        let due = open.began + self.sink.patience;
        let is_sealed = lineage.is_some_and(|it| !it.is_open(id.index));
        Some(if is_sealed { due.min(open.grew + SEALED_PAUSE) } else { due })
    }

    /// Part of an owed object cannot be stored. The next writer goes back to its start.
    fn flush(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            let open = self.open.as_ref().filter(|_| !self.is_owed);
            let Some(start) = open.map(|it| it.start) else { return Ok(()) };
            let claim =
                Claim { start, end: self.end, tag: rand::random(), format: self.sink.format };
            let (row, seen) = (&self.row, &self.claim);
            let claimed = self.context.change(|rows, _| {
                if store::get::<Claim>(rows, row) != *seen {
                    return Err(Failure::retry("another node has taken the partition over"));
                }
                Ok((vec![store::put(row.clone(), &claim)], ()))
            });
            claimed.await?;
            self.upload(&claim).await?;
            self.claim = Some(claim);
            Ok(())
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
                grew: now,
                _counted: Arc::clone(&self.sink.drafts),
            },
        };
        open.draft.add(&self.context, &self.partition, messages)?;
        self.open = Some(Open { grew: now, ..open });
        Ok(())
    }

    /// The sink's drafts divide half of the connectors' memory. When that is short for other reasons,
    /// nothing is held back.
    fn is_full(&self) -> bool {
        let share = self.context.share();
        let holders = Arc::strong_count(&self.sink.drafts) - 1;
        let fair = (share.limit() / 2 / holders.max(1)).min(MAX_OBJECT_BYTES);
        self.open.as_ref().is_some_and(|it| it.draft.bytes() >= fair || share.is_exhausted())
    }

    async fn upload(&mut self, claim: &Claim) -> Result<(), Failure> {
        let Some(open) = self.open.take() else { return Ok(()) };
        let (parts, _memory) = open.draft.finish(&self.partition)?;
        self.sink.place.put(&self.key(claim), parts).await
    }

    fn key(&self, Claim { start, tag, format, .. }: &Claim) -> String {
        let Partition { id, topic } = &self.partition;
        format!("{topic}/{}/{:020}-{tag:08x}.{}", id.index, start.0, format.extension())
    }
}
