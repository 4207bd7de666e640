//! Splitting, merging and converting.

use axum::response::Response;
use maud::html;
use millrace_access::{Operation, Resource};

use super::Reply;
use super::lineage::bounds;
use super::topic::{below, is_open};
use crate::console::kit::*;
use crate::console::link::{Done, Link, Named};
use crate::console::visit::Visit;
use crate::model::{Conversion, Merge, Split, Topic};

pub(super) async fn split(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Topic(&name))?;
    let partition: i32 = visit.form.need("partition")?;
    let fields = html! {
        p { "Partition " (partition) " is sealed, and two new partitions take its keys. No data is copied, and each key stays in order." }
        (visit.form.field("at", "Split at").example("The middle of its range")
            .hint("The first hash of the upper half, or its first hexadecimal digits."))
    };
    let page = below(&name, format!("Split partition {partition}"));
    visit
        .answer(page.body(danger_form(fields, "Split", Link::topic(&name))), async {
            visit.split_partition(&name, partition, Split { at: visit.form.text("at") }).await?;
            Ok(Link::topic(&name).after(Done::Saved))
        })
        .await
}

pub(super) async fn merge(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Topic(&name))?;
    let partition: i32 = visit.form.need("partition")?;
    let neighbours = neighbours(&visit.describe_topic(&name).await?, partition);
    let fields = html! {
        p { "Both partitions are sealed, and one new partition takes their keys. No data is copied, and each key stays in order." }
        (visit.form.field("with", "With its neighbour").one_of(neighbours.iter().map(String::as_str)))
    };
    let page = below(&name, format!("Merge partition {partition}"));
    visit
        .answer(page.body(danger_form(fields, "Merge", Link::topic(&name))), async {
            let with = visit.form.need("with")?;
            visit.merge_partitions(&name, partition, Merge { with }).await?;
            Ok(Link::topic(&name).after(Done::Saved))
        })
        .await
}

fn neighbours(topic: &Topic, id: i32) -> Vec<String> {
    let own = topic.partitions.iter().find(|it| it.id == id).and_then(bounds);
    let adjoining = topic.partitions.iter().filter(|it| {
        is_open(it) && own.zip(bounds(it)).is_some_and(|(a, b)| a.0 == b.1 || a.1 == b.0)
    });
    adjoining.map(|it| it.id.to_string()).collect()
}

pub(super) async fn convert(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Topic(&name))?;
    let preview = visit.convert_topic(name.clone(), Conversion::default()).await?;
    let rows = html! {
        @for producer in &preview.producers {
            tr { td { (text(&producer.client_id)) } td { (producer.host) } td { (ago(producer.last_write)) } }
        }
    };
    let fields = html! {
        (notice(Tone::Warn, html! {
            "This cannot be undone. Messages and groups stay, but Kafka producers are refused until they write to "
            code { (preview.inlet) } "."
        }))
        (table(&[words("Producer that must move"), words("Host"), words("Last write")], rows,
            html! { p { "No Kafka producer has written to the topic since the nodes started." } }))
        @if !preview.silent_nodes.is_empty() {
            p.fault { "These nodes did not answer, so their producers are missing: " (id_list(&preview.silent_nodes)) }
        }
        (visit.form.field("partitions", "Ranges").number().example("As many as it has partitions"))
    };
    let page = below(&name, "Convert to a range topic");
    visit
        .answer(page.body(danger_form(fields, "Convert", Link::topic(&name))), async {
            let partition_count = visit.form.parse("partitions")?;
            visit
                .convert_topic(
                    name.clone(),
                    Conversion { confirm: Some(true), partition_count, lanes: None },
                )
                .await?;
            Ok(Link::topic(&name).after(Done::Saved))
        })
        .await
}
