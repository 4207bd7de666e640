//! schemathesis sends what the OpenAPI document allows, and what it does not, to every route.

use std::path::Path;
use std::process::Command;

use millrace_harness::{Node, installed};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const TOKEN: &str = "the-token-of-the-administrator";
/// A request that fits the document may still be refused, as a setting that does not exist is.
const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
    response_headers_conformance,response_schema_conformance,negative_data_rejection,\
    unsupported_method,allow_header_conformance";

#[test]
fn schemathesis_finds_no_server_error_and_no_departure_from_the_document() {
    let node = Node::start(BINARY, &[("http.admin.token", TOKEN), ("node.id", "1")]);
    for arguments in [
        "topic create orders --partitions 2 --tag team=shop",
        "message send orders {} --key a --header b=c --partition 0",
        "consume orders --group billing --count 1",
        "message send orders unread --partition 0",
    ] {
        let mut command = Command::new(BINARY);
        command.args(arguments.split(' ')).env("MILLRACE_URL", node.http_url());
        let output = command.env("MILLRACE_TOKEN", TOKEN).output().expect("a run");
        assert!(output.status.success(), "{arguments}: {output:?}");
    }

    let scratch = tempfile::tempdir().expect("a directory");
    let output = Command::new(installed("schemathesis").join("bin/schemathesis"))
        .args(["run", &format!("{}/api/v1/openapi.json", node.http_url())])
        .args(["--header", &format!("Authorization: Bearer {TOKEN}"), "--checks", CHECKS])
        .args(["--seed", "1", "--phases", "coverage,fuzzing", "--max-examples", "20"])
        .args(["--generation-database", "none", "--suppress-health-check", "all"])
        .args(["--request-timeout", "180", "--no-shrink", "--no-color"])
        .env(
            "SCHEMATHESIS_HOOKS",
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/api/hooks.py"),
        )
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("no_proxy", "*")
        .current_dir(&scratch)
        .output()
        .expect("a run of schemathesis");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}\n{}", String::from_utf8_lossy(&said), node.log_tail());
}
