//! A file's descriptor as text: with full names, fields in the order of their numbers, and no comments.
//!
//! Messages keep their order, because a serializer names one by its place.

use std::collections::{BTreeMap, BTreeSet};

use prost_reflect::prost::Message;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
};
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, ReflectMessage, Value};

/// Where in a descriptor something is: each step is a list's name and a place in it.
type Path = Vec<(String, usize)>;

/// `pool` has the file's imports.
pub(super) fn file(bytes: &[u8], pool: &DescriptorPool) -> Result<String, String> {
    let file = FileDescriptorProto::decode(bytes).map_err(|why| why.to_string())?;
    let kind = pool.get_message_by_name("google.protobuf.FileDescriptorProto");
    // A schema could define a message of that name itself.
    let kind = kind.filter(|it| it.parent_file().name() == "google/protobuf/descriptor.proto");
    let reflected = DynamicMessage::decode(kind.unwrap_or_else(|| file.descriptor()), bytes);
    let mut printer = Printer { is_proto3: file.syntax() == "proto3", ..Printer::default() };
    printer.collect_options(&reflected.map_err(|why| why.to_string())?, Path::new());

    let syntax = if file.syntax().is_empty() { "proto2" } else { file.syntax() };
    printer.line(format!("syntax = {syntax:?};"));
    if !file.package().is_empty() {
        printer.line(format!("package {};", file.package()));
    }
    let public = BTreeSet::from_iter(file.public_dependency.iter().copied());
    let imports = file.dependency.iter().zip(0..).map(|(name, at)| (name, public.contains(&at)));
    for (name, is_public) in BTreeSet::from_iter(imports) {
        printer.line(format!("import {}{name:?};", if is_public { "public " } else { "" }));
    }
    let root = Path::new();
    printer.statements(&root);
    let scope = Scope::new(&root, "message_type", &file.message_type);
    printer.definitions(scope, &file.enum_type, &file.extension);
    for (at, service) in file.service.iter().enumerate() {
        let path = below(&root, "service", at);
        printer.open(format!("service {}", service.name()), &path);
        for (at, method) in service.method.iter().enumerate() {
            let stream = |is_stream| if is_stream { "stream " } else { "" };
            let (takes, gives) =
                (stream(method.client_streaming()), stream(method.server_streaming()));
            let (name, input, output) = (method.name(), method.input_type(), method.output_type());
            let head = format!("rpc {name}({takes}{input}) returns ({gives}{output})");
            printer.open(head, &below(&path, "method", at));
            printer.close();
        }
        printer.close();
    }
    Ok(printer.text)
}

fn below(path: &Path, list: &str, at: usize) -> Path {
    path.iter().cloned().chain([(list.to_owned(), at)]).collect()
}

/// The messages of a file or message that are still to be printed. Maps and groups take theirs out.
struct Scope<'a> {
    path: Path,
    messages: BTreeMap<&'a str, (Path, &'a DescriptorProto)>,
}

impl<'a> Scope<'a> {
    fn new(path: &Path, list: &str, all: &'a [DescriptorProto]) -> Self {
        let messages =
            all.iter().enumerate().map(|(at, it)| (it.name(), (below(path, list, at), it)));
        Self { path: path.clone(), messages: messages.collect() }
    }
}

#[derive(Default)]
struct Printer {
    text: String,
    depth: usize,
    is_proto3: bool,
    options: BTreeMap<Path, Vec<String>>,
}

impl Printer {
    fn collect_options(&mut self, descriptor: &DynamicMessage, path: Path) {
        for (field, value) in descriptor.fields() {
            match value {
                Value::Message(options) if field.name() == "options" => {
                    let plain = options
                        .fields()
                        .map(|(it, value)| (it.name().to_owned(), it.kind(), value));
                    let custom = options.extensions();
                    let custom = custom
                        .map(|(it, value)| (format!("({})", it.full_name()), it.kind(), value));
                    let spelled = plain.chain(custom).flat_map(|(name, kind, value)| {
                        let each = value.as_list().unwrap_or(std::slice::from_ref(value));
                        each.iter().map(move |it| format!("{name} = {}", constant(it, &kind)))
                    });
                    self.options.insert(path.clone(), spelled.collect());
                }
                Value::List(all) => {
                    for (at, inner) in all.iter().filter_map(Value::as_message).enumerate() {
                        self.collect_options(inner, below(&path, field.name(), at));
                    }
                }
                _ => {}
            }
        }
    }

