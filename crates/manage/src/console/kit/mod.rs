//! What pages are built from.

mod chart;
mod field;
mod format;
mod icon;
mod parts;
mod table;

pub(super) use chart::{Series, Unit, chart, meter};
pub(super) use field::{danger_form, save_form};
pub(super) use format::{
    ago, bytes, count, counted, duration, id_list, maybe, moment, per_second, rate, text, visible,
};
pub(super) use icon::Icon;
pub(super) use parts::{
    Tone, badge, button, card, card_with, empty, facts, name_link, notice, primary_button, stat,
    tag_links,
};
pub(super) use table::{Column, figure, pager, search_bar, table, window, words};
