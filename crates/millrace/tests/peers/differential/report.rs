//! Compares two transcripts, and gathers the differences of a whole run into one short report.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

use crate::differential::intended::INTENDED;
use crate::differential::probe::Step;

const SHOWN_CHARS: usize = 240;
const SHOWN_STEPS: usize = 4;
const SHOWN_RUNS: usize = 3;

/// One field in which two answers differ.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    pub path: String,
    pub kafka: String,
    pub millrace: String,
}

#[derive(Default)]
pub struct Report {
    pub answers_compared: usize,
    /// For each difference, the steps that showed it and their runs. One fault tends to show in many.
    unintended: BTreeMap<Difference, BTreeMap<String, BTreeSet<String>>>,
    /// Places in `INTENDED`.
    intended_seen: BTreeSet<usize>,
}

impl Report {
    pub fn compare(
        &mut self,
        case: &str,
        run: &str,
        kafka: &[Step],
        millrace: &[Step],
        only_first: bool,
    ) {
        for index in 0..kafka.len().max(millrace.len()) {
            let label = |steps: &[Step]| {
                steps.get(index).map_or("the end".to_owned(), |step| step.label.clone())
            };
            let (expected, got) = (label(kafka), label(millrace));
            if expected != got {
                let parted =
                    Difference { path: "next step".to_owned(), kafka: expected, millrace: got };
                self.add(&format!("{case}: the scripts part"), run, parted);
                return;
            }
            self.answers_compared += 1;
            let mut found = Vec::new();
            differences(String::new(), &kafka[index].answer, &millrace[index].answer, &mut found);
            let step = format!("{case}: {expected}");
            let unintended = found
                .into_iter()
                .map(|difference| self.add(&step, run, difference))
                .filter(|&is| is);
            if unintended.count() > 0 && only_first {
                return;
            }
        }
    }

    /// Returns whether the difference is unintended.
    fn add(&mut self, step: &str, run: &str, difference: Difference) -> bool {
        if let Some(place) = INTENDED.iter().position(|intended| intended.covers(step, &difference))
        {
            self.intended_seen.insert(place);
            return false;
        }
        let steps = self.unintended.entry(difference).or_default();
        steps.entry(step.to_owned()).or_default().insert(run.to_owned());
        true
    }

    pub fn is_clean(&self) -> bool {
        self.unintended.is_empty()
    }

    /// The intended differences that did not show.
    pub fn stale(&self) -> Vec<&'static str> {
        let unseen =
            INTENDED.iter().enumerate().filter(|(place, _)| !self.intended_seen.contains(place));
        unseen.map(|(_, intended)| intended.what).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (Difference { path, kafka, millrace }, steps) in &self.unintended {
            writeln!(f, "{path}: Kafka {kafka:.SHOWN_CHARS$}, Millrace {millrace:.SHOWN_CHARS$}")?;
            let steps = steps.iter().map(|(step, runs)| {
                format!("{step} ({})", first_of(runs.iter().cloned(), SHOWN_RUNS, " "))
            });
            writeln!(f, "    {}", first_of(steps, SHOWN_STEPS, "\n    "))?;
        }
        Ok(())
    }
}

fn first_of(all: impl ExactSizeIterator<Item = String>, shown: usize, separator: &str) -> String {
    let more = (all.len() > shown).then(|| format!("and {} more", all.len() - shown));
    all.take(shown).chain(more).collect::<Vec<_>>().join(separator)
}

fn differences(path: String, kafka: &Value, millrace: &Value, found: &mut Vec<Difference>) {
    match (kafka, millrace) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for key in ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
                let dot = if path.is_empty() || key.starts_with('[') { "" } else { "." };
                differences(format!("{path}{dot}{key}"), &kafka[key], &millrace[key], found);
            }
        }
        _ if kafka != millrace => {
            found.push(Difference { path, kafka: compact(kafka), millrace: compact(millrace) })
        }
        _ => {}
    }
}

/// An answer on one line, without its empty lists.
pub fn compact(value: &Value) -> String {
    match value {
        Value::String(leaf) => leaf.clone(),
        Value::Array(entries) => {
            format!("[{}]", entries.iter().map(compact).collect::<Vec<_>>().join(", "))
        }
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(key, value)| (key, compact(value)))
                .filter(|(_, value)| value != "{}");
            format!(
                "{{{}}}",
                fields.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
            )
        }
        _ => "absent".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_changed_field_a_missing_entry_and_a_missing_step_are_all_reported() {
        let step = |label: &str, answer| Step { label: label.to_owned(), answer };
        let kafka =
            [step("one", json!({"code": "3", "topics": {"[a]": "x"}})), step("two", json!("x"))];
        let millrace = [step("one", json!({"code": "0", "topics": {}}))];
        let mut report = Report::default();
        report.compare("case", "v1", &kafka, &millrace, false);
        assert_eq!(
            report.to_string(),
            "code: Kafka 3, Millrace 0\n    case: one (v1)\n\
             next step: Kafka two, Millrace the end\n    case: the scripts part (v1)\n\
             topics[a]: Kafka x, Millrace absent\n    case: one (v1)\n"
        );
    }
}
