//! Scaling out and in, and the tasks that do it.

mod scaling;
mod tasks;

use millrace_harness::wait_for_some;
use serde_json::Value;

use crate::http_client::Http;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

/// Starts a task, and gives its path. A node that is taken for dead for a moment only delays that.
#[track_caller]
fn start(http: &Http, path: &str, body: &Value) -> String {
    let answer = wait_for_some(|| {
        let answer = http.post(path, body.clone());
        let is_passing = answer.status == 503 || answer.json.to_string().contains("is down");
        (!is_passing).then_some(answer)
    });
    format!("/tasks/{}", answer.expect(202)["task_id"].as_str().unwrap())
}

#[track_caller]
fn finish(http: &Http, task: &str) {
    let task =
        wait_for_some(|| Some(http.get(task).expect(200)).filter(|it| it["state"] != "running"));
    assert!(task["state"] == "done" && task["progress"] == 1.0, "{task}");
}

/// One field of each of a topic's partitions.
fn of_partitions(http: &Http, topic: &str, field: &str) -> Vec<Value> {
    let topic = http.get(&format!("/topics/{topic}")).expect(200);
    topic["partitions"].as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}
