//! Millrace and Kafka with an authorizer: every API's refusals, and decisions over generated ACLs.

mod cases;
mod rule_sets;
mod scene;
mod walk;

use millrace_harness::acls::Guarded;

use super::report::Report;
use super::run::advertised;
use super::{KAFKA_SETTINGS, MILLRACE, SETTINGS};

/// Enough for one user with each set of grants that the walk tries.
const USERS: usize = 256;

fn user(number: usize) -> String {
    format!("u{number}")
}

fn millrace(more: &[(&str, &str)]) -> Guarded {
    let users = Vec::from_iter((0..USERS).map(user));
    let own = [("group.initial.rebalance.delay.ms", "0")];
    let settings = [SETTINGS, &own[..], more].concat();
    Guarded::millrace(MILLRACE, &Vec::from_iter(users.iter().map(String::as_str)), &settings)
}

fn kafka(more: &[(&str, &str)]) -> Guarded {
    let users = Vec::from_iter((0..USERS).map(user));
    let settings = [SETTINGS, KAFKA_SETTINGS, more].concat();
    Guarded::kafka(&Vec::from_iter(users.iter().map(String::as_str)), &settings)
}

/// The numbers in the fields whose names end in `field`, in an answer's `Debug` form.
fn numbers(answer: &str, field: &str) -> Vec<i32> {
    let label = format!("{field}: ");
    let values = answer.split(&label).skip(1).map(|rest| rest.split([',', ' ']).next().unwrap());
    values.map(|value| value.parse().unwrap()).collect()
}

/// Whether a code is one of the four for a failed authorization.
fn is_denial(code: &i32) -> bool {
    [29, 30, 31, 53].contains(code)
}

#[test]
fn every_api_refuses_a_stranger_and_a_user_without_the_grant() {
    let millrace = millrace(&[]);
    walk::check(&millrace, &advertised(&millrace.server.bootstrap()));
}

#[test]
fn refusals_and_decisions_are_kafkas() {
    let (kafka, millrace) = (kafka(&[]), millrace(&[]));
    let apis = advertised(&millrace.server.bootstrap());
    let (expected, got) = (walk::transcript(&kafka, &apis), walk::transcript(&millrace, &apis));
    let mut report = Report::default();
    report.compare("refusals", "once", &expected, &got, false);
    println!("{} refusals compared", report.answers_compared);
    if report.is_clean() {
        rule_sets::compare(&kafka, &millrace, 0..8);
        rule_sets::compare_invalid(&kafka, &millrace);
    }
    // Kafka logs a stack trace for every request that it refuses, which would bury the report.
    drop(kafka);
    assert!(report.is_clean(), "Millrace and Kafka differ:\n{report}");
}

#[test]
fn decisions_are_kafkas_where_everyone_is_allowed_by_default() {
    let open = [("allow.everyone.if.no.acl.found", "true")];
    rule_sets::compare(&kafka(&open), &millrace(&open), 8..16);
}
