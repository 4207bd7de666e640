//! Whether all that is valid under a writer's schema is valid under a reader's.
//!
//! Each keyword of the reader must follow from what the writer says. What cannot be shown to follow
//! counts as incompatible, so a wrong verdict can only be a refusal.

use std::collections::BTreeSet;

use serde_json::Value;

use super::types::{Types, keeps_bound, values};
use super::{ANYTHING, JsonSchema, Node};
use crate::format::Findings;

/// A failure has the path in the reader's schema, and what is wrong there.
type Verdict = Result<(), (String, String)>;
/// A reader's node and a writer's, by their addresses, and the types that are in question.
type Pair = (usize, usize, Types);

pub(in crate::format) fn compare(
    reader: &JsonSchema,
    writer: &JsonSchema,
    findings: &mut Findings,
) {
    let mut proof = Proof { work: findings, assumed: BTreeSet::new(), trail: Vec::new(), depth: 0 };
    if let Err((path, what)) = proof.covers(reader.root(), writer.root(), Types::ALL) {
        findings.add(format!("#{path}"), what);
    }
}

struct Proof<'a> {
    work: &'a mut Findings,
    /// What is shown or being shown, which ends recursion. A failure takes back all that rested on it.
    assumed: BTreeSet<Pair>,
    trail: Vec<Pair>,
    depth: usize,
}

