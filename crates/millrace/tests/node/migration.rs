//! `kafka-source` and `millrace cluster migrate`, with another node as the source.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use kafka_protocol::ResponseError::InvalidTopicException;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use millrace_harness::acls::{self, AUTHORIZER, On, Op};
use millrace_harness::{
    Cluster, Message, Node, Topic, batch_of, now, text, wait_for, wait_for_some,
};
use millrace_wire::{BatchBuilder, Codec};
use serde_json::{Value, json};

use crate::cli;
use crate::http_client::{Answer, Http};
use crate::transactions::producer::{Producer, Protocol};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const SETTINGS: &[(&str, &str)] = &[
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("log.cleaner.backoff.ms", "50"),
];

struct Scene {
    source: Cluster,
    target: Node,
    there: Http,
    here: Http,
}

impl Scene {
    fn new() -> Self {
        Self::with_source(&[])
    }

    fn with_source(more: &[(&str, &str)]) -> Self {
        let [source, target] =
            [more, &[]].map(|more| Node::start(BINARY, &[SETTINGS, more].concat()));
        let (there, here) = (Http::of(&source), Http::of(&target));
        Self { source: Cluster::of(source), target, there, here }
    }

    fn mirror(&self, topics: &str) {
        let config = json!({"bootstrap": self.source.bootstrap(), "topics": [topics]});
        let connector = json!({"name": "migration", "type": "kafka-source", "config": config});
        self.here.post("/connectors", connector).expect(201);
    }

    fn order(&self, verb: &str) -> Answer {
        self.here.post(&format!("/connectors/migration/{verb}"), json!({}))
    }

    /// The restart makes sure that no fetch is still under way.
    fn pause(&mut self) {
        assert!(self.order("pause").status < 300);
        self.target.restart();
    }

    #[track_caller]
    fn wait_for_status(&self, words: &str) -> Value {
        wait_for_some(|| {
            let status = self.here.get("/connectors/migration").json;
            status.to_string().contains(words).then_some(status)
        })
    }

    /// Waits until the copy has the offsets of its source, and gives its messages.
    #[track_caller]
    fn copied(&self, topic: &Topic, index: usize) -> Vec<Message> {
        let offsets = |http: &Http| {
            let partition = &http.get(&format!("/topics/{}", topic.name)).json["partitions"][index];
            (partition["earliest_offset"].clone(), partition["latest_offset"].clone())
        };
        wait_for(|| offsets(&self.here) == offsets(&self.there));
        self.target.client().fetch_all(topic, index as i32)
    }

    #[track_caller]
    fn assert_identical(&self, topic: &Topic, index: usize) {
        assert_eq!(self.copied(topic, index), self.source.client().fetch_all(topic, index as i32));
    }

    fn put(&self, topic: &Topic, key: &str, value: Option<&str>) {
        let mut batch = BatchBuilder::new(Codec::Lz4);
        batch.push(now(), Some(key.as_bytes()), value.map(str::as_bytes), &[]);
        assert_eq!(self.source.client().offer(topic, 0, batch.finish()).error_code, 0);
    }
}

fn delete_before(node: &Node, topic: &Topic, offset: i64) -> i16 {
    let partition = DeleteRecordsPartition::default().with_offset(offset);
    let topic =
        DeleteRecordsTopic::default().with_name(text(&topic.name)).with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
    let answer: DeleteRecordsResponse = node.client().call(2, &request);
    answer.topics[0].partitions[0].error_code
}

fn reset(http: &Http, offset: i64) {
    http.send("PUT", "/groups/readers", json!({}));
    let to = json!({"topic": "orders", "partition": 0, "to": {"offset": offset}});
    http.post("/groups/readers/reset", to).expect(200);
}

fn position(http: &Http) -> Value {
    http.get("/groups/readers").json["partitions"][0]["consumer_offset"].clone()
}

