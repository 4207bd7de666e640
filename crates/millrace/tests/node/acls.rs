//! What ACLs do beyond one request: sessions, patterns, inlets, restarts and nodes that disagree.
//! `tests/peers/differential/guarded` walks every API.

use std::collections::BTreeSet;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, CreateTopicsRequest, FetchRequest, JoinGroupRequest,
};
use millrace_harness::acls::{self, AUTHORIZER, DENY, Guarded, On, Op, allow};
use millrace_harness::{
    Client, Cluster, Host, PATIENT, Sharer, batch_of, requests, text, wait_for,
};

const MILLRACE: &str = env!("CARGO_BIN_EXE_millrace");
const TOPIC_DENIED: i16 = 29;
const GROUP_DENIED: i16 = 30;
const MEMBER_ID_REQUIRED: i16 = 79;

fn start() -> (Guarded, Client) {
    let settings = [("offsets.topic.num.partitions", "1")];
    let broker = Guarded::millrace(MILLRACE, &["alice", "bob"], &settings);
    let admin = broker.server.client();
    (broker, admin)
}

fn describe(client: &mut Client, topic: &str) -> i16 {
    let request = requests::metadata(&[topic]).with_allow_auto_topic_creation(false);
    client.call(12, &request).topics[0].error_code
}

#[test]
fn a_fetch_session_is_its_owners_and_stops_with_the_grant() {
    let (broker, mut admin) = start();
    let (topic, grant) =
        (admin.create_topic("orders", 1, &[]), allow("alice", Op::Read, On::Topic("orders")));
    admin.create_acls(std::slice::from_ref(&grant));
    let (mut alice, mut bob) = (broker.user("alice"), broker.user("bob"));
    let id = alice.call(13, &requests::fetch(&topic, 0, 0).with_session_epoch(0)).session_id;
    let next = |epoch| FetchRequest::default().with_session_id(id).with_session_epoch(epoch);

    assert_eq!(bob.call(13, &next(1)).error_code, 70, "FETCH_SESSION_ID_NOT_FOUND");
    bob.call(13, &next(-1));
    let quiet = alice.call(13, &next(1));
    assert_eq!((quiet.error_code, quiet.responses.len()), (0, 0), "bob closed it");

    admin.delete_acl(&grant);
    assert_eq!(alice.call(13, &next(2)).responses[0].partitions[0].error_code, TOPIC_DENIED);
    admin.produce(&topic, 0, &["a"]);
    let refused = alice.call(13, &next(3)).responses.remove(0).partitions.remove(0);
    assert_eq!((refused.error_code, refused.records.unwrap().len()), (TOPIC_DENIED, 0));
    admin.create_acls(&[grant]);
    assert_eq!(alice.call(13, &next(4)).responses[0].partitions[0].high_watermark, 1);
}

#[test]
fn a_share_session_is_its_owners_and_stops_with_the_grant() {
    let (broker, mut admin) = start();
    let (topic, grant) =
        (admin.create_topic("jobs", 1, &[]), allow("*", Op::Read, On::Topic("jobs")));
    admin.create_acls(&[grant.clone(), allow("*", Op::Read, On::Group("workers"))]);
    admin.call(1, &Sharer::configure("workers", &[("share.auto.offset.reset", "earliest")]));
    admin.produce(&topic, 0, &["a"]);
    let mut alice = Sharer::new(broker.user("alice"), "workers", "one", &topic).joined();
    assert_eq!(alice.poll(), [(0, 0, 1)]);

    let mut bob = Sharer::new(broker.user("bob"), "workers", "one", &topic);
    let opening = bob.fetch_request(&[]);
    assert_eq!(bob.client.call(2, &opening).error_code, GROUP_DENIED);
    bob.session_epoch = alice.session_epoch;
    assert_eq!(bob.acknowledge(&[(0, 0, &[Sharer::ACCEPT])]), 122, "SHARE_SESSION_NOT_FOUND");

    admin.delete_acl(&grant);
    admin.produce(&topic, 0, &["b"]);
    assert_eq!(alice.acknowledge(&[(0, 0, &[Sharer::ACCEPT])]), TOPIC_DENIED);
    let request = alice.fetch_request(&[]).with_max_wait_ms(60_000);
    let answer = alice.client.call(2, &request);
    assert_eq!(answer.responses[0].partitions[0].error_code, TOPIC_DENIED);
    assert_eq!(Sharer::acquired(&answer), []);
}

