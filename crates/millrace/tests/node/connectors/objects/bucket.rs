//! Where a test's objects are, and the two stories of failure that run on every kind of store.

use std::sync::Arc;

use millrace_cloud::{Access, Keys, Store};
use millrace_harness::{BRISK, Cluster, Node, wait_for, wait_for_some};
use serde_json::{Value, json};

use super::{Api, BINARY, SMALL};

const PARTITIONS: i32 = 6;

pub struct Bucket {
    /// The keys of a connector that lead there.
    pub address: Value,
    store: Arc<dyn Store>,
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

impl Bucket {
    pub fn at(address: Value) -> Self {
        let text = |pointer: &str| Some(address.pointer(pointer)?.as_str()?.to_owned());
        let keys = text("/credentials/access_key").zip(text("/credentials/secret_key"));
        let keys = keys.map(|(access, secret)| Keys { access, secret, session_token: None });
        let access = Access { endpoint: text("/endpoint"), keys, ..Access::default() };
        Self { store: millrace_cloud::open(&text("/url").unwrap(), &access).unwrap(), address }
    }

    pub fn put(&self, key: &str, bytes: impl AsRef<[u8]>) {
        let parts = || vec![bytes.as_ref().to_vec().into()];
        wait_for(|| block_on(self.store.put(key.to_owned(), parts())).is_ok());
    }

    /// In order of key.
    pub fn objects(&self) -> Vec<(String, Vec<u8>)> {
        let mut keys = wait_for_some(|| block_on(self.store.list(String::new())).ok());
        keys.sort();
        let get = |key: &String| block_on(self.store.get(key.clone(), 0, None)).ok();
        keys.iter().map(|key| (key.clone(), wait_for_some(|| get(key)).to_vec())).collect()
    }

    /// Of all objects, in order of key.
    pub fn lines(&self) -> Vec<Value> {
        let text = self.objects().into_iter().flat_map(|(_, bytes)| bytes).collect();
        let text = String::from_utf8(text).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn config(&self, mut own: Value) -> Value {
        own.as_object_mut().unwrap().extend(self.address.as_object().unwrap().clone());
        own
    }

    #[track_caller]
    pub fn sink(&self, api: &Api, mut own: Value) {
        own.as_object_mut().unwrap().entry("flush_seconds").or_insert(json!(0.1));
        api.create("object-sink", self.config(own));
    }

    #[track_caller]
    pub fn source(&self, api: &Api, mut own: Value) {
        (own["topic"], own["poll_seconds"]) = (json!("t"), json!(0.1));
        let connector = json!({"name": "c", "type": "object-source", "config": self.config(own)});
        api.0.post("/connectors", connector).expect(201);
    }
}

/// Of one partition of `t`, in order.
pub fn values(node: &Node, partition: i32) -> Vec<String> {
    let mut client = node.client();
    let topic = client.find_topic("t").unwrap();
    let messages = client.fetch_all(&topic, partition).into_iter();
    messages.map(|it| String::from_utf8(it.value.unwrap()).unwrap()).collect()
}

/// `upset` does to the store what it likes, while it calls the function that writes.
pub fn sink_through_failures(bucket: &Bucket, upset: impl FnOnce(&Api, &dyn Fn())) {
    let mut cluster = Cluster::start(BINARY, 3, &[BRISK, SMALL].concat());
    let api = Api::of(&cluster[1]);
    api.create_topics(PARTITIONS);
    bucket.sink(&api, json!({"format": "jsonl"}));
    api.wait_for_nodes(&[1, 2, 3]);
    let write = || {
        for _ in 0..5 {
            api.write((0..300).map(|n| json!({"partition": n % PARTITIONS, "value": "v"})));
        }
    };
    write();
    cluster[3].kill();
    write();
    api.drain();
    cluster[3].restart();
    api.wait_for_nodes(&[1, 2, 3]);
    upset(&api, &write);
    write();
    cluster[2].freeze();
    write();
    api.drain();
    cluster[2].thaw();
    write();
    api.wait_for_nodes(&[1, 2, 3]);

    // A cursor that has fallen behind repeats nothing.
    let group = api.drain()["group"].as_str().expect("a group").to_owned();
    let reset = json!({"topic": "t", "to": "earliest", "force": true});
    api.0.post(&format!("/groups/{group}/reset"), reset).expect(200);
    api.drain();
    let place =
        |line: &Value| (line["partition"].as_i64().unwrap(), line["offset"].as_i64().unwrap());
    let all = (0..).zip(api.ends()).flat_map(|(index, end)| (0..end).map(move |it| (index, it)));
    assert!(bucket.lines().iter().map(place).eq(all), "offsets are missing or repeated");
}

/// The source's node is killed and then frozen in the middle of an object.
pub fn source_through_failures(bucket: &Bucket, upset: impl FnOnce(&Api, &dyn Fn())) {
    const ROWS: usize = 1500;
    let mut cluster = Cluster::start(BINARY, 3, &[BRISK, SMALL].concat());
    // Small batches make many steps to be interrupted in.
    cluster.create_topic("t", 2, &[("max.message.bytes", "1000")]);
    let objects = std::cell::Cell::new(0);
    let row = |object: usize, n: usize| format!("[{object},{n}]");
    let add = || {
        let object = objects.replace(objects.get() + 1);
        let rows = Vec::from_iter((0..ROWS).map(|n| row(object, n)));
        bucket.put(&format!("in/{object}.jsonl"), rows.join("\n"));
    };
    let mut api = Api::of(&cluster[1]);
    bucket.source(&api, json!({"format": "jsonl"}));
    for is_killed in [true, false, true] {
        let worker = wait_for_some(|| api.drain()["nodes"][0].as_i64()) as i32;
        api = Api::of(&cluster[worker % 3 + 1]);
        let before = api.ends();
        add();
        wait_for(|| api.ends() != before);
        if is_killed {
            cluster[worker].kill()
        } else {
            cluster[worker].freeze()
        }
        add();
        api.drain();
        if is_killed {
            cluster[worker].restart()
        } else {
            cluster[worker].thaw()
        }
        cluster.wait_until_in_sync("t");
    }
    upset(&api, &add);
    assert_eq!(api.drain()["progress"]["objects_read"], objects.get());

    let topic = cluster.client().find_topic("t").unwrap();
    cluster.wait_until_balanced("t");
    let stored =
        [0, 1].map(|index| values(&cluster[cluster.leader(&topic, index)], index)).concat();
    assert_eq!(stored.len(), objects.get() * ROWS);
    for object in 0..objects.get() {
        let own = stored.iter().filter(|it| it.starts_with(&format!("[{object},")));
        assert!(own.cloned().eq((0..ROWS).map(|n| row(object, n))), "object {object}");
    }
}
