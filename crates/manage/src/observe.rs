//! `/traffic`, `/topics/T/traffic`, `/history` and `/risks`.

use std::num::NonZeroUsize;

use axum::{Extension, Json};
use millrace_access::{Operation, Resource};
use millrace_broker::{self as broker, Focus, HISTORY_MINUTES, Whose};
use millrace_wire::NodeId;

use crate::connectors::risk_of;
use crate::error::ApiError;
use crate::extract::{NoParams, Params, TopicName};
use crate::model::{
    BusyClient, BusyKey, ClusterTraffic, History, HistoryPoint, HistoryQuery, NodeRates,
    PartitionRates, Payload, Risk, Risks, TopicRates, TopicTraffic, TrafficQuery,
};
use crate::routes::Session;
use crate::time::calendar;

const BUSIEST_TOPICS: usize = 20;

/// Show the traffic of the cluster, its nodes and its busiest topics
#[utoipa::path(get, path = "/api/v1/traffic", tag = "monitoring", params(TrafficQuery), responses((status = OK, body = ClusterTraffic)))]
pub(crate) async fn describe_traffic(
    Extension(session): Extension<Session>,
    Params(query): Params<TrafficQuery>,
) -> Result<Json<ClusterTraffic>, ApiError> {
    session.traffic(query).await.map(Json)
}

/// Show a topic's traffic, with its busiest keys and clients
#[utoipa::path(get, path = "/api/v1/topics/{topic}/traffic", tag = "monitoring",
    params(("topic" = String, Path)), responses((status = OK, body = TopicTraffic)))]
pub(crate) async fn describe_topic_traffic(
    Extension(session): Extension<Session>,
    TopicName(name): TopicName,
    _: Params<NoParams>,
) -> Result<Json<TopicTraffic>, ApiError> {
    session.topic_traffic(&name).await.map(Json)
}

/// Show traffic, lag and disk over the last hours
#[utoipa::path(get, path = "/api/v1/history", tag = "monitoring", params(HistoryQuery), responses((status = OK, body = History)))]
pub(crate) async fn describe_history(
    Extension(session): Extension<Session>,
    Params(query): Params<HistoryQuery>,
) -> Result<Json<History>, ApiError> {
    session.history(query).await.map(Json)
}

/// List the present risks, each with what to do
#[utoipa::path(get, path = "/api/v1/risks", tag = "monitoring", responses((status = OK, body = Risks)))]
pub(crate) async fn list_risks(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
) -> Result<Json<Risks>, ApiError> {
    session.risks().await.map(Json)
}

impl Session {
    pub async fn traffic(&self, query: TrafficQuery) -> Result<ClusterTraffic, ApiError> {
        self.broker.authorize(&self.caller, Operation::Describe, Resource::Cluster)?;
        let overview = self.broker.overview(&self.caller, Focus::Partitions).await;
        let (image, bytes) = (self.broker.image(), |it: &broker::Rates| it.bytes_in + it.bytes_out);
        let topics = image.topics().filter(|topic| !topic.is_internal() && !topic.is_inlet());
        let topics = topics.map(|topic| (&topic.name, overview.topic(topic.id).rates));
        let mut topics = Vec::from_iter(topics.filter(|(_, rates)| bytes(rates) > 0.0));
        topics.sort_by(|(_, a), (_, b)| bytes(b).total_cmp(&bytes(a)));
        topics.truncate(query.limit.map_or(BUSIEST_TOPICS, NonZeroUsize::get));
        let nodes = overview.nodes.iter();
        Ok(ClusterTraffic {
            rates: overview.nodes.values().map(|node| node.rates).sum::<broker::Rates>().into(),
            nodes: nodes.map(|(id, it)| NodeRates { id: id.0, rates: it.rates.into() }).collect(),
            topics: (topics.into_iter())
                .map(|(name, rates)| TopicRates { name: name.to_string(), rates: rates.into() })
                .collect(),
        })
    }

    pub async fn topic_traffic(&self, name: &str) -> Result<TopicTraffic, ApiError> {
        let (Self { broker, caller }, topic) = (self, self.topic(name).await?.id);
        let busiest = broker.busiest(caller, name).await?;
        let overview = broker.overview(caller, Focus::Topics(vec![topic])).await;
        let partitions = overview.partitions_of(topic);
        let partitions =
            partitions.map(|(id, it)| PartitionRates { id: id.index.0, rates: it.rates.into() });
        let key = |it: broker::BusyKey| BusyKey { key: it.key.map(Payload), percent: it.percent };
        let clients = busiest.clients.into_iter().map(|it| BusyClient {
            host: it.client.host.to_string(),
            user: it.client.user.as_deref().map(str::to_owned),
            client_id: it.client.client_id,
            bytes_in_per_second: it.bytes_in_per_second,
            bytes_out_per_second: it.bytes_out_per_second,
        });
        Ok(TopicTraffic {
            rates: overview.topic(topic).rates.into(),
            partitions: partitions.collect(),
            keys: busiest.keys.map(|keys| keys.into_iter().map(key).collect()),
            clients: clients.collect(),
        })
    }

    pub async fn history(&self, query: HistoryQuery) -> Result<History, ApiError> {
        let whose = match (query.node, &query.topic, &query.group) {
            (None, None, None) => Whose::Cluster,
            (Some(id), None, None) => Whose::Node(NodeId(id)),
            (None, Some(name), None) => Whose::Topic(name),
            (None, None, Some(name)) => Whose::Group(name),
            _ => return Err(ApiError::bad_request("Give only one of node, topic and group.")),
        };
        let minutes = query.minutes.unwrap_or(HISTORY_MINUTES);
        if !(1..=HISTORY_MINUTES).contains(&minutes) {
            return Err(ApiError::bad_request(format!("minutes must be 1 to {HISTORY_MINUTES}.")));
        }
        let timeline = self.broker.history(&self.caller, whose, minutes).await?;
        let points = timeline.moments.iter().map(|moment| HistoryPoint {
            time: calendar(moment.time),
            bytes_in_per_second: moment.rates.bytes_in,
            bytes_out_per_second: moment.rates.bytes_out,
            messages_in_per_second: moment.rates.messages_in,
            stored_bytes: moment.stored_bytes,
            lag: moment.lag,
        });
        Ok(History { points: points.collect(), behind_since: timeline.behind_since.map(calendar) })
    }

    pub async fn risks(&self) -> Result<Risks, ApiError> {
        let mut risks = self.broker.risks(&self.caller).await?;
        risks.extend(self.connectors().health().await.iter().filter_map(risk_of));
        risks.sort_by_key(|risk| (risk.severity, risk.kind));
        let risks = risks.into_iter().map(|risk| Risk {
            kind: risk.kind.name().to_owned(),
            severity: risk.severity.name().to_owned(),
            summary: risk.summary,
            advice: risk.advice.to_owned(),
            nodes: risk.nodes.iter().map(|node| node.0).collect(),
            topics: risk.topics.iter().map(ToString::to_string).collect(),
            groups: risk.groups.iter().map(ToString::to_string).collect(),
            connectors: risk.connectors,
        });
        Ok(Risks { risks: risks.collect() })
    }
}
