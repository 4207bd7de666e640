//! `/metrics`, in Prometheus's text format.
//!
//! Each series comes from one node only, so sums over a cluster are right. `exporter` has those
//! under kafka-exporter's names, and `own` the rest.

mod exporter;
mod own;

use std::fmt;

use axum::Extension;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use millrace_broker::Scrape;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeGaugeValue, EncodeLabelSet, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::error::ApiError;
use crate::routes::Session;

/// This node's metrics, for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "monitoring", responses((status = OK, body = String, content_type = "text/plain")))]
pub(crate) async fn scrape(
    Extension(session): Extension<Session>,
) -> Result<impl IntoResponse, ApiError> {
    let scraped = Scraped(session.broker.scrape(&session.caller).await?);
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(scraped));
    prometheus_text::encode(&mut text, &registry)
        .map_err(|why| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, why.to_string()))?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

struct Scraped(Scrape);

impl fmt::Debug for Scraped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the metrics of node {}", self.0.node)
    }
}

impl Collector for Scraped {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut out = Out(encoder);
        exporter::encode(&self.0, &mut out)?;
        own::encode(&self.0, &mut out)
    }
}

/// Writes whole families straight from their rows, so no series is kept anywhere.
struct Out<'a>(DescriptorEncoder<'a>);

impl Out<'_> {
    fn gauge<L: EncodeLabelSet, V: EncodeGaugeValue>(
        &mut self,
        (name, help): (&str, &str),
        rows: impl IntoIterator<Item = (L, V)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (labels, value) in rows {
            family.encode_family(&labels)?.encode_gauge(&value)?;
        }
        Ok(())
    }

    /// The encoder adds `_total` to the name.
    fn counter<L: EncodeLabelSet>(
        &mut self,
        (name, help): (&str, &str),
        rows: impl IntoIterator<Item = (L, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        for (labels, value) in rows {
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        Ok(())
    }
}
