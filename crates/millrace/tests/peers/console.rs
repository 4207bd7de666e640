//! The console in headless Chromium. Each test is a script in `tests/console`, with a node of its own.

use std::path::Path;
use std::process::Command;

use millrace_harness::{Fleet, Node, installed};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const TOKEN: &str = "the-token-of-the-administrator";
const SETTINGS: &[(&str, &str)] = &[
    ("http.admin.token", TOKEN),
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
    ("super.users", "User:ANONYMOUS"),
    ("broker.rack", "<x-rack>"),
    ("history.interval.ms", "500"),
    ("offsets.topic.num.partitions", "2"),
];

fn browse(script: &str) {
    browse_at(&Node::start(BINARY, SETTINGS), script);
}

fn browse_at(node: &Node, script: &str) {
    let output = Command::new("node")
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/console").join(script))
        .env("NODE_PATH", installed("console").join("node_modules"))
        .env("MILLRACE_URL", node.http_url())
        .env("MILLRACE_BOOTSTRAP", node.bootstrap())
        .env("MILLRACE_TOKEN", TOKEN)
        .output()
        .expect("a run of Node.js");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn somebody_on_call_finds_who_is_behind_and_puts_it_right() {
    browse("story.js");
}

#[test]
fn the_keyboard_alone_logs_in_searches_tails_and_deletes() {
    browse("keyboard.js");
}

#[test]
fn markup_stays_text_on_every_page_and_a_viewer_is_offered_nothing_that_fails() {
    browse("markup.js");
}

#[test]
fn every_form_works_without_scripts() {
    browse("forms.js");
}

#[test]
fn an_instance_is_created_changed_upgraded_and_deleted_by_its_forms() {
    let fleet = Fleet::start(BINARY, SETTINGS);
    fleet.add_version("old", Fleet::LEVEL_2);
    browse_at(&fleet.node, "instances.js");
}
