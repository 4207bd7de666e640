//! Moving one object's rows into the topic, a batch at a time.
//!
//! A batch is noted as an [`Intent`] before it is written, in the change that enters the batch before it
//! in the ledger. A run that finds an intent makes that very batch again and writes it to the same
//! slot, where it is stored only if it is not there yet.

use bytes::Bytes;
use millrace_broker::{Rows, Table};
use millrace_wire::Offset;
use serde::{Deserialize, Serialize};

use super::ObjectSource;
use super::ledger::{Account, Ledger, Mark, Name, version};
use super::outlet::{Outlet, RECORD_OVERHEAD_BYTES, Slot};
use crate::object::place::Entry;
use crate::object::reader::{EXCERPT_BYTES, Reader, Row};
use crate::store::{self, SAVED};
use crate::{Context, Failure, Message};

const BATCH_BYTES: usize = 1 << 20;
const BATCH_ROWS: u64 = 8192;

#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    /// The last that was given out.
    slot: Option<Slot>,
    /// What goes there, until it is known to be there.
    intent: Option<Intent>,
}

/// The rows from the ledger's mark up to `end`.
#[derive(Clone, Serialize, Deserialize)]
struct Intent {
    key: String,
    name: Name,
    end: Mark,
    /// A bit for each row that is filtered out or bad, since the configuration may change.
    left_out: Vec<u64>,
}

#[derive(Default)]
struct Batch {
    values: Vec<Bytes>,
    left_out: Vec<u64>,
    bad: Vec<(Message, String)>,
    end: Mark,
    is_last: bool,
}

pub(super) struct Copier<'a> {
    source: &'a ObjectSource,
    context: &'a Context,
    slot: Option<Slot>,
}

impl<'a> Copier<'a> {
    /// Completes what the last run left.
    pub async fn resume(source: &'a ObjectSource, context: &'a Context) -> Result<Self, Failure> {
        let State { slot, intent } = context.saved::<State>().await?.unwrap_or_default();
        let copier = Self { source, context, slot };
        if let Some((slot, intent)) = slot.zip(intent) {
            let start = copier.mark(intent.name).await?;
            let is_there =
                slot.is_filled(context).await? || copier.redo(slot, start, &intent).await?;
            let mark = if is_there { intent.end } else { start };
            copier.note(intent.name, Account { mark, finished: 0 }, None).await?;
        }
        Ok(copier)
    }

    /// Says whether the batch could be made again, which it cannot once its rows or its topic are gone.
    async fn redo(&self, slot: Slot, start: Mark, intent: &Intent) -> Result<bool, Failure> {
        let outlet = Outlet::find(self.context.broker(), &self.source.topic)?;
        let entry = self.source.place.find(&intent.key).await?;
        let Some(entry) = entry.filter(|_| outlet.has(slot)) else { return Ok(false) };
        let Some(mut reader) = self.reader_at(&entry, start).await? else { return Ok(false) };
        let (mut values, mut mark) = (Vec::new(), start);
        while mark.rows < intent.end.rows
            && let Some(row) = reader.next().await?
        {
            let place = (mark.rows - start.rows) as usize;
            mark = mark.after(&row.value);
            if intent.left_out.get(place / 64).is_none_or(|bits| (bits >> (place % 64)) & 1 == 0) {
                values.push(row.value);
            }
        }
        let bytes: usize = values.iter().map(|it| it.len() + RECORD_OVERHEAD_BYTES).sum();
        if mark != intent.end || bytes > outlet.room {
            return Ok(false);
        }
        slot.fill(self.context, &values).await.map(|()| true)
    }

