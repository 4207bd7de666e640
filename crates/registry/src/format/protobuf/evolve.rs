//! Whether one file's messages read another's, by the language guide's "Updating A Message Type".

use std::collections::BTreeSet;

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::Protobuf;
use crate::format::Findings;

pub(in crate::format) fn compare(reader: &Protobuf, writer: &Protobuf, findings: &mut Findings) {
    let (own, other) = (reader.file.package_name(), writer.file.package_name());
    if own != other {
        return findings.add("the package", format!("'{other}' cannot be read as '{own}'"));
    }
    let mut pending = Vec::new();
    let all = writer.file.parent_pool().all_messages();
    for written in all.filter(|it| it.parent_file() == writer.file && !it.is_map_entry()) {
        match reader.file.parent_pool().get_message_by_name(written.full_name()) {
            Some(read) => pending.push((read, written)),
            None => findings.add(written.full_name(), "the message is missing"),
        }
    }
    let mut seen = BTreeSet::new();
    while let Some((read, written)) = pending.pop() {
        if !seen.insert((read.full_name().to_owned(), written.full_name().to_owned())) {
            continue;
        }
        if !findings.proceed(1 + read.fields().len() + written.fields().len(), 0) {
            return;
        }
        for field in read.fields() {
            let sent = written.get_field(field.number());
            if field.is_required() && !sent.as_ref().is_some_and(FieldDescriptor::is_required) {
                findings.add(field.full_name(), "the field is required, and may not be written");
            }
            let Some(sent) = sent else { continue };
            let is_number = !matches!(field.kind(), Kind::String | Kind::Bytes | Kind::Message(_));
            if encoding(&field) != encoding(&sent) || is_number && field.is_list() != sent.is_list()
            {
                let what = format!("{} cannot be read as {}", spelled(&sent), spelled(&field));
                findings.add(field.full_name(), what);
            } else if let (Kind::Message(own), Kind::Message(other)) = (field.kind(), sent.kind()) {
                pending.push((own, other));
            }
        }
        compare_oneofs(&read, &written, findings);
    }
}

fn compare_oneofs(read: &MessageDescriptor, written: &MessageDescriptor, findings: &mut Findings) {
    for oneof in read.oneofs() {
        let sent = oneof.fields().filter_map(|field| written.get_field(field.number()));
        let home = |it: FieldDescriptor| match it.containing_oneof() {
            Some(oneof) => oneof.name().to_owned(),
            None => it.name().to_owned(),
        };
        if BTreeSet::from_iter(sent.map(home)).len() > 1 {
            findings
                .add(oneof.full_name(), "the oneof keeps one of fields that are written together");
        }
    }
    for oneof in written.oneofs().filter(|oneof| !oneof.is_synthetic()) {
        for lost in oneof.fields().filter(|field| read.get_field(field.number()).is_none()) {
            findings.add(lost.full_name(), "the field is missing, so its oneof would seem unset");
        }
    }
}

/// Types with the same one read each other's values.
fn encoding(field: &FieldDescriptor) -> &'static str {
    match field.kind() {
        Kind::Int32 | Kind::Uint32 | Kind::Int64 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => {
            "varint"
        }
        Kind::Sint32 | Kind::Sint64 => "zigzag",
        Kind::Fixed32 | Kind::Sfixed32 => "fixed32",
        Kind::Fixed64 | Kind::Sfixed64 => "fixed64",
        Kind::Float => "float",
        Kind::Double => "double",
        Kind::String | Kind::Bytes => "bytes",
        Kind::Message(_) if field.is_group() => "group",
        Kind::Message(_) => "message",
    }
}

fn spelled(field: &FieldDescriptor) -> String {
    format!("{}{:?}", if field.is_list() { "repeated " } else { "" }, field.kind())
}
