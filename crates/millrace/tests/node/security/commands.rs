//! The commands for users, policies, ACLs and the audit log.

use std::io::{Seek, Write};
use std::process::Command;

use millrace_harness::{Node, wait_for};

use super::{ADMIN_TOKEN, AUTHORIZER, BINARY, start};

/// Standard output, or else standard error.
pub(super) fn run(
    node: &Node,
    token: &str,
    arguments: &str,
    input: &str,
) -> Result<String, String> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let mut command = Command::new(BINARY);
    command
        .args(arguments.split(' '))
        .env("MILLRACE_URL", node.http_url())
        .env("MILLRACE_TOKEN", token);
    let output = command.stdin(file).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn access_is_granted_explained_and_taken_back_from_the_command_line() {
    let sasl = [
        ("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT"),
        ("sasl.enabled.mechanisms", "SCRAM-SHA-256"),
    ];
    let (node, http) = start(&[&sasl[..], &[AUTHORIZER]].concat());
    let given = |arguments: &str, input: &str| run(&node, ADMIN_TOKEN, arguments, input).unwrap();
    let admin = |arguments: &str| given(arguments, "");

    let token = given(
        "user create ann --role Viewer --lifetime 30d --password-file -",
        "\u{feff}hers \r\n",
    );
    let ann = |arguments: &str| run(&node, token.trim(), arguments, "");
    node.client().log_in("SCRAM-SHA-256", "ann", "hers ");
    assert_eq!(
        admin("user list"),
        "USER  ROLES   PASSWORD       TOKENS\nann   viewer  SASL, console  1\n"
    );
    assert!(ann("topic create t").unwrap_err().contains(r#"may not Create Topic::"t""#));

    let cedar = "permit (principal, action == Action::\"Create\", resource);\n";
    given("policy create makers -", &format!("\u{feff}{}", cedar.replace('\n', "\r\n")));
    assert_eq!(admin("policy describe makers"), cedar);
    assert!(admin("policy list").contains("makers"));
    assert!(ann("policy explain create topic:t").unwrap().contains("policy 'makers' permits it"));
    ann("topic create t").unwrap();
    admin("policy delete makers");

    let created = admin(
        "acl create --principal User:ann --operation read --operation write --resource topic:t",
    );
    assert!(created.starts_with("Created 2 ACLs."), "{created}");
    admin("acl delete --principal User:ann --operation write");
    assert_eq!(admin("acl list --resource topic").lines().count(), 2);
    assert!(admin("acl explain write topic:t --user ann").contains("may not Write Topic:t"));

    assert!(!admin("user alter ann --no-roles").contains("viewer"));
    let second = admin("user issue-token ann --lifetime never");
    assert!(admin("user describe ann").contains("never"));
    let id = http.get("/users/ann")["tokens"][0]["id"].take();
    admin(&format!("user revoke-token ann {}", id.as_str().unwrap()));
    assert!(ann("topic list").unwrap_err().contains("MILLRACE_TOKEN"));
    run(&node, second.trim(), "topic list", "").unwrap();
    admin("user delete ann");
    wait_for(|| admin("audit list --kind change --principal ann").contains("CreateTopic"));
    assert!(admin("audit list --kind login --principal ann").contains("SCRAM-SHA-256"));
    assert_eq!(admin("audit list -n 2").lines().count(), 3);
}
