use std::sync::Arc;

use millrace_access::sasl::{Exchange, Login, Realm, Reason, Step, salted_password, verifier};
use millrace_metadata::{Image, Record, Scram, User};
use millrace_settings::Mechanism::{self, OAuthBearer, Plain, ScramSha256};

use crate::{log_in, realm};

fn with_alice(salt: &[u8]) -> Realm {
    let salted = salted_password(Scram::Sha256, b"right", salt, 4100);
    let verifiers = [(Scram::Sha256, verifier(Scram::Sha256, &salted, salt, 4100))].into();
    let user = Some(Arc::new(User { verifiers, ..User::default() }));
    let image = Image::from_iter(&[Record::UserChanged { name: "alice".into(), user }]);
    Realm { users: image.users().clone(), ..realm(&[]) }
}

fn challenge(realm: &Realm, message: &[u8]) -> (Exchange, Vec<u8>) {
    match Exchange::new(ScramSha256).step(realm, message) {
        Ok(Step::Challenge(exchange, challenge)) => (exchange, challenge),
        _ => panic!("no challenge"),
    }
}

#[test]
fn only_the_right_password_of_a_known_user_gets_in() {
    let realm = with_alice(b"salt");
    for mechanism in [Plain, ScramSha256] {
        assert_eq!(&*log_in(&realm, mechanism, "alice", "right").unwrap().user, "alice");
        for (user, password) in [("alice", "Right"), ("alice", ""), ("Alice", "right")] {
            assert_eq!(log_in(&realm, mechanism, user, password).unwrap_err(), Reason::Credentials);
        }
    }
    let other = log_in(&realm, Mechanism::ScramSha512, "alice", "right");
    assert_eq!(other.unwrap_err(), Reason::Credentials);
}

#[test]
fn an_unknown_user_has_a_steady_salt_that_looks_like_the_real_ones() {
    use base64::Engine;
    let mut realm = with_alice(b"as0java0writes0its0salts0");
    let mut salt_of = |user: &str| {
        realm.nonce[0] += 1;
        let (_, challenge) = challenge(&realm, format!("n,,n={user},r=x").as_bytes());
        let challenge = String::from_utf8(challenge).unwrap();
        let salt = challenge.split_once(",s=").unwrap().1.strip_suffix(",i=4100").unwrap();
        base64::engine::general_purpose::STANDARD.decode(salt).unwrap()
    };
    let salt = salt_of("bob");
    assert!(salt.len() == 25 && salt.iter().all(u8::is_ascii_alphanumeric));
    assert_eq!(salt_of("bob"), salt);
    assert_ne!(salt_of("eve"), salt);
}

#[test]
fn a_proof_holds_only_whole_and_for_its_own_challenge() {
    let realm = with_alice(b"salt");
    let mut login = Login::new(ScramSha256, "alice", "right", [2; 16]).unwrap();
    let (exchange, asked) = challenge(&realm, &login.first());
    let proof = login.answer(&asked).unwrap().unwrap();
    assert!(exchange.clone().step(&realm, &proof).is_ok());
    for at in 0..proof.len() {
        let mut changed = proof.clone();
        changed[at] ^= 1;
        assert!(exchange.clone().step(&realm, &changed).is_err(), "byte {at}");
        assert!(exchange.clone().step(&realm, &proof[..at]).is_err(), "{at} bytes");
    }
    let later = Realm { nonce: [9; 16], ..realm };
    assert!(challenge(&later, &login.first()).0.step(&later, &proof).is_err());
    assert_eq!(login.answer(b"v=AAAA").unwrap_err().reason, Reason::Server);
}

#[test]
fn a_message_that_cannot_be_served_says_why() {
    let realm = with_alice(b"salt");
    let cases: &[(Mechanism, &[u8], Reason)] = &[
        (Plain, b"alice\0right", Reason::Malformed),
        (Plain, b"\0alice\0right\0", Reason::Malformed),
        (Plain, b"\0alice\0\xff", Reason::Malformed),
        (Plain, b"root\0alice\0right", Reason::OtherIdentity),
        (ScramSha256, b"", Reason::Malformed),
        (ScramSha256, b"p=tls-unique,,n=alice,r=x", Reason::Malformed),
        (ScramSha256, b"n,,n=a=b,r=x", Reason::Malformed),
        (ScramSha256, b"n,,n=alice,r=", Reason::Malformed),
        (ScramSha256, b"n,a=root,n=alice,r=x", Reason::OtherIdentity),
        (ScramSha256, b"n,,n=alice,r=x,tokenauth=true", Reason::DelegationToken),
        (OAuthBearer, b"n,,\x01\x01", Reason::Malformed),
        (OAuthBearer, b"n,,\x01auth=Basic x\x01\x01", Reason::Malformed),
    ];
    for (mechanism, message, reason) in cases {
        let rejection = Exchange::new(*mechanism).step(&realm, message).err();
        assert_eq!(rejection.map(|it| it.reason), Some(*reason), "{}", message.escape_ascii());
    }
}