    fn line(&mut self, line: String) {
        self.text += &format!("{}{line}\n", "  ".repeat(self.depth));
    }

    fn open(&mut self, head: String, path: &Path) {
        self.line(format!("{head} {{"));
        self.depth += 1;
        self.statements(path);
    }

    fn close(&mut self) {
        self.depth -= 1;
        self.line("}".to_owned());
    }

    fn statements(&mut self, path: &Path) {
        for option in self.options.remove(path).unwrap_or_default() {
            self.line(format!("option {option};"));
        }
    }

    fn brackets(&mut self, path: &Path, mut options: Vec<String>) -> String {
        options.extend(self.options.remove(path).unwrap_or_default());
        if options.is_empty() { String::new() } else { format!(" [{}]", options.join(", ")) }
    }

    fn definitions(
        &mut self,
        mut scope: Scope<'_>,
        enums: &[EnumDescriptorProto],
        extensions: &[FieldDescriptorProto],
    ) {
        for (at, extension) in extensions.iter().enumerate() {
            let path = below(&scope.path, "extension", at);
            self.line(format!("extend {} {{", extension.extendee()));
            self.depth += 1;
            self.field(extension, &path, &mut scope);
            self.close();
        }
        let mut messages = Vec::from_iter(scope.messages.into_values());
        messages.sort_by(|a, b| a.0.cmp(&b.0));
        for (path, message) in messages {
            self.message(format!("message {}", message.name()), message, &path);
        }
        for (at, definition) in enums.iter().enumerate() {
            let path = below(&scope.path, "enum_type", at);
            self.open(format!("enum {}", definition.name()), &path);
            for (at, value) in definition.value.iter().enumerate() {
                let options = self.brackets(&below(&path, "value", at), Vec::new());
                self.line(format!("{} = {}{options};", value.name(), value.number()));
            }
            let ranges = definition.reserved_range.iter().map(|it| (it.start(), it.end()));
            self.reserved(ranges, &definition.reserved_name);
            self.close();
        }
    }

    fn message(&mut self, head: String, message: &DescriptorProto, path: &Path) {
        self.open(head, path);
        let mut scope = Scope::new(path, "nested_type", &message.nested_type);
        let mut fields = Vec::from_iter(message.field.iter().enumerate());
        fields.sort_by_key(|(_, field)| (oneof_of(field), field.number()));
        for run in fields.chunk_by(|a, b| oneof_of(a.1) == oneof_of(b.1)) {
            let oneof = oneof_of(run[0].1).and_then(|at| Some((at, message.oneof_decl.get(at)?)));
            if let Some((at, oneof)) = oneof {
                self.open(format!("oneof {}", oneof.name()), &below(path, "oneof_decl", at));
            }
            for (at, field) in run {
                self.field(field, &below(path, "field", *at), &mut scope);
            }
            if oneof.is_some() {
                self.close();
            }
        }
        let ranges =
            message.reserved_range.iter().map(|it| (it.start(), it.end().saturating_sub(1)));
        self.reserved(ranges, &message.reserved_name);
        for range in &message.extension_range {
            self.line(format!(
                "extensions {} to {};",
                range.start(),
                range.end().saturating_sub(1)
            ));
        }
        self.definitions(scope, &message.enum_type, &message.extension);
        self.close();
    }

    fn reserved(&mut self, ranges: impl Iterator<Item = (i32, i32)>, names: &[String]) {
        ranges.for_each(|(first, last)| self.line(format!("reserved {first} to {last};")));
        names.iter().for_each(|name| self.line(format!("reserved {name:?};")));
    }

