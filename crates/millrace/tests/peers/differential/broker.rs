//! The two brokers under test, and what it takes to see each one's writes.

use std::ops::DerefMut;
use std::sync::Mutex;

use kafka_protocol::messages::ApiKey;
use millrace_harness::{Client, Kafka, MORE_LISTENERS, Node, Port, Server, Topic, wait_for};

use crate::differential::build;

/// A broker that scripts talk to.
pub struct Broker {
    pub address: String,
    sasl: Port,
    server: Mutex<Box<dyn DerefMut<Target = Server> + Send>>,
    /// Kafka answers a write before every part of it shows the result. Millrace promises not to,
    /// so it gets no such help.
    marker: Option<Mutex<Marker>>,
}

/// A topic and a group that are written only to see the write arrive.
struct Marker {
    client: Client,
    topic: Topic,
    writes: i64,
}

impl Broker {
    pub fn millrace(binary: &str, settings: &[(&str, &str)]) -> Self {
        let sasl = Port::reserve();
        let listener = sasl_listener(&sasl);
        let server = Node::start(binary, &[settings, &[(MORE_LISTENERS, &listener)]].concat());
        Self {
            address: server.bootstrap(),
            sasl,
            server: Mutex::new(Box::new(server)),
            marker: None,
        }
    }

    pub fn kafka(settings: &[(&str, &str)]) -> Self {
        let sasl = Port::reserve();
        let listener = sasl_listener(&sasl);
        let server = Kafka::start(&[settings, &[(MORE_LISTENERS, &listener)]].concat());
        let mut client = server.client();
        let topic = client.create_topic("marker", 1, &[]);
        wait_for(|| client.call(3, &build::find_coordinator(3, 0, &["marker"])).error_code == 0);
        let mut marker = Marker { client, topic, writes: 0 };
        marker.settle_groups();
        Self {
            address: server.bootstrap(),
            sasl,
            server: Mutex::new(Box::new(server)),
            marker: Some(Mutex::new(marker)),
        }
    }

    pub fn sasl_address(&self) -> String {
        self.sasl.address().to_string()
    }

    pub fn restart(&self) {
        let mut server = self.server.lock().unwrap();
        server.restart();
        if let Some(marker) = &self.marker {
            marker.lock().unwrap().client = server.client();
        }
    }

    /// Waits until a request to `api` will see all that was answered before.
    pub fn before(&self, api: ApiKey) {
        use ApiKey::{
            ConsumerGroupDescribe, DescribeGroups, DescribeShareGroupOffsets, ListGroups,
            OffsetFetch, ShareGroupDescribe,
        };
        if let (
            Some(marker),
            ConsumerGroupDescribe
            | DescribeGroups
            | ListGroups
            | OffsetFetch
            | ShareGroupDescribe
            | DescribeShareGroupOffsets,
        ) = (&self.marker, api)
        {
            marker.lock().unwrap().settle_groups();
        }
    }

    /// Waits until what a request to `api` changed is in force.
    pub fn after(&self, api: ApiKey) {
        use ApiKey::{
            AlterConfigs, AlterUserScramCredentials, CreatePartitions, CreateTopics, DeleteTopics,
            IncrementalAlterConfigs,
        };
        if let (
            Some(marker),
            CreateTopics
            | DeleteTopics
            | CreatePartitions
            | AlterConfigs
            | AlterUserScramCredentials
            | IncrementalAlterConfigs,
        ) = (&self.marker, api)
        {
            marker.lock().unwrap().settle_metadata();
        }
    }
}

fn sasl_listener(port: &Port) -> String {
    format!("SASL_PLAINTEXT://{}", port.address())
}

impl Marker {
    /// Kafka shows a metadata update first and acts on it afterwards, one update at a time. So when
    /// a second write shows, all that came before the first is in force.
    fn settle_metadata(&mut self) {
        for _ in 0..2 {
            self.writes += 1;
            let (name, value) = (&self.topic.name, self.writes.to_string());
            let change = build::change_configs(
                build::TOPIC,
                name,
                &[(build::SET, "flush.ms", Some(&value))],
            );
            assert_eq!(self.client.call(1, &change).responses[0].error_code, 0);
            let describe = build::describe_configs(build::TOPIC, name, Some(&["flush.ms"]));
            wait_for(|| {
                self.client.call(4, &describe).results[0].configs[0].value.as_deref()
                    == Some(&value)
            });
        }
    }

    /// Kafka's coordinator reads only what its log has committed, and all groups share one log here.
    fn settle_groups(&mut self) {
        let commit = build::commit("marker", &[(&self.topic, 0, 0)]);
        wait_for(|| self.client.call(8, &commit).topics[0].partitions[0].error_code == 0);
    }
}
