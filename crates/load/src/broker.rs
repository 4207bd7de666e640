//! Request frames, and the blocking calls that come before and after a run.

use std::io::{self, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, InitProducerIdRequest, MetadataRequest, MetadataResponse,
    RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use millrace_settings::Address;

use crate::LoadError;
use crate::error::accepted;
use crate::security::{Security, Stream, open, secure};

/// The one version of each request that is sent. All have fixed-width fields, which are cheap to
/// patch and walk, and all are served from Kafka 2.4 to 4.
pub const VERSIONS: [(ApiKey, i16); 8] = [
    (ApiKey::Produce, 7),
    (ApiKey::Fetch, 11),
    (ApiKey::ListOffsets, 2),
    (ApiKey::Metadata, 4),
    (ApiKey::ApiVersions, 0),
    (ApiKey::CreateTopics, 4),
    (ApiKey::DeleteTopics, 1),
    (ApiKey::InitProducerId, 0),
];

pub(crate) const CLIENT_ID: &str = "millrace-bench";
const MAX_ANSWER_BYTES: usize = 64 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// The start of a request's frame, with zero for its size and for its correlation id.
pub(crate) fn frame_start(api: ApiKey) -> (Vec<u8>, i16) {
    (frame_start_at(api, version_of(api)), version_of(api))
}

fn version_of(api: ApiKey) -> i16 {
    VERSIONS.iter().find(|(key, _)| *key == api).expect("a listed request").1
}

fn key_of<R: Request>() -> ApiKey {
    ApiKey::try_from(R::KEY).expect("a request's own key")
}

fn frame_start_at(api: ApiKey, version: i16) -> Vec<u8> {
    let mut frame = vec![0; 4];
    RequestHeader::default()
        .with_request_api_key(api as i16)
        .with_request_api_version(version)
        .with_client_id(Some(CLIENT_ID.into()))
        .encode(&mut frame, api.request_header_version(version))
        .expect("a constant header");
    frame
}

/// A whole frame.
pub(crate) fn encode_request<R: Request>(request: &R, version: i16) -> Result<Vec<u8>, LoadError> {
    let mut frame = frame_start_at(key_of::<R>(), version);
    request.encode(&mut frame, version).map_err(|error| LoadError::Plan(error.to_string()))?;
    let len = frame.len();
    seal_frame(&mut frame, len, 0);
    Ok(frame)
}

/// `frame` begins after its size.
pub(crate) fn decode_answer<R: Request>(
    mut frame: Bytes,
    version: i16,
) -> Result<R::Response, LoadError> {
    ResponseHeader::decode(&mut frame, R::Response::header_version(version))
        .and_then(|_| R::Response::decode(&mut frame, version))
        .map_err(|_| LoadError::Malformed(key_of::<R>()))
}

/// Fills in what [`frame_start`] left open, for a frame of `len` bytes in all.
pub(crate) fn seal_frame(frame: &mut [u8], len: usize, correlation: i32) {
    frame[..4].copy_from_slice(&(len as i32 - 4).to_be_bytes());
    frame[8..12].copy_from_slice(&correlation.to_be_bytes());
}

/// A blocking connection to one broker.
pub(crate) struct Broker {
    pub(crate) stream: Stream,
    timeout: Duration,
}

impl Broker {
    /// Connects to the first of `addresses`, which are separated by commas, that answers.
    pub(crate) fn connect(
        addresses: &str,
        security: &Security,
        timeout: Duration,
    ) -> Result<Self, LoadError> {
        let connect = |name: &str| {
            let host = Address::parse(name).unwrap_or_default().host;
            secure(open(name.to_socket_addrs()?, timeout)?, security.tls.as_ref(), &host)
        };
        let mut opened = Err(io::Error::from(ErrorKind::NotFound));
        for name in addresses.split(',') {
            opened = opened.or_else(|_| connect(name.trim()));
        }
        let unreachable = |cause| LoadError::Unreachable { address: addresses.to_owned(), cause };
        let mut broker = Self::over(opened.map_err(unreachable)?, timeout);
        security.log_in(&mut broker)?;
        Ok(broker)
    }

    pub(crate) fn over(stream: Stream, timeout: Duration) -> Self {
        Self { stream, timeout }
    }

    pub(crate) fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, LoadError> {
        self.call_at(request, version_of(key_of::<R>()))
    }

    pub(crate) fn call_at<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, LoadError> {
        let (api, frame) = (key_of::<R>(), encode_request(request, version)?);
        let unanswered = |error: io::Error| {
            let why = match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::TimedOut => "it took too long".to_owned(),
                ErrorKind::UnexpectedEof => "the connection was closed".to_owned(),
                _ => error.to_string(),
            };
            io::Error::new(error.kind(), format!("no answer to {api:?}: {why}"))
        };
        let mut size = [0; 4];
        self.stream.write_all(&frame).map_err(unanswered)?;
        self.stream.read_exact(&mut size).map_err(unanswered)?;
        let size = u32::from_be_bytes(size) as usize;
        if !(4..=MAX_ANSWER_BYTES).contains(&size) {
            return Err(LoadError::Malformed(api));
        }
        let mut answer = vec![0; size];
        self.stream.read_exact(&mut answer).map_err(unanswered)?;
        decode_answer::<R>(answer.into(), version)
    }

    pub(crate) fn check_versions(&mut self) -> Result<(), LoadError> {
        let served = self.call(&ApiVersionsRequest::default())?.api_keys;
        VERSIONS.into_iter().try_for_each(|(api, version)| {
            let mut ranges = served.iter().filter(|range| range.api_key == api as i16);
            let found =
                ranges.any(|range| (range.min_version..=range.max_version).contains(&version));
            found.then_some(()).ok_or(LoadError::Unsupported { api, version })
        })
    }

    pub(crate) fn metadata(
        &mut self,
        topic: Option<&TopicName>,
    ) -> Result<MetadataResponse, LoadError> {
        let topic = topic.map(|name| MetadataRequestTopic::default().with_name(Some(name.clone())));
        let request = MetadataRequest::default().with_topics(Some(topic.into_iter().collect()));
        self.call(&request.with_allow_auto_topic_creation(false))
    }

    /// A new producer's id and epoch.
    pub(crate) fn new_producer(&mut self) -> Result<(i64, i16), LoadError> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        until_ready(self.timeout, || {
            let answer = self.call(&request)?;
            accepted(ApiKey::InitProducerId, answer.error_code)?;
            Ok((answer.producer_id.0, answer.producer_epoch))
        })
    }
}

/// Repeats `attempt` while the cluster says that it is not ready yet.
pub(crate) fn until_ready<T>(
    timeout: Duration,
    mut attempt: impl FnMut() -> Result<T, LoadError>,
) -> Result<T, LoadError> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(LoadError::Refused { error, .. })
                if error.is_retriable() && start.elapsed() < timeout =>
            {
                thread::sleep(RETRY_PAUSE.max(start.elapsed() / 10))
            }
            outcome => return outcome,
        }
    }
}
