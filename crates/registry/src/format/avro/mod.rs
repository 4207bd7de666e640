//! Avro schemas, as a graph whose nodes refer to each other by index.
//!
//! So a name is followed in constant time, and nothing is ever expanded.

mod decode;
mod resolve;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

pub(super) use self::resolve::compare;
use super::{Findings, Source, parse_json};

const PRIMITIVES: [(&str, Primitive); 8] = [
    ("null", Primitive::Null),
    ("boolean", Primitive::Boolean),
    ("int", Primitive::Int),
    ("long", Primitive::Long),
    ("float", Primitive::Float),
    ("double", Primitive::Double),
    ("bytes", Primitive::Bytes),
    ("string", Primitive::String),
];
const MAX_NAME_BYTES: usize = 512;
const MAX_PRECISION: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Primitive {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
}

enum Shape {
    Primitive(Primitive),
    Record(Vec<Member>),
    Enum { symbols: Vec<String>, has_default: bool },
    Fixed(u64),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
}

/// The one logical type that changes how a value is resolved and spelled.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Decimal {
    precision: u64,
    scale: u64,
}

struct Node {
    /// The full name of a named type, and otherwise such as `int` or `array`.
    name: String,
    aliases: Vec<String>,
    shape: Shape,
    decimal: Option<Decimal>,
}

struct Member {
    name: String,
    aliases: Vec<String>,
    node: usize,
    default: Option<Value>,
}

pub struct Avro {
    nodes: Vec<Node>,
    root: usize,
    pub normal: String,
    /// Names its first default that is not of its field's type.
    pub flaw: Option<String>,
}

impl Avro {
    pub fn parse(text: &str, sources: &[Source]) -> Result<Self, String> {
        let mut parser = Parser::default();
        for Source { name, text } in sources {
            parser.document(text).map_err(|why| format!("in the reference {name}: {why}"))?;
            parser.drop_unfit_defaults();
        }
        let (root, mut normal) = parser.document(text)?;
        let flaw = parser.drop_unfit_defaults();
        normal.sort_all_objects();
        Ok(Self { nodes: parser.nodes, root, normal: normal.to_string(), flaw })
    }
}

#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    names: BTreeMap<String, usize>,
    /// Where the present document's nodes begin. It may define anew what a reference has defined.
    first_own: usize,
}

impl Parser {
    fn document(&mut self, text: &str) -> Result<(usize, Value), String> {
        self.first_own = self.nodes.len();
        let mut json = parse_json(text)?;
        let root = self.schema(&mut json, "")?;
        Ok((root, json))
    }

    /// No reader can use them, so they count as absent. It names the present document's first.
    fn drop_unfit_defaults(&mut self) -> Option<String> {
        let (mut work, mut unfit, mut first) = (Findings::default(), Vec::new(), None);
        for (record, node) in self.nodes.iter().enumerate().skip(self.first_own) {
            let Shape::Record(members) = &node.shape else { continue };
            for (place, Member { name, node: kind, default, .. }) in members.iter().enumerate() {
                if default.as_ref().is_some_and(|it| !self.fits(it, *kind, &mut work)) {
                    unfit.push((record, place));
                    first.get_or_insert_with(|| {
                        format!("the default of {}.{name} is not of its type", node.name)
                    });
                }
            }
        }
        for (record, place) in unfit {
            if let Shape::Record(members) = &mut self.nodes[record].shape {
                members[place].default = None;
            }
        }
        first
    }

    /// Leaves `json` in its normal form: with full names, and primitives as plain strings.
    fn schema(&mut self, json: &mut Value, space: &str) -> Result<usize, String> {
        match json {
            Value::String(name) => {
                let node = self.named(name, space)?;
                name.clone_from(&self.nodes[node].name);
                Ok(node)
            }
            Value::Array(branches) => self.union(branches, space),
            Value::Object(object) if object.len() == 1 && object.contains_key("type") => {
                *json = object["type"].take();
                self.schema(json, space)
            }
            Value::Object(object) => self.complex(object, space),
            other => Err(format!("{other} is not a type")),
        }
    }

