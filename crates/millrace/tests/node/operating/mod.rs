//! What someone on call does, over HTTP and by the command line.

mod cluster;
mod groups;
mod messages;
mod topics;

use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

fn each(list: &Value, field: &str) -> Value {
    list.as_array().expect("a list").iter().map(|item| item[field].clone()).collect()
}
