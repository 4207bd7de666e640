//! Who is in a group: identity, liveness and fencing, whatever the protocol.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_wire::Timestamp;
use serde::{Deserialize, Serialize};

use crate::GroupError;
use crate::deadlines::Deadlines;

/// What a member costs in structures and indexes, apart from its strings and bytes.
const MEMBER_BYTES: usize = 512;

/// What a member said about itself when it joined. It is stored: change no field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// A static member's own name, which it keeps over restarts.
    pub instance_id: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
}

impl Profile {
    pub(crate) fn weight(&self, id: &str) -> usize {
        let instance_id = self.instance_id.as_deref().unwrap_or_default();
        MEMBER_BYTES + id.len() + instance_id.len() + self.client_id.len() + self.client_host.len()
    }
}

/// Who a request says that it comes from.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub generation: i32,
}

impl Claim<'_> {
    /// A tool, or a consumer that assigns partitions to itself.
    pub const OUTSIDER: Self = Self { member_id: "", instance_id: None, generation: -1 };
}

/// A member, with the state `S` that its front end keeps for it.
#[derive(Debug)]
pub(crate) struct Member<S> {
    pub id: Arc<str>,
    pub profile: Profile,
    pub state: S,
}

impl<S> Member<S> {
    fn weight(&self) -> usize {
        self.profile.weight(&self.id)
    }
}

/// The members of one group. An instance id belongs to at most one of them.
#[derive(Debug)]
pub(crate) struct Members<S> {
    /// Boxed, since a map's node has room for eleven values and most groups have one member.
    by_id: BTreeMap<Arc<str>, Box<Member<S>>>,
    by_instance: BTreeMap<Arc<str>, Arc<str>>,
    sessions: Deadlines,
    weight: usize,
}

impl<S> Default for Members<S> {
    fn default() -> Self {
        Self {
            by_id: BTreeMap::new(),
            by_instance: BTreeMap::new(),
            sessions: Deadlines::default(),
            weight: 0,
        }
    }
}

impl<S> Members<S> {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member<S>> {
        self.by_id.values().map(Box::as_ref)
    }

    pub fn ids_where(&self, wanted: impl Fn(&Member<S>) -> bool) -> Vec<Arc<str>> {
        self.iter().filter(|member| wanted(member)).map(|member| Arc::clone(&member.id)).collect()
    }

    pub fn get(&self, id: &str) -> Option<&Member<S>> {
        self.by_id.get(id).map(Box::as_ref)
    }

    pub fn by_instance(&self, instance_id: &str) -> Option<&Member<S>> {
        self.get(self.by_instance.get(instance_id)?)
    }

    pub fn state_mut(&mut self, id: &str) -> Option<&mut S> {
        self.by_id.get_mut(id).map(|member| &mut member.state)
    }

    /// In the order of [`Self::iter`].
    pub fn states_mut(&mut self) -> impl Iterator<Item = &mut S> {
        self.by_id.values_mut().map(|member| &mut member.state)
    }

    /// The member that a LeaveGroup names. A static one may be named by its instance id alone.
    pub fn leaver(&self, claim: Claim) -> Result<&Member<S>, GroupError> {
        match claim.instance_id {
            Some(name) if claim.member_id.is_empty() => {
                self.by_instance(name).ok_or(GroupError::UnknownMember)
            }
            instance_id => self.identify(claim.member_id, instance_id),
        }
    }

    /// Finds the member that a request comes from, and fences a static one that was replaced.
    pub fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<&Member<S>, GroupError> {
        let member = instance_id.map_or_else(|| self.get(id), |name| self.by_instance(name));
        match member {
            Some(member) if *member.id == *id => Ok(member),
            Some(_) => Err(GroupError::FencedInstance),
            None => Err(GroupError::UnknownMember),
        }
    }

    /// Adds a member whose ids are both free. Its session does not run until it is renewed.
    pub fn insert(&mut self, member: Member<S>) {
        if let Some(instance_id) = &member.profile.instance_id {
            self.by_instance.insert(Arc::clone(instance_id), Arc::clone(&member.id));
        }
        self.weight += member.weight();
        self.by_id.insert(Arc::clone(&member.id), Box::new(member));
    }

    pub fn remove(&mut self, id: &str) -> Option<Member<S>> {
        let member = self.by_id.remove(id)?;
        if let Some(instance_id) = &member.profile.instance_id {
            self.by_instance.remove(instance_id);
        }
        self.sessions.cancel(id);
        self.weight -= member.weight();
        Some(*member)
    }

    /// Starts the member's session timeout again.
    pub fn renew(&mut self, id: &str, now: Timestamp) {
        if let Some(member) = self.by_id.get(id) {
            self.sessions.set(&member.id, now.plus_ms(member.profile.session_timeout_ms.into()));
        }
    }

    pub fn next_timeout(&self) -> Option<Timestamp> {
        self.sessions.next()
    }

    /// A member whose session has run out. It stays, with no session running, until it is removed
    /// or renewed.
    pub fn pop_timed_out(&mut self, now: Timestamp) -> Option<&Member<S>> {
        let id = self.sessions.pop_due(now)?;
        self.get(&id)
    }
}
