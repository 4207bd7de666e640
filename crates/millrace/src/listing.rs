//! The options that lists share, and the notes below a list.

use std::num::NonZeroUsize;

use millrace_manage::model::PageQuery;

use crate::output;

#[derive(clap::Args)]
pub struct Filter {
    /// Only those with this text in their name
    #[arg(short, long, value_name = "TEXT")]
    search: Option<String>,
    /// Only those with this tag, or with this key and any value
    #[arg(long, value_name = "KEY[=VALUE]")]
    tag: Option<String>,
    /// At most this many [default: all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Go on where a list with --limit ended
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    page_token: Option<String>,
}

impl Filter {
    pub fn query(self) -> PageQuery {
        // Tags are set as KEY=VALUE, and the API's own KEY:VALUE passes too.
        let spelled = |tag: String| match tag.find([':', '=']).map(|at| tag.split_at(at)) {
            Some((key, rest)) => format!("{key}:{}", &rest[1..]),
            None => tag,
        };
        PageQuery {
            limit: self.limit.or(NonZeroUsize::new(u32::MAX as usize)),
            page_token: self.page_token,
            tag: self.tag.map(spelled),
            search: self.search,
        }
    }
}

/// Says what a list lacks.
pub fn note_gaps(next_page_token: Option<String>, silent_nodes: &[i32]) {
    for node in silent_nodes {
        output::note(format_args!("Node {node} did not answer, so these figures may be too low."));
    }
    note_more(next_page_token);
}

pub fn note_more(next_page_token: Option<String>) {
    if let Some(token) = next_page_token {
        output::note(format_args!("There are more: add --page-token {token:?}"));
    }
}
