//! Deciding by ACLs, in a time that depends on the resource's name and not on how many there are.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use millrace_metadata::{Acl, AclPattern, AclResource, Acls};
use millrace_settings::Authorizer;

use super::rules::{Rules, Verdict};
use super::{WILDCARD, bit, kind_of};
use crate::{Operation, Resource};

/// Kafka asks about a topic of this name first, when any topic would do.
const SAMPLE_TOPIC: &str = "hardcode";

/// A Kafka client, as ACLs see it.
#[derive(Clone, Copy, Debug)]
pub struct Client<'a> {
    /// Without `User:`.
    pub user: &'a str,
    pub host: IpAddr,
}

#[derive(Debug, Default)]
pub struct Index {
    by_resource: BTreeMap<AclResource, Patterns>,
}

/// The ACLs of one type of resource.
#[derive(Debug, Default)]
struct Patterns {
    literal: HashMap<Arc<str>, Rules>,
    prefixed: HashMap<Arc<str>, Rules>,
    /// How many prefixed ACLs have a name of each length. Only these parts of a name are looked up.
    prefix_lengths: BTreeMap<usize, usize>,
}

impl Index {
    /// Turns the index of `before` into that of `now`. Says whether they differ.
    pub fn follow(&mut self, before: &Acls, now: &Acls) -> bool {
        let mut has_changed = false;
        for (acl, is_new) in now.changes_since(before) {
            let patterns = self.by_resource.entry(acl.resource).or_default();
            if is_new {
                patterns.insert(acl)
            } else {
                patterns.remove(acl)
            }
            has_changed = true;
        }
        has_changed
    }

    pub fn allows(
        &self,
        authorizer: &Authorizer,
        client: Client<'_>,
        operation: Operation,
        resource: Resource<'_>,
    ) -> bool {
        if authorizer.super_users.contains(client.user) {
            return true;
        }
        let verdict = self.by_resource.get(&kind_of(resource)).and_then(|patterns| {
            let name = resource.name();
            let literal = [name, WILDCARD].map(|name| patterns.literal.get(name));
            let all = literal.into_iter().flatten().chain(patterns.prefixes_of(name));
            all.map(|rules| rules.verdict(client)).reduce(|sum, verdict| sum | verdict)
        });
        verdict.map_or(authorizer.allows_everyone, |Verdict { allowed, denied }| {
            allowed & !denied & bit(operation) != 0
        })
    }

    /// Whether there is a name, in use or not, of a topic that the client may write to.
    pub fn allows_some_write(&self, authorizer: &Authorizer, client: Client<'_>) -> bool {
        if self.allows(authorizer, client, Operation::Write, Resource::Topic(SAMPLE_TOPIC)) {
            return true;
        }
        let Some(topics) = self.by_resource.get(&AclResource::Topic) else { return false };
        let write = bit(Operation::Write);
        let denies = |rules: &Rules| rules.verdict(client).denied & write != 0;
        let stands = |(name, rules): (&Arc<str>, &Rules)| {
            let Verdict { allowed, denied } = rules.verdict(client);
            allowed & !denied & write != 0 && !topics.prefixes_of(name).any(denies)
        };
        !topics.literal.get(WILDCARD).is_some_and(denies)
            && topics.literal.iter().chain(&topics.prefixed).any(stands)
    }
}

impl Patterns {
    fn prefixes_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Rules> {
        let lengths = self.prefix_lengths.range(..=name.len());
        lengths.filter_map(move |(length, _)| self.prefixed.get(name.get(..*length)?))
    }

    fn insert(&mut self, acl: &Arc<Acl>) {
        self.by_name(acl).entry(Arc::clone(&acl.name)).or_default().insert(acl);
        if acl.pattern == AclPattern::Prefixed {
            *self.prefix_lengths.entry(acl.name.len()).or_default() += 1;
        }
    }

    fn remove(&mut self, acl: &Arc<Acl>) {
        let by_name = self.by_name(acl);
        let Some(rules) = by_name.get_mut(&acl.name) else { return };
        rules.remove(acl);
        if rules.is_empty() {
            by_name.remove(&acl.name);
        }
        if acl.pattern == AclPattern::Prefixed
            && let Some(count) = self.prefix_lengths.get_mut(&acl.name.len())
        {
            *count -= 1;
            if *count == 0 {
                self.prefix_lengths.remove(&acl.name.len());
            }
        }
    }

    fn by_name(&mut self, acl: &Acl) -> &mut HashMap<Arc<str>, Rules> {
        match acl.pattern {
            AclPattern::Literal => &mut self.literal,
            AclPattern::Prefixed => &mut self.prefixed,
        }
    }
}
