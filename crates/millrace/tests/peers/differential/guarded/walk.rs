//! Sends every case's request with all of its grants, with each one missing, and with none.

use std::fmt::Debug;
use std::io::{self, ErrorKind};

use kafka_protocol::messages::{ApiKey, ListPartitionReassignmentsRequest};
use kafka_protocol::protocol::{Encodable, Request};
use millrace_harness::acls::{self, Guarded, On, Op};
use millrace_harness::{Client, request_frame, wait_for};

use super::scene::Scene;
use super::{cases, is_denial, numbers, user};
use crate::differential::answer::Normalizer;
use crate::differential::probe::Step;
use crate::differential::run::Ranges;

/// What a client needs in order to log in.
const BEFORE_LOGIN: [ApiKey; 3] =
    [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];

pub type Grant = (Op, On<'static>);

/// One attempt at a case.
pub struct Asker<'a> {
    pub client: &'a mut Client,
    pub version: i16,
    /// No other attempt has it.
    pub name: String,
}

struct Exchange {
    sent: Vec<u8>,
    received: Vec<u8>,
    answer: Box<dyn Debug>,
}

/// `None` if the version cannot express the request.
type Attempt<'a> = dyn Fn(&mut Asker) -> Option<io::Result<Exchange>> + 'a;

pub struct Case<'a> {
    api: ApiKey,
    needs: Vec<Grant>,
    attempt: Box<Attempt<'a>>,
    /// What an answer has only with the grants, where it is filtered rather than refused.
    reveals: Option<&'static str>,
    /// The code with the grants.
    code: i32,
    /// The first version that can ask this.
    since: i16,
}

impl<'a> Case<'a> {
    pub fn new<R: Request<Response: Debug + 'static> + 'static>(
        needs: &[Grant],
        build: impl Fn(&mut Asker) -> R + 'a,
    ) -> Self {
        let attempt = move |asker: &mut Asker| {
            let (request, version) = (build(asker), asker.version);
            request.encode(&mut Vec::<u8>::new(), version).ok()?;
            Some(asker.client.try_call(version, &request).map(|answer| {
                let mut received = Vec::<u8>::new();
                answer.encode(&mut received, version).unwrap();
                let sent = request_frame(version, 0, &request).to_vec();
                Exchange { sent, received, answer: Box::new(answer) }
            }))
        };
        let (api, needs) = (ApiKey::try_from(R::KEY).unwrap(), needs.to_vec());
        Self {
            api,
            needs,
            attempt: Box::new(attempt),
            reveals: None,
            code: 0,
            since: api.valid_versions().min,
        }
    }

    pub fn revealing(self, text: &'static str) -> Self {
        Self { reveals: Some(text), ..self }
    }

    pub fn since(self, since: i16) -> Self {
        Self { since, ..self }
    }

    pub fn answered_with(self, code: i32) -> Self {
        Self { code, ..self }
    }

    fn send(&self, client: &mut Client, user: &str, version: i16) -> Option<io::Result<Exchange>> {
        (self.attempt)(&mut Asker { client, version, name: format!("{user}v{version}") })
    }

    /// Those that are too few: none, and all but one.
    fn short_sets(&self) -> Vec<Vec<Grant>> {
        let without = |place| [&self.needs[..place], &self.needs[place + 1..]].concat();
        let mut sets = Vec::from_iter((0..self.needs.len()).map(without));
        sets.extend((self.needs.len() > 1).then(Vec::new));
        sets
    }
}

/// A case, and a user that holds some of its grants.
struct Trial<'a> {
    case: &'a Case<'a>,
    user: String,
    holds: Vec<Grant>,
}

impl Trial<'_> {
    /// The answer in each version of the API that Kafka 4.4 has.
    fn play(&self, broker: &Guarded, apis: &Ranges) -> Vec<(String, Exchange)> {
        let Self { case, user, holds } = self;
        let (mut client, mut played) = (broker.user(user), Vec::new());
        let versions = apis[&(case.api as i16)].clone();
        for version in versions.filter(|it| *it >= case.since) {
            let label = format!("{:?} v{version} with {holds:?} of {:?}", case.api, case.needs);
            if let Some(exchange) = case.send(&mut client, user, version) {
                played.push((label.clone(), exchange.expect(&label)));
            }
        }
        assert!(!played.is_empty(), "no version expresses a request to {:?}", case.api);
        played
    }

    /// In the newest version only, since it changes things.
    fn play_granted(&self, broker: &Guarded, apis: &Ranges) -> String {
        let version = *apis[&(self.case.api as i16)].end();
        let exchange = self.case.send(&mut broker.user(&self.user), &self.user, version);
        format!("{:?}", exchange.unwrap().unwrap().answer)
    }
}

