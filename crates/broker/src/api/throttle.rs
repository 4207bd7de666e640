//! Where `throttle_time_ms` is in an answer. It is known only once the answer is encoded, since it
//! depends on the answer's size and on the time that it took.

use kafka_protocol::messages::ApiKey;

/// These come before a client is known, and are never throttled.
pub(crate) fn is_handshake(api_key: i16) -> bool {
    use ApiKey::{ApiVersions, SaslAuthenticate, SaslHandshake};
    [ApiVersions, SaslHandshake, SaslAuthenticate].iter().any(|api| *api as i16 == api_key)
}

/// Its place in the frame of an answer to anything but Produce, if that answer has it.
pub(crate) fn throttle_position(api_key: i16, version: i16) -> Option<usize> {
    use ApiKey::*;
    let api = ApiKey::try_from(api_key).ok()?;
    let (since, place_in_body) = match api {
        ApiVersions | SaslHandshake | SaslAuthenticate | WriteTxnMarkers | DescribeQuorum => {
            return None;
        }
        Metadata | OffsetCommit | OffsetFetch => (3, 0),
        ListOffsets | JoinGroup | CreateTopics | OffsetForLeaderEpoch => (2, 0),
        FindCoordinator | Heartbeat | LeaveGroup | SyncGroup | DescribeGroups | ListGroups
        | DeleteTopics => (1, 0),
        OffsetDelete => (0, 2),
        _ => (0, 0),
    };
    // The length, the correlation id, and perhaps an empty list of tags.
    let header_bytes = 8 + usize::from(api.response_header_version(version) >= 1);
    (version >= since).then_some(header_bytes + place_in_body)
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::*;
    use kafka_protocol::protocol::{Encodable, HeaderVersion};

    use super::super::APIS;
    use super::*;
    use crate::net::Outbox;

    const MARK: i32 = 0x7abc_def1;

    /// Where the library's encoder puts the mark.
    fn encoded_at(response: impl Encodable + HeaderVersion, version: i16) -> Option<usize> {
        let mut out = Outbox::default();
        out.answer(0, version, &response).ok()?;
        out.buffer().windows(4).position(|bytes| bytes == MARK.to_be_bytes())
    }

    macro_rules! check {
        ($($key:ident $response:ident),*) => {$(
            let api = APIS.iter().find(|api| api.key == ApiKey::$key).unwrap();
            for version in api.key.valid_versions().min..=*api.versions.end() {
                let response = $response::default().with_throttle_time_ms(MARK);
                let found = throttle_position(api.key as i16, version);
                assert_eq!(found, encoded_at(response, version), "{:?} {version}", api.key);
            }
        )*};
    }

    #[test]
    fn the_throttle_time_is_where_the_schemas_have_it() {
        check!(
            Fetch FetchResponse, ShareFetch ShareFetchResponse, Metadata MetadataResponse,
            OffsetCommit OffsetCommitResponse, OffsetFetch OffsetFetchResponse,
            ListOffsets ListOffsetsResponse, JoinGroup JoinGroupResponse,
            CreateTopics CreateTopicsResponse, FindCoordinator FindCoordinatorResponse,
            Heartbeat HeartbeatResponse, LeaveGroup LeaveGroupResponse, SyncGroup SyncGroupResponse,
            DescribeGroups DescribeGroupsResponse, ListGroups ListGroupsResponse,
            DeleteTopics DeleteTopicsResponse, OffsetDelete OffsetDeleteResponse,
            AlterConfigs AlterConfigsResponse, IncrementalAlterConfigs IncrementalAlterConfigsResponse
        );
    }
}
