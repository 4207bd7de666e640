//! A cluster that commits whatever the controller decides.

use millrace_metadata::{
    ClusterId, DirectoryId, Image, NewTopic, Overrides, Refusal, Registration, Request, Response,
    TopicDefaults, TopicOutcome, TopicRef, decide, decode, encode,
};
use millrace_wire::NodeId;
use uuid::Uuid;

pub const DEFAULTS: TopicDefaults = TopicDefaults { partition_count: 1, replication_factor: None };

#[derive(Default)]
pub struct Cluster {
    pub image: Image,
    ids: u128,
}

impl Cluster {
    /// Nodes 1, 2 and so on, each on the rack that its letter names.
    pub fn on_racks(racks: &str) -> Self {
        let mut cluster = Self::default();
        for (id, rack) in (1..).zip(racks.chars()) {
            let node = Registration { rack: Some(rack.into()), ..registration(id) };
            assert_eq!(cluster.send(Request::RegisterNode(node)), Ok(Response::Done));
        }
        cluster
    }

    /// Also checks, at every step, that the log and a snapshot each give the same image back.
    pub fn send(&mut self, request: Request) -> Result<Response, Refusal> {
        let decision = decide(&self.image, request, &mut || {
            self.ids += 1;
            Uuid::from_u128(self.ids)
        })?;
        self.image.extend(&decode(&encode(&decision.records)).expect("a readable log"));
        assert!(Image::from_iter(&self.image.to_records()) == self.image);
        Ok(decision.response)
    }

    pub fn outcomes(&mut self, request: Request) -> Vec<TopicOutcome> {
        match self.send(request) {
            Ok(Response::Topics(outcomes)) => outcomes,
            Ok(other) => panic!("not an answer about topics: {other:?}"),
            Err(refusal) => vec![Err(refusal)],
        }
    }

    pub fn create_all(&mut self, topics: Vec<NewTopic>) -> Vec<TopicOutcome> {
        self.outcomes(Request::CreateTopics { topics, defaults: DEFAULTS, validate_only: false })
    }

    pub fn create(&mut self, topic: NewTopic) -> TopicOutcome {
        self.create_all(vec![topic]).remove(0)
    }

    pub fn delete(&mut self, name: &str) -> TopicOutcome {
        self.outcomes(Request::DeleteTopics(vec![TopicRef::Name(name.into())])).remove(0)
    }
}

pub fn registration(id: i32) -> Registration {
    Registration {
        cluster: ClusterId(Uuid::max()),
        node: NodeId(id),
        directory: DirectoryId(Uuid::from_u128(id as u128)),
        rack: None,
        endpoints: Vec::new(),
    }
}

pub fn topic(name: &str, partitions: i32) -> NewTopic {
    NewTopic { partition_count: Some(partitions), ..NewTopic::named(name) }
}

pub fn overrides(pairs: &[(&str, &str)]) -> Overrides {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}
