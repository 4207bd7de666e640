//! JoinGroup: who is let in, and whether that calls for a rebalance.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use millrace_metadata::Image;
use millrace_wire::Timestamp;
use uuid::fmt::Hyphenated;

use super::roster::Seat;
use super::{Classic, Phase, text};
use crate::coordinator::check_group_id;
use crate::format::MAX_STRING_BYTES;
use crate::members::Member;
use crate::protocols::Protocols;
use crate::turn::Turn;
use crate::{Coordinator, GroupError, Profile, Reply, Ticket, Trigger};

/// A JoinGroup request and where it came from.
#[derive(Clone, Copy, Debug)]
pub struct Joiner<'a> {
    pub request: &'a JoinGroupRequest,
    pub version: i16,
    pub client_id: &'a str,
    pub client_host: &'a str,
}

impl Joiner<'_> {
    /// The answer that refuses this request.
    pub fn refusal(&self, error: GroupError) -> JoinGroupResponse {
        let keeps_id = error != GroupError::GroupFull;
        refusal(if keeps_id { &self.request.member_id } else { "" }, error)
    }

    /// The topics that it subscribes to, if it is a consumer.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        let protocols = self.request.protocols.iter();
        let wishes =
            protocols.filter_map(|it| crate::consumer_protocol::Wish::read(&it.metadata).ok());
        wishes.flat_map(|wish| wish.topics)
    }

    fn instance_id(&self) -> Option<&str> {
        self.request.group_instance_id.as_deref()
    }

    pub(crate) fn offers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.request.protocols.iter().map(|offer| (offer.name.as_str(), &*offer.metadata))
    }

    pub(crate) fn profile(&self) -> Profile {
        let JoinGroupRequest { session_timeout_ms, rebalance_timeout_ms, .. } = *self.request;
        Profile {
            instance_id: self.instance_id().map(Arc::from),
            client_id: self.client_id.into(),
            client_host: self.client_host.into(),
            session_timeout_ms,
            rebalance_timeout_ms: if self.version == 0 {
                session_timeout_ms
            } else {
                rebalance_timeout_ms
            },
        }
    }

    fn member(&self, id: Arc<str>, ticket: Ticket, assignment: Bytes) -> Member<Seat> {
        let state = Seat::joining(Protocols::copied(self.offers()), ticket, assignment);
        Member { id, profile: self.profile(), state }
    }

    /// A client that knows its id before it waits leaves no ghost behind when it retries.
    pub(crate) fn must_learn_id(&self) -> bool {
        self.instance_id().is_none() && self.version >= 4
    }

    /// The answer that has a client join again under this id.
    pub(crate) fn demand_for(id: &str) -> JoinGroupResponse {
        refusal(id, GroupError::MemberIdRequired)
    }

    pub(crate) fn new_member_id(&self, turn: &mut Turn) -> Arc<str> {
        let name = self.instance_id().unwrap_or(self.client_id);
        let name = &name[..name.floor_char_boundary(MAX_STRING_BYTES - 1 - Hyphenated::LENGTH)];
        format!("{name}-{}", turn.random_id()).into()
    }

    fn has_long_name(&self) -> bool {
        let names = [&*self.request.protocol_type, self.client_id, self.client_host];
        let mut names =
            names.into_iter().chain(self.instance_id()).chain(self.offers().map(|(name, _)| name));
        names.any(|name| name.len() > MAX_STRING_BYTES)
    }
}

pub(super) fn refusal(member_id: &str, error: GroupError) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_error_code(error.code().code())
        .with_member_id(text(member_id))
}

impl Coordinator {
    /// Takes a JoinGroup. Its reply comes under `ticket`, now or when the others have joined.
    pub fn join(&mut self, now: Timestamp, ticket: Ticket, joiner: Joiner) {
        if let Err(error) = self.try_join(now, ticket, joiner) {
            self.output.replies.push((ticket, Reply::Join(joiner.refusal(error))));
        }
    }

