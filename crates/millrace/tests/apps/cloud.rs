//! Cloud storage on a real S3 server.

#[path = "../node/cloud/life.rs"]
mod life;

use millrace_cloud::{Access, CloudError, Keys};
use millrace_harness::{Node, Seaweed, wait_for};

use self::life::*;

fn borrowed<'a>(settings: &'a [(&'static str, String)]) -> Vec<(&'static str, &'a str)> {
    settings.iter().map(|(key, value)| (*key, value.as_str())).collect()
}

fn access_to(server: &Seaweed) -> Access {
    let (access, secret) = (Seaweed::ACCESS_KEY.to_owned(), Seaweed::SECRET_KEY.to_owned());
    let keys = Some(Keys { access, secret, session_token: None });
    Access { endpoint: Some(server.endpoint()), keys, ..Access::default() }
}

#[test]
fn a_missing_bucket_is_not_taken_for_a_lost_object() {
    let server = Seaweed::start();
    let open = |bucket: &str| millrace_cloud::open(&format!("s3://{bucket}"), &access_to(&server));
    let (known, unknown) = (open(Seaweed::BUCKET).unwrap(), open("mistyped").unwrap());
    let absent = CloudError::Unavailable("the bucket does not exist".to_owned());
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        assert_eq!(known.get("key".into(), 0, None).await, Err(CloudError::Missing("key".into())));
        assert_eq!(unknown.get("key".into(), 0, None).await, Err(absent.clone()));
        assert_eq!(unknown.list("folder".into()).await, Err(absent));
    });
}

#[test]
fn a_topic_lives_in_a_bucket_and_a_wrong_key_only_delays_uploads() {
    let server = Seaweed::start();
    let settings = server.node_settings("some/prefix");
    live(&borrowed(&settings), || keys_in(&settings[0].1, &access_to(&server)));

    let mut mistyped = borrowed(&settings);
    mistyped[3].1 = "mistyped-secret";
    let mut node = Node::start(BINARY, &[&mistyped[..], &[OFTEN]].concat());
    let topic = node.client().create_topic("events", 1, COLD);
    write(&mut node.client(), &topic, 0..10);
    wait_for(|| node.log().contains("is held up"));
    assert_holds(&mut node.client(), &topic, 0..10);
    assert!(!node.log().contains("mistyped-secret"));
    node.stop();
    node.set("cloud.secret.key", Seaweed::SECRET_KEY);
    node.restart();
    await_cold(&mut node.client(), &topic, 10);
    assert_holds(&mut node.client(), &topic, 0..10);
}
