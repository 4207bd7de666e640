//! The requests that come before and after a round.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsResponse,
    InitProducerIdResponse, ListOffsetsResponse, MetadataResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes, decode_request_header_from_buffer};
use millrace_load::VERSIONS;

use super::topic::Topic;

pub(super) fn answer(
    request: &[u8],
    address: SocketAddr,
    topic: &mut Topic,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut request = Bytes::copy_from_slice(request);
    let header = decode_request_header_from_buffer(&mut request)?;
    let (version, body) = (header.request_api_version, &mut Vec::new());
    match ApiKey::try_from(header.request_api_key) {
        Ok(ApiKey::ApiVersions) => versions().encode(body, version)?,
        Ok(ApiKey::Metadata) => metadata(address, topic).encode(body, version)?,
        Ok(ApiKey::ListOffsets) => ListOffsetsResponse::default().encode(body, version)?,
        Ok(ApiKey::InitProducerId) => {
            InitProducerIdResponse::default().with_producer_id(0.into()).encode(body, version)?
        }
        Ok(ApiKey::CreateTopics) => {
            let wanted = CreateTopicsRequest::decode(&mut request, version)?.topics.pop();
            let wanted = wanted.context("no topic to create")?;
            *topic = Topic::new(wanted.name.to_string(), wanted.num_partitions.try_into()?);
            let created = CreatableTopicResult::default().with_name(wanted.name);
            CreateTopicsResponse::default().with_topics(vec![created]).encode(body, version)?
        }
        Ok(ApiKey::DeleteTopics) => {
            *topic = Topic::default();
            DeleteTopicsResponse::default().encode(body, version)?
        }
        _ => bail!("the generator sends no request with key {}", header.request_api_key),
    }
    out.put_u32(4 + body.len() as u32);
    out.put_i32(header.correlation_id);
    out.put_slice(body);
    Ok(())
}

fn versions() -> ApiVersionsResponse {
    let ranges = VERSIONS.map(|(api, version)| {
        ApiVersion::default()
            .with_api_key(api as i16)
            .with_min_version(version)
            .with_max_version(version)
    });
    ApiVersionsResponse::default().with_api_keys(ranges.into())
}

/// This server is node 0, which is every partition's leader by default.
fn metadata(address: SocketAddr, topic: &Topic) -> MetadataResponse {
    let broker = MetadataResponseBroker::default()
        .with_host(address.ip().to_string().into())
        .with_port(address.port().into());
    let partitions = (0..topic.end_offsets.len() as i32)
        .map(|index| MetadataResponsePartition::default().with_partition_index(index));
    let topic = MetadataResponseTopic::default()
        .with_name(Some(StrBytes::from(topic.name.clone()).into()))
        .with_partitions(partitions.collect());
    MetadataResponse::default().with_brokers(vec![broker]).with_topics(vec![topic])
}
