use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use millrace_harness::{Cluster, PATIENT, wait_for};
use serde_json::json;

use super::{BINARY, finish, of_partitions, start};
use crate::http_client::Http;

/// Each topic's partition count, and the bytes that each partition takes in a round.
const TOPICS: [(&str, usize, usize); 3] =
    [("hot", 4, 30_000), ("warm", 8, 10_000), ("cold", 12, 1500)];

/// Counts its rounds, for as long as somebody else holds the count.
fn write_skewed(http: Http) -> Arc<AtomicUsize> {
    let rounds = Arc::new(AtomicUsize::new(0));
    let counted = Arc::downgrade(&rounds);
    thread::spawn(move || {
        while let Some(rounds) = counted.upgrade() {
            for (topic, partitions, bytes) in TOPICS {
                let messages =
                    (0..partitions).map(|it| json!({"partition": it, "value": "v".repeat(bytes)}));
                http.post(
                    &format!("/topics/{topic}/messages"),
                    json!({"messages": Vec::from_iter(messages)}),
                );
            }
            rounds.fetch_add(1, Relaxed);
            thread::sleep(Duration::from_millis(200));
        }
    });
    rounds
}

#[track_caller]
fn assert_even(http: &Http, nodes: usize) {
    let mut taken = vec![0.0; nodes];
    for (topic, _, bytes) in TOPICS {
        for leader in of_partitions(http, topic, "leader") {
            taken[leader.as_u64().unwrap() as usize - 1] += bytes as f64;
        }
    }
    let mean = taken.iter().sum::<f64>() / nodes as f64;
    eprintln!("the bytes of a round, by node: {taken:?}");
    assert!(taken.iter().all(|bytes: &f64| (bytes / mean - 1.0).abs() <= 0.15), "{taken:?}");
}

#[test]
fn skewed_traffic_is_even_after_growing_to_five_nodes_and_after_shrinking_to_three() {
    let mut cluster = Cluster::start(BINARY, 3, PATIENT);
    let http = Http::of(&cluster[1]);
    for (topic, partitions, _) in TOPICS {
        cluster.create_topic(topic, partitions as i32, &[]);
    }
    let rounds = write_skewed(Http::of(&cluster[1]));
    let joined = [(); 2].map(|()| cluster.join(BINARY, PATIENT));
    // Rates look back for 20 s, which is at most this many rounds.
    let measure = || {
        for _ in 0..100 {
            let before = rounds.load(Relaxed);
            wait_for(|| rounds.load(Relaxed) > before);
        }
    };
    measure();

    let preview = http.post("/cluster/rebalance", json!({"dry_run": true})).expect(200);
    assert!(
        preview["task_id"].is_null() && preview["nodes"][4]["after"]["leaders"] != 0,
        "{preview}"
    );
    assert_eq!(http.get("/tasks").expect(200)["tasks"], json!([]));
    finish(&http, &start(&http, "/cluster/rebalance", &json!({})));
    assert_even(&http, 5);
    measure();

    wait_for(|| http.get("/cluster").expect(200)["voters"] == json!([1, 2, 3, 4, 5]));
    let removals = joined.map(|id| start(&http, &format!("/nodes/{id}/remove"), &json!({})));
    removals.iter().for_each(|task| finish(&http, task));
    assert_even(&http, 3);
    assert_eq!(http.get("/cluster").expect(200)["voters"], json!([1, 2, 3]));
    wait_for(|| joined.iter().all(|id| !cluster[*id].is_running()));
    http.post("/nodes/3/drain", json!({})).expect_problem(409, "'cold' would have 3 replica(s)");

    let stopped = Arc::downgrade(&rounds);
    drop(rounds);
    wait_for(|| stopped.strong_count() == 0);
}