    fn field(&mut self, field: &FieldDescriptorProto, path: &Path, scope: &mut Scope<'_>) {
        let label = match field.label() {
            Label::Repeated => "repeated ",
            Label::Required => "required ",
            _ if oneof_of(field).is_some() || self.is_proto3 && !field.proto3_optional() => "",
            Label::Optional => "optional ",
        };
        let mut options = Vec::new();
        if let Some(default) = &field.default_value {
            options.push(match field.r#type() {
                Type::String => format!("default = {}", quoted(default.as_bytes())),
                Type::Bytes => format!("default = \"{default}\""),
                _ => format!("default = {default}"),
            });
        }
        if let Some(name) = field.json_name.as_ref().filter(|it| **it != camel_case(field.name())) {
            options.push(format!("json_name = {}", quoted(name.as_bytes())));
        }
        let (name, kind) = (field.name(), type_of(field));
        let tail = format!("= {}{}", field.number(), self.brackets(path, options));
        let short = kind.rsplit('.').next().unwrap_or_default();
        let is_entry = |it: &DescriptorProto| it.options.as_ref().is_some_and(|it| it.map_entry());
        let is_inline = field.r#type() == Type::Group
            || scope.messages.get(short).is_some_and(|(_, it)| is_entry(it));
        match is_inline.then(|| scope.messages.remove(short)).flatten() {
            Some((_, entry)) if is_entry(entry) => {
                let types = Vec::from_iter(entry.field.iter().map(type_of)).join(", ");
                self.line(format!("map<{types}> {name} {tail};"));
            }
            Some((path, group)) => {
                self.message(format!("{label}group {short} {tail}"), group, &path)
            }
            None => self.line(format!("{label}{kind} {name} {tail};")),
        }
    }
}

/// Not the one that `optional` makes up.
fn oneof_of(field: &FieldDescriptorProto) -> Option<usize> {
    field.oneof_index.filter(|_| !field.proto3_optional()).and_then(|at| at.try_into().ok())
}

fn type_of(field: &FieldDescriptorProto) -> String {
    match field.type_name() {
        "" => field.r#type().as_str_name().trim_start_matches("TYPE_").to_lowercase(),
        name => name.to_owned(),
    }
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().chars();
    let rest = words.flat_map(|word| {
        word.char_indices().map(|(at, it)| if at == 0 { it.to_ascii_uppercase() } else { it })
    });
    first.chain(rest).collect()
}

fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", bytes.escape_ascii())
}

fn constant(value: &Value, kind: &Kind) -> String {
    match value {
        Value::Bool(it) => it.to_string(),
        Value::I32(it) => it.to_string(),
        Value::I64(it) => it.to_string(),
        Value::U32(it) => it.to_string(),
        Value::U64(it) => it.to_string(),
        Value::F32(it) => format!("{it:?}").to_lowercase(),
        Value::F64(it) => format!("{it:?}").to_lowercase(),
        Value::String(it) => quoted(it.as_bytes()),
        Value::Bytes(it) => quoted(it),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|it| it.get_value(*number)) {
            Some(value) => value.name().to_owned(),
            None => number.to_string(),
        },
        Value::Message(message) => {
            let fields = message
                .fields()
                .map(|(it, value)| format!("{}: {}", it.name(), constant(value, &it.kind())));
            format!("{{{}}}", Vec::from_iter(fields).join(", "))
        }
        Value::List(all) => {
            format!("[{}]", Vec::from_iter(all.iter().map(|it| constant(it, kind))).join(", "))
        }
        Value::Map(all) => {
            let of_values = kind.as_message().and_then(|it| it.get_field(2)).map(|it| it.kind());
            let entries = all.iter().map(|(key, value)| {
                let value = constant(value, of_values.as_ref().unwrap_or(kind));
                format!("{{key: {}, value: {value}}}", constant(&key.clone().into(), kind))
            });
            format!("[{}]", Vec::from_iter(BTreeSet::from_iter(entries)).join(", "))
        }
    }
}
