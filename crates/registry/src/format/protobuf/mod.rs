//! Protobuf schemas. Some clients send the text of a `.proto` file, and others its descriptor in base64.
//!
//! A descriptor is printed as text first, so the compiler sees only what its own parser has checked.

mod decode;
mod evolve;
mod print;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::FileDescriptor;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use protox::file::{File, FileResolver, GoogleFileResolver};

pub(super) use self::evolve::compare;
use super::Source;

const OWN_NAME: &str = "schema";
/// Of brackets, and likewise of the parts of a name. An option's value nests by both.
const MAX_NESTING: usize = 32;
const MAX_WORD_BYTES: usize = 256;
/// Of the package and the heads of the blocks around a place. Every full name there repeats them.
const MAX_SCOPE_BYTES: usize = 1024;

/// What Confluent's serializers import without a reference, beside `google/protobuf/`.
const KNOWN: [(&str, &str); 6] = [
    (
        "confluent/meta.proto",
        r#"package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type;
        message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/money.proto",
        "package google.type;
        message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/latlng.proto",
        "package google.type; message LatLng { double latitude = 1; double longitude = 2; }",
    ),
];

pub struct Protobuf {
    file: FileDescriptor,
    pub normal: String,
    pub was_binary: bool,
}

impl Protobuf {
    pub fn parse(text: &str, sources: &[Source]) -> Result<Self, String> {
        let binary = BASE64_STANDARD.decode(text.trim()).ok();
        let file = match &binary {
            Some(bytes) => {
                let given = FileDescriptorProto::decode(&bytes[..])
                    .map_err(|_| "it is neither a .proto file nor a descriptor in base64")?;
                // The imports say what its options mean.
                let imports = given.dependency.iter().map(|name| format!("import {name:?};"));
                let imports = compile(&String::from_iter(imports), sources)?;
                compile(&print::file(bytes, imports.parent_pool())?, sources)?
            }
            None => compile(text, sources)?,
        };
        let normal = print::file(&file.encode_to_vec(), file.parent_pool())?;
        Ok(Self { file, normal, was_binary: binary.is_some() })
    }

    pub fn serialized(&self) -> String {
        BASE64_STANDARD.encode(self.file.encode_to_vec())
    }
}

fn compile(text: &str, sources: &[Source]) -> Result<FileDescriptor, String> {
    let known = KNOWN.map(|(name, text)| (name.to_owned(), format!("syntax = \"proto3\"; {text}")));
    let mut files = BTreeMap::from(known);
    files.extend(sources.iter().map(|it| (it.name.clone(), it.text.clone())));
    files.insert(OWN_NAME.to_owned(), text.to_owned());
    files.values().try_for_each(|text| screen(text))?;
    let mut compiler = protox::Compiler::with_file_resolver(Files(files));
    // Only this form of the error has the line and the column.
    compiler.open_file(OWN_NAME).map_err(|why| format!("{why:?}"))?;
    let file = compiler.descriptor_pool().get_file_by_name(OWN_NAME);
    file.ok_or_else(|| "it did not compile".to_owned())
}

/// All that an import can reach.
struct Files(BTreeMap<String, String>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        GoogleFileResolver::new().open_file(name).or_else(|unknown| match self.0.get(name) {
            Some(text) => File::from_source(name, text),
            None => Err(unknown),
        })
    }
}

/// Refuses what the compiler would recurse on without a bound, or would trust.
fn screen(text: &str) -> Result<(), String> {
    let (mut rest, mut depth, mut dots, mut last_word) = (text, 0_usize, 0, "");
    let (mut scopes, mut package, mut head, mut is_package) = (Vec::new(), 0, 0, false);
    let is_in_word = |it: char| it == '_' || it.is_ascii_alphanumeric();
    while let Some(next) = rest.chars().next() {
        let through = |end: &str| rest[1..].find(end).map_or(rest.len(), |at| 1 + at + end.len());
        let mut length = next.len_utf8();
        match next {
            '#' => length = through("\n"),
            '/' if rest.starts_with("//") => length = through("\n"),
            '/' if rest.starts_with("/*") => {
                length = rest[2..].find("*/").map_or(rest.len(), |at| at + 4);
            }
            '"' | '\'' => {
                let mut is_escaped = false;
                let ends = |it: char| {
                    let ends = it == '\n' || it == next && !is_escaped;
                    is_escaped = it == '\\' && !is_escaped;
                    ends
                };
                length = rest[1..].find(ends).map_or(rest.len(), |at| at + 2);
            }
            '{' | '[' | '<' => depth += 1,
            '}' | ']' | '>' => depth = depth.saturating_sub(1),
            '.' => dots += 1,
            '=' | ';' | ',' | ':' => dots = 0,
            _ if is_in_word(next) => {
                length = rest.find(|it| !is_in_word(it)).unwrap_or(rest.len());
                if length > MAX_WORD_BYTES {
                    return Err(format!("a name has more than {MAX_WORD_BYTES} bytes"));
                } else if (last_word, &rest[..length]) == ("option", "map_entry") {
                    return Err("write map<KEY, VALUE> in place of the option map_entry".to_owned());
                }
                last_word = &rest[..length];
                is_package |= head == 0 && scopes.is_empty() && last_word == "package";
                head += length;
            }
            _ => {}
        }
        match next {
            '{' => scopes.push(head),
            '}' => _ = scopes.pop(),
            ';' if is_package => package += head,
            _ => {}
        }
        if matches!(next, '{' | '}' | ';') {
            (head, is_package) = (0, false);
            if package + scopes.iter().sum::<usize>() > MAX_SCOPE_BYTES {
                return Err(format!("a full name has more than {MAX_SCOPE_BYTES} bytes"));
            }
        }
        if depth.max(scopes.len()).max(dots) > MAX_NESTING {
            return Err(format!("it is nested more than {MAX_NESTING} deep"));
        }
        rest = &rest[length..];
    }
    Ok(())
}