    pub async fn copy(&mut self, entry: &Entry) -> Result<(), Failure> {
        let (context, name) = (self.context, self.source.name(&entry.key));
        let (origin, mut mark) = (self.source.place.url_of(&entry.key), self.mark(name).await?);
        let mut reader = loop {
            match self.reader_at(entry, mark).await? {
                Some(reader) => break reader,
                // Another object has taken its name.
                None => mark = Mark::default(),
            }
        };
        let has_dead_letters = context.checked.dead_letter_topic.is_some();
        loop {
            let outlet = Outlet::find(context.broker(), &self.source.topic)?;
            let Batch { values, left_out, bad, end, is_last } =
                self.gather(&mut reader, mark, outlet.room).await?;
            if has_dead_letters {
                context.reject(&origin, &bad).await?;
            }
            if !values.is_empty() {
                let slot = outlet.slot(context, &entry.key, self.slot).await?;
                self.slot = Some(slot);
                let intent = Intent { key: entry.key.clone(), name, end, left_out };
                self.note(name, Account { mark, finished: 0 }, Some(intent)).await?;
                slot.fill(context, &values).await?;
            }
            mark = end;
            let is_stopped = !has_dead_letters && !bad.is_empty();
            if is_last || is_stopped || values.is_empty() {
                let finished = if is_last && !is_stopped { version(&entry.version) } else { 0 };
                self.note(name, Account { mark, finished }, None).await?;
            }
            if is_stopped {
                context.reject(&origin, &bad).await?;
            }
            context.healthy();
            if is_last {
                return Ok(());
            }
        }
    }

    /// Without dead letters it ends before the first bad row.
    async fn gather(
        &self,
        reader: &mut Reader<'_>,
        start: Mark,
        room: usize,
    ) -> Result<Batch, Failure> {
        let (mut batch, mut bytes) = (Batch { end: start, ..Batch::default() }, 0);
        while let Some(row) = reader.next().await? {
            let (place, size) =
                (batch.end.rows - start.rows, row.value.len() + RECORD_OVERHEAD_BYTES);
            bytes += size;
            if place == BATCH_ROWS || (place > 0 && bytes > room.min(BATCH_BYTES)) {
                reader.put_back(row);
                return Ok(batch);
            }
            let Row { number, mut value, mut flaw, is_torn } = row;
            let end = batch.end.after(&value);
            if size > room {
                value.truncate(EXCERPT_BYTES.min(room / 2));
                flaw.get_or_insert_with(|| {
                    "it is larger than the topic's max.message.bytes".into()
                });
            }
            let message = Message {
                offset: Offset(number as i64),
                timestamp: self.context.broker().now(),
                value: Some(value.clone()),
                ..Message::default()
            };
            let is_taken = flaw.is_none() && self.context.admits(&message);
            if let Some(why) = flaw {
                batch.bad.push((message, why));
                if is_torn || self.context.checked.dead_letter_topic.is_none() {
                    break;
                }
            }
            if is_taken {
                batch.values.push(value);
            } else {
                batch.left_out.resize(place as usize / 64 + 1, 0);
                batch.left_out[place as usize / 64] |= 1 << (place % 64);
            }
            batch.end = end;
        }
        Ok(Batch { is_last: true, ..batch })
    }

    /// `None` unless the object starts with the rows that `mark` stands for.
    async fn reader_at<'e>(
        &self,
        entry: &'e Entry,
        mark: Mark,
    ) -> Result<Option<Reader<'e>>, Failure>
    where
        'a: 'e,
    {
        let source: &'a ObjectSource = self.source;
        let mut reader = Reader::start(self.context, &source.place, entry, source.format).await?;
        let mut seen = Mark::default();
        while seen.rows < mark.rows
            && let Some(row) = reader.next().await?
        {
            seen = seen.after(&row.value);
        }
        Ok((seen == mark).then_some(reader))
    }

    async fn mark(&self, name: Name) -> Result<Mark, Failure> {
        let rows = self.context.broker().read_table(Table::Connectors).await?;
        let ledger = Ledger { definition: &self.context.definition, rows: &rows };
        Ok(ledger.get(name).unwrap_or_default().mark)
    }

    async fn note(
        &self,
        name: Name,
        account: Account,
        intent: Option<Intent>,
    ) -> Result<(), Failure> {
        let definition = &*self.context.definition;
        let state = store::put(definition.note(SAVED), &State { slot: self.slot, intent });
        let edits =
            |rows: &Rows| vec![state.clone(), Ledger { definition, rows }.set(name, account)];
        self.context.change_in_run(edits).await
    }
}
