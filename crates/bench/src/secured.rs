//! What security costs: a load over TLS, and a load under many ACLs. Each has a server of its own.

use anyhow::{Result, ensure};
use kafka_protocol::messages::CreateAclsRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;
use millrace_harness::{Authority, Client, Port, text};
use millrace_load::{Load, Plan, Security, Shape};

use crate::figures::{Figures, Metric};
use crate::rounds::Trial;
use crate::system::Running;

const ACLS_PER_REQUEST: usize = 1000;
const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

// Kafka's codes.
const TOPIC: i8 = 2;
const CLUSTER: i8 = 4;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const ALL: i8 = 2;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

/// Both systems get the same certificate and the same cipher.
pub(crate) fn over_tls(trial: &Trial, shape: &Shape) -> Result<Figures> {
    let (authority, port) = (Authority::new(), Port::reserve());
    let mut settings = authority.node_settings();
    settings.push(("ssl.cipher.suites".into(), "TLS_AES_128_GCM_SHA256".into()));
    let protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL";
    settings.push(("listener.security.protocol.map".into(), protocols.into()));
    let listener = format!("SSL://{}", port.address());
    let server = Running::start_one(trial.system, trial.options, &settings, Some(&listener))?;
    let mut properties = authority.settings(None);
    properties.push(("security.protocol".into(), "SSL".into()));
    let security = Security::new(&properties)?;
    trial.load(&Plan { security, ..Plan::new(port.address().to_string(), shape.clone()) }, &server)
}

/// The same load on a node without ACLs and on one with `count`. Its user is no super user.
/// Both nodes are new, and the order of their turns is symmetric, so that only the ACLs set them apart.
pub(crate) fn under_acls(trial: &Trial, shape: &Shape, count: usize) -> Result<Figures> {
    let open = Running::start_one(trial.system, trial.options, &[], None)?;
    let settings =
        [("authorizer.class.name", AUTHORIZER), ("allow.everyone.if.no.acl.found", "true")];
    let settings = settings.map(|(key, value)| (key.to_owned(), value.to_owned()));
    let guarded = Running::start_one(trial.system, trial.options, &settings, None)?;
    let mut client = Client::connect(&guarded.bootstrap());
    for creations in acls(count).chunks(ACLS_PER_REQUEST) {
        let request = CreateAclsRequest::default().with_creations(creations.to_vec());
        let results = client.try_call(2, &request)?.results;
        ensure!(results.iter().all(|result| result.error_code == 0), "an ACL was refused");
    }
    let round = |server: &Running| -> Result<f64> {
        let mut load = Load::prepare(&Plan::new(server.bootstrap(), shape.clone()))?;
        let report = load.round(trial.limits(), |_| trial.carry_on())?;
        load.finish()?;
        Ok(report.megabytes_per_second)
    };
    trial.repeat(&guarded.pids(), 1, || {
        let [before, first, second, after] = [&open, &guarded, &guarded, &open].map(round);
        let (without, with) = ((before? + after?) / 2.0, (first? + second?) / 2.0);
        let share = with / without * 100.0;
        Ok(vec![(Metric::MegabytesPerSecond, with), (Metric::PercentOfUnguarded, share)])
    })
}

/// Two of them let the load's user in. A tenth of the rest are about its topic too, for other users.
fn acls(count: usize) -> Vec<AclCreation> {
    let acl = |resource, pattern, name: &str, user: &str, permission| {
        AclCreation::default()
            .with_resource_type(resource)
            .with_resource_pattern_type(pattern)
            .with_resource_name(text(name))
            .with_principal(text(&format!("User:{user}")))
            .with_host(text("*"))
            .with_operation(ALL)
            .with_permission_type(permission)
    };
    let own = [
        acl(CLUSTER, LITERAL, "kafka-cluster", "ANONYMOUS", ALLOW),
        acl(TOPIC, PREFIXED, "millrace-", "ANONYMOUS", ALLOW),
    ];
    let others = (own.len()..count).map(|n| match n % 10 {
        0 => acl(TOPIC, PREFIXED, "millrace-", &format!("user-{n}"), ALLOW),
        1 => acl(TOPIC, LITERAL, &format!("topic-{n}"), "ANONYMOUS", DENY),
        2..6 => acl(TOPIC, PREFIXED, &format!("team-{n}."), &format!("user-{}", n % 500), ALLOW),
        _ => acl(TOPIC, LITERAL, &format!("topic-{n}"), &format!("user-{}", n % 500), ALLOW),
    });
    own.into_iter().chain(others).collect()
}
