//! Whether a reader's schema resolves a writer's, by the specification's "Schema Resolution".

use std::collections::{BTreeMap, BTreeSet};

use super::{Avro, Decimal, Member, Node, Primitive, Shape};
use crate::format::Findings;

pub(in crate::format) fn compare(reader: &Avro, writer: &Avro, findings: &mut Findings) {
    let mut pending = vec![(reader.root, writer.root, "/".to_owned())];
    let mut seen = BTreeSet::new();
    while let Some((own, other, place)) = pending.pop() {
        if !findings.proceed(1, 0) {
            return;
        }
        if !seen.insert((own, other)) {
            continue;
        }
        let (read, written) = (&reader.nodes[own], &writer.nodes[other]);
        let mismatch = || format!("{} cannot be read as {}", spelled(written), spelled(read));
        match (&read.shape, &written.shape) {
            (_, Shape::Union(branches)) => {
                pending.extend(branches.iter().map(|branch| (own, *branch, place.clone())));
            }
            (Shape::Union(branches), _) => {
                let names = branches.iter().map(|it| 1 + reader.nodes[*it].aliases.len());
                findings.proceed(names.sum(), 0);
                let fitting = branches.iter().filter(|it| matches(&reader.nodes[**it], written));
                // Two branches may differ only in their namespace.
                match fitting.min_by_key(|it| reader.nodes[**it].name != written.name) {
                    Some(branch) => pending.push((*branch, other, place)),
                    None => findings.add(place, format!("the union lacks {}", spelled(written))),
                }
            }
            _ if !(findings.proceed(read.aliases.len(), 0) && matches(read, written)) => {
                findings.add(place, mismatch());
            }
            (Shape::Array(own), Shape::Array(other)) | (Shape::Map(own), Shape::Map(other)) => {
                pending.push((*own, *other, place));
            }
            (Shape::Enum { symbols, has_default: false }, Shape::Enum { symbols: sent, .. }) => {
                findings.proceed(symbols.len() + sent.len(), 0);
                let known = BTreeSet::from_iter(symbols);
                for symbol in sent.iter().filter(|symbol| !known.contains(symbol)) {
                    findings
                        .add(&place, format!("{} lacks {symbol}, and has no default", read.name));
                }
            }
            (Shape::Record(members), Shape::Record(sent)) => {
                let sent = BTreeMap::from_iter(sent.iter().map(|it| (&it.name, it.node)));
                findings.proceed(sent.len(), 0);
                for Member { name, aliases, node, default } in members {
                    findings.proceed(1 + aliases.len(), 0);
                    let place = format!("{}.{name}", read.name);
                    match [name].into_iter().chain(aliases).find_map(|name| sent.get(name)) {
                        Some(other) => pending.push((*node, *other, place)),
                        None if default.is_some() => {}
                        None => findings.add(place, "the field is not written, and has no default"),
                    }
                }
            }
            _ => {}
        }
    }
}

/// The specification's "match", which does not look inside.
fn matches(read: &Node, written: &Node) -> bool {
    use Primitive::{Bytes, Double, Float, Int, Long, String};
    if let Some((own, other)) = read.decimal.zip(written.decimal)
        && own != other
    {
        return false;
    }
    let is_called = |name: &str| short(name) == short(&written.name);
    let is_named_alike = || is_called(&read.name) || read.aliases.iter().any(|it| is_called(it));
    match (&read.shape, &written.shape) {
        (Shape::Primitive(own), Shape::Primitive(other)) => {
            own == other
                || matches!(
                    (other, own),
                    (Int, Long | Float | Double)
                        | (Long, Float | Double)
                        | (Float, Double)
                        | (String, Bytes)
                        | (Bytes, String)
                )
        }
        (Shape::Array(_), Shape::Array(_)) | (Shape::Map(_), Shape::Map(_)) => true,
        (Shape::Fixed(own), Shape::Fixed(other)) => own == other && is_named_alike(),
        (Shape::Record(_), Shape::Record(_)) | (Shape::Enum { .. }, Shape::Enum { .. }) => {
            is_named_alike()
        }
        _ => false,
    }
}

fn short(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn spelled(node: &Node) -> String {
    match (node.decimal, &node.shape) {
        (Some(Decimal { precision, scale }), _) => {
            format!("decimal({precision}, {scale})")
        }
        (_, Shape::Fixed(size)) => format!("{} of {size} bytes", node.name),
        _ => node.name.clone(),
    }
}
