//! `/metrics`, in Prometheus's text format.
//!
//! Each series comes from one node only, so sums over a cluster are right. `exporter` has those
//! under kafka-exporter's names, `connectors` those of connectors, and `own` the rest.

mod connectors;
mod exporter;
mod own;

use std::{fmt, thread};

use axum::Extension;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use millrace_broker::Scrape;
use millrace_connect::Health;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeGaugeValue, EncodeLabelSet, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::task::spawn_blocking;

use crate::connectors::risk_of;
use crate::error::ApiError;
use crate::routes::Session;

/// Rows that are written before the core is offered to other threads.
const ROWS_PER_TURN: usize = 512;

/// This node's metrics, for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "monitoring", responses((status = OK, body = String, content_type = "text/plain")))]
pub(crate) async fn scrape(
    Extension(session): Extension<Session>,
) -> Result<impl IntoResponse, ApiError> {
    let (mut scrape, mut health) = (session.broker.scrape(&session.caller).await?, Vec::new());
    if let Some(risks) = &mut scrape.risks {
        health = session.connectors().health().await;
        session.connectors().measure(&mut health).await;
        risks.extend(health.iter().filter_map(risk_of));
    }
    let scraped = Scraped(scrape, health);
    // Megabytes of text must not hold up probes and messages, which share the HTTP thread.
    let encoding = spawn_blocking(move || {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(scraped));
        prometheus_text::encode(&mut text, &registry).map(|()| text)
    });
    let failure = |why: String| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, why);
    let text = encoding.await.map_err(|why| failure(why.to_string()))?;
    let text = text.map_err(|why| failure(why.to_string()))?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

struct Scraped(Scrape, Vec<Health>);

impl fmt::Debug for Scraped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the metrics of node {}", self.0.node)
    }
}

impl Collector for Scraped {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut out = Out(encoder);
        exporter::encode(&self.0, &mut out)?;
        own::encode(&self.0, &mut out)?;
        connectors::encode(&self.1, &mut out)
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
        for (labels, value) in in_turns(rows) {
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
        for (labels, value) in in_turns(rows) {
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        Ok(())
    }
}

/// A thread that serves producers and has lost its core to this one would otherwise wait for a whole
/// time slice, which is as long as several writes take.
fn in_turns<T>(rows: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    (1_usize..).zip(rows).map(|(count, row)| {
        if count.is_multiple_of(ROWS_PER_TURN) {
            thread::yield_now();
        }
        row
    })
}
