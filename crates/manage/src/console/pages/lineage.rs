//! A range topic's lineage as a picture: generations from left to right, and key ranges from the top down.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::message::inline;
use super::topic::is_open;
use crate::console::kit::*;
use crate::console::link::Link;
use crate::console::visit::Form;
use crate::model::{KeyRange, Partition, Routing, Topic};

/// The newest partitions are drawn, since a conversion joins each old one to each new one.
const MAX_DRAWN: usize = 128;
const BOX_WIDTH: usize = 148;
const BOX_HEIGHT: usize = 44;
const COLUMN: usize = 208;
const ROW: usize = 56;

pub(super) fn section(form: &Form, topic: &Topic, routing: &Routing, may_reshape: bool) -> Markup {
    let drawn = &topic.partitions[topic.partitions.len().saturating_sub(MAX_DRAWN)..];
    let mut open = Vec::from_iter(topic.partitions.iter().filter(|it| is_open(it)));
    open.sort_by(|a, b| bounds(a).cmp(&bounds(b)));
    let (shown, pager) = window(form, "ranges", &open);
    let action = |verb: &str, id: i32| Link::topic(&topic.name).join(verb).with("partition", id);
    let rows = html! {
        @for partition in shown {
            tr {
                td { b { (partition.id) } }
                td { code { (maybe(bounds(partition).map(|(from, to)| format!("{} to {}", short(from), short(to))))) } }
                td.figure { (share(partition)) }
                td.figure {
                    @if may_reshape {
                        a.act href=(action("split", partition.id)) { "Split…" }
                        @if open.len() > 1 { a.act href=(action("merge", partition.id)) { "Merge…" } }
                    }
                }
            }
        }
    };
    let columns = [
        words("Open partition"),
        words("Hashes of its keys"),
        figure("Share of keys"),
        figure("Actions"),
    ];
    let aside = html! {
        span { "Producers write to " code { (routing.inlet) } }
        span { "Not yet routed: " (maybe(routing.lag.map(count))) }
        @if drawn.len() < topic.partitions.len() { span { "The newest " (MAX_DRAWN) " partitions are drawn" } }
    };
    html! {
        @if let Some(error) = &routing.error { (notice(Tone::Bad, text(error))) }
        @for overload in &routing.overloads {
            (notice(Tone::Warn, html! {
                "Partition " (overload.partition) " carries " (rate(overload.bytes_per_second as f64)) " and is not split: "
                @if let Some(hot) = &overload.hot_key {
                    (hot.percent) " % of that has one key"
                    @if hot.key.is_some() { ", " (inline(hot.key.as_ref())) } "."
                } @else { "the topic has reached range.max.partitions." }
            }))
        }
        (card_with("Lineage", aside, html! { (picture(drawn)) (table(&columns, rows, html! {})) (pager) }))
    }
}

pub(super) fn bounds(partition: &Partition) -> Option<(&str, &str)> {
    partition.range.as_ref().map(|KeyRange { from, to }| (from.as_str(), to.as_str()))
}

fn short(hash: &str) -> String {
    let digits = hash.trim_end_matches('0');
    if digits.len() > 8 { format!("{hash:.8}…") } else { format!("{digits:0<8}") }
}

fn share(partition: &Partition) -> String {
    let number = |hash: &str| u128::from_str_radix(hash, 16).unwrap_or(0) as f64 / u128::MAX as f64;
    let share = bounds(partition).map_or(1.0, |(from, to)| number(to) - number(from));
    format!("{:.1} %", 100.0 * share)
}

/// The top left corner of each box. A child has a higher id than its parents.
fn lay_out(partitions: &[Partition]) -> BTreeMap<i32, (usize, usize)> {
    // Each stretch between two bounds gets a row, so that a narrow range is as legible as a wide one.
    let edges =
        BTreeSet::from_iter(partitions.iter().filter_map(bounds).flat_map(|(from, to)| [from, to]));
    let rank = |hash: &str| edges.iter().take_while(|edge| **edge < hash).count();
    let (mut generations, mut wanted) = (BTreeMap::<i32, usize>::new(), Vec::new());
    for partition in partitions {
        let parents = partition.parents.iter().filter_map(|parent| generations.get(parent));
        let generation = parents.max().map_or(0, |latest| latest + 1);
        generations.insert(partition.id, generation);
        let middle =
            bounds(partition).map_or(0, |(from, to)| (rank(from) + rank(to)).saturating_sub(1));
        wanted.push((generation, middle * ROW / 2, partition.id));
    }
    wanted.sort_unstable();
    let mut free_from = BTreeMap::<usize, usize>::new();
    let corners = wanted.into_iter().map(|(generation, y, id)| {
        let free = free_from.entry(generation).or_default();
        let y = y.max(*free);
        *free = y + ROW;
        (id, (1 + generation * COLUMN, 1 + y))
    });
    corners.collect()
}

fn picture(partitions: &[Partition]) -> Markup {
    let corners = lay_out(partitions);
    let width = corners.values().map(|(x, _)| x + BOX_WIDTH + 1).max().unwrap_or(0);
    let height = corners.values().map(|(_, y)| y + BOX_HEIGHT + 1).max().unwrap_or(0);
    let curve = |(x, y): (usize, usize), (child_x, child_y): (usize, usize)| {
        let (from, bend) = (x + BOX_WIDTH, child_x - (COLUMN - BOX_WIDTH) / 2);
        let (start, end) = (y + BOX_HEIGHT / 2, child_y + BOX_HEIGHT / 2);
        format!(
            "M{from} {start}H{}C{bend} {start} {bend} {end} {child_x} {end}",
            child_x - (COLUMN - BOX_WIDTH)
        )
    };
    html! {
        div.scroll.lineage {
            svg width=(width) height=(height) role="img" aria-label="Each partition, to the right of its parents" {
                @for partition in partitions {
                    @for parent in partition.parents.iter().filter_map(|id| corners.get(id)) {
                        path d=(curve(*parent, corners[&partition.id])) {}
                    }
                }
                @for partition in partitions {
                    @let (x, y) = corners[&partition.id];
                    g.open[is_open(partition)] transform={ "translate(" (x) " " (y) ")" } {
                        rect width=(BOX_WIDTH) height=(BOX_HEIGHT) rx="8" {}
                        text x="12" y="19" { "Partition " (partition.id) }
                        text.detail x="12" y="35" {
                            @if is_open(partition) { "open, " (share(partition)) } @else { "sealed" }
                        }
                    }
                }
            }
        }
    }
}
