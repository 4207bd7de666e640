//! `elasticsearch-sink`: bulk requests whose documents have ids, so that repeating one changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use millrace_wire::Offset;
use serde::Deserialize;
use serde_json::json;

use crate::web::{Credentials, Target, may_pass};
use crate::{Config, Context, Failure, Message, Partition, Plan, Sink, WriteError, Writer};

const MAX_ID_BYTES: usize = 512;
/// Before the documents that a busy index turned away are sent again.
const BUSY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    url: String,
    index: String,
    #[serde(default)]
    document_id: DocumentId,
    #[serde(default)]
    credentials: Credentials,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum DocumentId {
    #[default]
    Offset,
    Key,
}

pub(crate) fn check(config: Config) -> Result<Plan, String> {
    let Keys { url, index, document_id, credentials } = config.parse()?;
    let is_illegal =
        |it: char| it.is_uppercase() || it.is_control() || r#"\/*?"<>| ,#:"#.contains(it);
    if !(1..=255).contains(&index.len())
        || index.contains(is_illegal)
        || index.starts_with(['-', '_', '+', '.'])
    {
        return Err(r#"index must have 1 to 255 bytes in lower case, without spaces or any of \/*?"<>|,#: and must not start with any of -_+."#.to_owned());
    }
    let mut target = Target::new(&config, &url, credentials)?;
    if let Ok(mut path) = target.url.path_segments_mut() {
        path.pop_if_empty().extend([index.as_str(), "_bulk"]);
    }
    target.url.query_pairs_mut().append_pair("filter_path", "items.*.status,items.*.error");
    Ok(Plan::Sink(Arc::new(Index { target, document_id })))
}

#[derive(Clone)]
struct Index {
    target: Target,
    document_id: DocumentId,
}

impl Sink for Index {
    fn open<'a>(
        &'a self,
        _: &'a Context,
        partition: &'a Partition,
        cursor: Offset,
    ) -> BoxFuture<'a, Result<(Box<dyn Writer>, Offset), Failure>> {
        let writer: Box<dyn Writer> =
            Box::new(Indexer { index: self.clone(), partition: partition.clone() });
        Box::pin(async move { Ok((writer, cursor)) })
    }
}

struct Indexer {
    index: Index,
    partition: Partition,
}

/// One item of a bulk request.
struct Action<'a> {
    offset: Offset,
    id: String,
    /// `None` deletes it.
    document: Option<&'a str>,
}

#[derive(Deserialize)]
struct Answer {
    items: Vec<BTreeMap<String, Item>>,
}

#[derive(Deserialize)]
struct Item {
    status: u16,
    error: Option<Cause>,
}

#[derive(Deserialize)]
struct Cause {
    #[serde(rename = "type")]
    kind: String,
    reason: Option<String>,
}

impl Writer for Indexer {
    fn write<'a>(
        &'a mut self,
        messages: &'a [Message],
        end: Offset,
    ) -> BoxFuture<'a, Result<Offset, WriteError>> {
        Box::pin(async move {
            let mut actions = self.actions(messages)?;
            while !actions.is_empty() {
                // A bad document fails only its own item, so a 400 for the whole is the URL's fault.
                let answer =
                    self.index.target.post("application/x-ndjson", body(&actions), &[413]).await?;
                actions = unfinished(actions, &answer)?;
                if !actions.is_empty() {
                    tokio::time::sleep(BUSY_PAUSE).await;
                }
            }
            Ok(end)
        })
    }
}

impl Indexer {
    /// Only the last for each id, so that sending some of them again cannot undo a later one.
    fn actions<'a>(&self, messages: &'a [Message]) -> Result<Vec<Action<'a>>, WriteError> {
        let (mut by_id, mut bad) = (BTreeMap::new(), Vec::new());
        for message in messages {
            match self.action(message) {
                Ok(action) => _ = by_id.insert(action.id.clone(), action),
                Err(why) => bad.push((message.offset, why.to_owned())),
            }
        }
        let mut actions = Vec::from_iter(by_id.into_values());
        actions.sort_by_key(|action| action.offset);
        if bad.is_empty() { Ok(actions) } else { Err(WriteError::Bad(bad)) }
    }

    fn action<'a>(&self, message: &'a Message) -> Result<Action<'a>, &'static str> {
        let (Partition { id, topic }, offset) = (&self.partition, message.offset);
        let id = match self.index.document_id {
            // A topic that is made again counts from 0 again, and must not replace the old documents.
            DocumentId::Offset => {
                format!("{topic}+{:08x}+{}+{offset}", id.topic.0.as_fields().0, id.index)
            }
            DocumentId::Key => (message.key().and_then(|key| str::from_utf8(key).ok()))
                .filter(|key| (1..=MAX_ID_BYTES).contains(&key.len()))
                .ok_or("its key is no document id, which is text of 1 to 512 bytes")?
                .to_owned(),
        };
        if message.value().is_none() && self.index.document_id == DocumentId::Key {
            return Ok(Action { offset, id, document: None });
        }
        let document = message.json_value().filter(|json| json.starts_with('{'));
        Ok(Action { offset, id, document: Some(document.ok_or("its value is no JSON object")?) })
    }
}

