//! The process that reads one object.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, setrlimit};

use super::{EXCERPT_BYTES, MAX_ROW_BYTES, Report, Row, Task, frame, lines, parquet};
use crate::object::Format;

const BLOCK_BYTES: u64 = 1 << 20;
/// A Parquet file is read at one place for each column.
const KEPT_BLOCKS: usize = 16;
const REPORT_BYTES: usize = 128 << 10;

/// Does what the node asks over standard input and output.
pub fn read_object() -> io::Result<()> {
    let length = receive(4)?.iter().fold(0, |length, byte| (length << 8) | usize::from(*byte));
    let task: Task = postcard::from_bytes(&receive(length)?).map_err(io::Error::other)?;
    for (resource, most) in [(Resource::Data, task.memory_bytes as u64), (Resource::Core, 0)] {
        // It fails where a lower limit holds already.
        _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
    let object = Object { size: task.size, at: 0, blocks: Arc::default() };
    let mut rows = Rows::default();
    let read = match task.format {
        Format::Jsonl => lines::read(object, &mut rows),
        Format::Parquet => parquet::read(object, &mut rows).map_err(io::Error::other),
    };
    if let Err(why) = read {
        // Some of the library's messages go on to quote the data.
        let why = why.to_string();
        let why = why.split(" Bytes: ").next().unwrap_or_default();
        let why = format!("the object cannot be read from here on: {why:.300}");
        rows.push(Row::torn(rows.last_number + 1, why))?;
    }
    send(&Report::Rows(rows.waiting))?;
    send(&Report::End)
}

fn send(report: &Report) -> io::Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(&frame(report)?)?;
    output.flush()
}

fn receive(length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    io::stdin().read_exact(&mut bytes).map(|()| bytes)
}

/// The rows on their way to the node.
#[derive(Default)]
pub(super) struct Rows {
    waiting: Vec<Row>,
    weight: usize,
    pub last_number: u64,
}

impl Rows {
    pub fn push(&mut self, mut row: Row) -> io::Result<()> {
        if row.value.len() > MAX_ROW_BYTES {
            row.value = Bytes::copy_from_slice(&row.value[..EXCERPT_BYTES]);
            row.flaw = Some(format!("it has more than {MAX_ROW_BYTES} bytes"));
        }
        self.weight += size_of::<Row>() + row.value.len();
        self.last_number = row.number;
        self.waiting.push(row);
        if self.weight >= REPORT_BYTES {
            self.weight = 0;
            send(&Report::Rows(take(&mut self.waiting)))?;
        }
        Ok(())
    }
}

/// A place in the object's bytes.
#[derive(Clone)]
pub(super) struct Object {
    pub size: u64,
    pub at: u64,
    /// By where they start, the latest used last.
    blocks: Arc<Mutex<VecDeque<(u64, Bytes)>>>,
}

impl Object {
    fn block(&self, start: u64) -> io::Result<Bytes> {
        let mut blocks = self.blocks.lock();
        let kept = blocks.iter().position(|(it, _)| *it == start);
        let block = match kept.and_then(|place| blocks.remove(place)) {
            Some((_, block)) => block,
            None => {
                let end = self.size.min(start + BLOCK_BYTES);
                send(&Report::Wants(start..end))?;
                receive((end - start) as usize)?.into()
            }
        };
        if blocks.len() == KEPT_BLOCKS {
            blocks.pop_front();
        }
        blocks.push_back((start, block.clone()));
        Ok(block)
    }
}

impl Read for Object {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.at >= self.size {
            return Ok(0);
        }
        let within = self.at % BLOCK_BYTES;
        let block = self.block(self.at - within)?;
        let count = (&block[within as usize..]).read(buffer)?;
        self.at += count as u64;
        Ok(count)
    }
}
