//! `object-sink` and `object-source`: topics to and from the files of a bucket or a directory.
//!
//! Both are exactly-once in one way. What is about to be written is first noted in the connectors'
//! table, in such detail that whoever comes next writes the same thing, and writing that twice
//! does no harm.

mod guard;
mod place;
pub(crate) mod reader;
pub(crate) mod sink;
pub(crate) mod source;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Jsonl,
    Parquet,
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Jsonl => "jsonl",
            Self::Parquet => "parquet",
        }
    }
}

fn seconds(key: &str, given: Option<f64>, default: f64) -> Result<std::time::Duration, String> {
    let seconds = Some(given.unwrap_or(default)).filter(|it| (0.1..=86_400.0).contains(it));
    let seconds = seconds.ok_or_else(|| format!("{key} must be from 0.1 to 86400"))?;
    Ok(std::time::Duration::from_secs_f64(seconds))
}
