use millrace_harness::{Cluster, PATIENT, wait_for};
use serde_json::{Value, json};

use super::{BINARY, each};
use crate::cli::{assert_fails, run};
use crate::http_client::Http;

fn setting(http: &Http, path: &str, key: &str) -> Value {
    let settings = http.get(path).expect(200)["settings"].take();
    let found = settings.as_array().unwrap().iter().find(|it| it["key"] == key).expect("the key");
    json!([found["value"], found["source"]])
}

#[test]
fn any_node_shows_and_changes_the_others_and_without_a_quorum_still_knows_the_dead() {
    let settings =
        [PATIENT, &[("cluster.secret", "a secret that is long enough for a cluster")]].concat();
    let mut cluster = Cluster::start(BINARY, 3, &settings);
    let (http, key) = (Http::of(&cluster[1]), "log.retention.ms");
    run(&cluster[1], "cluster settings --set log.retention.ms=5000000", "");
    run(&cluster[1], "cluster settings --node 2 --set log.retention.ms=7000000", "");
    assert_eq!(setting(&http, "/cluster/settings", key), json!(["5000000", "cluster"]));
    assert_eq!(setting(&http, "/nodes/2/settings", key), json!(["7000000", "node"]));
    assert_eq!(setting(&http, "/nodes/3/settings", "node.id"), json!(["3", "startup"]));
    assert_eq!(setting(&http, "/nodes/3/settings", "cluster.secret")[0], Value::Null);
    run(&cluster[1], "cluster settings --node 2 --reset log.retention.ms", "");
    assert_eq!(setting(&http, "/nodes/2/settings", key), json!(["5000000", "cluster"]));
    assert_fails(&cluster[1], "cluster settings --set node.id=4", "", "node.id");
    assert_fails(&cluster[1], "cluster settings --reset log.retention.sm", "", "no setting");
    assert_fails(&cluster[1], "cluster settings --node 9", "", "no node 9");

    let third = http.get("/cluster").expect(200)["nodes"][2].take();
    assert_eq!(third["disks"][0]["path"], *cluster[3].data_dir().to_string_lossy());
    assert!(cluster[3].bootstrap().ends_with(&format!(":{}", third["endpoints"][0]["port"])));

    wait_for(|| http.get("/cluster").expect(200)["voters"] == json!([1, 2, 3]));
    cluster[2].kill();
    cluster[3].kill();
    let nodes = http.get("/cluster").expect(200)["nodes"].take();
    assert_eq!(each(&nodes, "alive"), json!([true, false, false]));
}
