//! Classic consumers in a consumer group, which is how a live group changes protocol.
//!
//! JoinGroup is such a member's step towards its target, and SyncGroup tells it the result. Its
//! generation is its epoch, and nobody is the leader.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use millrace_metadata::Image;

use super::holding::Holding;
use super::subscription::Subscription;
use super::{Assigned, Dialect, Entry, Seat, Terms};
use crate::classic::{Handover, text};
use crate::consumer_protocol::{Grant, Named, PROTOCOL_TYPE, Wish};
use crate::members::Member;
use crate::progress::Progress;
use crate::protocols::Protocols;
use crate::turn::Turn;
use crate::{Claim, GroupError, GroupKind, Joiner, MemberRecord, Membership, Trigger};

/// The assignors of stock clients. What they pass in an assignment's user data can be done without.
const STOCK_PROTOCOLS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

impl Terms {
    fn classic(wish: &Wish, protocols: Protocols) -> Self {
        Self {
            dialect: Dialect::Classic,
            subscription: Arc::new(Subscription::named(&wish.topics)),
            assignor: None,
            rack_id: wish.rack_id.map(Arc::from),
            protocols,
        }
    }
}

impl Seat {
    fn protocol(&self) -> &str {
        self.terms.protocols.names().next().map_or("", |name| name)
    }

    fn grant(&self, image: &Image) -> Bytes {
        let version = self.terms.protocols.wish().map_or(0, |wish| wish.version);
        let partitions = Named::of(image, self.holding.assigned());
        Grant { version, partitions, user_data: None }.encode()
    }
}

impl Assigned {
    pub fn join_classic(
        &mut self,
        turn: &mut Turn,
        progress: Progress,
        joiner: Joiner,
    ) -> Result<JoinGroupResponse, GroupError> {
        let (request, protocols) = (joiner.request, Protocols::copied(joiner.offers()));
        let can_agree = request.protocol_type.as_str() == PROTOCOL_TYPE
            && protocols.names().any(|name| self.tally.is_common(name));
        let wish =
            protocols.wish().filter(|_| can_agree).ok_or(GroupError::InconsistentProtocol)?;
        let (profile, owned) = (joiner.profile(), wish.owned.ids(turn.image));
        let id = if request.member_id.is_empty() {
            let id = joiner.new_member_id(turn);
            if joiner.must_learn_id() {
                return Ok(Joiner::demand_for(&id));
            }
            id
        } else {
            // No ids are kept for newcomers. One that reads already is no newcomer, but was removed.
            if profile.instance_id.is_some() || !owned.is_empty() {
                self.members.identify(&request.member_id, profile.instance_id.as_deref())?;
            }
            request.member_id.as_str().into()
        };
        self.enrol(turn, &id, profile, Terms::classic(&wish, protocols.clone()))?;
        self.review(turn, progress);
        self.reconcile(turn, &id, 0, Some(&owned));
        self.dues.cancel(&id);
        self.set_due(turn, &id);
        let seat = &self.members.identify(&id, None)?.state;
        Ok(JoinGroupResponse::default()
            .with_generation_id(seat.holding.epoch)
            .with_protocol_type(Some(text(PROTOCOL_TYPE)))
            .with_protocol_name(Some(text(seat.protocol())))
            .with_member_id(text(&id)))
    }

    pub fn sync_classic(
        &mut self,
        turn: &mut Turn,
        claim: Claim,
        request: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, GroupError> {
        let seat = self.classic_seat(claim)?;
        if request.protocol_type.as_deref().is_some_and(|name| name != PROTOCOL_TYPE)
            || request.protocol_name.as_deref().is_some_and(|name| name != seat.protocol())
        {
            return Err(GroupError::InconsistentProtocol);
        }
        if seat.holding.epoch < self.plan_epoch && !seat.holding.is_revoking() {
            return Err(GroupError::Rebalancing);
        }
        let response = SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.as_deref().map(text))
            .with_protocol_name(request.protocol_name.as_deref().map(text))
            .with_assignment(seat.grant(turn.image));
        self.dues.cancel(claim.member_id);
        self.members.renew(claim.member_id, turn.now);
        Ok(response)
    }