/// Gives each set of grants to a user of its own. Returns the trials that lack some, and the rest.
fn cast<'a>(broker: &Guarded, cases: &'a [Case<'a>]) -> (Vec<Trial<'a>>, Vec<Trial<'a>>) {
    let (mut admin, mut number, mut all) = (broker.server.client(), 0, Vec::new());
    let mut trial = |case: &'a Case<'a>, holds: Vec<Grant>| {
        number += 1;
        let user = user(number);
        all.extend(holds.iter().map(|&(operation, on)| acls::allow(&user, operation, on)));
        Trial { case, user, holds }
    };
    let (mut short, mut granted) = (Vec::new(), Vec::new());
    for case in cases {
        for holds in case.short_sets() {
            short.push(trial(case, holds));
        }
        granted.push(trial(case, case.needs.clone()));
    }
    admin.create_acls(&all);
    // Kafka's broker and its controller each hear of ACLs in their own time, but in order.
    let last = acls::allow(&user(0), Op::Describe, On::Cluster);
    admin.create_acls(&[last]);
    let mut witness = broker.user(&user(0));
    wait_for(|| witness.call(3, &acls::describe(acls::everything())).error_code == 0);
    wait_for(|| witness.call(0, &ListPartitionReassignmentsRequest::default()).error_code == 0);
    (short, granted)
}

/// Holds Millrace to the rules, with no other broker to compare with.
pub fn check(broker: &Guarded, apis: &Ranges) {
    let scene = Scene::set(broker);
    let cases = cases::all(&scene);
    for api in apis.keys().map(|key| ApiKey::try_from(*key).unwrap()) {
        let is_walked = cases.iter().any(|case| case.api == api);
        assert!(
            is_walked || BEFORE_LOGIN.contains(&api),
            "{api:?} needs a case in guarded/cases.rs"
        );
    }
    let (short, granted) = cast(broker, &cases);
    let mut admin = broker.server.client();
    let before = scene.state(&mut admin);
    for case in &cases {
        let (mut stranger, version) =
            (Client::connect(&broker.address()), *apis[&(case.api as i16)].end());
        let ending =
            case.send(&mut stranger, "stranger", version).unwrap().err().map(|it| it.kind());
        let closed = [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset, ErrorKind::BrokenPipe];
        assert!(ending.is_some_and(|it| closed.contains(&it)), "{:?} served a stranger", case.api);
    }
    for trial in &short {
        for (label, exchange) in trial.play(broker, apis) {
            let answer = format!("{:?}", exchange.answer);
            match trial.case.reveals {
                Some(text) => assert!(!answer.contains(text), "{label} shows {text}: {answer}"),
                None => assert!(
                    numbers(&answer, "error_code").iter().any(is_denial),
                    "{label}: {answer}"
                ),
            }
            assert_eq!(leaks(&scene, &exchange), [""; 0], "{label}: {answer}");
        }
    }
    for (now, before) in scene.state(&mut admin).iter().zip(&before) {
        assert_eq!(now, before, "a request that was refused changed something");
    }
    for trial in &granted {
        let (Case { api, needs, reveals, code, .. }, answer) =
            (trial.case, trial.play_granted(broker, apis));
        let worst = numbers(&answer, "error_code").into_iter().find(|code| *code != 0);
        assert_eq!(worst.unwrap_or(0), *code, "{api:?} with {needs:?}: {answer}");
        assert!(
            reveals.is_none_or(|text| answer.contains(text)),
            "{api:?} with {needs:?}: {answer}"
        );
    }
    assert_ne!(scene.state(&mut admin), before);
}

/// The names, ids and values in an answer that its request did not have.
fn leaks(scene: &Scene, Exchange { sent, received, .. }: &Exchange) -> Vec<String> {
    const MARK: &[u8] = b"secret-";
    let has = |bytes: &[u8], part: &[u8]| bytes.windows(part.len()).any(|it| it == part);
    let names = received.windows(MARK.len() + 3).filter(|it| it.starts_with(MARK));
    let ids = [&scene.orders, &scene.doomed].map(|topic| &topic.id.as_bytes()[..]);
    let shown = names.chain(ids.into_iter().filter(|id| has(received, id)));
    shown.filter(|it| !has(sent, it)).map(|it| it.escape_ascii().to_string()).collect()
}

/// Every refusal in full, and of each request with its grants whether it was let through.
pub fn transcript(broker: &Guarded, apis: &Ranges) -> Vec<Step> {
    let mut normalizer = Normalizer::new("secret-", &broker.address());
    let scene = Scene::set(broker);
    let cases = cases::all(&scene);
    let (short, granted) = cast(broker, &cases);
    normalizer.learn_topic(&scene.orders.id.to_string(), "orders");
    normalizer.learn_topic(&scene.doomed.id.to_string(), "doomed");
    let mut steps = Vec::new();
    for (label, exchange) in short.iter().flat_map(|trial| trial.play(broker, apis)) {
        let mut answer = normalizer.tree(&exchange.answer);
        if label.starts_with("AlterShareGroupOffsets") {
            // Kafka gives the id of a topic that it refuses. `check` sees that Millrace does not.
            answer.pointer_mut("/responses/[orders]/topic_id").map(serde_json::Value::take);
        }
        steps.push(Step { label, answer });
    }
    for trial in &granted {
        let is_denied =
            numbers(&trial.play_granted(broker, apis), "error_code").iter().any(is_denial);
        let label = format!("{:?} with all of {:?} is denied", trial.case.api, trial.holds);
        steps.push(Step { label, answer: normalizer.tree(&is_denied) });
    }
    steps
}
