//! The schema registry: subjects, their versions, and their settings.

use axum::response::Response;
use maud::{Markup, html};
use millrace_access::{Operation, Resource};
use millrace_metadata::TagFilter;
use millrace_registry::{Error, Proposal, Reference, Registry, Schema, Showing, View, Which};

use super::Reply;
use crate::console::kit::*;
use crate::console::link::{Done, Link, Named};
use crate::console::page::Page;
use crate::console::visit::{Form, Visit, missing};
use crate::error::ApiError;
use crate::model::Payload;

const LEVELS: [&str; 7] = [
    "BACKWARD",
    "BACKWARD_TRANSITIVE",
    "FORWARD",
    "FORWARD_TRANSITIVE",
    "FULL",
    "FULL_TRANSITIVE",
    "NONE",
];
const MODES: [&str; 4] = ["READWRITE", "READONLY", "READONLY_OVERRIDE", "IMPORT"];

fn registry(visit: &Visit) -> Reply<&Registry> {
    Ok(&visit.api.ready()?.registry)
}

async fn view(visit: &Visit) -> Reply<View> {
    Ok(registry(visit)?.view(&visit.caller).await?)
}

fn link(subject: &str) -> Link {
    Link::to("/schemas").join(subject)
}

fn page(title: impl Into<String>) -> Page {
    Page::new(title).under("Schemas", Link::to("/schemas"))
}

pub(super) async fn list(visit: Visit) -> Reply {
    let (view, form) = (view(&visit).await?, &visit.form);
    let (search, tag) = (form.text("search").unwrap_or_default(), form.parse::<TagFilter>("tag")?);
    let id: Option<u32> = form.parse("id")?;
    let mut subjects = match id {
        Some(id) => Vec::from_iter(view.uses(id, Showing::All)?.into_iter().map(|it| it.0)),
        None => view.subjects("", Showing::All)?,
    };
    let tags_of = |subject: &str| visit.broker.tags_of(Resource::Subject(subject));
    subjects.dedup();
    subjects.retain(|it| {
        it.contains(&search) && tag.as_ref().is_none_or(|tag| tag.matches(&tags_of(it)))
    });
    let (shown, paging) = window(form, "from", &subjects);
    let rows = html! {
        @for subject in shown {
            @let latest = view.version(subject, Which::Latest, Showing::Live).ok();
            tr {
                td { (name_link(subject, link(subject))) @if latest.is_none() { " " (badge(Tone::Plain, "deleted")) } }
                td { (maybe(latest.as_ref().map(|it| it.schema_type.to_string()))) }
                td.figure { (maybe(latest.as_ref().map(|it| it.version))) }
                td.figure { (maybe(latest.as_ref().map(|it| it.id))) }
                td { (maybe(view.config(Some(subject), true)?.level.map(|it| it.to_string()))) }
                td { (tag_links(&tags_of(subject), "/schemas")) }
            }
        }
    };
    let columns = [
        words("Subject"),
        words("Type"),
        figure("Version"),
        figure("Id"),
        words("Compatibility"),
        words("Tags"),
    ];
    let nothing = empty(
        Icon::Scroll,
        "No subjects",
        "Point a serializer at /registry, or register a schema here.",
    );
    let actions = html! {
        @if visit.may(Operation::Alter, Resource::Cluster) { (button(Icon::Sliders, "Defaults", Link::to("/registry-settings"))) }
        @if visit.may(Operation::Write, Resource::Subject("")) { (primary_button(Icon::Plus, "Register a schema", Link::to("/new/schema"))) }
    };
    Ok(Page::new("Schemas").actions(actions).body(html! {
        (search_bar(form, html! { (form.tag_filter()) }))
        section.card { (table(&columns, rows, nothing)) (paging) }
    }))
}

pub(super) async fn show(Named(name): Named, visit: Visit) -> Reply {
    let (view, subject) = (view(&visit).await?, Resource::Subject(&name));
    let which = visit.form.parse("version")?.unwrap_or(Which::Latest);
    let shown = view
        .version(&name, which, Showing::Live)
        .or_else(|_| view.version(&name, which, Showing::All))?;
    let versions = html! {
        @for version in view.versions(&name, Showing::All)? {
            @if version == shown.version { b { (version) } } @else { a href=(link(&name).with("version", version)) { (version) } } " "
        }
    };
    let references = html! {
        @for Reference { name, subject, version } in &shown.references {
            div { (name_link(name, link(subject).with("version", version))) }
        }
        @if shown.references.is_empty() { span.faint { "none" } }
    };
    let about = facts([
        ("Version", html! { (versions) @if shown.deleted { (badge(Tone::Plain, "deleted")) } }),
        ("Id", html! { (shown.id) }),
        ("Type", html! { (shown.schema_type.to_string()) }),
        ("References", references),
        ("Compatibility", maybe(view.config(Some(&name), true)?.level.map(|it| it.to_string()))),
        ("Mode", html! { (view.mode(Some(&name), true)?.to_string()) }),
        ("Tags", tag_links(&view.tags(&name)?, "/schemas")),
    ]);
    let deletion = link(&name).join("delete").with("version", shown.version);
    let actions = html! {
        @if visit.may(Operation::Tag, subject) { (button(Icon::Tag, "Tags", link(&name).join("tags"))) }
        @if visit.may(Operation::Alter, subject) { (button(Icon::Sliders, "Settings", Link::to("/registry-settings").with("subject", &name))) }
        @if visit.may(Operation::Delete, subject) { (button(Icon::Warning, "Delete…", deletion)) }
        @if visit.may(Operation::Write, subject) { (primary_button(Icon::Plus, "New version", Link::to("/new/schema").with("subject", &name))) }
    };
    let schema = Payload::from(shown.schema.as_bytes()).formatted().unwrap_or(shown.schema);
    Ok(page(name.as_str()).actions(actions).body(html! {
        section.card.padded { (about) }
        section.card.padded { pre { (text(&schema.replace("\r\n", "\n"))) } }
    }))
}

