//! A group member's requests, and the id and generation that it has been given.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use millrace_harness::{text, wait_for};

use crate::differential::build::{self, Place};
use crate::differential::probe::{Pending, Probe};

/// So long that nobody times out unless a script means them to.
const LONG_MS: i32 = 1_000_000;
const MEMBER_ID_REQUIRED: i16 = 79;

#[derive(Clone)]
pub struct Member {
    pub group: String,
    pub id: StrBytes,
    pub instance: Option<StrBytes>,
    pub generation: i32,
    pub protocol_type: &'static str,
    pub protocols: Vec<&'static str>,
    pub metadata: Bytes,
    pub session_ms: i32,
    pub rebalance_ms: i32,
}

impl Member {
    pub fn of(group: &str) -> Self {
        Self {
            group: group.to_owned(),
            id: StrBytes::new(),
            instance: None,
            generation: -1,
            protocol_type: "test",
            protocols: vec!["first", "second"],
            metadata: Bytes::from_static(b"metadata"),
            session_ms: LONG_MS,
            rebalance_ms: LONG_MS,
        }
    }

    pub fn with_instance(self, instance: &str) -> Self {
        Self { instance: Some(text(instance)), ..self }
    }

    pub fn with_id(&self, id: &str) -> Self {
        Self { id: text(id), ..self.clone() }
    }

    pub fn in_generation(&self, generation: i32) -> Self {
        Self { generation, ..self.clone() }
    }

    pub fn join(&self) -> JoinGroupRequest {
        let protocols = self.protocols.iter().map(|name| {
            JoinGroupRequestProtocol::default()
                .with_name(text(name))
                .with_metadata(self.metadata.clone())
        });
        JoinGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_session_timeout_ms(self.session_ms)
            .with_rebalance_timeout_ms(self.rebalance_ms)
            .with_protocol_type(text(self.protocol_type))
            .with_protocols(protocols.collect())
    }

    /// Gives each of `members` its place in the list as its assignment.
    pub fn sync(&self, members: &[&Self]) -> SyncGroupRequest {
        let assignments = members.iter().enumerate().map(|(place, member)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.id.clone())
                .with_assignment(format!("share {place}").into())
        });
        SyncGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(self.protocol_type)))
            .with_protocol_name(self.protocols.first().map(|name| text(name)))
            .with_assignments(assignments.collect())
    }

    pub fn heartbeat(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id(self.generation)
    }

    pub fn leave(&self, p: &Probe) -> LeaveGroupRequest {
        let request = LeaveGroupRequest::default().with_group_id(text(&self.group));
        if p.version::<LeaveGroupRequest>() < 3 {
            return request.with_member_id(self.id.clone());
        }
        let identity = MemberIdentity::default().with_member_id(self.id.clone());
        request.with_members(vec![identity.with_group_instance_id(self.instance.clone())])
    }

    pub fn commit(&self, places: &[Place]) -> OffsetCommitRequest {
        build::commit(&self.group, places)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id_or_member_epoch(self.generation)
    }

    /// Sends the join that counts, after the one that only fetches an id where the version has that.
    pub fn start_join(&mut self, p: &mut Probe, label: &str) -> Pending<JoinGroupRequest> {
        if self.id.is_empty() && self.instance.is_none() && p.version::<JoinGroupRequest>() >= 4 {
            let answer = p.ask(&format!("{label}: id"), &self.join());
            assert_eq!(answer.error_code, MEMBER_ID_REQUIRED);
            self.id = answer.member_id;
        }
        p.start(&self.join())
    }

    pub fn finish_join(
        &mut self,
        p: &mut Probe,
        label: &str,
        pending: Pending<JoinGroupRequest>,
    ) -> JoinGroupResponse {
        let answer = p.finish(label, pending);
        if answer.error_code == 0 {
            (self.id, self.generation) = (answer.member_id.clone(), answer.generation_id);
        }
        answer
    }

    /// A join that waits for nobody else.
    pub fn join_now(&mut self, p: &mut Probe, label: &str) -> JoinGroupResponse {
        let pending = self.start_join(p, label);
        self.finish_join(p, label, pending)
    }

    /// Becomes the only member of a stable group.
    pub fn found(mut self, p: &mut Probe) -> Self {
        self.join_now(p, "the founder joins");
        p.ask("the founder syncs", &self.sync(&[&self]));
        self
    }

    /// Brings `newcomer` into the group that this member leads alone, up to the end of both joins.
    pub fn admit(&mut self, p: &mut Probe, newcomer: &mut Self) {
        let pending = newcomer.start_join(p, "the newcomer joins");
        await_group(p, &self.group, "PreparingRebalance", 2);
        self.join_now(p, "the leader rejoins");
        newcomer.finish_join(p, "the newcomer joins", pending);
    }
}

/// Waits until the group is in `state` with that many members.
#[track_caller]
pub fn await_group(p: &mut Probe, group: &str, state: &str, members: usize) {
    wait_for(|| {
        let described = p.call(&build::describe_groups(&[group])).groups.remove(0);
        described.group_state.as_str() == state && described.members.len() == members
    });
}

pub fn describe(p: &mut Probe, label: &str, group: &str) {
    p.ask(&format!("{label}: described"), &build::describe_groups(&[group]));
}