    fn named(&mut self, name: &str, space: &str) -> Result<usize, String> {
        if let Some((_, primitive)) = PRIMITIVES.iter().find(|it| it.0 == name) {
            return Ok(self.add(name, Shape::Primitive(*primitive)));
        }
        let found = self.names.get(&qualified(name, space)).or_else(|| self.names.get(name));
        found.copied().ok_or_else(|| format!("the type '{name}' is not defined, nor referenced"))
    }

    fn add(&mut self, name: &str, shape: Shape) -> usize {
        self.nodes.push(Node { name: name.to_owned(), aliases: Vec::new(), shape, decimal: None });
        self.nodes.len() - 1
    }

    fn union(&mut self, branches: &mut [Value], space: &str) -> Result<usize, String> {
        let (mut nodes, mut seen) = (Vec::new(), BTreeSet::new());
        for branch in branches {
            let node = self.schema(branch, space)?;
            let Node { name, shape, .. } = &self.nodes[node];
            if matches!(shape, Shape::Union(_)) || !seen.insert(name.clone()) {
                return Err(format!("a union cannot hold another {name}"));
            }
            nodes.push(node);
        }
        Ok(self.add("union", Shape::Union(nodes)))
    }

    fn complex(&mut self, object: &mut Map<String, Value>, space: &str) -> Result<usize, String> {
        let kind = string(object, "type")?;
        let node = match kind.as_str() {
            "record" | "error" | "enum" | "fixed" => self.definition(&kind, object, space)?,
            "array" => {
                let items = self.schema(need(object, "items")?, space)?;
                self.add("array", Shape::Array(items))
            }
            "map" => {
                let values = self.schema(need(object, "values")?, space)?;
                self.add("map", Shape::Map(values))
            }
            _ if PRIMITIVES.iter().any(|it| it.0 == kind) => self.named(&kind, space)?,
            _ => return self.schema(need(object, "type")?, space),
        };
        self.nodes[node].decimal = decimal(object, &self.nodes[node].shape);
        Ok(node)
    }

    fn definition(
        &mut self,
        kind: &str,
        object: &mut Map<String, Value>,
        outer: &str,
    ) -> Result<usize, String> {
        let given = object.remove("namespace");
        let space = given.as_ref().and_then(Value::as_str).unwrap_or(outer);
        let name = qualified(&string(object, "name")?, space);
        let (space, short) = name.rsplit_once('.').unwrap_or(("", &name));
        check_name(short)?;
        if name.len() > MAX_NAME_BYTES || PRIMITIVES.iter().any(|it| it.0 == name) {
            return Err(format!("'{short}' is a primitive's name, or its full name is too long"));
        }
        object.insert("name".to_owned(), name.as_str().into());
        if space.is_empty() && !outer.is_empty() {
            object.insert("namespace".to_owned(), "".into());
        }
        let node = self.add(&name, Shape::Record(Vec::new()));
        if self.names.insert(name.clone(), node).is_some_and(|old| old >= self.first_own) {
            return Err(format!("the type '{name}' is defined twice"));
        }
        self.nodes[node].aliases = strings(object, "aliases")?;
        let shape = match kind {
            "fixed" => Shape::Fixed(need(object, "size")?.as_u64().ok_or("a size is a number")?),
            "enum" => {
                need(object, "symbols")?;
                let (symbols, default) = (strings(object, "symbols")?, object.get("default"));
                check_names(symbols.iter())?;
                if default.is_some_and(|it| !symbols.iter().any(|symbol| it == symbol)) {
                    return Err(format!("the default of {name} is not one of its symbols"));
                }
                Shape::Enum { symbols, has_default: default.is_some() }
            }
            _ => Shape::Record(self.members(need(object, "fields")?, space)?),
        };
        self.nodes[node].shape = shape;
        Ok(node)
    }

    fn members(&mut self, fields: &mut Value, space: &str) -> Result<Vec<Member>, String> {
        let mut members = Vec::new();
        for field in fields.as_array_mut().ok_or("'fields' must be a list")? {
            let field = field.as_object_mut().ok_or("a field must be an object")?;
            members.push(Member {
                name: string(field, "name")?,
                aliases: strings(field, "aliases")?,
                node: self.schema(need(field, "type")?, space)?,
                default: field.get("default").cloned(),
            });
        }
        check_names(members.iter().map(|member| &member.name))?;
        Ok(members)
    }

