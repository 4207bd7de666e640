//! A coordinator with a clock, a log and named clients.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    GroupId, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;
use millrace_coordinator::{
    Allowance, Assignor, Claim, Commit, Config, Coordinator, GroupError, GroupState, Joiner,
    Loader, NewCursor, Record, Reply, Ticket, TopicPartition,
};
use millrace_metadata::Image;
use millrace_wire::{LeaderEpoch, Offset, PartitionIndex, Timestamp, TopicId};
use rand::SeedableRng;
use rand::rngs::StdRng;
use uuid::Uuid;

pub const GROUP: &str = "g";
pub const SESSION_MS: i64 = 10_000;
pub const REBALANCE_MS: i64 = 60_000;
pub const CHECK_MS: i64 = 600_000;
pub const RETENTION_MS: i64 = 100 * CHECK_MS;
pub const TOPIC_ID: TopicId = TopicId(Uuid::from_u128(7));

pub type Entry = (Vec<u8>, Option<Vec<u8>>);

/// What a client remembers between requests.
#[derive(Default)]
pub struct Client {
    pub request: JoinGroupRequest,
    pub generation: i32,
    /// The answer to its last JoinGroup; `None` while that waits.
    pub joined: Option<JoinGroupResponse>,
    pub synced: Option<SyncGroupResponse>,
}

pub struct Scenario {
    pub coordinator: Coordinator,
    pub config: Config,
    pub allowance: Allowance,
    pub image: Arc<Image>,
    pub now: Timestamp,
    pub log: Vec<Entry>,
    pub clients: BTreeMap<&'static str, Client>,
    pub waiting: BTreeMap<Ticket, &'static str>,
    tickets: u64,
}

