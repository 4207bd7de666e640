//! Protobuf's wire format, to JSON. Every field is there: one that is unset is null or its default.
//!
//! The library's dynamic messages take memory that no allowance could stop, so this reads the wire itself.

use std::collections::BTreeMap;

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value};

use super::Protobuf;
use crate::format::output::{self, Allowance, Input};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const GROUP_START: u64 = 3;
const GROUP_END: u64 = 4;
const FIXED_32: u64 = 5;
const TIMESTAMP: &str = "google.protobuf.Timestamp";

/// One occurrence of a field.
#[derive(Clone, Copy)]
enum Item<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl Protobuf {
    pub fn decode(&self, body: &[u8]) -> Result<Value, String> {
        let mut input = Input(body);
        let kind = self.message_named_by(&mut input)?;
        let value = Reader(Allowance::of(body)).message(&kind, &[Item::Bytes(input.0)], 0)?;
        Ok(value.into())
    }

    /// A body starts with the path to its message's type. An empty one stands for the first type.
    fn message_named_by(&self, input: &mut Input<'_>) -> Result<MessageDescriptor, String> {
        let unknown = || "it names a message that the schema does not have".to_owned();
        let steps = input.signed()?;
        let first = if steps == 0 { 0 } else { input.signed()? };
        let mut kind = self.file.messages().nth(first as usize).ok_or_else(unknown)?;
        for _ in 1..steps {
            let mut inner = kind.child_messages().filter(|it| !it.is_map_entry());
            let next = inner.nth(input.signed()? as usize).ok_or_else(unknown)?;
            drop(inner);
            kind = next;
        }
        Ok(kind)
    }
}

struct Reader(Allowance);

impl Reader {
    /// A message that occurs several times is the merger of its `parts`.
    fn message(
        &mut self,
        kind: &MessageDescriptor,
        parts: &[Item<'_>],
        depth: usize,
    ) -> Result<Map<String, Value>, String> {
        let (mut items, mut chosen) = (BTreeMap::<u32, Vec<Item<'_>>>::new(), BTreeMap::new());
        for part in parts {
            let mut input = Input(bytes(*part)?);
            while !input.0.is_empty() {
                let tag = input.varint()?;
                let item = self.item(&mut input, tag & 7, depth)?;
                let field = u32::try_from(tag >> 3).ok().and_then(|number| kind.get_field(number));
                let Some(field) = field else { continue };
                let number = field.number();
                let rival = field
                    .containing_oneof()
                    .and_then(|it| chosen.insert(it.name().to_owned(), number));
                if let Some(rival) = rival.filter(|rival| *rival != number) {
                    items.remove(&rival);
                }
                items.entry(number).or_default().push(item);
            }
        }
        let mut object = Map::new();
        for field in kind.fields() {
            self.0.spend(field.name().len(), depth)?;
            let items = items.remove(&field.number()).unwrap_or_default();
            object.insert(field.name().to_owned(), self.field(&field, &items, depth + 1)?);
        }
        Ok(object)
    }

    fn item<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: u64,
        depth: usize,
    ) -> Result<Item<'a>, String> {
        self.0.spend(0, depth)?;
        match wire {
            VARINT => input.varint().map(Item::Number),
            FIXED_64 => input.fixed(8).map(Item::Number),
            FIXED_32 => input.fixed(4).map(Item::Number),
            DELIMITED => input.varint().and_then(|length| input.take(length)).map(Item::Bytes),
            GROUP_START => {
                let all = input.0;
                loop {
                    let content = &all[..all.len() - input.0.len()];
                    match input.varint()? & 7 {
                        GROUP_END => return Ok(Item::Bytes(content)),
                        wire => self.item(input, wire, depth + 1)?,
                    };
                }
            }
            _ => Err(format!("{wire} is not a wire type")),
        }
    }

