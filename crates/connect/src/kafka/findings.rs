//! What a pass over the source has found, in a size that can be saved.

use serde::{Deserialize, Serialize};

use crate::Context;

const MAX_LINES: usize = 30;
const MAX_LINE_BYTES: usize = 400;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    /// What would be left behind. Each stands in the way of a promotion.
    pub problems: Vec<String>,
    /// What differs from the source, and will go on differing.
    pub notes: Vec<String>,
    /// How many of each have been copied.
    pub groups: usize,
    pub acls: usize,
    pub schemas: usize,
    /// Groups with a position that the copy had not reached, and that was set to its end for now.
    pub groups_behind: usize,
}

impl Findings {
    pub fn problem(&mut self, text: String) {
        add(&mut self.problems, text);
    }

    /// Takes the connector's credentials out of what the source may have said.
    pub fn scrubbed(mut self, context: &Context) -> Self {
        for line in self.problems.iter_mut().chain(&mut self.notes) {
            *line = context.checked.secrets.scrub(line);
        }
        self
    }

    pub fn note(&mut self, text: String) {
        add(&mut self.notes, text);
    }
}

fn add(lines: &mut Vec<String>, mut text: String) {
    if lines.len() < MAX_LINES {
        while text.len() > MAX_LINE_BYTES {
            text.pop();
        }
        lines.push(text.replace(char::is_control, " "));
    } else if lines.len() == MAX_LINES {
        lines.push("and more".to_owned());
    }
}
