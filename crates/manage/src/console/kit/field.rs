//! Forms, and labelled fields that show what was last entered.

use maud::{Markup, Render, html};

use super::visible;
use crate::console::link::Link;
use crate::console::visit::Form;

pub struct Field<'a> {
    name: &'a str,
    label: &'a str,
    value: &'a str,
    control: Control,
    hint: Option<&'a str>,
    example: Option<&'a str>,
    completes: &'a str,
    must_equal: Option<&'a str>,
    is_checked: bool,
    is_required: bool,
    is_focused: bool,
}

enum Control {
    /// With its `type`.
    Input(&'static str),
    Lines(u8),
    /// Values and their labels.
    Choice(Vec<(String, String)>),
    Check,
}

impl Form {
    pub fn field<'a>(&'a self, name: &'a str, label: &'a str) -> Field<'a> {
        Field {
            name,
            label,
            value: self.raw(name).unwrap_or_default(),
            control: Control::Input("text"),
            hint: None,
            example: None,
            completes: "off",
            must_equal: None,
            is_checked: self.is_checked(name),
            is_required: false,
            is_focused: false,
        }
    }

    pub fn tag_filter(&self) -> Field<'_> {
        self.field("tag", "Tag").example("key or key:value")
    }

    /// [`Form::pairs`] reads it, with a colon.
    pub fn tags_field(&self) -> Field<'_> {
        self.field("tags", "Tags")
            .area(3)
            .example("team:payments")
            .hint("One key:value on each line.")
    }
}

impl<'a> Field<'a> {
    pub fn search(self) -> Self {
        Self { control: Control::Input("search"), ..self }
    }

    pub fn number(self) -> Self {
        Self { control: Control::Input("number"), ..self }
    }

    pub fn time(self) -> Self {
        Self { control: Control::Input("datetime-local"), ..self }
    }

    /// What was entered is never sent back.
    pub fn secret(self) -> Self {
        Self { control: Control::Input("password"), value: "", completes: "new-password", ..self }
    }

    pub fn area(self, rows: u8) -> Self {
        Self { control: Control::Lines(rows), ..self }
    }

    pub fn choice<'b>(self, options: impl IntoIterator<Item = (&'b str, &'b str)>) -> Self {
        let options = options.into_iter().map(|(value, label)| (value.to_owned(), visible(label)));
        Self { control: Control::Choice(options.collect()), ..self }
    }

    pub fn one_of<'b>(self, values: impl IntoIterator<Item = &'b str>) -> Self {
        self.choice(values.into_iter().map(|value| (value, value)))
    }

    pub fn check(self) -> Self {
        Self { control: Control::Check, ..self }
    }

    /// In place of what the form has.
    pub fn showing(self, value: &'a str) -> Self {
        Self { value, ..self }
    }

    pub fn hint(self, hint: &'a str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    pub fn example(self, example: &'a str) -> Self {
        Self { example: Some(example), ..self }
    }

    pub fn completes(self, completes: &'a str) -> Self {
        Self { completes, ..self }
    }

    /// The script keeps the form's button off until this is typed.
    pub fn must_equal(self, text: &'a str) -> Self {
        Self { must_equal: Some(text), ..self.required() }
    }

    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub fn focused(self) -> Self {
        Self { is_focused: true, ..self }
    }
}

impl Render for Field<'_> {
    fn render(&self) -> Markup {
        let Self { name, value, is_required, is_focused, .. } = *self;
        let id = format!("field-{name}");
        let hint_id = self.hint.map(|_| format!("hint-{name}"));
        let hinted = hint_id.as_deref();
        let step = match self.control {
            Control::Input("number") => Some("any"),
            Control::Input("datetime-local") => Some("1"),
            _ => None,
        };
        html! {
            div.field.check[matches!(self.control, Control::Check)] {
                label for=(id) { (self.label) }
                @match &self.control {
                    Control::Input(kind) => {
                        input id=(id) type=(kind) name=(name) value=(value) step=[step]
                            placeholder=[self.example] autocomplete=(self.completes) spellcheck="false"
                            autocapitalize="off" required[is_required] autofocus[is_focused]
                            data-must-equal=[self.must_equal] aria-describedby=[hinted];
                    }
                    // HTML drops the first line break of a text area.
                    Control::Lines(rows) => {
                        textarea id=(id) name=(name) rows=(rows) placeholder=[self.example] spellcheck="false"
                            required[is_required] aria-describedby=[hinted] { "\n" (value) }
                    }
                    Control::Choice(options) => {
                        select id=(id) name=(name) aria-describedby=[hinted] {
                            @for (key, words) in options {
                                option value=(key) selected[key == value] { (words) }
                            }
                        }
                    }
                    Control::Check => {
                        input id=(id) type="checkbox" name=(name) value="true" checked[self.is_checked]
                            required[is_required] aria-describedby=[hinted];
                    }
                }
                @if let Some(hint) = self.hint { small id=[hinted] { (hint) } }
            }
        }
    }
}

pub fn save_form(content: Markup, verb: &str, back: Link) -> Markup {
    posted_form(content, html! { button.button.primary { (verb) } }, back)
}

/// The confirmation of something that cannot be undone. `content` says what will happen.
pub fn danger_form(content: Markup, verb: &str, back: Link) -> Markup {
    posted_form(content, html! { button.button.danger { (verb) } }, back)
}

fn posted_form(content: Markup, submit: Markup, back: Link) -> Markup {
    html! {
        form.card.fields method="post" {
            (content)
            div.actions { (submit) a.button href=(back) { "Cancel" } }
        }
    }
}
