//! Turning an object's bytes into rows, in a process of its own.
//!
//! The Parquet library aborts on some damaged files, and allocates whatever a file declares. In a node,
//! one such file would end each node in turn. So the node starts its own program again for each object,
//! with a limit on memory and no credentials, and hands it the bytes that it asks for.
//!
//! This file is the node's side, and `child.rs` the other.

mod child;
mod lines;
mod parquet;
mod scalar;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

pub use self::child::read_object;
use super::Format;
use super::place::{Entry, Place};
use crate::{Context, Failure, Reserved};

/// The subcommand that must call [`read_object`].
pub const READ_OBJECT: &str = "read-object";
const MAX_ROW_BYTES: usize = 8 << 20;
/// What a dead letter keeps of a row that is too large.
pub(super) const EXCERPT_BYTES: usize = 64 << 10;
const MAX_FRAME_BYTES: usize = 2 * MAX_ROW_BYTES;
/// What the node holds of one object: a block, a frame and a batch.
const WORKING_BYTES: usize = 4 << 20;
const LEAST_CHILD_BYTES: usize = 256 << 20;
const PATIENCE: Duration = Duration::from_secs(120);
/// How a Rust program exits after a panic that unwinds.
const PANIC_STATUS: i32 = 101;

/// How many objects a node reads at once.
static TURNS: Semaphore = Semaphore::const_new(4);

#[derive(Serialize, Deserialize)]
struct Task {
    format: Format,
    size: u64,
    memory_bytes: usize,
}

#[derive(Serialize, Deserialize)]
enum Report {
    /// It is answered with just those bytes.
    Wants(Range<u64>),
    Rows(Vec<Row>),
    End,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    /// Its line, or its place in a table, from 1.
    pub number: u64,
    pub value: Bytes,
    /// Why it cannot become a message.
    pub flaw: Option<String>,
    /// It stands for the object's unreadable rest, which may yet be completed or mended.
    pub is_torn: bool,
}

impl Row {
    fn torn(number: u64, why: String) -> Self {
        Self { number, value: Bytes::new(), flaw: Some(why), is_torn: true }
    }
}

pub(super) struct Reader<'a> {
    place: &'a Place,
    entry: &'a Entry,
    child: Child,
    input: ChildStdin,
    output: ChildStdout,
    ready: VecDeque<Row>,
    last_number: u64,
    has_ended: bool,
    _held: (SemaphorePermit<'static>, Reserved),
}

impl<'a> Reader<'a> {
    pub async fn start(
        context: &Context,
        place: &'a Place,
        entry: &'a Entry,
        format: Format,
    ) -> Result<Self, Failure> {
        let turn = TURNS.acquire().await.map_err(Failure::retry)?;
        let mut command = Command::new(own_program().map_err(failed)?);
        command.arg(READ_OBJECT).env_clear().kill_on_drop(true);
        // By default the allocator maps 1 GiB at once, which would use up the limit.
        command.env("MIMALLOC_ARENA_RESERVE", "32MiB");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(failed)?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (mut input, output) = pipes.ok_or_else(|| failed(io::ErrorKind::BrokenPipe.into()))?;
        let memory_bytes = context.broker().budget().limit().max(LEAST_CHILD_BYTES);
        let task = frame(&Task { format, size: entry.size, memory_bytes }).map_err(failed)?;
        input.write_all(&task).await.map_err(failed)?;
        let (ready, _held) = (VecDeque::new(), (turn, context.charge(WORKING_BYTES)));
        Ok(Self {
            place,
            entry,
            child,
            input,
            output,
            ready,
            last_number: 0,
            has_ended: false,
            _held,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Row>, Failure> {
        while self.ready.is_empty() && !self.has_ended {
            let report = timeout(PATIENCE, self.receive()).await;
            match report.map_err(|silence| failed(silence.into()))? {
                Ok(Report::Wants(range)) => {
                    let bytes = self.place.get(self.entry, range).await?;
                    self.input.write_all(&bytes).await.map_err(failed)?;
                }
                Ok(Report::Rows(rows)) => self.ready.extend(rows),
                Ok(Report::End) => self.has_ended = true,
                Err(why) if why.kind() == io::ErrorKind::UnexpectedEof => self.bury().await?,
                Err(why) => return Err(failed(why)),
            }
        }
        let row = self.ready.pop_front();
        self.last_number = row.as_ref().map_or(self.last_number, |it| it.number);
        Ok(row)
    }

    /// Makes `row` the next again.
    pub fn put_back(&mut self, row: Row) {
        self.ready.push_front(row);
    }

    async fn receive(&mut self) -> io::Result<Report> {
        let length = self.output.read_u32().await? as usize;
        if length > MAX_FRAME_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = vec![0; length];
        self.output.read_exact(&mut bytes).await?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }

    /// The object is to blame only if the process ended by itself.
    async fn bury(&mut self) -> Result<(), Failure> {
        let status = self.child.wait().await.map_err(failed)?;
        let crashes = [Signal::ABORT, Signal::SEGV, Signal::BUS].map(|it| Some(it.as_raw()));
        if !crashes.contains(&status.signal()) && status.code() != Some(PANIC_STATUS) {
            return Err(failed(io::Error::other(status.to_string())));
        }
        let why = "the object is damaged from here on, or needs more than memory.max.bytes to read";
        self.ready.push_back(Row::torn(self.last_number + 1, why.to_owned()));
        self.has_ended = true;
        Ok(())
    }
}

/// On Linux it is the running build, even after an upgrade has replaced the file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// Behind its length.
fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    Ok(bytes)
}

fn failed(why: io::Error) -> Failure {
    Failure::retry(format!("the process that reads an object fails: {why}"))
}
