//! Keeps `docs/compatibility.md`, the node and the cases in step.

use std::fs;

use kafka_protocol::messages::ApiKey;
use millrace_harness::Node;

use crate::differential::intended::INTENDED;
use crate::differential::run::advertised;
use crate::differential::{MILLRACE, cases};

/// The lines under `heading` that start with `marker`, without it.
fn documented(heading: &str, marker: &str) -> Vec<String> {
    let page =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md"))
            .unwrap();
    let section = page
        .lines()
        .skip_while(|line| *line != heading)
        .skip(1)
        .take_while(|line| !line.starts_with("## "));
    section.filter_map(|line| line.strip_prefix(marker)).map(str::to_owned).collect()
}

#[test]
fn every_advertised_api_is_documented_and_compared_at_every_version() {
    let node = Node::start(MILLRACE, &[]);
    let mut rows = vec!["API | key | versions".to_owned()];
    for (key, versions) in advertised(&node.bootstrap()) {
        let api = ApiKey::try_from(key).unwrap();
        assert!(
            cases::all().any(|case| case.sweeps(api)),
            "no case goes through the versions of {api:?}"
        );
        let (oldest, newest) = versions.into_inner();
        let versions =
            if oldest == newest { oldest.to_string() } else { format!("{oldest}-{newest}") };
        rows.push(format!("{api:?} | {key} | {versions}"));
    }
    let table = documented("## APIs", "| ");
    let without_clients = table.iter().filter_map(|row| Some(row.rsplit_once(" | ")?.0));
    assert_eq!(without_clients.collect::<Vec<_>>(), rows);
}

#[test]
fn the_intended_differences_are_the_documented_ones() {
    let listed: Vec<_> = INTENDED.iter().map(|intended| intended.what).collect();
    let documented = documented("## Intended differences", "- **");
    let headlines: Vec<_> = documented.iter().filter_map(|line| line.split("**").next()).collect();
    assert_eq!(headlines, listed);
}
