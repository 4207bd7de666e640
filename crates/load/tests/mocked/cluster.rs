//! A cluster in memory that can be told to misbehave. It decodes every request with `kafka-protocol`
//! and checks checksums, leaders and sequences, so it also checks what the generator sends.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, decode_request_header_from_buffer};
use millrace_wire::{Batch, LeaderEpoch, Offset};

/// Each strikes the batch at offset `STRUCK` of partition 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    RefusesTheWrite,
    HangsUp,
    GivesTheLastOffsetAgain,
    StoresTwice,
    StoresAnotherBatch,
    FlipsABit,
    RefusesTheRead,
    SkipsOnRead,
    RepeatsOnRead,
    NeverServes,
}

pub const STRUCK: usize = 3;

#[derive(Default)]
pub struct State {
    pub fault: Option<Fault>,
    pub grants_sessions: bool,
    pub created: Vec<create_topics_request::CreatableTopic>,
    pub deleted: Vec<TopicName>,
    pub logs: Vec<Vec<Batch>>,
    /// The most batches that were ever stored and not yet fetched.
    pub worst_lag: usize,
    lag: usize,
    brokers: Vec<SocketAddr>,
    producers: i64,
    next_sequences: BTreeMap<(i64, usize), i32>,
}

#[derive(Clone)]
pub struct Cluster(Arc<(Mutex<State>, Condvar)>);

impl Cluster {
    pub fn start(brokers: usize, fault: Option<Fault>) -> Self {
        let state = State { fault, grants_sessions: true, ..State::default() };
        let cluster = Self(Arc::new((Mutex::new(state), Condvar::new())));
        for node in 0..brokers {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            cluster.state().brokers.push(listener.local_addr().unwrap());
            let cluster = cluster.clone();
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let cluster = cluster.clone();
                    thread::spawn(move || cluster.serve(node, stream));
                }
            });
        }
        cluster
    }

    pub fn bootstrap(&self) -> String {
        self.state().brokers[0].to_string()
    }

    pub fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.0.lock().unwrap()
    }

    fn serve(&self, node: usize, mut stream: TcpStream) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let mut session = BTreeMap::new();
        loop {
            let mut size = [0; 4];
            stream.read_exact(&mut size).ok()?;
            let mut frame = vec![0; u32::from_be_bytes(size) as usize];
            stream.read_exact(&mut frame).ok()?;
            let mut body = Bytes::from(frame);
            let header = decode_request_header_from_buffer(&mut body).unwrap();
            let version = header.request_api_version;
            let mut out = header.correlation_id.to_be_bytes().to_vec();
            macro_rules! answer {
                (|$request:ident: $kind:ty| $response:expr) => {{
                    let $request = <$kind>::decode(&mut body, version).unwrap();
                    $response.encode(&mut out, version).unwrap()
                }};
            }
            match ApiKey::try_from(header.request_api_key).unwrap() {
                ApiKey::Produce => answer!(|it: ProduceRequest| self.produce(node, it)?),
                ApiKey::Fetch => answer!(|it: FetchRequest| self.fetch(node, &mut session, it)),
                ApiKey::ApiVersions => answer!(|_it: ApiVersionsRequest| versions()),
                ApiKey::Metadata => answer!(|_it: MetadataRequest| self.state().metadata()),
                ApiKey::ListOffsets => {
                    answer!(|_it: ListOffsetsRequest| ListOffsetsResponse::default())
                }
                ApiKey::CreateTopics => answer!(|it: CreateTopicsRequest| self.state().create(it)),
                ApiKey::DeleteTopics => answer!(|it: DeleteTopicsRequest| self.state().delete(it)),
                _ => answer!(|_it: InitProducerIdRequest| self.state().new_producer()),
            }
            assert!(body.is_empty());
            stream.write_all(&[&(out.len() as u32).to_be_bytes()[..], &out].concat()).ok()?;
        }
    }

    fn produce(&self, node: usize, request: ProduceRequest) -> Option<ProduceResponse> {
        assert_eq!(request.acks, -1);
        let mut state = self.state();
        let answers = request.topic_data[0].partition_data.iter().rev().map(|data| {
            let batch = Batch::stored(data.records.clone().unwrap()).unwrap();
            let answer = state.append(node, data.index as usize, batch)?;
            Some(answer.with_index(data.index))
        });
        let topic = produce_response::TopicProduceResponse::default()
            .with_partition_responses(answers.collect::<Option<_>>()?);
        self.0.1.notify_all();
        Some(ProduceResponse::default().with_responses(vec![topic]))
    }

    fn fetch(
        &self,
        node: usize,
        session: &mut BTreeMap<usize, i64>,
        request: FetchRequest,
    ) -> FetchResponse {
        if request.session_id == 0 {
            session.clear();
        }
        let wanted = request.topics.iter().flat_map(|topic| &topic.partitions);
        session.extend(wanted.map(|it| (it.partition as usize, it.fetch_offset)));
        // Readers are slow, so that writers could run ahead of them.
        thread::sleep(Duration::from_millis(2));
        let idle = |state: &mut State| session.iter().all(|(&at, &from)| state.end(at) <= from);
        let wait = Duration::from_millis(request.max_wait_ms as u64);
        let mut state = self.0.1.wait_timeout_while(self.state(), wait, idle).unwrap().0;
        let partitions =
            session.iter().map(|(&partition, &from)| state.read(node, partition, from));
        let topic =
            fetch_response::FetchableTopicResponse::default().with_partitions(partitions.collect());
        FetchResponse::default()
            .with_session_id(state.grants_sessions.into())
            .with_responses(vec![topic])
    }
}