    fn try_join(
        &mut self,
        now: Timestamp,
        ticket: Ticket,
        joiner: Joiner,
    ) -> Result<(), GroupError> {
        let request = joiner.request;
        check_group_id(&request.group_id)?;
        if !self.config.session_timeout_ms.contains(&request.session_timeout_ms) {
            return Err(GroupError::InvalidSessionTimeout);
        }
        if joiner.has_long_name() {
            return Err(GroupError::NameTooLong);
        }
        if request.member_id.is_empty() && !self.ensure_group(now, &request.group_id) {
            return Err(GroupError::GroupFull);
        }
        self.with_group(now, &request.group_id, |group, turn| {
            let (front, progress) = group.hear(turn);
            let joined = front.join(turn, progress, ticket, joiner);
            turn.explain(request.reason.as_deref());
            joined
        })
        .ok_or(GroupError::UnknownMember)?
    }
}

impl Classic {
    pub fn join(
        &mut self,
        turn: &mut Turn,
        ticket: Ticket,
        joiner: Joiner,
    ) -> Result<(), GroupError> {
        let id = joiner.request.member_id.as_str();
        if !self.has_seat_for(id, turn.config.max_group_size) {
            self.roster.remove_pending(id);
            self.expel(turn, id);
            self.try_complete_join(turn);
            return Err(GroupError::GroupFull);
        }
        if !self.can_agree_with(joiner) {
            return Err(GroupError::InconsistentProtocol);
        }
        if id.is_empty() {
            self.join_without_id(turn, ticket, joiner)
        } else if self.roster.is_pending(id) && joiner.instance_id().is_none() {
            self.add_member(turn, ticket, joiner, id.into())
        } else {
            self.rejoin(turn, ticket, joiner)
        }
    }

    /// During a rebalance the seats go to those who join first, which is how a group shrinks to a
    /// limit that was lowered.
    fn has_seat_for(&self, id: &str, max_size: usize) -> bool {
        let member = self.roster.members().get(id);
        if self.is_joining() {
            member.is_some_and(|member| member.state.joining.is_some())
                || self.roster.joined() < max_size
        } else {
            member.is_some() || self.roster.members().len() < max_size
        }
    }

    /// Admitting only those who offer a protocol that all others do keeps one in common.
    fn can_agree_with(&self, joiner: Joiner) -> bool {
        let protocol_type = joiner.request.protocol_type.as_str();
        let same_type = if self.is_empty() {
            !protocol_type.is_empty()
        } else {
            *self.protocol_type == *protocol_type
        };
        same_type && joiner.offers().any(|(name, _)| self.roster.tally().is_common(name))
    }

    /// Checks that the joiner fits in memory and in a record, as a newcomer or in place of `old`.
    fn check_room(
        &self,
        turn: &Turn,
        joiner: Joiner,
        id: &str,
        old: Option<&Member<Seat>>,
    ) -> Result<(), GroupError> {
        let before =
            old.map_or(0, |old| old.profile.weight(&old.id) + old.state.protocols.weight());
        let after = joiner.profile().weight(id) + Protocols::weigh(joiner.offers());
        let fits_record =
            after <= before || self.weight() + (after - before) <= turn.config.max_write_bytes;
        let fits_memory = match old {
            Some(_) => turn.allowance.admits_change(before, after),
            None => turn.allowance.admits_newcomer(after),
        };
        if fits_record && fits_memory { Ok(()) } else { Err(GroupError::GroupFull) }
    }

    fn join_without_id(
        &mut self,
        turn: &mut Turn,
        ticket: Ticket,
        joiner: Joiner,
    ) -> Result<(), GroupError> {
        let id = joiner.new_member_id(turn);
        if let Some(old) =
            joiner.instance_id().and_then(|name| self.roster.members().by_instance(name))
        {
            self.check_room(turn, joiner, &id, Some(old))?;
            self.replace_static_member(turn, ticket, joiner, &Arc::clone(&old.id), id);
        } else if joiner.must_learn_id() {
            self.check_room(turn, joiner, &id, None)?;
            self.roster
                .add_pending(&id, turn.now.plus_ms(joiner.request.session_timeout_ms.into()));
            turn.reply(ticket, Reply::Join(Joiner::demand_for(&id)));
        } else {
            self.add_member(turn, ticket, joiner, id)?;
        }
        Ok(())
    }

