//! JSON Schema, drafts 4 to 2020-12. A `$ref` leads into the schema or one of its references, and nowhere else.

mod decode;
mod draft;
mod subset;
mod types;

use std::collections::{BTreeMap, BTreeSet};

use percent_encoding::percent_decode_str;
use serde_json::Value;

pub(super) use self::decode::decode;
use self::draft::Draft;
pub(super) use self::subset::compare;
use super::{Source, parse_json};

/// Keywords whose values are data, in which `$ref` means nothing.
const DATA: [&str; 4] = ["const", "default", "enum", "examples"];
/// Keywords whose values map names to schemas.
const NAMING: [&str; 6] =
    ["$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"];
const MAX_POINTER_BYTES: usize = 1024;
static ANYTHING: Value = Value::Bool(true);

pub struct JsonSchema {
    /// The schema's own is the last. They lack the keywords that their drafts ignore.
    documents: Vec<Value>,
    /// Where each `$ref` of each document leads: a document, and a JSON pointer in it.
    targets: Vec<BTreeMap<String, (usize, String)>>,
    pub normal: String,
}

/// A schema within a schema.
#[derive(Clone, Copy)]
struct Node<'a> {
    whole: &'a JsonSchema,
    document: usize,
    json: &'a Value,
}

impl<'a> Node<'a> {
    fn at(self, json: &'a Value) -> Self {
        Self { json, ..self }
    }

    fn get(self, keyword: &str) -> Option<Self> {
        self.json.get(keyword).map(|json| self.at(json))
    }

    fn get_or_anything(self, keyword: &str) -> Self {
        self.get(keyword).unwrap_or(self.at(&ANYTHING))
    }

    fn list(self, keyword: &str) -> Vec<Self> {
        self.json[keyword].as_array().into_iter().flatten().map(|json| self.at(json)).collect()
    }

    fn named(self, keyword: &str) -> Vec<(&'a str, Self)> {
        let all = self.json[keyword].as_object().into_iter().flatten();
        all.map(|(name, json)| (name.as_str(), self.at(json))).collect()
    }

    /// What its `$ref` names.
    fn target(self) -> Option<Self> {
        let (document, pointer) =
            self.whole.targets[self.document].get(self.json["$ref"].as_str()?)?;
        let json = self.whole.documents[*document].pointer(pointer)?;
        Some(Self { document: *document, json, ..self })
    }
}

impl JsonSchema {
    pub fn parse(text: &str, sources: &[Source]) -> Result<Self, String> {
        let texts = sources.iter().map(|it| it.text.as_str()).chain([text]);
        let documents = texts.map(parse_json).collect::<Result<Vec<_>, _>>()?;
        let mut own = documents[sources.len()].clone();
        Draft::of(&own).unwrap_or(Draft::Seven).check(&own)?;
        own.sort_all_objects();

        let mut index = Index::default();
        for (document, json) in documents.iter().enumerate() {
            index.draft = Draft::of(json);
            index.scan(json, (document, ""), false)?;
        }
        index.names.extend(
            sources.iter().enumerate().map(|(at, it)| (it.name.as_str(), (at, String::new()))),
        );
        let mut targets = vec![BTreeMap::new(); documents.len()];
        for &(document, reference) in &index.references {
            let target = index.resolve(document, reference);
            let target = target
                .filter(|(document, pointer)| documents[*document].pointer(pointer).is_some());
            let unknown = || {
                format!(
                    "$ref '{reference}' leads neither into the schema nor to a reference of that name"
                )
            };
            targets[document].insert(reference.to_owned(), target.ok_or_else(unknown)?);
        }
        let ignored = index.ignored;
        let mut schema = Self { documents, targets, normal: own.to_string() };
        schema.drop_keywords(ignored);
        Ok(schema)
    }

    /// One that a `$ref` leads into stays.
    fn drop_keywords(&mut self, keywords: Vec<(usize, String)>) {
        let targets = self.targets.iter().flat_map(BTreeMap::values);
        let targets = BTreeSet::from_iter(targets.map(|(at, it)| (*at, format!("{it}/"))));
        for (document, pointer) in keywords {
            let below = format!("{pointer}/");
            let next = targets.range((document, below.clone())..).next();
            if !next.is_some_and(|(at, it)| *at == document && it.starts_with(&below))
                && let Some((parent, keyword)) = pointer.rsplit_once('/')
                && let Some(Value::Object(schema)) = self.documents[document].pointer_mut(parent)
            {
                schema.remove(keyword);
            }
        }
    }

    fn root(&self) -> Node<'_> {
        let document = self.documents.len() - 1;
        Node { whole: self, document, json: &self.documents[document] }
    }
}

/// What the documents define and refer to.
#[derive(Default)]
struct Index<'a> {
    names: BTreeMap<&'a str, (usize, String)>,
    anchors: BTreeMap<(usize, &'a str), String>,
    references: Vec<(usize, &'a str)>,
    /// That of the document being scanned. Validators differ on one that names none, so all of it counts.
    draft: Option<Draft>,
    /// The keywords that their document's draft ignores, each by a pointer.
    ignored: Vec<(usize, String)>,
}

impl<'a> Index<'a> {
    fn scan(
        &mut self,
        json: &'a Value,
        (document, pointer): (usize, &str),
        are_names: bool,
    ) -> Result<(), String> {
        if pointer.len() > MAX_POINTER_BYTES {
            return Err(format!("a path in it has more than {MAX_POINTER_BYTES} bytes"));
        }
        for (at, item) in json.as_array().into_iter().flatten().enumerate() {
            self.scan(item, (document, &format!("{pointer}/{at}")), false)?;
        }
        for (key, value) in json.as_object().into_iter().flatten() {
            let keyword = if are_names { "" } else { key.as_str() };
            if self.draft.is_some_and(|draft| draft.ignores(json, keyword)) {
                self.ignored.push((document, format!("{pointer}/{keyword}")));
            }
            match (keyword, value.as_str()) {
                ("$ref", Some(reference)) => self.references.push((document, reference)),
                ("$id" | "id", Some(name)) if !name.starts_with('#') => {
                    self.names.insert(name.trim_end_matches('#'), (document, pointer.to_owned()));
                }
                ("$id" | "id" | "$anchor" | "$dynamicAnchor", Some(name)) => {
                    self.anchors
                        .insert((document, name.trim_start_matches('#')), pointer.to_owned());
                }
                _ if DATA.contains(&keyword) => {}
                _ => {
                    let inner = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
                    self.scan(value, (document, &inner), NAMING.contains(&keyword))?;
                }
            }
        }
        Ok(())
    }

    fn resolve(&self, from: usize, reference: &str) -> Option<(usize, String)> {
        let (name, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let (document, base) = match name {
            "" => (from, String::new()),
            _ => {
                let last = name.rsplit('/').next().unwrap_or(name);
                let spellings = [name, name.trim_start_matches("./"), last];
                spellings.into_iter().find_map(|name| self.names.get(name))?.clone()
            }
        };
        let fragment = percent_decode_str(fragment).decode_utf8().ok()?;
        if fragment.is_empty() || fragment.starts_with('/') {
            return Some((document, format!("{base}{fragment}")));
        }
        let anchors: &BTreeMap<(usize, &str), String> = &self.anchors;
        Some((document, anchors.get(&(document, &*fragment))?.clone()))
    }
}
