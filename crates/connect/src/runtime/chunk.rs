//! Reading a partition's next messages: committed ones, decoded and filtered, and few enough to hold.

use std::ops::ControlFlow;

use millrace_broker::{Isolation, Page};
use millrace_wire::{BatchError, Offset};

use super::decoder::Decoder;
use crate::store::{self, EXPIRED, Expired};
use crate::{Context, Failure, Message, Partition, Reserved};

/// Both of a read, and of the messages that are taken from it. One message may be larger.
const CHUNK_BYTES: usize = 1 << 20;

pub(super) struct Chunk {
    pub messages: Vec<Message>,
    /// Those of `messages` that do not fit their schemas.
    pub bad: Vec<(Offset, String)>,
    /// Where the next begins.
    pub end: Offset,
    _memory: Reserved,
}

impl Chunk {
    pub async fn read(
        context: &Context,
        partition: &Partition,
        next: Offset,
    ) -> Result<Self, Failure> {
        let (mut memory, id) = (context.reserve(CHUNK_BYTES).await, partition.id);
        let unreadable = |why: String| format!("cannot read {partition} at offset {next}: {why}");
        let page = (context.broker())
            .read_page(
                context.caller(),
                id.topic,
                (id.index, next),
                CHUNK_BYTES,
                Isolation::Committed,
            )
            .await
            .map_err(|fault| Failure::Retry(unreadable(fault.to_string())))?;
        if page.from > next {
            note_expired(context, partition, next, page.from).await?;
        }
        let (unpacked, mut end) =
            unpack(page).map_err(|why| Failure::Fatal(unreadable(why.to_string())))?;
        let (mut messages, mut bad, mut weight) = (Vec::new(), Vec::new(), 0);
        let mut decoder = Decoder::new(context, &partition.topic);
        for mut message in unpacked {
            // Decoding may have made the others much larger.
            if weight >= 2 * CHUNK_BYTES {
                end = message.offset;
                break;
            }
            match decoder.decode(&mut message).await? {
                Some(why) => bad.push((message.offset, why)),
                None if !context.admits(&message) => continue,
                None => {}
            }
            weight += message.weight();
            messages.push(message);
        }
        // Once as messages, and once as what the sink makes of them.
        memory.add(2 * weight);
        Ok(Self { messages, bad, end, _memory: memory })
    }
}

fn unpack(Page { from, batches }: Page) -> Result<(Vec<Message>, Offset), BatchError> {
    let (mut messages, mut weight, mut end) = (Vec::new(), 0, from);
    for batch in batches {
        let mut left_out = None;
        batch.for_each_record(|record| {
            if weight >= CHUNK_BYTES {
                left_out = Some(record.offset);
                return ControlFlow::Break(());
            } else if record.offset >= from {
                let message = Message::of(&record);
                weight += message.weight();
                messages.push(message);
            }
            ControlFlow::Continue(())
        })?;
        if let Some(offset) = left_out {
            return Ok((messages, offset));
        }
        end = batch.end_offset().max(end);
    }
    Ok((messages, end))
}

/// The gap is stored before any position passes it.
async fn note_expired(
    context: &Context,
    partition: &Partition,
    from: Offset,
    end: Offset,
) -> Result<(), Failure> {
    let name = context.name();
    tracing::warn!(
        "Connector {name} missed {partition} from offset {from} up to {end}: it was deleted"
    );
    let key = context.definition.note(&format!("{EXPIRED}{}", partition.id));
    let (topic, index) = (partition.topic.to_string(), partition.id.index.0);
    let gap = Expired { topic, partition: index, count: end - from, end: end.0 };
    context
        .change(|rows, _| {
            Ok((vec![store::put(key.clone(), &gap.clone().after(store::get(rows, &key)))], ()))
        })
        .await
}
