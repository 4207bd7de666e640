//! Generated ACLs and filters, given to both brokers step by step.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::Range;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{DescribeClusterRequest, InitProducerIdRequest};
use millrace_harness::acls::{self, ALLOW, ANY, DENY, Guarded, LITERAL, On, Op, PREFIXED};
use millrace_harness::{Client, Topic, Transactor, batch_of, requests, text, wait_for};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{is_denial, numbers};
use crate::differential::build::{self, changed};

const ROUNDS: usize = 5;
const USERS: [&str; 2] = ["u1", "u2"];
/// Few and alike, so that ACLs overlap. No resource has such a name.
const NAMES: [&str; 6] = ["a", "ab", "abc", "b", "hard", "*"];
const PRINCIPALS: [&str; 6] = ["User:u1", "User:u1", "User:u2", "User:*", "User:u", "Group:u1"];
const HOSTS: [&str; 9] =
    ["*", "*", "*", "127.0.0.1", "127.0.0.2", "127.9.9.9/8", "10.0.0.0/8", "::/0", "localhost"];
const MATCH: i8 = 2;

fn pick<T: Copy>(random: &mut Random, all: &[T]) -> T {
    *all.choose(random).unwrap()
}

fn acl(random: &mut Random) -> AclCreation {
    let name = pick(random, &NAMES);
    let (topic, group) = (On::Topic(name), On::Group(name));
    let on = pick(random, &[topic, topic, topic, group, On::Transaction(name), On::Cluster]);
    let any_operation = random.random_range(2..=15);
    acls::allow("", Op::All, on)
        .with_resource_pattern_type(pick(random, &[LITERAL, PREFIXED]))
        .with_principal(text(pick(random, &PRINCIPALS)))
        .with_host(text(pick(random, &HOSTS)))
        .with_operation(pick(
            random,
            &[Op::All as i8, Op::Write as i8, any_operation, any_operation],
        ))
        .with_permission_type(pick(random, &[ALLOW, ALLOW, ALLOW, DENY]))
}

fn filter(random: &mut Random) -> DeleteAclsFilter {
    let mut it = acls::exactly(&acl(random));
    it.pattern_type_filter = pick(random, &[ANY, MATCH, MATCH, LITERAL, PREFIXED]);
    for code in [&mut it.resource_type_filter, &mut it.operation, &mut it.permission_type] {
        *code = pick(random, &[*code, ANY, ANY]);
    }
    it.resource_name_filter.take_if(|_| random.random_ratio(1, 4));
    it.principal_filter.take_if(|_| random.random_ratio(3, 4));
    it.host_filter.take_if(|_| random.random_ratio(3, 4));
    it
}

fn listed(admin: &mut Client, version: i16, filter: DeleteAclsFilter) -> BTreeSet<String> {
    let answer = admin.call(version, &acls::describe(filter));
    assert_eq!(answer.error_code, 0);
    let each = answer.resources.iter().flat_map(|on| {
        let pattern = (on.resource_type, &on.resource_name, on.pattern_type);
        on.acls.iter().map(move |acl| format!("{pattern:?} {acl:?}"))
    });
    each.collect()
}

fn deleted(admin: &mut Client, version: i16, filter: DeleteAclsFilter) -> BTreeSet<String> {
    let result = admin.call(version, &acls::delete(filter)).filter_results.remove(0);
    assert_eq!(result.error_code, 0);
    result
        .matching_acls
        .into_iter()
        .map(|acl| format!("{:?}", acl.with_error_message(None)))
        .collect()
}

