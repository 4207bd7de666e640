//! Passes a request on to an instance's own API.
//!
//! It arrives there with the administrator's token, so all that limits it is decided here, from the
//! caller's grants on the `Instance`. A route that is not named below is for the fleet's
//! administrators alone: connectors and backups, for one, reach files and addresses beyond the instance.

use std::time::Duration;

use bytes::Bytes;
use millrace_access::Operation::{self, Alter, Describe, Read, Write};
use millrace_access::Resource;
use millrace_broker::{Change, Fault, FaultKind};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, Response, Url};

use crate::Instances;
use crate::instances::{check_at_rest, conflict};
use crate::remote::no_answer;

const ROOT: &str = "/api/v1/";
/// Longer than any wait that the API offers.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(330);

impl Instances<'_> {
    /// `target` is the path below `/api/v1/` and the query, as they were sent.
    pub async fn forward(
        self,
        name: &str,
        (method, target): (Method, &str),
        body: Bytes,
    ) -> Result<Response, Fault> {
        // What is judged is what will be sent, once `..` and its like are resolved.
        let url = Url::parse(&format!("http://instance{ROOT}{target}")).ok();
        let url = url.filter(|url| url.path().starts_with(ROOT));
        let url = url.ok_or_else(|| Fault::new(FaultKind::Invalid, "That path leaves the API."))?;
        let path = Vec::from_iter(url.path()[ROOT.len()..].split('/'));
        let needed = needs(method.as_str(), &path, &body);
        for operation in needed.unwrap_or(&[Describe, Read, Write, Alter]) {
            self.authorize(*operation, name)?;
        }
        if needed.is_none() {
            self.broker.authorize(self.caller, Alter, Resource::Cluster)?;
        }
        let record = self.read(name).await?;
        match path[..] {
            ["cluster", "upgrade"] => check_at_rest(&record)?,
            ["nodes", _, "drain" | "remove"] => {
                return Err(conflict("An instance's brokers follow its traffic. Change that."));
            }
            _ => {}
        }

        let remote = self.fleet()?.remote(&record)?;
        // Whoever sets a user's password has that user's roles.
        if let ["users", user] = path[..]
            && method != Method::GET
            && remote.has_role(user).await?
        {
            self.broker.authorize(self.caller, Alter, Resource::Cluster)?;
        }
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let is_change = method != Method::GET && needed.is_none_or(|it| it.contains(&Alter));
        let detail = format!("{method} {}", url.path());
        let entry =
            is_change.then(|| Change::new("CallInstance", Resource::Instance(name), detail));
        let underway = self.broker.begin_changes(self.caller, |_| Vec::from_iter(entry));
        let request = remote.http.request(method, remote.url(&format!("{}{query}", url.path())));
        let request = request.bearer_auth(remote.token).header(CONTENT_TYPE, "application/json");
        let response =
            request.body(body).timeout(ANSWER_TIMEOUT).send().await.map_err(no_answer)?;
        underway.settle(|_| !response.status().is_client_error());
        Ok(response)
    }
}

/// The grants on the instance that a request needs, if those are enough.
fn needs(method: &str, path: &[&str], body: &[u8]) -> Option<&'static [Operation]> {
    Some(match (method, path) {
        // A topic's traffic and a group's diagnosis show keys.
        ("GET", ["topics", _, "messages" | "traffic"] | ["groups", _] | ["audit"]) => &[Read],
        ("GET", ["users" | "acls", ..]) => &[Read],
        (
            "GET",
            ["cluster" | "topics" | "groups" | "tags" | "quotas" | "tasks"]
            | ["traffic" | "history" | "risks" | "openapi.json"]
            | ["topics" | "tasks", _]
            | ["topics", _, "groups"]
            | ["cluster", "settings"]
            | ["nodes", _, "settings"],
        ) => &[Describe],
        ("POST", ["topics", _, "messages"]) => &[Write],
        (_, ["groups", _, "consumers" | "cursors" | "reset" | "skip", ..]) => &[Read],
        (
            _,
            ["topics" | "quotas"]
            | ["topics" | "groups" | "tasks", _]
            | ["topics", _, "convert" | "replicas"]
            | ["topics", _, "partitions", _, "split" | "merge"]
            | ["cluster", "settings" | "rebalance" | "upgrade"]
            | ["nodes", _, "settings"],
        ) => &[Alter],
        // A password opens the Kafka endpoint, and a role would open the instance's whole API.
        (_, ["users"] | ["users", _]) if gives_no_role(body) => &[Alter, Read, Write],
        _ => return None,
    })
}

fn gives_no_role(body: &[u8]) -> bool {
    let lacks_roles = |json: serde_json::Value| json["roles"].as_array().is_none_or(Vec::is_empty);
    body.is_empty() || serde_json::from_slice(body).is_ok_and(lacks_roles)
}