#[test]
fn a_mirror_follows_its_source_and_is_read_only_until_it_is_promoted() {
    let scene = Scene::new();
    let orders = scene.source.create_topic("orders", 1, &[("retention.ms", "123456789")]);
    scene.source.create_topic("other", 1, &[]);
    scene.source.client().produce(&orders, 0, &["a", "b", "c", "d"]);
    assert_eq!(delete_before(&scene.source[1], &orders, 1), 0);
    reset(&scene.there, 3);
    let migrate =
        format!("cluster migrate --bootstrap {} --topics ord.*", scene.source.bootstrap());
    let said = cli::run(&scene.target, &migrate, "");
    assert!(said.contains("Caught up: 1 topic, 1 group"), "{said}");
    scene.assert_identical(&orders, 0);
    assert_eq!(position(&scene.here), 3);
    assert_eq!(scene.here.get("/topics/other").status, 404);
    assert!(scene.here.get("/topics/orders").json["config"].to_string().contains("123456789"));

    let refused = InvalidTopicException.code();
    assert_eq!(scene.target.client().offer(&orders, 0, batch_of(&["x"])).error_code, refused);
    assert_eq!(delete_before(&scene.target, &orders, 2), refused);
    let message = json!({"messages": [{"value": "x"}]});
    scene.here.post("/topics/orders/messages", message).expect_problem(409, "read-only");
    let alter = |http: &Http, change| http.send("PATCH", "/topics/orders", change);
    alter(&scene.here, json!({"partition_count": 5})).expect_problem(409, "read-only");
    assert!(alter(&scene.here, json!({"config": {"partitioning": "range"}})).status >= 400);

    let change = json!({"partition_count": 2, "config": {"retention.ms": "987654321"}});
    alter(&scene.there, change).expect(200);
    let later = scene.source.create_topic("ordinals", 1, &[]);
    scene.source.client().produce(&later, 0, &["first"]);
    scene
        .there
        .post("/topics/orders/messages", json!({"messages": [{"value": "e", "partition": 1}]}));
    reset(&scene.there, 2);
    let said = cli::run(&scene.target, &format!("{migrate} --promote"), "");
    assert!(said.contains("writable"), "{said}");
    assert_eq!((scene.copied(&orders, 1).len(), scene.copied(&later, 0).len()), (1, 1));
    assert_eq!(position(&scene.here), 2);
    assert!(scene.here.get("/topics/orders").json["config"].to_string().contains("987654321"));
    assert_eq!(scene.target.client().produce(&orders, 0, &["own"]), 4);
}

