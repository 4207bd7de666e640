//! Operations on topics. Each takes many, costs one write to the quorum, and answers for each in order.

use std::sync::Arc;

use millrace_access::{Operation, Principal, Resource};
use millrace_metadata::{
    ConfigChange, Growth, NewTopic, RangeFault, Refusal, Request, Response, Topic, TopicDefaults,
    TopicRef, check_topic_name, is_internal_topic,
};
use millrace_quorum::ProposeError;
use millrace_range::INLET_PREFIX;
use millrace_settings::{Description, MIRROR_KEY, Source};

use crate::{Broker, Caller, Error, TopicKey};

/// Kafka keeps this name for itself, though it is no topic.
pub(crate) const METADATA_TOPIC: &str = "__cluster_metadata";

/// The topic as an operation left it, or as it was when it was deleted.
pub type TopicResult = Result<Arc<Topic>, Error>;

impl Broker {
    /// This node knows the topics as soon as this returns, and the others a moment later.
    pub async fn create_topics(
        &self,
        caller: &Caller,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Vec<TopicResult> {
        let defaults = self.topic_defaults();
        let screen = |topic: NewTopic| {
            // As in Kafka, this name is refused to everybody alike.
            if topic.name != METADATA_TOPIC {
                self.authorize_creation(caller, &topic.name)?;
            }
            Self::refuse_reserved(topic)
        };
        let request = |topics| Request::CreateTopics { topics, defaults, validate_only };
        let (topics, refusals) = sift(topics.into_iter().map(screen));
        let results = merge(refusals, self.decide(caller, topics, request).await);
        results
            .into_iter()
            .map(|it| it.map_err(|error| self.without_rival(caller, error)))
            .collect()
    }

    pub(crate) fn topic_defaults(&self) -> TopicDefaults {
        TopicDefaults {
            partition_count: self.settings().num_partitions,
            replication_factor: self.settings().default_replication_factor,
        }
    }

    pub(crate) fn refuse_reserved(topic: NewTopic) -> Result<NewTopic, Error> {
        match topic.name.as_str() {
            METADATA_TOPIC => Err(Error::invalid(format!("the name {METADATA_TOPIC} is reserved"))),
            // With a user's settings, retention could delete the cluster's own state.
            name if is_internal_topic(name) => Err(Error::InternalTopic),
            _ => Ok(topic),
        }
    }

    /// Keeps a refusal from naming a topic in the way that `caller` may not know of.
    pub(crate) fn without_rival(&self, caller: &Caller, error: Error) -> Error {
        match &error {
            Error::Controller(ProposeError::Refused(
                Refusal::NameCollision(rival) | Refusal::Range(RangeFault::InletTaken(rival)),
            )) if !self.shows_topic(caller, TopicKey::Name(rival)) => {
                Refusal::InvalidName("it is not available".to_owned()).into()
            }
            _ => error,
        }
    }

    /// Creates missing topics with the defaults, where `auto.create.topics.enable` allows it.
    pub async fn auto_create_topics(&self, caller: &Caller, names: &[&str]) -> Vec<TopicResult> {
        // Waiting for a quorum that is down would hold up all that the client sends next.
        if !self.settings().auto_create_topics_enable || self.is_cut_off() {
            return names.iter().map(|name| self.describe_topic(caller, name)).collect();
        }
        // It would swallow what is meant for a range topic that is yet to be created, and keep that from it.
        let screen = |name: &&str| match name.starts_with(INLET_PREFIX) {
            true => Err(Refusal::UnknownTopic((*name).to_owned()).into()),
            false => Ok(NewTopic::named(*name)),
        };
        let topics = names.iter().map(screen).collect();
        let results = on_accepted(topics, |topics| self.create_topics(caller, topics, false)).await;
        // Many clients may ask for the same new topic at once, and all of them get it.
        let settled =
            |(name, result): (&&str, TopicResult)| self.describe_topic(caller, name).or(result);
        names.iter().zip(results).map(settled).collect()
    }

    pub async fn grow_topics(
        &self,
        caller: &Caller,
        topics: Vec<Growth>,
        validate_only: bool,
    ) -> Vec<TopicResult> {
        let (topics, refusals) = sift(topics.into_iter().map(|growth| {
            self.authorize(caller, Operation::Alter, Resource::Topic(&growth.name))?;
            let topic = self.image().topic(&growth.name).cloned();
            let is_mirrored = topic.is_some_and(|it| it.overrides.contains_key(MIRROR_KEY));
            if is_mirrored && caller.principal != Principal::Node {
                return Err(Error::Mirrored);
            }
            Ok(growth)
        }));
        let request = |topics| Request::GrowTopics { topics, validate_only };
        merge(refusals, self.decide(caller, topics, request).await)
    }

    pub async fn configure_topics(
        &self,
        caller: &Caller,
        topics: Vec<(String, ConfigChange)>,
        validate_only: bool,
    ) -> Vec<TopicResult> {
        let (topics, refusals) = sift(topics.into_iter().map(|it| {
            self.authorize(caller, Operation::AlterConfigs, Resource::Topic(&it.0))?;
            self.keep_mirror(caller, &it.0, &it.1).map(|()| it)
        }));
        let request = |topics| Request::ConfigureTopics { topics, validate_only };
        merge(refusals, self.decide(caller, topics, request).await)
    }

    /// Only the cluster makes a topic a mirror, and it ends being one only for who asks for that by name.
    fn keep_mirror(&self, caller: &Caller, name: &str, change: &ConfigChange) -> Result<(), Error> {
        let image = self.image();
        let Some(topic) = image.topic(name).filter(|_| caller.principal != Principal::Node) else {
            return Ok(());
        };
        match (topic.overrides.get(MIRROR_KEY), change.applied_to(&topic.overrides).get(MIRROR_KEY))
        {
            (Some(_), None) if matches!(change, ConfigChange::Replace(_)) => Err(Error::Mirrored),
            (before, after @ Some(_)) if before != after => {
                Err(Error::invalid(format!("only a connector sets {MIRROR_KEY}")))
            }
            _ => Ok(()),
        }
    }

    /// The names are free as soon as this returns; the files go soon after.
    pub async fn delete_topics(&self, caller: &Caller, topics: Vec<TopicRef>) -> Vec<TopicResult> {
        if !self.settings().delete_topic_enable {
            return vec![Err(Error::DeletionDisabled); topics.len()];
        }
        let may_delete_all =
            !self.restricts(caller) || self.holds_cluster_acl(caller, Operation::Delete);
        if !may_delete_all {
            // The check looks each topic up, and another node may just have created it.
            self.catch_up().await;
        }
        let (topics, refusals) = sift(topics.into_iter().map(|topic| {
            if may_delete_all {
                Ok(topic)
            } else {
                self.authorize_deletion(caller, &topic).map(|()| topic)
            }
        }));
        merge(refusals, self.decide(caller, topics, Request::DeleteTopics).await)
    }

    /// Who may describe a topic hears that it is missing before it hears that it may not delete it.
    fn authorize_deletion(&self, caller: &Caller, topic: &TopicRef) -> Result<(), Error> {
        let key = match topic {
            TopicRef::Name(name) => {
                self.authorize(caller, Operation::Describe, Resource::Topic(name))?;
                self.image().topic(name).ok_or_else(|| Refusal::UnknownTopic(name.clone()))?;
                TopicKey::Name(name)
            }
            TopicRef::Id(id) => TopicKey::Id(*id),
        };
        self.authorize_topic(caller, Operation::Delete, key)
    }

    pub fn describe_topic(&self, caller: &Caller, name: &str) -> TopicResult {
        self.authorize(caller, Operation::Describe, Resource::Topic(name))?;
        self.find_topic(name)
    }

    fn find_topic(&self, name: &str) -> TopicResult {
        check_topic_name(name)?;
        let topic = self.image().topic(name).cloned();
        topic.ok_or_else(|| Refusal::UnknownTopic(name.to_owned()).into())
    }

    /// Every topic key, with its effective value and where that comes from.
    pub fn describe_topic_config(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<Vec<Description>, Error> {
        self.authorize(caller, Operation::DescribeConfigs, Resource::Topic(name))?;
        Ok(self.settings_of(&*self.find_topic(name)?))
    }

    /// [`Self::describe_topic_config`] of a topic that the caller has been given.
    pub fn settings_of(&self, topic: &Topic) -> Vec<Description> {
        let mut keys = self.current_settings().describe_topic(&topic.overrides);
        // Its default depends on the topic's replicas, and on the other nodes.
        let is_derived = |key: &&mut Description| {
            key.name == "min.insync.replicas" && key.source == Source::Default
        };
        if let Some(key) = keys.iter_mut().find(is_derived) {
            key.value = Some(topic.min_in_sync().to_string());
        }
        keys
    }

    pub(crate) async fn decide<T>(
        &self,
        caller: &Caller,
        topics: Vec<T>,
        request: impl FnOnce(Vec<T>) -> Request,
    ) -> Vec<TopicResult> {
        let outcomes = |response| match response {
            Response::Topics(outcomes) => outcomes,
            other => unreachable!("a request about topics is not answered with {other:?}"),
        };
        self.decide_with(caller, topics, request, outcomes).await
    }

    pub(crate) async fn decide_one(&self, caller: &Caller, request: Request) -> TopicResult {
        self.decide(caller, vec![()], |_| request).await.remove(0)
    }

    /// Makes one request of `items`. What fails that as a whole is the result of each.
    pub(crate) async fn decide_with<T, R: Clone>(
        &self,
        caller: &Caller,
        items: Vec<T>,
        request: impl FnOnce(Vec<T>) -> Request,
        outcomes: impl FnOnce(Response) -> Vec<Result<R, Refusal>>,
    ) -> Vec<Result<R, Error>> {
        let count = items.len();
        if count == 0 {
            return Vec::new();
        }
        match self.administer(caller, request(items)).await {
            Ok(response) => outcomes(response).into_iter().map(|outcome| Ok(outcome?)).collect(),
            Err(error) => vec![Err(error.into()); count],
        }
    }
}

/// Runs `operation` once, on the items that are not refused already, and gives each item its result.
pub(crate) async fn on_accepted<T, R, F: Future<Output = Vec<Result<R, Error>>>>(
    items: Vec<Result<T, Error>>,
    operation: impl FnOnce(Vec<T>) -> F,
) -> Vec<Result<R, Error>> {
    let (accepted, refusals) = sift(items);
    merge(refusals, operation(accepted).await)
}

/// Parts the items that may go on from every item's outcome so far.
pub(crate) fn sift<T, E>(
    items: impl IntoIterator<Item = Result<T, E>>,
) -> (Vec<T>, Vec<Result<(), E>>) {
    let mut passed = Vec::new();
    let outcomes = items.into_iter().map(|item| item.map(|item| passed.push(item))).collect();
    (passed, outcomes)
}

/// Puts `results` in the places of the items that [`sift`] passed.
pub(crate) fn merge<R, E>(
    refusals: Vec<Result<(), E>>,
    results: Vec<Result<R, E>>,
) -> Vec<Result<R, E>> {
    let mut results = results.into_iter();
    let result =
        |refusal: Result<(), _>| refusal.map_or_else(|error| Some(Err(error)), |()| results.next());
    refusals.into_iter().filter_map(result).collect()
}