    fn field(
        &mut self,
        field: &FieldDescriptor,
        items: &[Item<'_>],
        depth: usize,
    ) -> Result<Value, String> {
        let kind = field.kind();
        if let (true, Kind::Message(entry)) = (field.is_map(), &kind) {
            let mut map = Map::new();
            for item in items {
                let mut entry = self.message(entry, &[*item], depth)?;
                let key = match entry.remove("key").unwrap_or_default() {
                    Value::String(text) => text,
                    other => other.to_string(),
                };
                map.insert(key, entry.remove("value").unwrap_or_default());
            }
            return Ok(map.into());
        }
        if !field.is_list() {
            let is_null = items.is_empty() && field.supports_presence();
            return if is_null { Ok(Value::Null) } else { self.value(&kind, items, depth) };
        }
        let (mut list, wire) = (Vec::new(), kind.wire_type() as u64);
        for item in items {
            match item {
                Item::Bytes(packed) if wire != DELIMITED => {
                    let mut input = Input(packed);
                    while !input.0.is_empty() {
                        let item = self.item(&mut input, wire, depth)?;
                        list.push(self.value(&kind, &[item], depth)?);
                    }
                }
                _ => list.push(self.value(&kind, &[*item], depth)?),
            }
        }
        Ok(list.into())
    }

    /// The last of `items` counts. With none, it is the type's zero.
    fn value(&mut self, kind: &Kind, items: &[Item<'_>], depth: usize) -> Result<Value, String> {
        let content = || items.last().map_or(Ok(&[][..]), |item| bytes(*item));
        let number = || match items.last() {
            Some(Item::Bytes(_)) => Err("a number is written as bytes".to_owned()),
            Some(Item::Number(number)) => Ok(*number),
            None => Ok(0),
        };
        Ok(match kind {
            Kind::Double => output::double(f64::from_bits(number()?)),
            Kind::Float => output::float(f32::from_bits(number()? as u32)),
            Kind::Int32 | Kind::Sfixed32 => (number()? as i32).into(),
            Kind::Int64 | Kind::Sfixed64 => number()?.cast_signed().into(),
            Kind::Uint32 | Kind::Fixed32 => (number()? as u32).into(),
            Kind::Uint64 | Kind::Fixed64 => number()?.to_string().into(),
            Kind::Sint32 => (output::unzigzag(number()?) as i32).into(),
            Kind::Sint64 => output::unzigzag(number()?).into(),
            Kind::Bool => (number()? != 0).into(),
            Kind::String => output::text(content()?)?.into(),
            Kind::Bytes => output::base64(content()?),
            Kind::Enum(values) => {
                let number = number()? as i32;
                let name =
                    values.get_value(number).map_or(number.to_string(), |it| it.name().to_owned());
                self.0.spend(name.len(), depth)?;
                name.into()
            }
            Kind::Message(kind) => {
                let mut object = self.message(kind, items, depth)?;
                match kind.full_name() {
                    TIMESTAMP => timestamp(&object).ok_or("a timestamp is out of range")?.into(),
                    _ if is_wrapper(kind) => object.remove("value").unwrap_or_default(),
                    _ => object.into(),
                }
            }
        })
    }
}

fn bytes(item: Item<'_>) -> Result<&[u8], String> {
    match item {
        Item::Bytes(bytes) => Ok(bytes),
        Item::Number(_) => Err("a string or message is written as a number".to_owned()),
    }
}

fn timestamp(object: &Map<String, Value>) -> Option<String> {
    let (seconds, nanos) = (object.get("seconds")?.as_i64()?, object.get("nanos")?.as_i64()?);
    // An instant of jiff's ends a day before the last one of Protobuf's, which is a common "never".
    let since = jiff::SignedDuration::from_secs(seconds)
        .checked_add(jiff::SignedDuration::from_nanos(nanos))?;
    Some(format!("{}Z", jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0).checked_add(since).ok()?))
}

/// `StringValue` and its like.
fn is_wrapper(kind: &MessageDescriptor) -> bool {
    kind.parent_file().name() == "google/protobuf/wrappers.proto"
}
