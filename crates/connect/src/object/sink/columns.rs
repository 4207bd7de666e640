//! Messages as a Parquet file. Its columns are fixed, so no message can add or rename one.

use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use crate::{Message, Partition};

/// A key or value that is not UTF-8 is in the `_bytes` column instead.
const SCHEMA: &str = "message messages {
    required binary topic (STRING);
    required int32 partition;
    required int64 offset;
    optional int64 time (TIMESTAMP(MILLIS, true));
    optional binary key (STRING);
    optional binary key_bytes;
    optional binary value (STRING);
    optional binary value_bytes;
    optional binary headers (STRING);
}";
const ROW_GROUP_BYTES: usize = 4 << 20;
/// About what the writer keeps of itself, and of each row group until the footer.
const BOOKKEEPING_BYTES: usize = 16 << 10;

type Group<'a> = SerializedRowGroupWriter<'a, Vec<u8>>;

pub(super) struct Columns {
    file: SerializedFileWriter<Vec<u8>>,
    /// Those of the next row group.
    waiting: Vec<Message>,
    weight: usize,
}

impl Columns {
    pub fn new() -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None);
        for name in ["topic", "partition"] {
            properties = properties.set_column_dictionary_enabled(name.into(), true);
        }
        for name in ["topic", "partition", "offset", "time"] {
            properties =
                properties.set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk);
        }
        let (schema, properties) = (parse_message_type(SCHEMA)?, properties.build());
        let file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties))?;
        Ok(Self { file, waiting: Vec::new(), weight: 0 })
    }

    /// What it holds in memory.
    pub fn bytes(&self) -> usize {
        self.weight + (self.file.flushed_row_groups().len() + 1) * BOOKKEEPING_BYTES
    }

    /// Gives the file's next bytes, if there are any yet.
    pub fn add(&mut self, partition: &Partition, messages: &[Message]) -> Result<Vec<u8>> {
        self.waiting.extend_from_slice(messages);
        self.weight += messages.iter().map(Message::weight).sum::<usize>();
        if self.weight < ROW_GROUP_BYTES {
            return Ok(Vec::new());
        }
        self.write_group(partition)?;
        self.file.flush()?;
        Ok(take(self.file.inner_mut()))
    }

    /// Gives the file's last bytes.
    pub fn finish(mut self, partition: &Partition) -> Result<Vec<u8>> {
        if !self.waiting.is_empty() {
            self.write_group(partition)?;
        }
        self.file.into_inner()
    }

    fn write_group(&mut self, partition: &Partition) -> Result<()> {
        let messages = take(&mut self.waiting);
        self.file.inner_mut().reserve(take(&mut self.weight));
        let (mut group, all) = (self.file.next_row_group()?, || messages.iter());
        let topic = ByteArray::from(&*partition.topic);
        column::<ByteArrayType>(&mut group, all().map(|_| Some(topic.clone())))?;
        column::<Int32Type>(&mut group, all().map(|_| Some(partition.id.index.0)))?;
        column::<Int64Type>(&mut group, all().map(|it| Some(it.offset.0)))?;
        column::<Int64Type>(&mut group, all().map(|it| it.time().map(|_| it.timestamp.0)))?;
        payloads(&mut group, all().map(|it| it.decoded_key.as_ref().or(it.key.as_ref())))?;
        payloads(&mut group, all().map(|it| it.decoded_value.as_ref().or(it.value.as_ref())))?;
        let headers = |message: &Message| {
            let json = (!message.headers.is_empty()).then(|| message.to_json(partition).headers);
            json.map(|it| serde_json::to_vec(&it).map(ByteArray::from)).transpose()
        };
        let headers: serde_json::Result<Vec<_>> = all().map(headers).collect();
        let headers = headers.map_err(|why| ParquetError::External(why.into()))?;
        column::<ByteArrayType>(&mut group, headers.into_iter())?;
        group.close().map(drop)
    }
}

/// The column of those that are text, and the column of the others.
fn payloads<'a>(group: &mut Group<'_>, all: impl Iterator<Item = Option<&'a Bytes>>) -> Result<()> {
    let all = Vec::from_iter(all.map(|it| it.map(|bytes| (bytes, str::from_utf8(bytes).is_ok()))));
    for wants_text in [true, false] {
        let wanted = all.iter().map(|it| it.filter(|(_, is_text)| *is_text == wants_text));
        let cells = wanted.map(|it| it.map(|(bytes, _)| ByteArray::from(bytes.clone())));
        column::<ByteArrayType>(group, cells)?;
    }
    Ok(())
}

fn column<T: DataType>(
    group: &mut Group<'_>,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let (mut values, mut levels) = (Vec::new(), Vec::new());
    for cell in cells {
        levels.push(i16::from(cell.is_some()));
        values.extend(cell);
    }
    let missing = || ParquetError::General("the schema has too few columns".to_owned());
    let mut column = group.next_column()?.ok_or_else(missing)?;
    let writer = column.typed::<T>();
    let is_optional = writer.get_descriptor().max_def_level() > 0;
    writer.write_batch(&values, is_optional.then_some(&levels[..]), None)?;
    column.close()
}