fn body(actions: &[Action<'_>]) -> Vec<u8> {
    let mut body = Vec::new();
    for Action { id, document, .. } in actions {
        let verb = if document.is_some() { "index" } else { "delete" };
        body.extend(json!({verb: {"_id": id}}).to_string().bytes().chain([b'\n']));
        if let Some(document) = document {
            // In JSON a line break can only be white space. Here it would begin another action.
            let line =
                document.bytes().map(|it| if matches!(it, b'\n' | b'\r') { b' ' } else { it });
            body.extend(line.chain([b'\n']));
        }
    }
    body
}

/// Those of `actions` that are to be sent again at once, which are never all of them.
fn unfinished<'a>(actions: Vec<Action<'a>>, answer: &[u8]) -> Result<Vec<Action<'a>>, WriteError> {
    let answer = serde_json::from_slice::<Answer>(answer).map(|it| it.items).unwrap_or_default();
    let items = Vec::from_iter(answer.into_iter().flat_map(BTreeMap::into_values));
    let count = actions.len();
    if items.len() != count {
        return Err(Failure::retry("the bulk answer does not account for every document").into());
    }
    let (mut again, mut bad, mut busy) = (Vec::new(), Vec::new(), String::new());
    for (action, Item { status, error }) in actions.into_iter().zip(items) {
        // A deletion creates no index, so waiting for one could take for ever.
        if status == 404 && action.document.is_none() {
            continue;
        }
        let (kind, reason) = match error {
            Some(Cause { kind, reason }) => (kind, reason.unwrap_or_default()),
            None if status < 300 => continue,
            None => Default::default(),
        };
        let said = format!("the index answered {status} {kind}: {reason}");
        // A closed or blocked index is no fault of the document's.
        if may_pass(status)
            || ["index_closed_exception", "cluster_block_exception"].contains(&&*kind)
        {
            again.push(action);
            busy = said;
        } else if status == 400 {
            bad.push((action.offset, said));
        } else {
            return Err(Failure::Fatal(said).into());
        }
    }
    if !bad.is_empty() {
        Err(WriteError::Bad(bad))
    } else if again.len() == count {
        Err(Failure::Retry(busy).into())
    } else {
        Ok(again)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(statuses: &[u16]) -> Result<Vec<i64>, WriteError> {
        let action = |n| Action { offset: Offset(n), id: n.to_string(), document: Some("{}") };
        let items = Vec::from_iter(statuses.iter().map(|it| json!({"index": {"status": it}})));
        let answer = json!({ "items": items }).to_string();
        let left = unfinished((0..3).map(action).collect(), answer.as_bytes())?;
        Ok(left.iter().map(|action| action.offset.0).collect())
    }

    #[test]
    fn each_item_of_a_bulk_answer_is_judged_by_itself() {
        use WriteError::{Bad, Failed};
        assert_eq!(outcome(&[201, 429, 503]).unwrap(), [1, 2]);
        assert!(
            matches!(outcome(&[429, 400, 200]), Err(Bad(it)) if it.len() == 1 && it[0].0.0 == 1)
        );
        assert!(matches!(outcome(&[429, 429, 429]), Err(Failed(Failure::Retry(_)))));
        assert!(matches!(outcome(&[201, 201]), Err(Failed(Failure::Retry(_)))));
        assert!(matches!(outcome(&[201, 403, 201]), Err(Failed(Failure::Fatal(_)))));
    }

    #[test]
    fn no_id_or_document_adds_a_line() {
        let action = Action { offset: Offset(0), id: "\"}}\n".into(), document: Some("{\r\n}") };
        assert_eq!(body(&[action]), b"{\"index\":{\"_id\":\"\\\"}}\\n\"}}\n{  }\n");
    }
}