#[test]
fn a_pattern_matches_only_what_its_member_may_describe() {
    let (broker, mut admin) = start();
    let [open, closed] = ["shop.open", "shop.closed"].map(|it| admin.create_topic(it, 1, &[]).id);
    admin.create_acls(&[
        allow("alice", Op::Read, On::Group("all")),
        allow("alice", Op::Read, On::Topic("shop.open")),
    ]);
    let mut alice = broker.user("alice");
    let mut beat = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text("all"))
        .with_member_id(text("alice"))
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_regex(Some(text("shop.*")))
        .with_topic_partitions(Some(Vec::new()));
    let mut assigned = || {
        let answer = alice.call(1, &beat);
        beat.member_epoch = answer.member_epoch;
        BTreeSet::from_iter(
            answer.assignment.unwrap().topic_partitions.iter().map(|it| it.topic_id),
        )
    };
    assert_eq!(assigned(), BTreeSet::from([open]));
    admin.create_topic("shop.later", 1, &[]);
    assert_eq!(assigned(), BTreeSet::from([open]));

    let grant = allow("alice", Op::Describe, On::Topic("shop.closed"));
    admin.create_acls(std::slice::from_ref(&grant));
    assert_eq!(assigned(), BTreeSet::from([open, closed]));
    admin.delete_acl(&grant);
    assert_eq!(assigned(), BTreeSet::from([open]));
}

#[test]
fn an_inlet_is_authorized_as_its_topic_and_an_ordinary_namesake_is_not() {
    let (broker, mut admin) = start();
    for name in ["orders", "salaries"] {
        admin.create(requests::creatable(name, 1, &[("partitioning", "range")]));
    }
    let (inlet, namesake) =
        (admin.find_topic("inlet.orders").unwrap(), admin.create_topic("inlet.plain", 1, &[]));
    admin.create_acls(&[
        allow("alice", Op::Write, On::Topic("orders")),
        allow("alice", Op::Write, On::Topic("plain")),
        allow("bob", Op::All, On::Topic("inlet.")).with_resource_pattern_type(acls::PREFIXED),
    ]);
    let (mut alice, mut bob) = (broker.user("alice"), broker.user("bob"));
    let write = |client: &mut Client, topic| client.offer(topic, 0, batch_of(&["a"])).error_code;
    assert_eq!([write(&mut alice, &inlet), write(&mut bob, &inlet)], [0, TOPIC_DENIED]);
    assert_eq!([write(&mut alice, &namesake), write(&mut bob, &namesake)], [TOPIC_DENIED, 0]);
    assert_eq!(
        ["inlet.salaries", "inlet.none"].map(|it| describe(&mut bob, it)),
        [TOPIC_DENIED; 2]
    );
}

#[test]
fn a_classic_member_cannot_tell_which_hidden_name_is_a_range_topics() {
    let (broker, mut admin) = start();
    admin.create_topic("payments", 1, &[]);
    admin.create_acls(&[
        allow("bob", Op::Read, On::Group("g")),
        allow("bob", Op::Read, On::Topic("his")),
    ]);
    let mut bob = broker.user("bob");
    admin.call(12, &requests::metadata(&["__consumer_offsets"]));
    let mut join = |topic: &str| {
        let head = [0, 0, 0, 0, 0, 1, 0, topic.len() as u8];
        let subscription = [&head[..], topic.as_bytes(), &[0xff; 4]].concat();
        let protocol = JoinGroupRequestProtocol::default().with_name(text("range"));
        let join = JoinGroupRequest::default()
            .with_group_id(text("g"))
            .with_session_timeout_ms(60_000)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol.with_metadata(subscription.into())]);
        bob.call(5, &join).error_code
    };
    // Without a range topic nothing is checked, as in Kafka.
    wait_for(|| join("payments") == MEMBER_ID_REQUIRED);

    admin.create(requests::creatable("salaries", 1, &[("partitioning", "range")]));
    let hidden = ["salaries", "inlet.salaries", "payments", "absent"];
    assert_eq!(hidden.map(&mut join), [TOPIC_DENIED; 4]);
    assert_eq!(join("his"), MEMBER_ID_REQUIRED);
}

