//! Questions about what a node is doing.

use millrace_metadata::FeatureLevel;
use millrace_wire::NodeId;

use super::link::Request;
use crate::Broker;
use crate::observe::{Question, Reply};

impl Broker {
    /// `None` unless the node is alive, knows such questions, and answers soon.
    pub(crate) async fn ask_node(&self, node: NodeId, question: Question) -> Option<Reply> {
        if node == self.id() {
            return Some(self.reply(question).await);
        }
        self.image().node(node).filter(|it| it.is_alive() && it.supports >= FeatureLevel(3))?;
        self.ask_briefly(node, &Request::Question(question)).await
    }
}
