use std::collections::BTreeSet;

use cedar_policy::{Authorizer, Decision, PolicySet};
use millrace_metadata::{AUDIT_TOPIC, OFFSETS_TOPIC, Role, Tags};

use super::*;
use crate::Operation::{
    Alter, AlterConfigs, ClusterAction, Create, Delete, Describe, DescribeConfigs, Read, Tag, Write,
};
use crate::Resource::{self, Cluster, Group, Topic};

fn policies(texts: &[&str]) -> Policies {
    let named = texts
        .iter()
        .enumerate()
        .map(|(number, text)| (Arc::<str>::from(format!("p{number}")), Arc::<str>::from(*text)));
    Policies::default().following(&named.collect())
}

/// The user ann, and the tags of whatever she asks about.
struct Ann(BTreeSet<Role>, Tags);

impl Ann {
    fn new(roles: &[Role], team: Option<&str>) -> Self {
        let tags = team.map(|team| ("team".to_owned(), team.to_owned()));
        Self(roles.iter().copied().collect(), tags.into_iter().collect())
    }

    fn asks<'a>(&'a self, operation: Operation, resource: Resource<'a>) -> Question<'a> {
        Question {
            user: "ann",
            roles: &self.0,
            operation,
            resource,
            tags: &self.1,
            creating: false,
        }
    }
}

#[test]
fn each_role_reaches_further_than_the_one_before() {
    let policies = policies(&[]);
    let ladder = [&[][..], &[Role::Viewer], &[Role::Operator], &[Role::Admin]];
    for (least, operation, resource) in [
        (1, Describe, Cluster),
        (1, DescribeConfigs, Topic("t")),
        (1, Describe, Group("g")),
        (2, Read, Topic("t")),
        (2, Write, Topic("t")),
        (2, Create, Topic("t")),
        (2, AlterConfigs, Topic("t")),
        (2, Delete, Group("g")),
        (3, Tag, Topic("t")),
        (3, Tag, Group("g")),
        (3, Read, Cluster),
        (3, Alter, Cluster),
        (3, AlterConfigs, Cluster),
        (3, ClusterAction, Cluster),
        (3, Read, Topic(AUDIT_TOPIC)),
        (3, Read, Topic(OFFSETS_TOPIC)),
        (3, AlterConfigs, Topic(OFFSETS_TOPIC)),
        (4, Create, Cluster),
    ] {
        for (rung, roles) in ladder.iter().enumerate() {
            let ruling = policies.decide(&Ann::new(roles, None).asks(operation, resource));
            assert_eq!(ruling.is_allowed(), rung >= least, "{roles:?} {operation} {resource:?}");
        }
    }
    let operator = Ann::new(&[Role::Operator], Some("a"));
    assert!(
        policies
            .decide(&Question { creating: true, ..operator.asks(Tag, Topic("t")) })
            .is_allowed()
    );
}

