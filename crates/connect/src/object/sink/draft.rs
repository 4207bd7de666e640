//! An object in memory, while it is being filled. All of it counts against the node's budget.

use std::fmt::Display;

use bytes::Bytes;

use super::columns::Columns;
use crate::object::Format;
use crate::{Context, Failure, Message, Partition, Reserved};

pub(super) struct Draft {
    /// What is encoded for good.
    parts: Vec<Bytes>,
    part_bytes: usize,
    /// `None` for JSON lines.
    columns: Option<Box<Columns>>,
    memory: Reserved,
}

impl Draft {
    pub fn new(context: &Context, format: Format) -> Result<Self, Failure> {
        let columns = (format == Format::Parquet).then(Columns::new).transpose().map_err(failed)?;
        let (columns, memory) = (columns.map(Box::new), context.charge(0));
        Ok(Self { parts: Vec::new(), part_bytes: 0, columns, memory })
    }

    pub fn bytes(&self) -> usize {
        self.part_bytes + self.columns.as_ref().map_or(0, |it| it.bytes())
    }

    pub fn add(
        &mut self,
        context: &Context,
        partition: &Partition,
        messages: &[Message],
    ) -> Result<(), Failure> {
        let part = match &mut self.columns {
            Some(columns) => columns.add(partition, messages).map_err(failed)?,
            None => lines(partition, messages).map_err(failed)?,
        };
        if !part.is_empty() {
            self.part_bytes += part.len() + 2 * size_of::<Bytes>();
            self.parts.push(Bytes::copy_from_slice(&part));
        }
        self.memory = context.charge(self.bytes());
        Ok(())
    }

    pub fn finish(mut self, partition: &Partition) -> Result<(Vec<Bytes>, Reserved), Failure> {
        if let Some(columns) = self.columns {
            self.parts.push(columns.finish(partition).map_err(failed)?.into());
        }
        Ok((self.parts, self.memory))
    }
}

fn lines(partition: &Partition, messages: &[Message]) -> serde_json::Result<Vec<u8>> {
    let weight: usize = messages.iter().map(Message::weight).sum();
    let mut text = Vec::with_capacity(weight + weight / 2);
    for message in messages {
        serde_json::to_writer(&mut text, &message.to_json(partition))?;
        text.push(b'\n');
    }
    Ok(text)
}

fn failed(why: impl Display) -> Failure {
    Failure::fatal(format!("an object cannot be encoded: {why}"))
}