/// Each question, whether it was denied, and the operations that its answer lists.
fn decisions(client: &mut Client) -> Vec<(String, bool, Vec<i32>)> {
    let mut all = Vec::new();
    let mut note = |label: &str, name: &str, answer: &dyn Debug| {
        let answer = format!("{answer:?}");
        let is_denied = numbers(&answer, "error_code").iter().any(is_denial);
        all.push((format!("{label} {name}"), is_denied, numbers(&answer, "authorized_operations")));
    };
    let cluster =
        DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
    note("the cluster", "", &client.call(1, &cluster));
    let idempotent = InitProducerIdRequest::default().with_transactional_id(None);
    note("a producer id", "", &client.call(4, &idempotent));
    for name in ["a", "ab", "abc", "abcd", "b", "c", "hard"] {
        let topic = Topic { name: name.to_owned(), id: Default::default() };
        let metadata = requests::metadata(&[name]).with_allow_auto_topic_creation(false);
        note(
            "describe topic",
            name,
            &client.call(12, &metadata.with_include_topic_authorized_operations(true)),
        );
        note("write topic", name, &client.call(9, &requests::produce(&topic, 0, batch_of(&["x"]))));
        note("read topic", name, &client.call(12, &requests::fetch(&topic, 0, 0)));
        note(
            "configs of topic",
            name,
            &client.call(4, &build::describe_configs(build::TOPIC, name, None)),
        );
        let group = build::describe_groups(&[name]).with_include_authorized_operations(true);
        note("describe group", name, &client.call(5, &group));
        note("describe transaction", name, &client.call(0, &Transactor::new(name).describe()));
        note("end transaction", name, &client.call(3, &Transactor::new(name).end(false)));
    }
    all
}

pub fn compare(kafka: &Guarded, millrace: &Guarded, seeds: Range<u64>) {
    let [mut theirs, mut ours] = [kafka, millrace].map(|it| it.server.client());
    let mut users = USERS.map(|user| [kafka, millrace].map(|it| it.user(user)));
    for admin in [&mut theirs, &mut ours] {
        wait_for(|| admin.call(3, &build::find_coordinator(3, 0, &["a"])).error_code == 0);
        wait_for(|| {
            numbers(&format!("{:?}", admin.call(5, &build::describe_groups(&["a"]))), "error_code")
                == [0]
        });
    }
    let (mut allowed, mut denied) = (0, 0);
    for seed in seeds {
        let random = &mut Random::seed_from_u64(seed);
        deleted(&mut theirs, 3, acls::everything());
        deleted(&mut ours, 3, acls::everything());
        for _ in 0..ROUNDS {
            let (doomed, version) = (filter(random), random.random_range(1..=3));
            let expected = deleted(&mut theirs, version, doomed.clone());
            assert_eq!(
                deleted(&mut ours, version, doomed.clone()),
                expected,
                "seed {seed}: {doomed:?}"
            );
            let new = Vec::from_iter((0..10).map(|_| acl(random)));
            theirs.create_acls(&new);
            ours.create_acls(&new);
            let all = listed(&mut ours, 3, acls::everything());
            wait_for(|| listed(&mut theirs, 3, acls::everything()) == all);
            for filter in (0..10).map(|_| filter(random)) {
                let expected = listed(&mut theirs, version, filter.clone());
                assert_eq!(
                    listed(&mut ours, version, filter.clone()),
                    expected,
                    "seed {seed}: {filter:?}"
                );
            }
            for (user, [theirs, ours]) in USERS.iter().zip(&mut users) {
                for (expected, got) in decisions(theirs).into_iter().zip(decisions(ours)) {
                    assert_eq!(got, expected, "seed {seed}, {user}, with {all:#?}");
                    *(if got.1 { &mut denied } else { &mut allowed }) += 1;
                }
            }
        }
    }
    println!("{allowed} requests allowed and {denied} denied by both");
    assert!(allowed * 10 > denied && denied * 10 > allowed, "the rule sets decide too little");
}

pub fn compare_invalid(kafka: &Guarded, millrace: &Guarded) {
    let valid = acls::allow("u1", Op::Read, On::Topic("a"));
    let with = |change: fn(&mut AclCreation)| changed(valid.clone(), change);
    let request = acls::create(&[
        with(|it| it.resource_name = text("")),
        with(|it| it.resource_type = 4),
        with(|it| it.principal = text("u1")),
        with(|it| it.host = text("")),
        with(|it| it.host = text("10.0.0.0/33")),
        with(|it| it.host = text("host/8")),
        with(|it| it.operation = 99),
        with(|it| it.resource_type = 6),
        valid.clone(),
        valid.clone(),
    ]);
    let [expected, got] = [kafka, millrace]
        .map(|it| numbers(&format!("{:?}", it.server.client().call(3, &request)), "error_code"));
    assert_eq!(got, expected);
}