    /// Tells a member to join again when that would take it further.
    pub fn heartbeat_classic(
        &mut self,
        turn: &mut Turn,
        progress: Progress,
        claim: Claim,
    ) -> Result<(), GroupError> {
        self.classic_seat(claim)?;
        self.members.renew(claim.member_id, turn.now);
        self.review(turn, progress);
        let seat = self.classic_seat(claim)?;
        let must_wait = seat.holding.epoch == self.plan_epoch
            && !seat.holding.is_revoking()
            && !seat.lacking().all(|partition| self.is_free_for(claim.member_id, partition));
        if must_wait || seat.holding.has_reached(self.plan_epoch, &seat.target) {
            return Ok(());
        }
        self.set_due(turn, claim.member_id);
        Err(GroupError::Rebalancing)
    }

    /// LeaveGroup, with which a tool may also remove members of the new protocol.
    pub fn let_go(&mut self, turn: &mut Turn, leaver: Claim) -> Result<(), GroupError> {
        let id = Arc::clone(&self.members.leaver(leaver)?.id);
        self.dismiss(turn, &id, Trigger::Left);
        Ok(())
    }

    fn classic_seat(&self, claim: Claim) -> Result<&Seat, GroupError> {
        let seat = &self.members.identify(claim.member_id, claim.instance_id)?.state;
        if seat.terms.dialect != Dialect::Classic {
            Err(GroupError::UnknownMember)
        } else if seat.holding.epoch != claim.generation {
            Err(GroupError::IllegalGeneration)
        } else {
            Ok(seat)
        }
    }

    /// Takes over a classic group's members, or nothing if one of them cannot be served here.
    ///
    /// A cooperative member may still read what it said that it owned, whatever it was assigned since.
    pub fn take_over(&mut self, turn: &mut Turn, group: &Handover) -> Result<(), GroupError> {
        let is_stock = group.protocol.as_deref().is_none_or(|it| STOCK_PROTOCOLS.contains(&it));
        let mut read = Vec::new();
        for (member, protocols) in &group.members {
            let (wish, grant) = (protocols.wish().zip(Grant::read(&member.assignment).ok()))
                .ok_or(GroupError::CannotUpgrade("a subscription or assignment is malformed"))?;
            if !is_stock && grant.user_data.is_some_and(|data| !data.is_empty()) {
                return Err(GroupError::CannotUpgrade("its custom assignor's data would be lost"));
            }
            read.push((member, protocols, wish, grant.partitions.ids(turn.image)));
        }
        let still_read: Vec<_> = read.iter().map(|it| it.2.owned.ids(turn.image)).collect();
        let mut taken = BTreeSet::new();
        for (_, _, _, assigned) in &mut read {
            assigned.retain(|partition| taken.insert(*partition));
        }
        for ((member, protocols, wish, assigned), owned) in read.into_iter().zip(still_read) {
            let revoking = owned.into_iter().filter(|partition| taken.insert(*partition));
            let holding = Holding::taken_over(group.generation, assigned, revoking);
            let entry = (member.profile.clone(), Terms::classic(&wish, protocols.clone()));
            self.write(turn, Entry::Member(Arc::clone(&member.id), Some(entry)));
            self.write(turn, Entry::Holding(Arc::clone(&member.id), Some(holding)));
        }
        self.found_at(turn, GroupKind::Consumer, group.generation.max(1));
        self.resume(turn);
        Ok(())
    }

    pub fn has_only_classic_members(&self) -> bool {
        !self.is_empty() && self.tally.members() == self.members.len()
    }

    /// The group as a stable classic one, if all its members are at rest in one generation. Otherwise
    /// some would be told that theirs is illegal, and lose their partitions without a last commit.
    pub fn as_classic(&self, turn: &Turn) -> Option<Membership> {
        let first = self.members.iter().next().filter(|_| self.dues.len() == 0)?;
        let generation = first.state.holding.epoch;
        let voters = self.members.iter().map(|member| &member.state.terms.protocols);
        let protocol = self.tally.elect(voters, &first.state.terms.protocols)?;
        let record = |member: &Member<Seat>| {
            let Seat { terms, holding, .. } = &member.state;
            let subscription = terms.protocols.metadata(&protocol)?.clone();
            (holding.epoch == generation && !holding.is_revoking()).then(|| MemberRecord {
                id: Arc::clone(&member.id),
                profile: member.profile.clone(),
                subscription,
                assignment: member.state.grant(turn.image),
            })
        };
        Some(Membership {
            members: self.members.iter().map(record).collect::<Option<_>>()?,
            protocol_type: PROTOCOL_TYPE.into(),
            generation,
            leader: Some(Arc::clone(&first.id)),
            since: turn.now,
            protocol: Some(protocol),
        })
    }
}
