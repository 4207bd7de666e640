//! Handing a classic group's members to the server-assigned half of the group, and taking them back.

use std::sync::Arc;

use super::Classic;
use crate::consumer_protocol::PROTOCOL_TYPE;
use crate::protocols::Protocols;
use crate::turn::Turn;
use crate::{GroupError, MemberRecord, Membership};

/// A classic group as it stands, at rest or not.
pub(crate) struct Handover {
    pub generation: i32,
    pub protocol: Option<Arc<str>>,
    pub members: Vec<(MemberRecord, Protocols)>,
}

impl Classic {
    pub fn handover(&self) -> Handover {
        let protocols = self.roster.members().iter().map(|member| member.state.protocols.clone());
        Handover {
            generation: self.generation,
            protocol: self.protocol.clone(),
            members: self.member_records(None).into_iter().zip(protocols).collect(),
        }
    }

    /// Lets go of every member. Those whose requests wait are told to join again.
    pub fn dissolve(&mut self, turn: &mut Turn) {
        for id in self.roster.members().ids_where(|_| true) {
            self.unseat(turn, &id, GroupError::Rebalancing);
        }
        if !std::mem::take(self).is_empty() {
            self.start_afresh(turn);
        }
    }

    /// Stores that this is an empty group of consumers, as of now.
    pub fn start_afresh(&mut self, turn: &mut Turn) {
        *self = Self { protocol_type: PROTOCOL_TYPE.into(), ..Self::default() };
        self.store(turn, Vec::new());
    }

    /// Becomes this stable group, and has its members plan for themselves again.
    pub fn take_over(&mut self, turn: &mut Turn, membership: Membership) {
        self.write(turn, membership);
        self.resume(turn);
        self.rebalance(turn);
    }
}