fn versions() -> ApiVersionsResponse {
    let ranges = millrace_load::VERSIONS.map(|(api, version)| {
        api_versions_response::ApiVersion::default()
            .with_api_key(api as i16)
            .with_max_version(version)
    });
    ApiVersionsResponse::default().with_api_keys(ranges.into())
}

impl State {
    fn create(&mut self, request: CreateTopicsRequest) -> CreateTopicsResponse {
        self.logs = vec![Vec::new(); request.topics[0].num_partitions as usize];
        self.created.extend(request.topics);
        CreateTopicsResponse::default().with_topics(vec![Default::default()])
    }

    fn delete(&mut self, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
        self.deleted.extend(request.topic_names);
        DeleteTopicsResponse::default()
    }

    fn new_producer(&mut self) -> InitProducerIdResponse {
        self.producers += 1;
        InitProducerIdResponse::default().with_producer_id(self.producers.into())
    }

    fn metadata(&self) -> MetadataResponse {
        let brokers = self.brokers.iter().zip(0..).map(|(address, node)| {
            metadata_response::MetadataResponseBroker::default()
                .with_node_id(BrokerId(node))
                .with_host("127.0.0.1".into())
                .with_port(address.port().into())
        });
        let partitions = (0..self.logs.len()).map(|partition| {
            metadata_response::MetadataResponsePartition::default()
                .with_partition_index(partition as i32)
                .with_leader_id(BrokerId((partition % self.brokers.len()) as i32))
        });
        let topic = metadata_response::MetadataResponseTopic::default()
            .with_partitions(partitions.collect());
        MetadataResponse::default().with_brokers(brokers.collect()).with_topics(vec![topic])
    }

    pub fn end(&self, partition: usize) -> i64 {
        self.logs[partition].last().map_or(0, |batch| batch.end_offset().0)
    }

    fn fault_at(&self, node: usize, partition: usize, place: usize) -> Option<Fault> {
        assert_eq!(partition % self.brokers.len(), node, "a request went past the leader");
        self.fault.filter(|_| (partition, place) == (0, STRUCK))
    }

    fn store(&mut self, partition: usize, mut batch: Batch) {
        batch.assign(Offset(self.end(partition)), LeaderEpoch(0));
        self.logs[partition].push(batch);
        self.lag += 1;
        self.worst_lag = self.worst_lag.max(self.lag);
    }

    fn append(
        &mut self,
        node: usize,
        partition: usize,
        batch: Batch,
    ) -> Option<produce_response::PartitionProduceResponse> {
        if let Some(producer) = batch.header().producer {
            let next =
                self.next_sequences.insert((producer.id.0, partition), producer.last_sequence + 1);
            assert_eq!(producer.first_sequence, next.unwrap_or(0));
        }
        let mut answer = produce_response::PartitionProduceResponse::default();
        answer.base_offset = self.end(partition);
        match self.fault_at(node, partition, self.logs[partition].len()) {
            Some(Fault::HangsUp) => return None,
            Some(Fault::RefusesTheWrite) => {
                answer.error_code = ResponseError::KafkaStorageError.code()
            }
            Some(Fault::GivesTheLastOffsetAgain) => {
                answer.base_offset -= 1;
                self.store(partition, batch);
            }
            Some(Fault::StoresTwice) => (0..2).for_each(|_| self.store(partition, batch.clone())),
            Some(Fault::StoresAnotherBatch) => {
                self.store(partition, self.logs[partition][0].clone())
            }
            _ => self.store(partition, batch),
        }
        Some(answer)
    }

    fn read(&mut self, node: usize, partition: usize, from: i64) -> fetch_response::PartitionData {
        let mut answer = fetch_response::PartitionData::default()
            .with_partition_index(partition as i32)
            .with_high_watermark(self.end(partition));
        let mut records = Vec::new();
        let log = &self.logs[partition];
        for (place, batch) in log.iter().enumerate().filter(|(_, it)| it.base_offset().0 >= from) {
            let mut bytes = [&batch.prefix(), batch.body()].concat();
            match self.fault_at(node, partition, place) {
                Some(Fault::RefusesTheRead) => {
                    answer.error_code = ResponseError::OffsetOutOfRange.code()
                }
                Some(Fault::NeverServes) => break,
                Some(Fault::SkipsOnRead) => bytes.clear(),
                Some(Fault::RepeatsOnRead) => bytes = bytes.repeat(2),
                Some(Fault::FlipsABit) => bytes[100] ^= 1,
                _ => {}
            }
            records.extend(bytes);
            self.lag = self.lag.saturating_sub(1);
        }
        answer.with_records(Some(records.into()))
    }
}
