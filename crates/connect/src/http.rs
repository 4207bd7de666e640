//! `http-sink`: one POST after another for each partition, each repeated until it succeeds.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use millrace_wire::Offset;
use serde::{Deserialize, Serialize};

use crate::message::MessageJson;
use crate::web::{Credentials, Target};
use crate::{Config, Context, Failure, Message, Partition, Plan, Sink, WriteError, Writer};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    url: String,
    #[serde(default)]
    credentials: Credentials,
}

#[derive(Serialize)]
struct Body<'a> {
    messages: Vec<MessageJson<'a>>,
}

pub(crate) fn check(config: Config) -> Result<Plan, String> {
    let Keys { url, credentials } = config.parse()?;
    Ok(Plan::Sink(Arc::new(HttpSink(Target::new(&config, &url, credentials)?))))
}

struct HttpSink(Target);

impl Sink for HttpSink {
    fn open<'a>(
        &'a self,
        _: &'a Context,
        partition: &'a Partition,
        cursor: Offset,
    ) -> BoxFuture<'a, Result<(Box<dyn Writer>, Offset), Failure>> {
        let writer: Box<dyn Writer> =
            Box::new(Poster { target: self.0.clone(), partition: partition.clone() });
        Box::pin(async move { Ok((writer, cursor)) })
    }
}

struct Poster {
    target: Target,
    partition: Partition,
}

impl Writer for Poster {
    fn write<'a>(
        &'a mut self,
        messages: &'a [Message],
        end: Offset,
    ) -> BoxFuture<'a, Result<Offset, WriteError>> {
        Box::pin(async move {
            if !messages.is_empty() {
                let messages = messages.iter().map(|it| it.to_json(&self.partition)).collect();
                let body = serde_json::to_vec(&Body { messages }).map_err(Failure::fatal)?;
                self.target.post("application/json", body, &[400, 413, 422]).await?;
            }
            Ok(end)
        })
    }
}