impl Scenario {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config {
            session_timeout_ms: 6_000..=1_800_000,
            initial_rebalance_delay_ms: 0,
            max_group_size: usize::MAX,
            max_consumer_group_size: usize::MAX,
            max_share_group_size: 200,
            assignors: vec![Assignor::Uniform, Assignor::Range],
            may_upgrade: true,
            may_downgrade: true,
            max_metadata_len: 4096,
            retention_ms: RETENTION_MS,
            retention_check_ms: CHECK_MS,
            max_write_bytes: 8 << 20,
        };
        change(&mut config);
        let (now, allowance) = (Timestamp(1_000_000), Allowance::new(1 << 30));
        let coordinator = load(&[], now, &config, &allowance, 0);
        let (image, log, clients, waiting) = Default::default();
        Self { coordinator, config, allowance, image, now, log, clients, waiting, tickets: 0 }
    }

    pub fn with_memory(bytes: usize) -> Self {
        let mut scenario = Self { allowance: Allowance::new(bytes), ..Self::new() };
        scenario.restart();
        scenario
    }

    /// A stable group, led by the first of `names`, in which each is assigned its own name.
    pub fn stable(names: &[&'static str]) -> Self {
        let mut scenario = Self::new();
        scenario.form(names);
        scenario
    }

    pub fn form(&mut self, names: &[&'static str]) {
        names.iter().for_each(|name| self.join(name));
        if names.len() > 1 {
            self.join(names[0]);
        }
        names.iter().for_each(|name| self.sync(name));
        assert_eq!(self.state(), GroupState::Stable);
    }

    pub fn restart(&mut self) {
        self.tickets += 1;
        self.waiting.clear();
        self.coordinator = load(&self.log, self.now, &self.config, &self.allowance, self.tickets);
        self.coordinator.observe(Arc::clone(&self.image));
        self.settle();
    }

    /// Lets time pass, waking the coordinator only when it asks to be.
    pub fn pass(&mut self, ms: i64) {
        let end = self.now.plus_ms(ms);
        while let Some(at) = self.coordinator.next_deadline().filter(|at| *at <= end) {
            self.now = self.now.max(at);
            self.coordinator.tick(self.now);
            self.settle();
        }
        self.now = end;
    }

    /// Lets time pass while `names` send heartbeats.
    pub fn pass_alive(&mut self, ms: i64, names: &[&'static str]) {
        let end = self.now.plus_ms(ms);
        while self.now < end {
            for name in names {
                assert!(
                    matches!(self.heartbeat(name), Ok(()) | Err(GroupError::Rebalancing)),
                    "{name} is gone"
                );
            }
            self.pass(end.ms_since(self.now).min(SESSION_MS / 2));
        }
    }

    pub fn client(&mut self, name: &'static str) -> &mut Client {
        self.clients
            .entry(name)
            .or_insert_with(|| Client { request: join_request(), ..Client::default() })
    }

    /// Joins as a client does, which asks again when it is first given an id.
    pub fn join(&mut self, name: &'static str) {
        self.join_once(name, 9);
        if self.join_error(name) == Some(code(GroupError::MemberIdRequired)) {
            self.join_once(name, 9);
        }
    }

    pub fn join_once(&mut self, name: &'static str, version: i16) {
        let ticket = self.ticket(name);
        self.client(name).joined = None;
        let request = &self.clients[name].request;
        self.coordinator.join(
            self.now,
            ticket,
            Joiner { request, version, client_id: name, client_host: "/host" },
        );
        self.settle();
    }

    pub fn join_error(&self, name: &str) -> Option<i16> {
        self.clients[name].joined.as_ref().map(|response| response.error_code)
    }

    pub fn joined(&self, name: &str) -> &JoinGroupResponse {
        let response = self.clients[name].joined.as_ref().expect("the join is answered");
        assert_eq!(response.error_code, 0);
        response
    }

    /// Syncs with a plan that assigns each client its own name. Only the leader's counts.
    pub fn sync(&mut self, name: &'static str) {
        let request = self.sync_request(name);
        self.send_sync(name, &request);
    }

    pub fn sync_request(&mut self, name: &'static str) -> SyncGroupRequest {
        let plan = self.clients.iter().map(|(name, client)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(client.request.member_id.clone())
                .with_assignment(Bytes::from_static(name.as_bytes()))
        });
        let request = SyncGroupRequest::default().with_assignments(plan.collect());
        let client = self.client(name);
        request
            .with_group_id(client.request.group_id.clone())
            .with_member_id(client.request.member_id.clone())
            .with_group_instance_id(client.request.group_instance_id.clone())
            .with_generation_id(client.generation)
    }

    pub fn send_sync(&mut self, name: &'static str, request: &SyncGroupRequest) {
        let ticket = self.ticket(name);
        self.client(name).synced = None;
        self.coordinator.sync(self.now, ticket, request);
        self.settle();
    }

    /// The answer to a client's last SyncGroup, as an assignment or an error code.
    pub fn synced(&self, name: &str) -> Option<Result<&[u8], i16>> {
        let response = self.clients[name].synced.as_ref()?;
        Some(if response.error_code == 0 {
            Ok(&response.assignment)
        } else {
            Err(response.error_code)
        })
    }

    pub fn heartbeat(&mut self, name: &'static str) -> Result<(), GroupError> {
        self.as_member(name, |coordinator, now, claim| coordinator.heartbeat(now, GROUP, claim))
    }

    pub fn leave(&mut self, name: &'static str) -> Result<(), GroupError> {
        self.as_member(name, |coordinator, now, claim| {
            coordinator.leave(now, GROUP, &[claim], None)?[0]
        })
    }

    /// Commits on partition 0 of `topic`. A client that never joined commits as an outsider.
    pub fn commit(
        &mut self,
        name: &'static str,
        topic: &str,
        offset: i64,
    ) -> Result<(), GroupError> {
        self.as_member(name, |coordinator, now, claim| {
            let claim = if claim.member_id.is_empty() { Claim::OUTSIDER } else { claim };
            coordinator.commit(
                now,
                Commit { claim, ..outsider(GROUP) },
                &[new_cursor(topic, offset)],
            )?[0]
        })
    }

    pub fn committed(&self, topic: &str) -> Option<i64> {
        self.coordinator.cursor(GROUP, &partition(topic), TOPIC_ID).map(|cursor| cursor.offset.0)
    }

    pub fn state(&self) -> GroupState {
        self.coordinator.describe(GROUP).expect("the group exists").summary.state
    }

    /// The client ids of the members, in order.
    pub fn members(&self) -> Vec<String> {
        let members = self.coordinator.describe(GROUP).expect("the group exists").members;
        let mut names: Vec<_> =
            members.iter().map(|member| member.profile.client_id.to_string()).collect();
        names.sort();
        names
    }

    pub fn call<T>(&mut self, act: impl FnOnce(&mut Coordinator, Timestamp) -> T) -> T {
        let answer = act(&mut self.coordinator, self.now);
        self.settle();
        answer
    }

    fn as_member<T>(
        &mut self,
        name: &'static str,
        act: impl FnOnce(&mut Coordinator, Timestamp, Claim) -> T,
    ) -> T {
        let (request, generation) =
            (self.client(name).request.clone(), self.client(name).generation);
        let instance_id = request.group_instance_id.as_deref();
        self.call(|coordinator, now| {
            act(coordinator, now, Claim { member_id: &request.member_id, instance_id, generation })
        })
    }

    fn ticket(&mut self, name: &'static str) -> Ticket {
        self.tickets += 1;
        self.waiting.insert(Ticket(self.tickets), name);
        Ticket(self.tickets)
    }

    pub fn settle(&mut self) {
        let output = self.coordinator.take_output();
        self.log.extend(output.records.iter().map(Record::encode));
        for (ticket, reply) in output.replies {
            let name = self.waiting.remove(&ticket).expect("a ticket is answered once");
            let client = self.client(name);
            match reply {
                Reply::Sync(response) => client.synced = Some(response),
                Reply::Join(response) => {
                    client.request.member_id = response.member_id.clone();
                    client.generation = if response.error_code == 0 {
                        response.generation_id
                    } else {
                        client.generation
                    };
                    client.joined = Some(response);
                }
            }
        }
    }
}

pub fn load(
    log: &[Entry],
    now: Timestamp,
    config: &Config,
    allowance: &Allowance,
    seed: u64,
) -> Coordinator {
    let mut loader = Loader::default();
    for (key, value) in log {
        loader.replay(
            &Record::decode(key, value.as_deref()).expect("it decodes").expect("its type is known"),
        );
    }
    loader.finish(now, config.clone(), allowance.clone(), StdRng::seed_from_u64(seed))
}

/// A consumer's request, subscribed to `orders`.
pub fn join_request() -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(GroupId(text(GROUP)))
        .with_session_timeout_ms(SESSION_MS as i32)
        .with_rebalance_timeout_ms(REBALANCE_MS as i32)
        .with_protocol_type(text("consumer"))
        .with_protocols(protocols(&["range"], "orders"))
}

pub fn protocols(names: &[&str], topic: &str) -> Vec<JoinGroupRequestProtocol> {
    let mut subscription = vec![0, 0, 0, 0, 0, 1];
    subscription.put_i16(topic.len() as i16);
    subscription.put_slice(topic.as_bytes());
    subscription.put_i32(-1);
    let offer = JoinGroupRequestProtocol::default().with_metadata(subscription.into());
    names.iter().map(|name| offer.clone().with_name(text(name))).collect()
}

pub fn outsider(group: &str) -> Commit<'_> {
    Commit { group, claim: Claim::OUTSIDER, retention_ms: None }
}

pub fn new_cursor(topic: &str, offset: i64) -> NewCursor<'static> {
    NewCursor {
        partition: partition(topic),
        topic_id: TOPIC_ID,
        offset: Offset(offset),
        leader_epoch: LeaderEpoch(-1),
        metadata: "",
    }
}

pub fn partition(topic: &str) -> TopicPartition {
    TopicPartition { topic: topic.into(), index: PartitionIndex(0) }
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn code(error: GroupError) -> i16 {
    error.code().code()
}
