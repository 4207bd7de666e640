//! The table of users.

use millrace_metadata::UserChange::{
    AddToken, Create, Remove, RemoveToken, RemoveVerifier, SetRoles, SetVerifier,
};
use millrace_metadata::{
    FeatureLevel, Refusal, Registration, Request, Role, Scram, Token, UserChange, UserFault,
    Verifier,
};
use millrace_wire::Timestamp;

use crate::scenario::{Cluster, registration};

fn change(cluster: &mut Cluster, name: &str, changes: Vec<UserChange>) -> Result<(), Refusal> {
    cluster.outcome(Request::ChangeUsers(vec![(name.into(), changes)]))
}

fn password(iterations: u32) -> UserChange {
    let verifier = Verifier { salt: vec![1], iterations, stored_key: vec![2], server_key: vec![3] };
    SetVerifier(Scram::Sha256, verifier)
}

/// It is created at the time `number`.
fn token(number: u8, expires: Option<i64>) -> UserChange {
    let (created, expires) = (Timestamp(number.into()), expires.map(Timestamp));
    AddToken(Token { id: number.to_string(), hash: [number; 32], created, expires })
}

#[test]
fn a_users_changes_are_made_all_or_none() {
    let mut cluster = Cluster::on_racks("a");
    for (name, changes, fault) in [
        ("alice", vec![Create, token(1, None), password(4095)], UserFault::Iterations),
        ("alice", vec![password(16_385)], UserFault::Iterations),
        ("alice", vec![Create, Create], UserFault::Exists),
        ("alice", vec![token(1, None)], UserFault::Unknown),
        ("alice", vec![password(4096), RemoveVerifier(Scram::Sha512)], UserFault::NoVerifier),
        ("", vec![Create], UserFault::Name),
        ("two\nlines", vec![Create], UserFault::Name),
    ] {
        assert_eq!(change(&mut cluster, name, changes), Err(fault.into()));
        assert_eq!(cluster.image.users().iter().len(), 0);
    }
}

#[test]
fn a_user_goes_with_its_last_credential_unless_it_has_more() {
    let mut cluster = Cluster::on_racks("a");
    let steps = || vec![password(4096), RemoveVerifier(Scram::Sha256)];
    change(&mut cluster, "bob", vec![Create, SetRoles([Role::Viewer].into())]).unwrap();
    ["alice", "bob"].iter().for_each(|name| change(&mut cluster, name, steps()).unwrap());
    assert!(cluster.image.users().iter().map(|(name, _)| &**name).eq(["bob"]));
}

#[test]
fn a_token_is_found_until_it_is_revoked_or_swept_or_its_user_goes() {
    let mut cluster = Cluster::on_racks("a");
    let mut found_after = |changes| {
        change(&mut cluster, "alice", changes).unwrap();
        let users = cluster.image.users();
        (1..=4).filter(|number| users.by_token(&[*number; 32]).is_some()).collect::<Vec<u8>>()
    };
    assert_eq!(
        found_after(vec![Create, token(1, Some(4)), token(2, None), token(3, None)]),
        [1, 2, 3]
    );
    assert_eq!(found_after(vec![RemoveToken("2".into()), token(4, None)]), [3, 4]);
    assert!(found_after(vec![Remove]).is_empty());
}

#[test]
fn a_user_has_at_most_a_hundred_tokens() {
    let mut cluster = Cluster::on_racks("a");
    let full = [Create].into_iter().chain((0..100).map(|number| token(number, None)));
    change(&mut cluster, "alice", full.collect()).unwrap();
    let refused = change(&mut cluster, "alice", vec![token(100, None)]);
    assert_eq!(refused, Err(UserFault::TooManyTokens.into()));
}

#[test]
fn no_user_is_stored_while_a_node_could_not_read_it() {
    let mut cluster = Cluster::default();
    cluster.start_as(Registration { supports: FeatureLevel(2), ..registration(1) });
    let refused = change(&mut cluster, "alice", vec![Create]);
    assert_eq!(refused, Err(Refusal::NeedsFeatureLevel(FeatureLevel(3))));
}
