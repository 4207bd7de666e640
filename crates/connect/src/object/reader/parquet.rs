//! Each row of a Parquet file as a JSON object, with its fields in the file's order.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use parquet::file::serialized_reader::ReadOptionsBuilder;
use parquet::record::Field;
use parquet::record::reader::{Reader, TreeBuilder};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use serde::ser::Error;
use serde::{Serialize, Serializer};

use super::Row;
use super::child::{Object, Rows};
use super::scalar::{self, WAS_INT96};

/// Values that are decoded ahead keep their pages in memory.
const AHEAD: usize = 64;

pub(super) fn read(object: Object, rows: &mut Rows) -> Result<()> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(&object)?;
    let root = readable(&footer.file_metadata().schema_descr().root_schema_ptr())?;
    drop(footer);
    let schema = Arc::new(SchemaDescriptor::new(root));
    let options = ReadOptionsBuilder::new().with_parquet_schema(Arc::clone(&schema)).build();
    let file = SerializedFileReader::new_with_options(object, options)?;
    let tree = TreeBuilder::new().with_batch_size(AHEAD);
    for index in 0..file.num_row_groups() {
        let group = file.get_row_group(index)?;
        if group.metadata().num_rows() == 0 || group.num_columns() == 0 {
            continue;
        }
        let shape = tree.build(Arc::clone(&schema), &*group)?;
        for row in tree.as_iter(Arc::clone(&schema), &*group)? {
            let (value, flaw) = match serde_json::to_vec(&Shaped(&shape, &Field::Group(row?))) {
                Ok(json) => (json.into(), None),
                Err(why) => (Bytes::new(), Some(why.to_string())),
            };
            rows.push(Row { number: rows.last_number + 1, value, flaw, is_torn: false })?;
        }
    }
    Ok(())
}

/// The library cuts `INT96` times to milliseconds, and cannot read intervals. Both are 12 plain bytes.
fn readable(field: &TypePtr) -> Result<TypePtr> {
    let info = field.get_basic_info();
    if field.is_group() {
        let fields = field.get_fields().iter().map(readable).collect::<Result<_>>()?;
        return Ok(Arc::new(Type::GroupType { basic_info: info.clone(), fields }));
    }
    let is_time = field.get_physical_type() == Physical::INT96;
    if !is_time && info.converted_type() != ConvertedType::INTERVAL {
        return Ok(Arc::clone(field));
    }
    let bytes = Type::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY)
        .with_length(12)
        .with_repetition(info.repetition())
        .with_id(is_time.then_some(WAS_INT96));
    bytes.build().map(Arc::new)
}

/// A value, with a reader like the one that made it, which knows the types of its columns.
struct Shaped<'a>(&'a Reader, &'a Field);

impl Serialize for Shaped<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        match (self.0, self.1) {
            (_, Field::Null) => to.serialize_none(),
            (Reader::OptionReader(_, inner), field) => Shaped(inner, field).serialize(to),
            (Reader::PrimitiveReader(column, _), field) => scalar::serialize(column, field, to),
            (Reader::GroupReader(_, _, shapes), Field::Group(row)) => {
                let fields = row.get_column_iter().zip(shapes);
                to.collect_map(fields.map(|((name, field), shape)| (name, Shaped(shape, field))))
            }
            (Reader::RepeatedReader(list, _, _, inner), Field::ListInternal(items)) => {
                match items.elements() {
                    [only] if is_doubled(list, inner) => Shaped(inner, only).serialize(to),
                    items => to.collect_seq(items.iter().map(|item| Shaped(inner, item))),
                }
            }
            (Reader::KeyValueReader(_, _, _, keys, values), Field::MapInternal(map)) => {
                let mut entries = Vec::new();
                for (key, value) in map.entries() {
                    let json =
                        serde_json::to_string(&Shaped(keys, key)).map_err(S::Error::custom)?;
                    let name: String = serde_json::from_str(&json).unwrap_or(json);
                    entries.push((name, Shaped(values, value)));
                }
                to.collect_map(entries)
            }
            _ => Err(S::Error::custom("a value does not fit its column")),
        }
    }
}

/// The library wraps a list of the old, two-level form in another.
fn is_doubled(list: &Type, inner: &Reader) -> bool {
    let Reader::RepeatedReader(item, ..) = inner else { return false };
    list.is_group()
        && list.get_basic_info().converted_type() == ConvertedType::LIST
        && list.get_fields().iter().any(|it| Arc::ptr_eq(it, item))
}

impl Length for Object {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Object {
    type T = Self;

    fn get_read(&self, start: u64) -> Result<Self> {
        let mut reader = self.clone();
        reader.at = start;
        Ok(reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        if length as u64 > self.size.saturating_sub(start) {
            return Err(ParquetError::EOF("a page ends beyond the file".to_owned()));
        }
        let mut bytes = vec![0; length];
        self.get_read(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