    /// Whether `value` may be the default of a field of this type.
    fn fits(&self, value: &Value, node: usize, work: &mut Findings) -> bool {
        let shape = &self.nodes[node].shape;
        let steps = if let Shape::Enum { symbols, .. } = shape { symbols.len() } else { 1 };
        if !work.proceed(steps, 0) {
            return false;
        }
        match (shape, value) {
            (Shape::Primitive(Primitive::Null), Value::Null)
            | (Shape::Primitive(Primitive::Boolean), Value::Bool(_))
            | (Shape::Primitive(Primitive::Float | Primitive::Double), Value::Number(_))
            | (Shape::Primitive(Primitive::Bytes | Primitive::String), Value::String(_))
            | (Shape::Fixed(_), Value::String(_)) => true,
            (Shape::Primitive(Primitive::Float | Primitive::Double), Value::String(text)) => {
                text.parse::<f64>().is_ok()
            }
            (Shape::Primitive(Primitive::Int), _) => {
                value.as_i64().is_some_and(|it| i32::try_from(it).is_ok())
            }
            (Shape::Primitive(Primitive::Long), _) => value.is_i64(),
            (Shape::Enum { symbols, .. }, Value::String(symbol)) => symbols.contains(symbol),
            (Shape::Array(item), Value::Array(all)) => {
                all.iter().all(|it| self.fits(it, *item, work))
            }
            (Shape::Map(item), Value::Object(all)) => {
                all.values().all(|it| self.fits(it, *item, work))
            }
            (Shape::Union(branches), _) => branches.iter().any(|it| self.fits(value, *it, work)),
            (Shape::Record(members), Value::Object(all)) => {
                members.iter().all(|member| match all.get(&member.name) {
                    Some(value) => self.fits(value, member.node, work),
                    None => work.proceed(1, 0) && member.default.is_some(),
                })
            }
            _ => false,
        }
    }
}

/// The specification has readers ignore a logical type that is unknown or invalid.
fn decimal(object: &Map<String, Value>, shape: &Shape) -> Option<Decimal> {
    let is_binary = matches!(shape, Shape::Primitive(Primitive::Bytes) | Shape::Fixed(_));
    let precision = object.get("precision")?.as_u64()?;
    let scale = object.get("scale").map_or(Some(0), Value::as_u64)?;
    let is_valid = is_binary
        && object.get("logicalType")?.as_str()? == "decimal"
        && (1..=MAX_PRECISION).contains(&precision)
        && scale <= precision;
    is_valid.then_some(Decimal { precision, scale })
}

fn qualified(name: &str, space: &str) -> String {
    if name.contains('.') || space.is_empty() { name.to_owned() } else { format!("{space}.{name}") }
}

fn need<'a>(object: &'a mut Map<String, Value>, key: &str) -> Result<&'a mut Value, String> {
    object.get_mut(key).ok_or_else(|| format!("'{key}' is missing"))
}

fn string(object: &Map<String, Value>, key: &str) -> Result<String, String> {
    let text = object.get(key).and_then(Value::as_str);
    text.map(str::to_owned).ok_or_else(|| format!("'{key}' must be given as a string"))
}

fn strings(object: &Map<String, Value>, key: &str) -> Result<Vec<String>, String> {
    let list = object.get(key).map_or(Ok(Vec::new()), |it| serde_json::from_value(it.clone()));
    list.map_err(|_| format!("'{key}' must be a list of strings"))
}

/// Letters need not be ASCII, since Avro's Java library takes any.
fn check_name(name: &str) -> Result<(), String> {
    let is_valid = name.starts_with(|it: char| it == '_' || it.is_alphabetic())
        && name.chars().all(|it| it == '_' || it.is_alphanumeric())
        && name.len() <= MAX_NAME_BYTES;
    if is_valid { Ok(()) } else { Err(format!("'{name}' is not a valid name")) }
}

fn check_names<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    names.try_for_each(|name| match seen.insert(name) {
        true => check_name(name),
        false => Err(format!("the name '{name}' is used twice")),
    })
}
