//! Frames that are malformed, cut short, too long or never finished.

use std::net::Shutdown;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use millrace_harness::{batch_of, request_frame, requests};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{MIB, Target, frame_start, header};

impl Target {
    fn advertised(&mut self) -> Vec<(ApiKey, i16)> {
        let apis = self.bystander.call(0, &ApiVersionsRequest::default()).api_keys;
        let versions = apis.iter().flat_map(|api| {
            let key = ApiKey::try_from(api.api_key).expect("a key of Kafka's");
            (api.min_version..=api.max_version).map(move |version| (key, version))
        });
        versions.collect()
    }

    /// Sends one frame on a connection of its own, and says whether that was answered or closed.
    fn answers(&self, frame: &[u8]) -> bool {
        let mut client = self.node.client();
        // Either fails if the node has closed the connection already. The shutdown ends a long poll.
        let _ = client.send_frame(frame).and_then(|()| client.stream().shutdown(Shutdown::Write));
        !client.is_closed()
    }

    fn closes_on(&self, bytes: &[u8]) -> bool {
        let mut client = self.node.client();
        client.send_bytes(bytes).is_err() || client.is_closed()
    }
}

#[test]
fn a_length_out_of_bounds_closes_the_connection_before_its_body_is_sent() {
    let mut target = Target::start(&[]);
    for length in [i32::MIN, -1, 0, 100 * MIB as i32 + 1, i32::MAX] {
        assert!(target.closes_on(&length.to_be_bytes()), "{length}");
    }
    assert!(target.closes_on(&frame_start(ApiKey::Metadata, 1, 17 * MIB as i32)));
    assert!(target.closes_on(b"GET / HTTP/1.1\r\n\r\n"));
    assert!(target.closes_on(b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03"), "a TLS hello");
    target.assert_unharmed();
}

#[test]
fn a_produce_cut_anywhere_stores_nothing() {
    let mut target = Target::start(&[]);
    let request = requests::produce(&target.topic, 0, batch_of(&["cut"]));
    let whole = request_frame(12, 1, &request);
    for cut in 1..whole.len() {
        assert!(!target.answers(&whole[..cut]), "a frame of {cut} bytes");
        let unfinished = [&(whole.len() as i32).to_be_bytes(), &whole[..cut]].concat();
        target.node.client().send_bytes(&unfinished).unwrap();
    }
    assert_eq!(target.bystander.end_offset(&target.topic, 0), 1);
    target.assert_unharmed();
}

#[test]
fn generated_requests_of_every_api_and_version_are_answered_or_closed() {
    let mut target = Target::start(&[]);
    let mut rng = StdRng::seed_from_u64(1);
    let alphabets: [&[u8]; 3] = [&[0, 0, 0, 1], &[0, 1, 1, 2], &[0, 0, 0, 1, 2, 0x7f, 0x80, 0xff]];
    let (mut answered, mut closed) = (0, 0);
    for (api, version) in target.advertised() {
        for alphabet in alphabets.repeat(4) {
            let mut frame = header(api, version);
            let length = rng.random_range(0..150);
            frame.extend((0..length).map(|_| alphabet.choose(&mut rng).unwrap()));
            *(if target.answers(&frame) { &mut answered } else { &mut closed }) += 1;
        }
    }
    assert!(answered > 50 && closed > 50, "{answered} answered, {closed} closed");
    target.assert_unharmed();
}

#[test]
fn a_huge_count_anywhere_in_any_request_reserves_nothing() {
    let mut target = Target::start(&[]);
    for (api, version) in target.advertised() {
        // What comes before the count reads as zeros and empty strings.
        let is_flexible = api.request_header_version(version) >= 2;
        let (filler, count): (u8, &[u8]) =
            if is_flexible { (1, b"\xff\xff\xff\xff\x07") } else { (0, b"\x7f\xff\xff\xff") };
        for lead in 0..28 {
            target.answers(&[&header(api, version), &vec![filler; lead], count].concat());
        }
    }
    target.assert_unharmed();
}

#[test]
fn millions_of_tiny_elements_close_the_connection() {
    let mut target = Target::start(&[]);
    let null_names = [&4_000_000i32.to_be_bytes()[..], &vec![0xff; 8_000_000]].concat();
    assert!(!target.answers(&[header(ApiKey::Metadata, 1), null_names].concat()));
    // 131,072 topics with a tagged field each.
    let tagged = [&b"\x81\x80\x08"[..], &[1, 1, 9, 0].repeat(131_072), &[0; 4]].concat();
    assert!(!target.answers(&[header(ApiKey::Metadata, 9), tagged].concat()));
    target.assert_unharmed();
}

#[test]
fn a_stalled_frame_is_dropped_and_a_quiet_connection_is_not() {
    let mut target = Target::start(&[("frame.stall.timeout.ms", "500")]);
    for start in [vec![0], vec![0, 0, 1, 0], frame_start(ApiKey::Produce, 9, 90 * MIB as i32)] {
        assert!(target.closes_on(&start));
    }
    target.assert_unharmed();
}
