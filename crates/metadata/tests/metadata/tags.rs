//! Tags and policies.

use millrace_metadata::{
    AUDIT_TOPIC, ConfigChange, FeatureLevel, MAX_POLICIES, Refusal, Registration, Request,
    Response, TagChange, TagFilter, Tagged, Tags,
};

use crate::scenario::{Cluster, DEFAULTS, overrides as tags, registration, topic};

fn create(name: &str, tags: Tags) -> Request {
    Request::CreateTaggedTopic { topic: topic(name, 1), defaults: DEFAULTS, tags }
}

fn replace(resource: &Tagged, tags: Tags) -> Request {
    let (resource, change) = (resource.clone(), TagChange::Replace(tags));
    Request::Tag { resource, change, validate_only: false }
}

#[test]
fn a_topics_tags_begin_and_end_with_it() {
    let mut cluster = Cluster::on_racks("a");
    cluster.send(create("t", tags(&[("team", "a"), ("tier", "1")]))).expect("a topic");
    let edits = [("tier".to_owned(), None), ("env".to_owned(), Some("prod".to_owned()))];
    let (resource, change) = (Tagged::Topic("t".into()), TagChange::Edit(edits.into()));
    cluster.done(Request::Tag { resource, change, validate_only: false });
    assert_eq!(*cluster.image.topic_tags("t"), tags(&[("env", "prod"), ("team", "a")]));

    cluster.delete("t").expect("a topic");
    cluster.create(topic("t", 1)).expect("a topic");
    assert_eq!(cluster.image.tagged().len(), 0);
}

#[test]
fn a_topic_with_a_bad_tag_is_not_created() {
    let (mut cluster, long) = (Cluster::on_racks("a"), "x".repeat(257));
    let many = (0..21).map(|number| (number.to_string(), String::new())).collect();
    let bad = [("", "a"), ("a:b", "c"), ("team ", "a"), ("team", "a\r"), ("team", long.as_str())];
    for tags in bad.iter().map(|pair| tags(&[*pair])).chain([many]) {
        assert!(matches!(cluster.send(create("t", tags)), Err(Refusal::InvalidRequest(_))));
    }
    assert!(cluster.image.topic("t").is_none());
}

#[test]
fn tidying_up_after_a_group_spares_the_tags_of_its_successor() {
    let (mut cluster, group) = (Cluster::on_racks("a"), Tagged::Group("g".into()));
    let write = |cluster: &mut Cluster| {
        cluster.done(replace(&group, tags(&[("team", "a")])));
        let revision = cluster.image.tag_revision(&group).expect("tags");
        Request::ForgetTags(vec![(group.clone(), revision)])
    };
    let (stale, current) = (write(&mut cluster), write(&mut cluster));
    cluster.done(stale);
    assert_eq!(cluster.image.group_tags("g").len(), 1);
    cluster.done(current);
    assert_eq!(cluster.image.group_tags("g").len(), 0);
}

#[test]
fn tags_and_policies_wait_for_every_node_to_understand_them() {
    let mut cluster = Cluster::default();
    cluster.start_as(Registration { supports: FeatureLevel(2), ..registration(1) });
    let policy = Request::SetAccessPolicy { name: "p".into(), cedar: Some(String::new()) };
    for request in [create("t", tags(&[("team", "a")])), policy] {
        assert_eq!(cluster.send(request), Err(Refusal::NeedsFeatureLevel(FeatureLevel(3))));
    }
}

#[test]
fn a_filter_takes_a_key_or_a_key_and_its_value() {
    let matches = |text: &str| text.parse().map(|it: TagFilter| it.matches(&tags(&[("k", "a:b")])));
    let found = ["k", "k:a:b", "k:a", "k:", "j"].map(|text| matches(text).expect("a filter"));
    assert_eq!(found, [true, true, false, false, false]);
    assert!(matches(":a").is_err());
}

#[test]
fn policies_are_bounded_and_cannot_pass_for_a_role() {
    let mut cluster = Cluster::on_racks("a");
    let mut set = |name: &str, cedar: Option<&str>| {
        cluster.send(Request::SetAccessPolicy { name: name.into(), cedar: cedar.map(Into::into) })
    };
    assert!(set("role:admin", Some("")).is_err());
    assert_eq!(set("0", None), Err(Refusal::UnknownPolicy));
    for number in 0..MAX_POLICIES {
        assert_eq!(set(&number.to_string(), Some("")), Ok(Response::Done));
    }
    assert!(set("more", Some("")).is_err());
    assert_eq!(set("0", Some("replaced")), Ok(Response::Done));
}

#[test]
fn the_audit_log_cannot_be_shortened_or_deleted() {
    let mut cluster = Cluster::on_racks("a");
    cluster.create(topic(AUDIT_TOPIC, 2)).expect("a topic");
    let topics = vec![(AUDIT_TOPIC.into(), ConfigChange::Replace(tags(&[("retention.ms", "1")])))];
    let shortened = cluster.outcomes(Request::ConfigureTopics { topics, validate_only: false });
    assert!(matches!(shortened[..], [Err(Refusal::InvalidConfig(_))]));
    assert!(matches!(cluster.delete(AUDIT_TOPIC), Err(Refusal::InternalTopic(_))));
}