#[test]
fn only_committed_transactions_come_over_and_an_open_one_holds_up_the_promotion() {
    let scene = Scene::new();
    let topic = scene.source.create_topic("orders", 1, &[]);
    let mut producer = Producer::start(&scene.source, "t", Protocol::Second);
    for (value, commit) in [("a", Some(true)), ("-", Some(false)), ("b", None)] {
        assert_eq!(producer.write(&scene.source, &topic, 0, value), Ok(()));
        commit.inspect(|&commit| assert_eq!(producer.end(&scene.source, commit), Ok(())));
    }
    scene.mirror("orders");
    scene.wait_for_status(r#""lag":1,"#);
    scene.order("promote").expect_problem(409, "orders-0: a transaction is open");
    assert_eq!(producer.end(&scene.source, true), Ok(()));
    wait_for(|| scene.order("promote").status < 300);
    let offsets = Vec::from_iter(scene.copied(&topic, 0).iter().map(|it| it.offset));
    assert_eq!(offsets, [0, 4]);

    // This cluster's first producer has the id that the source's had.
    let target = Cluster::of(scene.target);
    let mut own = Producer::start(&target, "t", Protocol::Second);
    assert_eq!(own.write(&target, &topic, 0, "c").and(own.end(&target, true)), Ok(()));
    assert_eq!(target.client().read_committed(&topic, 0), ["a", "b", "c"]);
}

#[test]
fn a_topic_with_other_data_is_left_alone_and_a_refused_setting_is_named() {
    let scene = Scene::new();
    let [taken, unused] = ["taken", "unused"].map(|name| {
        let topic = scene.source.create_topic(name, 1, &[]);
        scene.source.client().produce(&topic, 0, &["theirs", "theirs"]);
        scene.target.client().create_topic(name, 1, &[])
    });
    scene.there.post("/topics", json!({"name": "ranged", "config": {"partitioning": "range"}}));
    scene.target.client().produce(&taken, 0, &["ours"]);
    scene.mirror("taken|unused|ranged");
    scene.assert_identical(&unused, 0);
    scene.wait_for_status("topic ranged: partitioning=range is not copied");
    scene.order("promote").expect_problem(409, "topic taken exists here with other data");
    assert!(scene.here.post("/connectors/migration/promote", json!({"force": true})).status < 300);
    assert_eq!(scene.target.client().produce(&taken, 0, &["ours"]), 1);
    assert_eq!(scene.target.client().produce(&unused, 0, &["ours"]), 2);
}

#[test]
fn a_source_that_overtakes_is_followed_and_one_that_is_recreated_is_not() {
    let mut scene = Scene::new();
    let topic = scene.source.create_topic("orders", 1, &[]);
    scene.source.client().produce(&topic, 0, &["a"]);
    scene.mirror("orders");
    scene.assert_identical(&topic, 0);
    scene.pause();
    scene.source.client().produce(&topic, 0, &["b", "c", "d"]);
    assert_eq!(delete_before(&scene.source[1], &topic, 3), 0);
    scene.order("resume");
    scene.assert_identical(&topic, 0);
    scene.wait_for_status("deleted messages of orders-0 before they were copied");

    scene.source.client().delete_topic(&topic);
    let again = scene.source.create_topic("orders", 1, &[]);
    scene.source.client().produce(&again, 0, &["1", "2", "3", "4", "5"]);
    assert_eq!(scene.wait_for_status("created again")["state"], "failed");
    assert_eq!(scene.target.client().end_offset(&topic, 0), 4);
    scene.target.client().delete_topic(&topic);
    scene.order("resume");
    scene.assert_identical(&again, 0);
}

#[test]
fn a_source_that_lost_its_tail_and_grew_again_is_noticed() {
    let mut scene = Scene::new();
    let topic = scene.source.create_topic("orders", 1, &[]);
    scene.source.client().produce(&topic, 0, &["a"]);
    let (data, backup) = (scene.source[1].data_dir(), tempfile::tempdir().unwrap());
    let backup = backup.path().join("data");
    scene.source[1].stop();
    assert!(Command::new("cp").arg("-a").args([&data, &backup]).status().unwrap().success());
    scene.source[1].restart();
    wait_for(|| scene.source.client().offer(&topic, 0, batch_of(&["lost"])).error_code == 0);
    scene.mirror("orders");
    scene.assert_identical(&topic, 0);
    scene.pause();

    scene.source[1].kill();
    std::fs::remove_dir_all(&data).and_then(|()| std::fs::rename(&backup, &data)).unwrap();
    scene.source[1].restart();
    wait_for(|| scene.source.client().offer(&topic, 0, batch_of(&["x", "y"])).error_code == 0);
    scene.order("resume");
    assert_eq!(scene.wait_for_status("offset 1 is not the same there")["state"], "failed");
    assert_eq!(scene.target.client().end_offset(&topic, 0), 2);
}

#[test]
fn a_key_whose_tombstone_was_missed_holds_up_the_promotion() {
    let mut scene = Scene::new();
    let eager = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "0"),
    ];
    let topic = scene.source.create_topic("table", 1, &eager);
    scene.put(&topic, "gone", Some("1"));
    scene.mirror("table");
    scene.assert_identical(&topic, 0);
    scene.pause();
    scene.put(&topic, "gone", None);
    wait_for(|| {
        scene.put(&topic, "kept", Some("2"));
        let messages = scene.source.client().fetch_all(&topic, 0);
        messages.iter().all(|it| it.key.as_deref() == Some(b"kept".as_slice()))
    });
    scene.order("resume");
    scene.copied(&topic, 0);
    scene.order("promote").expect_problem(409, "1 deleted keys live on here");
    scene.target.client().delete_topic(&topic);
    wait_for(|| scene.order("promote").status < 300);
    assert!(scene.copied(&topic, 0).iter().all(|it| it.value.as_deref() == Some(b"2".as_slice())));
}

