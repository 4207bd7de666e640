//! `millrace cluster check`: tries every advertised endpoint from this machine, as a client would.

use std::thread;

use anyhow::ensure;
use millrace_load::{Unusable, probe};
use millrace_manage::model::{Cluster, Endpoint, Node};
use millrace_settings::{Address, SecurityProtocol};
use millrace_tls::Connector;
use reqwest::Method;
use serde::Serialize;

use crate::client::Client;
use crate::output;

#[derive(Serialize)]
struct Finding<'a> {
    node: i32,
    #[serde(flatten)]
    endpoint: &'a Endpoint,
    /// Null if the endpoint works.
    problem: Option<String>,
}

pub async fn run(client: &Client, connector: &Connector) -> anyhow::Result<()> {
    let cluster: Cluster = client.call(client.request(Method::GET, &["cluster"])).await?;
    let id = cluster.id.as_str();
    let findings: Vec<_> = thread::scope(|scope| {
        let mut checks = Vec::new();
        for node in &cluster.nodes {
            for endpoint in &node.endpoints {
                checks.push(scope.spawn(move || {
                    let problem = check(id, node, endpoint, connector).err();
                    Finding { node: node.id, endpoint, problem }
                }));
            }
        }
        checks.into_iter().map(|check| check.join().expect("a check does not panic")).collect()
    });
    ensure!(!findings.is_empty(), "the node that answered names no endpoints; upgrade it");
    if client.json {
        output::json(&serde_json::json!({ "endpoints": findings }))?;
    } else {
        print(&findings)?;
    }
    let failed = findings.iter().filter(|finding| finding.problem.is_some()).count();
    ensure!(failed == 0, "{failed} of {} endpoints do not work from here", findings.len());
    Ok(())
}

fn address(endpoint: &Endpoint) -> Address {
    Address { host: endpoint.host.clone(), port: endpoint.port }
}

/// The error says what to fix.
fn check(
    cluster: &str,
    node: &Node,
    endpoint: &Endpoint,
    connector: &Connector,
) -> Result<(), String> {
    let protocol = endpoint.protocol.as_deref().and_then(SecurityProtocol::parse);
    let tls = protocol.is_some_and(SecurityProtocol::has_tls).then_some(connector);
    let allow = format!("listener.name.{}.allow", endpoint.listener.to_lowercase());
    probe(&address(endpoint), tls, cluster, node.id).map_err(|why| {
        let advice = match &why {
            _ if !node.alive => "The node is down: start it.".to_owned(),
            Unusable::Unresolved(_) => {
                "Add the name to DNS, or advertise another in advertised.listeners.".to_owned()
            }
            Unusable::Unreachable(_) => "Check that advertised.listeners leads to the port in \
                                         listeners, and that no firewall is in between."
                .to_owned(),
            Unusable::Tls(_) => {
                "--ca names the authority to trust, and --cert and --cert-key a client \
                                 certificate."
                    .to_owned()
            }
            Unusable::Unanswered(_) => format!(
                "Check {allow}, the limits on connections, and that every node gives this listener \
                 the same protocol in listener.security.protocol.map."
            ),
            Unusable::OtherNode => {
                "Give each node an address of its own in advertised.listeners. A \
                                    load balancer may serve only for bootstrapping."
                    .to_owned()
            }
        };
        format!("{why}. {advice}")
    })
}

fn print(findings: &[Finding<'_>]) -> anyhow::Result<()> {
    let rows = findings.iter().map(|Finding { node, endpoint, problem }| {
        let result = match problem {
            Some(_) => "FAILED",
            None if address(endpoint).is_loopback() => "ok, from this machine only",
            None => "ok",
        };
        [
            node.to_string(),
            endpoint.listener.clone(),
            endpoint.protocol.clone().unwrap_or_default(),
            address(endpoint).to_string(),
            result.to_owned(),
        ]
    });
    output::table(["NODE", "LISTENER", "PROTOCOL", "ADDRESS", "RESULT"], rows)?;
    for Finding { node, endpoint, problem } in findings {
        if let Some(problem) = problem {
            output::line(format!("\nNode {node}, {}: {problem}", address(endpoint)))?;
        }
    }
    Ok(())
}
