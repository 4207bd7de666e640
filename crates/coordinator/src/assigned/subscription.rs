//! The topics that a member wants: by name, by regular expression, or both.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_metadata::{Image, Topic};
use millrace_wire::{PartitionId, TopicId};
use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::GroupError;

/// What a name costs in its set, apart from its text.
const NAME_BYTES: usize = 64;
/// Bounds the time to compile a pattern, and to match it with one name.
const MAX_PROGRAM_BYTES: usize = 1 << 20;

/// It is stored: see `stored.rs`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Subscription {
    pub names: BTreeSet<Arc<str>>,
    pub pattern: Option<Arc<str>>,
    /// What the pattern matches and the member may not know of. Its next heartbeat finds them again.
    #[serde(skip)]
    pub hidden: BTreeSet<TopicId>,
}

impl Subscription {
    pub fn named(names: &[&str]) -> Self {
        Self { names: names.iter().copied().map(Arc::from).collect(), ..Self::default() }
    }

    pub fn weight(&self) -> usize {
        let texts = self.names.iter().chain(&self.pattern).map(|text| NAME_BYTES + text.len());
        texts.sum::<usize>() + self.hidden.len() * NAME_BYTES
    }

    pub fn resolve(&self, image: &Image) -> BTreeSet<TopicId> {
        match self.pattern {
            Some(_) => self.select(image.listed_topics_from("")),
            None => self.select(self.names.iter().filter_map(|name| image.topic(name))),
        }
    }

    /// Leaves only the named topics in a first assignment that has any. Kafka matches a pattern later,
    /// so clients see two steps. The rest is the member's already, and comes with its next heartbeat.
    pub fn put_off_matches(&self, assignment: &mut Vec<PartitionId>, image: &Image) {
        let is_named = |id: &PartitionId| {
            image.topic_by_id(id.topic).is_some_and(|topic| self.names.contains(&topic.name))
        };
        if self.pattern.is_some() && assignment.iter().any(is_named) {
            assignment.retain(is_named);
        }
    }

    /// The pattern is compiled for each call: that is rare, and a compiled one is large to keep.
    pub fn select<'a>(&self, topics: impl Iterator<Item = &'a Arc<Topic>>) -> BTreeSet<TopicId> {
        let pattern = self.pattern.as_deref().and_then(|pattern| compile_pattern(pattern).ok());
        let wanted = topics.filter(|topic| {
            self.names.contains(&topic.name)
                || pattern.as_ref().is_some_and(|it| it.is_match(topic.name.as_bytes()))
                    && !self.hidden.contains(&topic.id)
        });
        wanted.map(|topic| topic.id).collect()
    }
}

/// Compiles a pattern in RE2's syntax, to match whole names.
pub fn compile_pattern(pattern: &str) -> Result<Regex, GroupError> {
    let pattern = without_quotes(pattern);
    let build = |pattern: &str| {
        // Names are ASCII, and `\w` is small only in that mode. `\pL` needs the other.
        let build = |unicode| {
            RegexBuilder::new(pattern).unicode(unicode).size_limit(MAX_PROGRAM_BYTES).build()
        };
        build(false).or_else(|_| build(true)).map_err(|_| GroupError::InvalidPattern)
    };
    // Alone first, since `a)|(b` would pass between the brackets.
    build(&pattern).and_then(|_| build(&format!("^(?:{pattern})$")))
}

/// Spells out `\Q...\E`, which RE2 has and the library lacks. Java's `Pattern.quote` makes it.
fn without_quotes(mut rest: &str) -> String {
    let mut plain = String::new();
    while let Some((before, escaped)) = rest.split_once('\\') {
        plain.push_str(before);
        if let Some(quoted) = escaped.strip_prefix('Q') {
            let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            plain.push_str(&regex::escape(literal));
            rest = after;
        } else {
            let (character, after) = escaped.split_at(escaped.ceil_char_boundary(1));
            plain.extend(["\\", character]);
            rest = after;
        }
    }
    plain + rest
}
