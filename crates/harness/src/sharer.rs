//! A member of a share group that reads one topic, and sends exactly what it is told to.

use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::share_acknowledge_request::{AcknowledgePartition, AcknowledgeTopic};
use kafka_protocol::messages::share_fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{
    IncrementalAlterConfigsRequest, ShareAcknowledgeRequest, ShareFetchRequest, ShareFetchResponse,
    ShareGroupHeartbeatRequest, share_acknowledge_request, share_fetch_request,
};

use crate::{Client, Topic, text, wait_for};

/// The first and the last offset of some records, and what is said of all of them or of each.
pub type Said<'a> = (i64, i64, &'a [i8]);
/// The first and the last offset of some records, and their delivery count.
pub type Got = (i64, i64, i16);

#[derive(Debug)]
pub struct Sharer {
    pub client: Client,
    pub group: String,
    pub id: String,
    pub topic: Topic,
    pub partition: i32,
    pub member_epoch: i32,
    /// That of its next ShareFetch or ShareAcknowledge.
    pub session_epoch: i32,
}

impl Sharer {
    pub const GAP: i8 = 0;
    pub const ACCEPT: i8 = 1;
    pub const RELEASE: i8 = 2;
    pub const REJECT: i8 = 3;
    pub const RENEW: i8 = 4;

    pub fn new(client: Client, group: &str, id: &str, topic: &Topic) -> Self {
        let (group, id, topic) = (group.to_owned(), id.to_owned(), topic.clone());
        Self { client, group, id, topic, partition: 0, member_epoch: 0, session_epoch: 0 }
    }

    /// Returns once it has been assigned a partition.
    #[track_caller]
    pub fn joined(mut self) -> Self {
        wait_for(|| {
            let answer = self.client.call(1, &self.heartbeat_request());
            self.member_epoch = if answer.error_code == 0 { answer.member_epoch } else { 0 };
            answer.assignment.is_some_and(|assigned| !assigned.topic_partitions.is_empty())
        });
        self
    }

    #[track_caller]
    pub fn leave(&mut self) {
        self.member_epoch = -1;
        assert_eq!(self.client.call(1, &self.heartbeat_request()).error_code, 0);
    }

    pub fn heartbeat_request(&self) -> ShareGroupHeartbeatRequest {
        ShareGroupHeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&self.id))
            .with_member_epoch(self.member_epoch)
            .with_subscribed_topic_names(
                (self.member_epoch == 0).then(|| vec![text(&self.topic.name)]),
            )
    }

    /// The session's next request. It asks for up to 500 records, and does not wait.
    pub fn fetch_request(&mut self, said: &[Said]) -> ShareFetchRequest {
        let batches = said.iter().map(|&(first, last, types)| {
            share_fetch_request::AcknowledgementBatch::default()
                .with_first_offset(first)
                .with_last_offset(last)
                .with_acknowledge_types(types.to_vec())
        });
        let partition = FetchPartition::default()
            .with_partition_index(self.partition)
            .with_acknowledgement_batches(batches.collect());
        let topic =
            FetchTopic::default().with_topic_id(self.topic.id).with_partitions(vec![partition]);
        ShareFetchRequest::default()
            .with_group_id(Some(text(&self.group)))
            .with_member_id(Some(text(&self.id)))
            .with_share_session_epoch(self.take_epoch())
            .with_min_bytes(1)
            .with_max_bytes(1 << 20)
            .with_max_records(500)
            .with_batch_size(500)
            .with_topics(vec![topic])
    }

    /// The session's next request.
    pub fn acknowledge_request(&mut self, said: &[Said]) -> ShareAcknowledgeRequest {
        let batches = said.iter().map(|&(first, last, types)| {
            share_acknowledge_request::AcknowledgementBatch::default()
                .with_first_offset(first)
                .with_last_offset(last)
                .with_acknowledge_types(types.to_vec())
        });
        let partition = AcknowledgePartition::default()
            .with_partition_index(self.partition)
            .with_acknowledgement_batches(batches.collect());
        let topic = AcknowledgeTopic::default()
            .with_topic_id(self.topic.id)
            .with_partitions(vec![partition]);
        ShareAcknowledgeRequest::default()
            .with_group_id(Some(text(&self.group)))
            .with_member_id(Some(text(&self.id)))
            .with_share_session_epoch(self.take_epoch())
            .with_topics(vec![topic])
    }

    /// What one fetch acquires.
    #[track_caller]
    pub fn fetch(&mut self) -> Vec<Got> {
        let request = self.fetch_request(&[]);
        Self::acquired(&self.client.call(2, &request))
    }

    /// Fetches until it acquires something.
    #[track_caller]
    pub fn poll(&mut self) -> Vec<Got> {
        crate::wait_for_some(|| {
            let request = self.fetch_request(&[]).with_max_wait_ms(1000);
            Some(Self::acquired(&self.client.call(2, &request))).filter(|got| !got.is_empty())
        })
    }

    /// The error code of the answer, or else of its partition.
    #[track_caller]
    pub fn acknowledge(&mut self, said: &[Said]) -> i16 {
        let request = self.acknowledge_request(said);
        let answer = self.client.call(2, &request);
        answer.responses.first().map_or(answer.error_code, |topic| topic.partitions[0].error_code)
    }

    /// Ranges that continue each other are joined.
    #[track_caller]
    pub fn acquired(answer: &ShareFetchResponse) -> Vec<Got> {
        assert_eq!(answer.error_code, 0, "{answer:?}");
        let partitions = answer.responses.iter().flat_map(|topic| &topic.partitions);
        let mut all = Vec::<Got>::new();
        for it in partitions.flat_map(|partition| &partition.acquired_records) {
            match all.last_mut() {
                Some(last) if (last.1 + 1, last.2) == (it.first_offset, it.delivery_count) => {
                    last.1 = it.last_offset;
                }
                _ => all.push((it.first_offset, it.last_offset, it.delivery_count)),
            }
        }
        all
    }

    /// Sets configs of a group.
    pub fn configure(group: &str, configs: &[(&str, &str)]) -> IncrementalAlterConfigsRequest {
        const GROUP: i8 = 32;
        let configs = configs.iter().map(|(key, value)| {
            AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(GROUP)
            .with_resource_name(text(group))
            .with_configs(configs.collect());
        IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
    }

    /// After -1, which closes a session, comes 0, which opens one.
    fn take_epoch(&mut self) -> i32 {
        self.session_epoch += 1;
        self.session_epoch - 1
    }
}