#[test]
fn internal_topics_and_the_names_in_refusals_need_their_own_grant() {
    let (broker, mut admin) = start();
    admin.create_topic("pay.roll", 1, &[]);
    admin.create_acls(&[
        allow("alice", Op::All, On::Group("*")),
        allow("alice", Op::Create, On::Topic("pay_roll")),
    ]);
    let mut alice = broker.user("alice");
    let asked = alice.call(12, &requests::metadata(&["__consumer_offsets"]));
    assert_eq!(asked.topics[0].error_code, TOPIC_DENIED);
    assert!(admin.find_topic("__consumer_offsets").is_none(), "a refused request created it");
    admin.call(12, &requests::metadata(&["__consumer_offsets"]));
    let offsets = admin.find_topic("__consumer_offsets").unwrap();
    let fetched = alice.call(13, &requests::fetch(&offsets, 0, 0));
    assert_eq!(fetched.responses[0].partitions[0].error_code, TOPIC_DENIED);

    let creation =
        CreateTopicsRequest::default().with_topics(vec![requests::creatable("pay_roll", 1, &[])]);
    let [hers, his] = [alice, admin].map(|mut it| it.call(7, &creation).topics.remove(0));
    assert_eq!((hers.error_code, his.error_code), (17, 17), "INVALID_TOPIC_EXCEPTION");
    let names_it = [hers, his].map(|it| it.error_message.unwrap().contains("pay.roll"));
    assert_eq!(names_it, [false, true]);
}

#[test]
fn a_node_without_an_authorizer_enforces_anothers_from_its_first_request() {
    let hosts = [(); 3].map(|()| Host::loopback());
    let mut cluster = Cluster::prepare(MILLRACE, &hosts, PATIENT);
    cluster[1].set(AUTHORIZER.0, AUTHORIZER.1);
    cluster[1].set("allow.everyone.if.no.acl.found", "true");
    cluster.start_all();
    let ban = |topic| [allow("ANONYMOUS", Op::All, On::Topic(topic)).with_permission_type(DENY)];
    cluster[1].client().create_acls(&ban("secret"));
    wait_for(|| describe(&mut cluster[2].client(), "secret") == TOPIC_DENIED);
    assert_eq!(describe(&mut cluster[2].client(), "other"), 3, "UNKNOWN_TOPIC_OR_PARTITION");
    wait_for(|| cluster[2].log().contains("enforces ACLs with the settings of node 1"));

    cluster[3].stop();
    cluster[1].client().create_acls(&ban("later"));
    cluster[3].launch();
    let request = requests::metadata(&["later"]);
    let first = millrace_harness::wait_for_some(|| {
        Client::try_connect(&cluster[3].bootstrap()).ok()?.try_call(12, &request).ok()
    });
    assert_eq!(first.topics[0].error_code, TOPIC_DENIED);

    cluster[1].set(AUTHORIZER.0, "");
    cluster[1].restart();
    wait_for(|| describe(&mut cluster[2].client(), "secret") != TOPIC_DENIED);
    wait_for(|| cluster[2].log().contains("ACLs are not enforced"));
}

#[test]
fn a_request_past_the_limits_changes_nothing() {
    let (_broker, mut admin) = start();
    let many =
        Vec::from_iter((0..10_001).map(|n| allow("alice", Op::Read, On::Topic(&format!("t{n}")))));
    assert_eq!(admin.call(3, &acls::create(&many)).results[0].error_code, 44, "POLICY_VIOLATION");
    let long = allow("alice", Op::Read, On::Group(&"g".repeat(1025)));
    assert_eq!(admin.call(3, &acls::create(&[long])).results[0].error_code, 42, "INVALID_REQUEST");
    let count =
        |admin: &mut Client| admin.call(3, &acls::describe(acls::everything())).resources.len();
    assert_eq!(count(&mut admin), 0);

    many.chunks(10_000).for_each(|some| admin.create_acls(some));
    assert_eq!(admin.call(3, &acls::delete(acls::everything())).filter_results[0].error_code, 44);
    assert_eq!(count(&mut admin), 10_001);
}