pub(super) async fn register(mut visit: Visit) -> Reply<Response> {
    if let Some(subject) = visit.form.exact("subject").filter(|_| !visit.form.is_posted())
        && let Ok(latest) = view(&visit).await?.version(&subject, Which::Latest, Showing::Live)
    {
        let lines = latest
            .references
            .iter()
            .map(|it| format!("{}={}:{}\n", it.name, it.subject, it.version));
        visit.form.prefill("references", String::from_iter(lines));
        visit.form.prefill("type", latest.schema_type);
        visit.form.prefill("schema", latest.schema);
    }
    let form = &visit.form;
    let fields = html! {
        div.pair {
            (form.field("subject", "Subject").required().example("orders-value"))
            (form.field("type", "Type").one_of(["AVRO", "PROTOBUF", "JSON"]))
        }
        (form.field("schema", "Schema").area(16).required())
        (form.field("references", "References").area(2).hint("One NAME=SUBJECT:VERSION on each line."))
    };
    let page = page("Register a schema").body(save_form(fields, "Register", Link::to("/schemas")));
    visit
        .answer(page, async {
            let subject = form.exact("subject").ok_or_else(|| missing("subject"))?;
            let proposal = Proposal { schema: schema_in(form)?, ..Proposal::default() };
            let stored = registry(&visit)?.register(&visit.caller, &subject, proposal).await?;
            Ok::<_, ApiError>(link(&subject).with("version", stored.version).after(Done::Saved))
        })
        .await
}

fn schema_in(form: &Form) -> Reply<Schema> {
    let lines = form.lines("references");
    let references = lines.lines().map(str::trim).filter(|it| !it.is_empty()).map(str::parse);
    let references = references.collect::<Result<Vec<Reference>, Error>>()?;
    Ok(Schema { schema_type: form.need("type")?, schema: form.lines("schema"), references })
}

/// Of the subject in the address, or else of the registry.
pub(super) async fn settings(mut visit: Visit) -> Reply<Response> {
    let name = visit.form.exact("subject");
    let subject = name.as_deref();
    visit.require(Operation::Alter, subject.map_or(Resource::Cluster, Resource::Subject))?;
    let view = view(&visit).await?;
    let level = view.config(subject, false).ok().and_then(|it| it.level);
    let mode = view.mode(subject, false).ok();
    visit.form.prefill("level", level.map(|it| it.to_string()).unwrap_or_default());
    visit.form.prefill("mode", mode.map(|it| it.to_string()).unwrap_or_default());
    let (form, back) = (&visit.form, subject.map_or(Link::to("/schemas"), link));
    let choice = |name, label, all: &[&'static str]| -> Markup {
        let options = [("", "The default")].into_iter().chain(all.iter().map(|it| (*it, *it)));
        html! { (form.field(name, label).choice(options)) }
    };
    let fields = html! { div.pair { (choice("level", "Compatibility", &LEVELS)) (choice("mode", "Mode", &MODES)) } };
    let title =
        subject.map_or("The registry's defaults".to_owned(), |it| format!("Settings of {it}"));
    visit
        .answer(page(title).body(save_form(fields, "Save", back.clone())), async {
            let (registry, caller) = (registry(&visit)?, &visit.caller);
            let (new_level, new_mode) = (form.parse("level")?, form.parse("mode")?);
            if new_level != level {
                registry.set_level(caller, subject, new_level).await?;
            }
            registry.set_mode(caller, subject, new_mode, true).await?;
            Ok::<_, ApiError>(back.after(Done::Saved))
        })
        .await
}

pub(super) async fn tag(Named(name): Named, mut visit: Visit) -> Reply<Response> {
    visit.require(Operation::Tag, Resource::Subject(&name))?;
    let present = view(&visit).await?.tags(&name)?;
    visit.form.prefill_tags(&present);
    let form = save_form(html! { (visit.form.tags_field()) }, "Save", link(&name));
    visit
        .answer(page("Tags").under(&name, link(&name)).body(form), async {
            let tags = visit.form.pairs("tags", ':')?.into_iter().collect();
            registry(&visit)?.set_tags(&visit.caller, &name, tags).await?;
            Ok::<_, ApiError>(link(&name).after(Done::Saved))
        })
        .await
}

pub(super) async fn delete(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Delete, Resource::Subject(&name))?;
    let form = &visit.form;
    let fields = html! {
        p { "A deleted version is hidden, and its messages can still be decoded. Only such a version can be deleted for good." }
        (form.field("version", "Version").number().example("All versions"))
        (form.field("permanent", "For good: its messages may no longer be decodable").check())
    };
    let page =
        page("Delete").under(&name, link(&name)).body(danger_form(fields, "Delete", link(&name)));
    visit
        .answer(page, async {
            let doomed = (name.as_str(), form.parse("version")?);
            registry(&visit)?.delete(&visit.caller, doomed, form.is_checked("permanent")).await?;
            Ok::<_, ApiError>(Link::to("/schemas").after(Done::Deleted))
        })
        .await
}