#[test]
fn schemas_keep_their_ids_and_the_console_shows_the_progress() {
    let scene = Scene::new();
    scene.source.create_topic("orders", 1, &[]);
    let registry = |http: &Http, request: &str, body: Value| {
        http.raw(request, &["Content-Type: application/json"], &body.to_string()).expect(200)
    };
    let item = json!({"type": "record", "name": "Item", "fields": []}).to_string();
    let order =
        json!({"type": "record", "name": "Order", "fields": [{"name": "a", "type": "Item"}]});
    let references = json!([{"name": "Item", "subject": "shop/item", "version": 1}]);
    for (subject, schema) in [
        ("old", json!({"schema": "\"int\""})),
        ("shop%2Fitem", json!({"schema": item})),
        ("order", json!({"schema": order.to_string(), "references": references})),
    ] {
        registry(&scene.there, &format!("POST /registry/subjects/{subject}/versions"), schema);
    }
    scene.there.raw("DELETE /registry/subjects/old", &[], "").expect(200);
    registry(&scene.there, "PUT /registry/config/order", json!({"compatibility": "FULL"}));
    let (bootstrap, url) = (scene.source.bootstrap(), scene.source[1].http_url());
    let migrate =
        format!("cluster migrate --bootstrap {bootstrap} --schema-registry {url}/registry");
    let said = cli::run(&scene.target, &migrate, "");
    assert!(said.contains("3 schemas"), "{said}");
    for path in ["subjects", "subjects/order/versions/1", "schemas/ids/1", "config/order"] {
        let get = |http: &Http| http.raw(&format!("GET /registry/{path}"), &[], "").expect(200);
        assert_eq!(get(&scene.here), get(&scene.there));
    }
    let page = scene.here.raw("GET /connectors/migration", &[], "").expect(200).to_string();
    assert!(page.contains("offsets in 1 topic") && page.contains("migration/promote"), "{page}");
}

/// The URL of a server that has these documents, by their paths.
fn serve(documents: Value) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head = String::from_iter(lines.take_while(|it| !it.is_empty()));
            let document = &documents[head.split([' ', '?']).nth(1).unwrap_or_default()];
            let status = if document.is_null() { 404 } else { 200 };
            _ = write!(socket, "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{document}");
        }
    });
    url
}

#[test]
fn a_schemas_rules_hold_up_the_promotion_and_its_metadata_is_named() {
    let scene = Scene::new();
    let version = json!({"subject": "s", "version": 1, "id": 7, "schema": "\"int\"", "guid": "g",
        "metadata": {"properties": {"owner": "shop"}},
        "ruleSet": {"domainRules": [{"name": "hide", "kind": "TRANSFORM", "type": "ENCRYPT"}]}});
    let url = serve(json!({
        "/subjects": ["s"],
        "/subjects/s/versions": [1],
        "/subjects/s/versions/1": version,
        "/config": {"compatibilityLevel": "FULL", "normalize": true, "defaultRuleSet": null},
    }));
    let config =
        json!({"bootstrap": scene.source.bootstrap(), "topics": ["t"], "schema_registry": url});
    let connector = json!({"name": "migration", "type": "kafka-source", "config": config});
    scene.here.post("/connectors", connector).expect(201);
    let status = scene.wait_for_status("the metadata of version 1 of subject s is not copied");
    assert_eq!(status["progress"]["problems"].as_array().unwrap().len(), 1, "{status}");
    let get = |path: &str| scene.here.raw(&format!("GET /registry/{path}"), &[], "").expect(200);
    assert_eq!(get("schemas/ids/7")["schema"], "\"int\"");
    assert_eq!(get("config"), json!({"compatibilityLevel": "FULL", "normalize": true}));
    scene.order("promote").expect_problem(409, "the ruleSet of version 1 of subject s");
    scene.here.post("/connectors/migration/promote", json!({"force": true})).expect(200);
}