#[test]
fn every_kind_of_scope_means_what_it_means_to_cedar() {
    let principals = [
        "",
        r#"== User::"ann""#,
        r#"== User::"bo""#,
        r#"in User::"ann""#,
        "is User",
        r#"in Role::"viewer""#,
        r#"is User in Role::"admin""#,
    ];
    let actions = ["", r#"== Action::"Read""#, r#"in [Action::"Write", Action::"Tag"]"#];
    let resources =
        ["", r#"== Topic::"a""#, r#"in Group::"a""#, "is Group", r#"is Topic in Topic::"b""#];
    let (mut compiled, mut outcomes) = (policies(&[]), BTreeSet::new());
    let ann = Ann::new(&[Role::Viewer], None);
    for (principal, action) in principals.iter().flat_map(|it| actions.map(|action| (it, action))) {
        for resource in resources {
            let text =
                format!("permit (principal {principal}, action {action}, resource {resource});");
            let source = [(Arc::<str>::from("p"), Arc::<str>::from(text.as_str()))];
            compiled = compiled.following(&source.into_iter().collect());
            let set: PolicySet = text.parse().expect("a policy");
            for resource in [Topic("a"), Topic("b"), Group("a"), Cluster] {
                for question in [Read, Write].map(|operation| ann.asks(operation, resource)) {
                    let facts = Facts::new(&question);
                    let request = facts.request(question.action()).expect("a request");
                    let entities = facts.entities().expect("entities");
                    let answer = Authorizer::new().is_authorized(&request, &set, entities);
                    let is_allowed = answer.decision() == Decision::Allow;
                    assert_eq!(
                        compiled.decide(&question).is_allowed(),
                        is_allowed,
                        "{text} {question:?}"
                    );
                    outcomes.insert(is_allowed);
                }
            }
        }
    }
    assert_eq!(outcomes.len(), 2);
}

#[test]
fn a_forbid_wins_and_is_named_only_to_those_whom_it_stops() {
    let policies = policies(&[r#"forbid (principal, action, resource)
        when { resource.hasTag("team") && resource.getTag("team") == "hr" };"#]);
    let read =
        |roles: &[Role], team| policies.decide(&Ann::new(roles, team).asks(Read, Topic("t")));
    assert_eq!(read(&[Role::Admin], Some("hr")), Ruling::Forbidden("p0".into()));
    assert_eq!(read(&[Role::Admin], Some("it")), Ruling::Permitted("role:admin".into()));
    assert_eq!(read(&[], Some("hr")), read(&[], None));
}

#[test]
fn any_action_shows_that_a_resource_is_there_but_not_its_settings() {
    let permit = r#"permit (principal, action == Action::"Read", resource) when { resource.name like "a*" };"#;
    let hide = r#"forbid (principal, action == Action::"Describe", resource == Topic::"ab");"#;
    let (policies, ann) = (policies(&[permit, hide]), Ann::new(&[], None));
    let may = |operation, name| policies.decide(&ann.asks(operation, Topic(name))).is_allowed();
    assert!(may(Describe, "a"));
    assert!(!may(DescribeConfigs, "a") && !may(Describe, "b") && !may(Describe, "ab"));
}

#[test]
fn a_condition_on_the_action_is_evaluated_for_each() {
    let policies =
        policies(&[r#"permit (principal, action, resource) when { action == Action::"Write" };"#]);
    let ann = Ann::new(&[], None);
    let may =
        [Describe, Read, Write].map(|it| policies.decide(&ann.asks(it, Topic("t"))).is_allowed());
    assert_eq!(may, [true, false, true]);
}

#[test]
fn a_policy_that_fails_denies() {
    let overflow = "forbid (principal, action, resource) when { 9223372036854775807 + 1 > 0 };";
    let admin = Ann::new(&[Role::Admin], None);
    for text in [overflow, "from a later release"] {
        let ruling = policies(&[text]).decide(&admin.asks(Read, Topic("t")));
        assert_eq!(ruling, Ruling::Failed("p0".into()));
    }
}

#[test]
fn a_policy_that_cannot_mean_what_it_says_is_refused() {
    for (text, words) in [
        ("", "needs a permit"),
        ("permit (principal, action, resource)", "does not parse"),
        ("permit (principal == ?principal, action, resource);", "template"),
        (r#"permit (principal, action == Action::"Reed", resource);"#, "Reed"),
        (r#"permit (principal in Role::"root", action, resource);"#, "root"),
        (r#"permit (principal, action, resource == Queue::"q");"#, "invalid"),
        (r#"forbid (principal, action, resource == Cluster::"prod");"#, "resource is Cluster"),
        (r#"forbid (principal, action, resource) when { resource.getTag("a") == "b" };"#, "tag"),
    ] {
        let error = check_policy(text).expect_err(text).to_string();
        assert!(error.contains(words), "{text}: {error}");
    }
    assert_eq!(
        check_policy("\u{feff}// saved on Windows\r\npermit (principal, action, resource);\r\n"),
        Ok(())
    );
}

#[test]
fn no_nesting_overflows_the_stack() {
    let nested = |open: &str, close: &str, depth: usize| {
        let (open, close) = (open.repeat(depth), close.repeat(depth));
        format!("permit (principal, action, resource) when {{ {open}context.creating{close} }};")
    };
    for (open, close) in [
        ("(", ")"),
        ("[", "]"),
        ("{a:", "}"),
        ("if ", " then true else true"),
        ("", "+1"),
        ("(", ""),
    ] {
        let text = nested(open, close, 16_000 / (open.len() + close.len()));
        assert!(matches!(check_policy(&text), Err(PolicyError::Syntax(_))), "{open}");
    }
    assert_eq!(check_policy(&nested("(", ")", 100_000)), Err(PolicyError::TooLarge));

    let deepest = (1..100).map(|depth| nested("", " || resource is Topic", depth));
    let deepest = deepest.take_while(|text| check_policy(text).is_ok()).last().expect("a policy");
    assert!(policies(&[&deepest]).decide(&Ann::new(&[], None).asks(Read, Topic("t"))).is_allowed());
}