impl Proof<'_> {
    fn covers(&mut self, reader: Node<'_>, writer: Node<'_>, types: Types) -> Verdict {
        self.spend(values(writer.json).map_or(1, <[Value]>::len))?;
        let types = types.and(Types::of(writer.json));
        let (pair, before) = ((address(reader), address(writer), types), self.trail.len());
        if types == Types::NONE || !self.assumed.insert(pair) {
            return Ok(());
        }
        self.trail.push(pair);
        let verdict = if *reader.json == false {
            refuse("nothing is allowed here, and something may be written")
        } else if self.same(reader, writer, &mut BTreeSet::new(), 0) {
            Ok(())
        } else {
            let mut keywords = reader.json.as_object().into_iter().flat_map(|it| it.keys());
            keywords.try_for_each(|it| within(it, self.follows(reader, it, writer, types)))
        };
        if verdict.is_err() {
            for pair in self.trail.drain(before..) {
                self.assumed.remove(&pair);
            }
        }
        verdict
    }

    /// From the writer's own keywords, from one schema that it includes, or from each of its alternatives.
    fn follows(
        &mut self,
        reader: Node<'_>,
        keyword: &str,
        writer: Node<'_>,
        types: Types,
    ) -> Verdict {
        self.spend(values(writer.json).map_or(1, <[Value]>::len))?;
        let types = types.and(Types::of(writer.json));
        if types.and(Types::bound_by(keyword)) == Types::NONE {
            return Ok(());
        }
        self.depth += 1;
        let mut verdict = self.follows_directly(reader, keyword, writer, types);
        for part in writer.target().into_iter().chain(writer.list("allOf")) {
            verdict = verdict.or_else(|_| self.follows(reader, keyword, part, types));
        }
        for choices in
            ["anyOf", "oneOf"].map(|it| writer.list(it)).iter().filter(|it| !it.is_empty())
        {
            let each =
                |_| choices.iter().try_for_each(|it| self.follows(reader, keyword, *it, types));
            verdict = verdict.or_else(each);
        }
        self.depth -= 1;
        verdict
    }

    fn follows_directly(
        &mut self,
        reader: Node<'_>,
        keyword: &str,
        writer: Node<'_>,
        types: Types,
    ) -> Verdict {
        let own = &reader.json[keyword];
        self.spend(size(own) + size(&writer.json[keyword]))?;
        if let Some(is_kept) = keeps_bound(reader.json, keyword, writer.json, types) {
            return demand(is_kept, || format!("what is written may break the limit {own}"));
        }
        match keyword {
            "type" => {
                let left = types.without(Types::declared(reader.json));
                demand(left == Types::NONE, || format!("{left} may be written, and is not allowed"))
            }
            "enum" | "const" => {
                let allowed = if keyword == "enum" {
                    own.as_array().map(Vec::as_slice)
                } else {
                    values(reader.json)
                };
                let allowed =
                    BTreeSet::from_iter(allowed.into_iter().flatten().map(Value::to_string));
                let null = [Value::Null];
                let Some(sent) =
                    values(writer.json).or((types == Types::NULL).then_some(&null[..]))
                else {
                    return refuse("other values may be written");
                };
                let mut sent =
                    sent.iter().filter(|it| types.and(Types::of_value(it)) != Types::NONE);
                sent.try_for_each(|it| {
                    demand(allowed.contains(&it.to_string()), || {
                        format!("{it} may be written, and is not allowed")
                    })
                })
            }
            "required" => {
                let sent = BTreeSet::from_iter(required(writer));
                required(reader).try_for_each(|it| {
                    demand(sent.contains(it), || format!("'{it}' may not be written"))
                })
            }
            "properties" => reader.named(keyword).into_iter().try_for_each(|(name, own)| {
                within(name, self.covers(own, property(writer, name), Types::ALL))
            }),
            "patternProperties" => {
                reader.named(keyword).into_iter().try_for_each(|(pattern, own)| {
                    within(
                        pattern,
                        match writer.get(keyword).and_then(|it| it.get(pattern)) {
                            Some(sent) => self.covers(own, sent, Types::ALL),
                            None => self.covers_other_properties(own, reader.at(&ANYTHING), writer),
                        },
                    )
                })
            }
            "additionalProperties" => self.covers_other_properties(reader.at(own), reader, writer),
            "items" | "prefixItems" | "additionalItems" => {
                let ((own, own_rest), (sent, sent_rest)) = (items(reader), items(writer));
                (0..=own.len().max(sent.len())).try_for_each(|at| {
                    self.covers(
                        *own.get(at).unwrap_or(&own_rest),
                        *sent.get(at).unwrap_or(&sent_rest),
                        Types::ALL,
                    )
                })
            }
            "$ref" => reader.target().map_or(Ok(()), |own| self.covers(own, writer, types)),
            "allOf" => {
                reader.list(keyword).into_iter().try_for_each(|own| self.covers(own, writer, types))
            }
            "anyOf" | "oneOf" if self.keeps(reader, &[keyword], writer) => Ok(()),
            "anyOf" | "oneOf" => types.each().try_for_each(|kind| {
                let choices = reader.list(keyword);
                let Some(taker) =
                    choices.iter().position(|own| self.covers(*own, writer, kind).is_ok())
                else {
                    return refuse(format!("no choice takes every {kind} that may be written"));
                };
                let mut rivals = choices.iter().enumerate().filter(|(at, _)| *at != taker);
                let is_alone =
                    keyword == "anyOf" || rivals.all(|(_, it)| self.excludes(*it, writer, kind));
                demand(is_alone, || format!("more than one choice may take the same {kind}"))
            }),
            "not" => match writer.get(keyword) {
                Some(barred) => self.covers(barred, reader.at(own), types),
                None => demand(self.excludes(reader.at(own), writer, types), || {
                    "what it bars may be written".to_owned()
                }),
            },
            _ => {
                let is_kept = match keyword {
                    "if" | "then" | "else" => self.keeps(reader, &["if", "then", "else"], writer),
                    "contains" | "minContains" | "maxContains" => {
                        self.keeps(reader, &["contains", "minContains", "maxContains"], writer)
                    }
                    // These depend on all that is around them.
                    "unevaluatedItems"
                    | "unevaluatedProperties"
                    | "$dynamicRef"
                    | "$recursiveRef" => *own == true,
                    _ => self.keeps(reader, &[keyword], writer),
                };
                demand(is_kept, || {
                    "it is new or has changed, and may refuse what is written".to_owned()
                })
            }
        }
    }

    /// Whether `own` takes each property of the writer's that `reader` does not name.
    fn covers_other_properties(
        &mut self,
        own: Node<'_>,
        reader: Node<'_>,
        writer: Node<'_>,
    ) -> Verdict {
        for keyword in ["properties", "patternProperties"] {
            self.spend(size(&writer.json[keyword]))?;
            for (name, sent) in writer.named(keyword) {
                if reader.json[keyword].get(name).is_none() {
                    within(name, self.covers(own, sent, Types::ALL))?;
                }
            }
        }
        self.covers(own, writer.get_or_anything("additionalProperties"), Types::ALL)
    }

    /// Whether no value of `types` is valid under both: by type, by value, or by a required property.
    fn excludes(&mut self, a: Node<'_>, b: Node<'_>, types: Types) -> bool {
        let (a, b) = (a.target().unwrap_or(a), b.target().unwrap_or(b));
        let listed = |it: Node<'_>| values(it.json).map_or(1, <[Value]>::len);
        if self.spend(listed(a) * listed(b)).is_err() {
            return false;
        }
        let types = types.and(Types::of(a.json)).and(Types::of(b.json));
        let is_alike = |a: &Value, b: &Value| a == b || a.is_number() && a.as_f64() == b.as_f64();
        let are_apart =
            |(a, b): (&[Value], &[Value])| !a.iter().any(|a| b.iter().any(|b| is_alike(a, b)));
        if types == Types::NONE || values(a.json).zip(values(b.json)).is_some_and(are_apart) {
            return true;
        }
        // The limit keeps a recursive schema from using up the whole comparison.
        self.depth += 50;
        let is_excluded = types == Types::OBJECT
            && self.depth < 250
            && required(a)
                .chain(required(b))
                .any(|it| self.excludes(property(a, it), property(b, it), Types::ALL));
        self.depth -= 50;
        is_excluded
    }

    fn keeps(&mut self, reader: Node<'_>, keywords: &[&str], writer: Node<'_>) -> bool {
        keywords.iter().all(|keyword| match (reader.get(keyword), writer.get(keyword)) {
            (Some(own), Some(sent)) => self.same(own, sent, &mut BTreeSet::new(), 0),
            (own, sent) => own.is_none() && sent.is_none(),
        })
    }

    /// Whether they are written alike, and so is all that they refer to.
    fn same(
        &mut self,
        a: Node<'_>,
        b: Node<'_>,
        seen: &mut BTreeSet<(usize, usize)>,
        depth: usize,
    ) -> bool {
        if !self.work.proceed(1, depth) {
            return false;
        }
        match (a.json, b.json) {
            (Value::Object(x), Value::Object(y)) if x.len() == y.len() => {
                let mut same = |a, b| self.same(a, b, seen, depth + 1);
                x.iter().all(|(key, x)| y.get(key).is_some_and(|y| same(a.at(x), b.at(y))))
                    && a.target().zip(b.target()).is_none_or(|(a, b)| {
                        !seen.insert((address(a), address(b))) || self.same(a, b, seen, depth + 1)
                    })
            }
            (Value::Array(x), Value::Array(y)) if x.len() == y.len() => {
                x.iter().zip(y).all(|(x, y)| self.same(a.at(x), b.at(y), seen, depth + 1))
            }
            (x, y) => x == y,
        }
    }

    fn spend(&mut self, steps: usize) -> Verdict {
        demand(self.work.proceed(steps, self.depth), String::new)
    }
}