#[test]
fn a_topic_that_the_source_hides_holds_up_the_promotion_and_one_that_it_deleted_does_not() {
    let scene = Scene::with_source(&[AUTHORIZER, ("allow.everyone.if.no.acl.found", "true")]);
    let [_, deleted] = ["hidden", "deleted"].map(|name| {
        let topic = scene.source.create_topic(name, 1, &[]);
        scene.source.client().produce(&topic, 0, &["a"]);
        topic
    });
    scene.mirror("hidden|deleted");
    scene
        .here
        .send("PATCH", "/connectors/migration", json!({"config": {"acls": false}}))
        .expect(200);
    scene.wait_for_status(r#""copied":2"#);
    let for_others = [acls::allow("ann", Op::Read, On::Topic("hidden"))];
    scene.source.client().create_acls(&for_others);
    scene.source.client().delete_topic(&deleted);
    scene.wait_for_status("topic deleted is no longer copied");
    scene.order("promote").expect_problem(409, "topic hidden is no longer copied");
    scene.source.client().delete_acl(&for_others[0]);
    wait_for(|| scene.order("promote").status < 300);
}

#[test]
fn a_migration_that_matches_no_topic_is_not_promoted() {
    let scene = Scene::new();
    scene.source.create_topic("orders", 1, &[]);
    scene.mirror("o*");
    scene.order("promote").expect_problem(409, "no topic that the source shows matches");
}

#[test]
fn a_mirror_outlives_its_connector_until_it_is_released_by_name() {
    let scene = Scene::new();
    let topic = scene.source.create_topic("orders", 1, &[]);
    scene.source.client().produce(&topic, 0, &["a"]);
    scene.mirror("orders");
    scene.assert_identical(&topic, 0);
    cli::run(&scene.target, "connector delete migration", "");
    cli::assert_fails(&scene.target, "produce orders", "b\n", "read-only");
    scene.mirror("orders");
    scene.source.client().produce(&topic, 0, &["b"]);
    scene.assert_identical(&topic, 0);
    cli::run(&scene.target, "connector delete migration", "");
    cli::run(&scene.target, "topic alter orders --reset mirror.source", "");
    assert_eq!(scene.target.client().produce(&topic, 0, &["c"]), 2);
    let mark = "topic alter orders -c mirror.source=migration/0";
    cli::assert_fails(&scene.target, mark, "", "only a connector sets");
}

#[test]
fn a_backup_overwrites_a_mirrors_tags_and_leaves_it_a_mirror() {
    let scene = Scene::new();
    let topic = scene.source.create_topic("orders", 1, &[]);
    scene.source.client().produce(&topic, 0, &["a"]);
    scene.mirror("orders");
    scene.assert_identical(&topic, 0);
    cli::run(
        &scene.source[scene.source.leader(&topic, 0)],
        "topic alter orders --tag team=shop",
        "",
    );
    let backup = scene.there.post("/cluster/backup", Value::Null).expect(200);
    let request = json!({"backup": backup, "overwrite": true});
    let outcomes = scene.here.post("/cluster/restore", request).expect(200);
    assert_eq!(outcomes["entries"][0]["outcome"], "replaced", "{outcomes}");
    assert_eq!(scene.here.get("/topics/orders").expect(200)["tags"], json!({"team": "shop"}));
    cli::assert_fails(&scene.target, "produce orders", "b\n", "read-only");
}
