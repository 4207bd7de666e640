//! The lists of topics, groups and tags.

use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::Reply;
use crate::console::kit::*;
use crate::console::link::Link;
use crate::console::page::Page;
use crate::console::visit::{Form, Visit};
use crate::model::{GroupOrder, GroupPage, GroupQuery, PageQuery, TopicSummary, Usage};

pub(super) async fn topics(visit: Visit) -> Reply {
    let (form, query) = (&visit.form, visit.form.page_query());
    let found = visit.list_topics(&query).await?;
    let rows = html! {
        @for topic in &found.topics {
            tr {
                td { (name_link(&topic.name, Link::topic(&topic.name))) (marks(topic)) }
                td { (tag_links(&topic.tags, "/topics")) }
                td.figure { (count(topic.partition_count)) }
                td.figure { (topic.replication_factor) }
                (usage(&topic.usage))
            }
        }
    };
    let columns = [
        words("Topic"),
        words("Tags"),
        figure("Partitions"),
        figure("Replicas"),
        figure("Messages"),
        figure("Size"),
        figure("In"),
        figure("Out"),
    ];
    // A policy may allow only some names, so the one that was searched for is the one to ask about.
    let name = query.search.as_deref();
    let actions = html! {
        @if visit.may(Operation::Alter, Resource::Cluster) {
            (button(Icon::Rewind, "Restore topic", Link::to("/restore")))
        }
        @if visit.may(Operation::Create, Resource::Topic(name.unwrap_or_default())) {
            (primary_button(Icon::Plus, "Create topic", Link::to("/new/topic").with_some("name", name)))
        }
    };
    let nothing = empty(
        Icon::Topic,
        "No topics",
        hint(&query, "A topic is created here, or by the first client that writes to it."),
    );
    Ok(Page::new("Topics").actions(actions).body(html! {
        (search_bar(form, html! { (form.tag_filter()) }))
        section.card { (table(&columns, rows, nothing)) (pager(form, found.next_page_token.clone())) }
    }))
}

fn marks(topic: &TopicSummary) -> Markup {
    html! {
        @if topic.internal { (badge(Tone::Plain, "Internal")) }
        @if topic.protected { (badge(Tone::Info, "Protected")) }
        @if topic.offline_partitions > 0 { (badge(Tone::Bad, &format!("{} offline", topic.offline_partitions))) }
        @if topic.under_replicated_partitions > 0 {
            (badge(Tone::Warn, &format!("{} under-replicated", topic.under_replicated_partitions)))
        }
    }
}

fn usage(usage: &Usage) -> Markup {
    html! {
        td.figure { (count(usage.messages)) }
        td.figure { (bytes(usage.bytes)) }
        td.figure { (rate(usage.traffic.bytes_in_per_second)) }
        td.figure { (rate(usage.traffic.bytes_out_per_second)) }
    }
}

fn hint(query: &PageQuery, when_unfiltered: &'static str) -> &'static str {
    if query.search.is_some() || query.tag.is_some() {
        "Nothing that you may see matches the search."
    } else {
        when_unfiltered
    }
}

pub(super) async fn groups(visit: Visit) -> Reply {
    let name = visit.form.text("search");
    let actions = html! {
        @if visit.may(Operation::Create, Resource::Group(name.as_deref().unwrap_or_default())) {
            (primary_button(Icon::Plus, "Create group", Link::to("/new/group").with_some("name", name.as_deref())))
        }
    };
    Ok(Page::new("Groups").actions(actions).body(group_list(&visit, None).await?))
}

/// All groups, or those that read a topic.
pub(super) async fn group_list(visit: &Visit, topic: Option<&str>) -> Reply<Markup> {
    let PageQuery { limit, page_token, tag, search } = visit.form.page_query();
    let sort = Some(if visit.form.raw("sort") == Some("lag") {
        GroupOrder::Lag
    } else {
        GroupOrder::Name
    });
    let found =
        visit.list_groups(&GroupQuery { limit, page_token, tag, search, sort }, topic).await?;
    Ok(group_table(&visit.form, found))
}

fn group_table(form: &Form, found: GroupPage) -> Markup {
    let most = found.groups.iter().map(|group| group.lag).max().unwrap_or(0);
    let rows = html! {
        @for group in &found.groups {
            tr {
                td {
                    (name_link(&group.name, Link::group(&group.name)))
                    @match group.connected {
                        Some(true) => { (badge(Tone::Good, "Connected")) }
                        Some(false) => { (badge(Tone::Plain, "Not connected")) }
                        None => {}
                    }
                }
                td { (tag_links(&group.tags, "/groups")) }
                td { (state_badge(&group.state)) }
                td { (group.r#type) }
                td.figure { (count(group.consumers)) }
                td.figure { (count(group.lag)) (meter(group.lag as f64, most as f64)) }
            }
        }
    };
    let columns = [
        words("Group"),
        words("Tags"),
        words("State"),
        words("Type"),
        figure("Consumers"),
        figure("Lag"),
    ];
    let nothing = empty(
        Icon::Group,
        "No groups",
        hint(&form.page_query(), "A group appears when its first consumer joins."),
    );
    let order =
        form.field("sort", "Order").choice([("name", "By name"), ("lag", "Most lag first")]);
    html! {
        (search_bar(form, html! { (form.tag_filter()) (order) }))
        section.card { (table(&columns, rows, nothing)) (pager(form, found.next_page_token.clone())) }
    }
}

pub(super) fn state_badge(state: &str) -> Markup {
    let tone = match state {
        "Stable" => Tone::Good,
        "Empty" => Tone::Plain,
        _ => Tone::Warn,
    };
    badge(tone, state)
}

pub(super) async fn tags(visit: Visit) -> Reply {
    let (form, query) = (&visit.form, visit.form.page_query());
    let found = visit.list_tags(&query).await?;
    let rows = html! {
        @for total in &found.tags {
            @let tag = format!("{}:{}", total.key, total.value);
            tr {
                td { (tag_links(&[(total.key.clone(), total.value.clone())].into(), "/topics")) }
                @for (list, bearers) in [("/topics", total.topics), ("/groups", total.groups), ("/schemas", total.subjects),
                    ("/connectors", total.connectors), ("/instances", total.instances)] {
                    td.figure { a href=(Link::to(list).with("tag", &tag)) { (count(bearers)) } }
                }
                (usage(&total.usage))
                td.figure { (bytes(total.usage.replicated_bytes)) }
            }
        }
    };
    let columns = [
        words("Tag"),
        figure("Topics"),
        figure("Groups"),
        figure("Subjects"),
        figure("Connectors"),
        figure("Instances"),
        figure("Messages"),
        figure("Size"),
        figure("In"),
        figure("Out"),
        figure("With replicas"),
    ];
    let nothing = empty(
        Icon::Tag,
        "No tags",
        hint(&query, "Tag topics and groups to see what each team or service uses."),
    );
    Ok(Page::new("Tags").about("Storage and traffic, summed over the topics that have each tag.").body(html! {
        (search_bar(form, html! { (form.tag_filter()) }))
        section.card { (table(&columns, rows, nothing)) (pager(form, found.next_page_token.clone())) }
    }))
}