fn address(node: Node<'_>) -> usize {
    std::ptr::from_ref(node.json).addr()
}

fn size(json: &Value) -> usize {
    json.as_array().map(Vec::len).or(json.as_object().map(|it| it.len())).unwrap_or(1)
}

fn required(node: Node<'_>) -> impl Iterator<Item = &str> {
    node.json["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// A schema that holds for the property. Patterns are never run, so with any it may be anything.
fn property<'a>(node: Node<'a>, name: &str) -> Node<'a> {
    match node.get("properties").and_then(|all| all.get(name)) {
        Some(named) => named,
        None if node.get("patternProperties").is_some() => node.at(&ANYTHING),
        None => node.get_or_anything("additionalProperties"),
    }
}

/// The schemas of an array's first items, and that of the others.
fn items(node: Node<'_>) -> (Vec<Node<'_>>, Node<'_>) {
    match node.json["items"].is_array() {
        true => (node.list("items"), node.get_or_anything("additionalItems")),
        false => (node.list("prefixItems"), node.get_or_anything("items")),
    }
}

fn refuse(what: impl Into<String>) -> Verdict {
    Err((String::new(), what.into()))
}

fn demand(holds: bool, what: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { refuse(what()) }
}

fn within(step: &str, verdict: Verdict) -> Verdict {
    verdict.map_err(|(path, what)| (format!("/{step}{path}"), what))
}