    fn add_member(
        &mut self,
        turn: &mut Turn,
        ticket: Ticket,
        joiner: Joiner,
        id: Arc<str>,
    ) -> Result<(), GroupError> {
        self.check_room(turn, joiner, &id, None)?;
        if self.is_empty() {
            self.protocol_type = joiner.request.protocol_type.as_str().into();
        }
        if let Phase::Gathering { grew, .. } = &mut self.phase {
            *grew = true;
        }
        self.leader.get_or_insert_with(|| Arc::clone(&id));
        let member = joiner.member(id, ticket, Bytes::new());
        turn.blame(Trigger::Joined, Some(&member));
        self.roster.insert(member);
        self.rebalance(turn);
        Ok(())
    }

    fn rejoin(
        &mut self,
        turn: &mut Turn,
        ticket: Ticket,
        joiner: Joiner,
    ) -> Result<(), GroupError> {
        let id = joiner.request.member_id.as_str();
        let member = self.roster.members().identify(id, joiner.instance_id())?;
        self.check_room(turn, joiner, id, Some(member))?;
        let protocols = Protocols::copied(joiner.offers());
        // With nothing new to say, a member has only missed its answer. But a stable group's leader
        // joins because it has seen a change, such as new partitions, that the others cannot see.
        let is_repeat = member.state.protocols == protocols
            && (self.phase == Phase::Syncing || self.phase == Phase::Stable && !self.is_leader(id));
        if is_repeat {
            turn.reply(ticket, Reply::Join(self.welcome(turn.image, id)));
        } else if let Some(mut member) = self.unseat(turn, id, GroupError::Rebalancing) {
            let Profile { session_timeout_ms, rebalance_timeout_ms, .. } = joiner.profile();
            member.profile = Profile { session_timeout_ms, rebalance_timeout_ms, ..member.profile };
            member.state = Seat::joining(protocols, ticket, member.state.assignment);
            if !self.is_joining() {
                turn.blame(Trigger::Asked, Some(&member));
            }
            self.roster.insert(member);
            self.rebalance(turn);
        }
        Ok(())
    }

    /// Gives a restarted static member its predecessor's place under a new id, which fences the old.
    fn replace_static_member(
        &mut self,
        turn: &mut Turn,
        ticket: Ticket,
        joiner: Joiner,
        old_id: &str,
        id: Arc<str>,
    ) {
        let Some(old) = self.unseat(turn, old_id, GroupError::FencedInstance) else { return };
        let old_leader = self.leader.clone();
        if self.is_leader(old_id) {
            self.leader = Some(Arc::clone(&id));
        }
        self.roster.insert(joiner.member(Arc::clone(&id), ticket, old.state.assignment));
        if self.phase != Phase::Stable || self.elect_protocol() != self.protocol {
            turn.blame(Trigger::Joined, self.roster.members().get(&id));
            return self.rebalance(turn);
        }
        self.roster.end_join(&id, false);
        self.roster.renew(&id, turn.now);
        self.store(turn, self.member_records(self.protocol.as_deref()));
        // A leader must not plan again, since nobody would be told. One too old to be asked to skip
        // that is given its former id as the leader's, and so takes itself for a follower.
        let mut response = self.welcome(turn.image, &id);
        if joiner.version >= 9 {
            response.skip_assignment = self.is_leader(&id);
        } else {
            response.leader = text(old_leader.as_deref().unwrap_or_default());
            response.members.clear();
        }
        turn.reply(ticket, Reply::Join(response));
    }

    /// The answer that admits a member to this generation. The leader's lists everyone.
    pub(super) fn welcome(&self, image: &Image, id: &str) -> JoinGroupResponse {
        let members = if self.is_leader(id) {
            self.member_records(self.protocol.as_deref())
        } else {
            Vec::new()
        };
        let members = members.into_iter().map(|member| {
            JoinGroupResponseMember::default()
                .with_member_id(text(&member.id))
                .with_group_instance_id(member.profile.instance_id.as_deref().map(text))
                .with_metadata(self.for_leader(image, member.subscription))
        });
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(self.protocol.as_deref().map(text))
            .with_leader(text(self.leader.as_deref().unwrap_or_default()))
            .with_member_id(text(id))
            .with_members(members.collect())
    }
}
