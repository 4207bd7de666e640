//! The ACLs of one resource pattern, by user and host.

use std::net::IpAddr;
use std::ops::BitOr;
use std::sync::Arc;

use foldhash::HashMap;
use ipnet::IpNet;
use millrace_metadata::{Acl, AclOperation, AclPermission};

use super::{Client, WILDCARD, bit};
use crate::Operation;

/// Sets of operations, each by its [`bit`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Verdict {
    pub allowed: i32,
    pub denied: i32,
}

/// In this order, those that can match many addresses come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Host {
    Any,
    Range(IpNet),
    Address(IpAddr),
}

#[derive(Debug)]
struct Rule {
    host: Host,
    verdict: Verdict,
    acl: Arc<Acl>,
}

#[derive(Debug, Default)]
pub(super) struct Rules {
    /// With the ACLs that match nobody: they too keep a resource from being open to all.
    count: usize,
    /// Each in order of host.
    for_everyone: Vec<Rule>,
    by_user: HashMap<Box<str>, Vec<Rule>>,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn insert(&mut self, acl: &Arc<Acl>) {
        self.count += 1;
        let Some((user, host)) = subject(acl) else { return };
        let rules = match user {
            WILDCARD => &mut self.for_everyone,
            user => self.by_user.entry(user.into()).or_default(),
        };
        let place = rules.partition_point(|rule| rule.host <= host);
        rules.insert(place, Rule { host, verdict: Verdict::of(acl), acl: Arc::clone(acl) });
    }

    pub fn remove(&mut self, acl: &Arc<Acl>) {
        self.count -= 1;
        let Some((user, host)) = subject(acl) else { return };
        let rules = self.by_user.get_mut(user).unwrap_or(&mut self.for_everyone);
        let first = rules.partition_point(|rule| rule.host < host);
        if let Some(place) = rules[first..].iter().position(|rule| rule.acl == *acl) {
            rules.remove(first + place);
        }
        if rules.is_empty() {
            self.by_user.remove(user);
        }
    }

    pub fn verdict(&self, client: Client<'_>) -> Verdict {
        let own = self.by_user.get(client.user).map_or(&[][..], Vec::as_slice);
        verdict_at(own, client.host) | verdict_at(&self.for_everyone, client.host)
    }
}

/// Whom an ACL is about, unless that is nobody.
fn subject(acl: &Acl) -> Option<(&str, Host)> {
    let host = match &*acl.host {
        WILDCARD => Host::Any,
        range if range.contains('/') => Host::Range(range.parse().ok()?),
        address => Host::Address(address.parse::<IpAddr>().ok()?.to_canonical()),
    };
    Some((acl.principal.strip_prefix("User:")?, host))
}

fn verdict_at(rules: &[Rule], address: IpAddr) -> Verdict {
    let wide = rules.iter().take_while(|rule| !matches!(rule.host, Host::Address(_)));
    let wide = wide.filter(|it| !matches!(it.host, Host::Range(net) if !net.contains(&address)));
    let host = Host::Address(address);
    let later = &rules[rules.partition_point(|rule| rule.host < host)..];
    let exact = later.iter().take_while(|rule| rule.host == host);
    wide.chain(exact).fold(Verdict::default(), |sum, rule| sum | rule.verdict)
}

impl Verdict {
    /// An allowance implies the right to describe. A denial implies nothing.
    fn of(acl: &Acl) -> Self {
        use AclOperation::{All, Alter, AlterConfigs, Delete, Read, Write};
        let own = if acl.operation == All { !0 } else { 1 << acl.operation.code() };
        let implied = match acl.operation {
            Read | Write | Delete | Alter => bit(Operation::Describe),
            AlterConfigs => bit(Operation::DescribeConfigs),
            _ => 0,
        };
        match acl.permission {
            AclPermission::Allow => Self { allowed: own | implied, denied: 0 },
            AclPermission::Deny => Self { allowed: 0, denied: own },
        }
    }
}

impl BitOr for Verdict {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { allowed: self.allowed | other.allowed, denied: self.denied | other.denied }
    }
}

#[cfg(test)]
mod tests {
    use millrace_metadata::{AclPattern, AclResource};

    use super::*;

    #[test]
    fn a_host_matches_by_its_value_however_it_is_spelled() {
        let matches = |host: &str, address: &str| {
            let mut rules = Rules::default();
            rules.insert(&Arc::new(Acl {
                name: "t".into(),
                resource: AclResource::Topic,
                pattern: AclPattern::Literal,
                principal: "User:a".into(),
                host: host.into(),
                operation: AclOperation::Read,
                permission: AclPermission::Deny,
            }));
            let host = address.parse().expect("an address");
            rules.verdict(Client { user: "a", host }).denied != 0
        };
        assert!(matches("0:0:0:0:0:0:0:1", "::1") && matches("::1", "::1"));
        assert!(matches("::ffff:10.0.0.1", "10.0.0.1") && matches("2001:db8::/32", "2001:db8::7"));
        assert!(!matches("::1", "::2") && !matches("2001:db8::/32", "2001:db9::7"));
    }
}
