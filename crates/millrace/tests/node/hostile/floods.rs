//! Many connections that together ask for far more memory than the node has.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::thread;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::messages::fetch_request::FetchPartition;
use millrace_harness::{Client, requests, wait_for};

use super::{MIB, Target, frame_start};

/// No connection is dropped for the usual deadline, so only the answer to pressure can help.
const NO_DEADLINE: [(&str, &str); 1] = [("frame.stall.timeout.ms", "3600000")];

/// A connection that sends all but the end of a frame.
struct Hog {
    stream: TcpStream,
    left: usize,
}

impl Hog {
    fn new(target: &Target, frame_bytes: usize) -> Self {
        let mut stream = TcpStream::connect(target.node.bootstrap()).expect("a connection");
        let start = frame_start(ApiKey::Produce, 9, frame_bytes as i32);
        stream.write_all(&start).and_then(|()| stream.set_nonblocking(true)).expect("a start");
        Self { stream, left: frame_bytes - start.len() }
    }

    /// Sends what the node takes, and says whether there is no more to send.
    fn push(&mut self) -> bool {
        static ZEROS: [u8; 64 << 10] = [0; _];
        while self.left > 0 {
            match self.stream.write(&ZEROS[..self.left.min(ZEROS.len())]) {
                Ok(written) => self.left -= written,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Err(_closed) => self.left = 0,
            }
        }
        true
    }
}

/// Pushes until `enough` of the hogs have sent all that they will, or were closed.
fn push_until(hogs: &mut [Hog], enough: usize) {
    wait_for(|| hogs.iter_mut().map(Hog::push).filter(|&done| done).count() >= enough);
}

#[test]
fn large_unfinished_frames_neither_exhaust_memory_nor_stop_others() {
    let mut target = Target::start(&NO_DEADLINE);
    let mut hogs: Vec<_> = (0..40).map(|_| Hog::new(&target, 16 * MIB)).collect();
    push_until(&mut hogs, 3);
    target.assert_unharmed();
    drop(hogs);
    target.bystander.produce(&target.topic, 0, &[vec![0; 900_000]]);
    target.assert_unharmed();
}

#[test]
fn small_unfinished_frames_cannot_keep_the_reserve() {
    let mut target = Target::start(&NO_DEADLINE);
    let mut hogs: Vec<_> = (0..4).map(|_| Hog::new(&target, 16 * MIB)).collect();
    push_until(&mut hogs, 1);
    let mut small: Vec<_> = (0..200).map(|_| Hog::new(&target, 16_000)).collect();
    push_until(&mut small, 200);
    target.assert_unharmed();
}

#[test]
fn finished_frames_far_over_the_budget_are_all_served() {
    let mut target = Target::start(&[]);
    let topic = target.bystander.create_topic("bulk", 1, &[("max.message.bytes", "9000000")]);
    let value = [vec![7; 6 * MIB]];
    thread::scope(|scope| {
        for mut client in (0..60).map(|_| target.node.client()) {
            let (topic, value) = (&topic, &value);
            scope.spawn(move || client.produce(topic, 0, value));
        }
    });
    assert_eq!(target.bystander.end_offset(&topic, 0), 60);
    target.assert_unharmed();
}

#[test]
fn wide_requests_that_wait_are_turned_away_past_their_share() {
    let mut target = Target::start(&[]);
    let topic = target.bystander.create_topic("quiet", 1, &[]);
    let mut fetch = requests::fetch(&topic, 0, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    fetch.topics[0].partitions = vec![FetchPartition::default(); 20_000];
    let mut clients: Vec<Client> = (0..30).map(|_| target.node.client()).collect();
    for client in &mut clients {
        client.send(12, &fetch);
        client.stream().set_nonblocking(true).unwrap();
    }
    let is_closed = |client: &&Client| matches!(client.stream().peek(&mut [0]), Ok(0));
    wait_for(|| clients.iter().filter(is_closed).count() >= 28);
    target.assert_unharmed();
}

#[test]
fn consumers_that_take_no_answers_neither_exhaust_memory_nor_stop_others() {
    let mut target = Target::start(&[]);
    let topic = target.bystander.create_topic("unread", 1, &[]);
    for _ in 0..40 {
        target.bystander.produce(&topic, 0, &[vec![7; 900_000]]);
    }
    let mut clients: Vec<Client> = (0..40).map(|_| target.node.client()).collect();
    for (offset, client) in (0..).zip(&mut clients) {
        (0..20).for_each(|_| client.send(12, &requests::fetch(&topic, 0, offset)));
    }
    for client in &mut clients {
        // Waits until it has been dealt with, one way or the other.
        client.is_closed();
    }
    target.assert_unharmed();
}
