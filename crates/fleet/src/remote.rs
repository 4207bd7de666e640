//! Calls to an instance's own HTTP API, as its administrator.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_broker::{Fault, FaultKind};
use millrace_settings::Address;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::driver::BrokerId;
use crate::reconcile::TaskState;
use crate::record::Goal;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Shorter than a node's, so that no request goes out on a connection that it is just closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

/// The token goes to the broker that was named and to nobody else.
pub(crate) fn client() -> Result<Client, String> {
    let tls = millrace_tls::https_client(None).map_err(|why| why.to_string())?;
    let builder = Client::builder().tls_backend_preconfigured(tls).no_proxy();
    let builder = builder.redirect(reqwest::redirect::Policy::none());
    let builder = builder.connect_timeout(PROBE_TIMEOUT).pool_idle_timeout(IDLE_TIMEOUT);
    builder.build().map_err(|why| why.to_string())
}

#[derive(Clone, Copy)]
pub(crate) struct Remote<'a> {
    pub http: &'a Client,
    pub address: &'a Address,
    pub token: &'a str,
}

/// What every release says of its cluster, and what newer ones add.
#[derive(Deserialize)]
pub(crate) struct Cluster {
    nodes: Vec<Node>,
    pub feature_level: u16,
    pub supported_feature_level: Option<u16>,
}

#[derive(Deserialize)]
struct Node {
    id: i32,
    replicas: usize,
    #[serde(default)]
    draining: bool,
    #[serde(default)]
    disks: Vec<Disk>,
}

#[derive(Deserialize)]
struct Disk {
    online: bool,
    total_bytes: u64,
    free_bytes: u64,
}

impl Disk {
    /// A node refuses writes at half of this.
    fn is_full(&self) -> bool {
        self.online && self.free_bytes <= (self.total_bytes / 8).min(512 << 20)
    }
}

impl Cluster {
    pub fn replicas(&self) -> BTreeMap<BrokerId, usize> {
        self.nodes.iter().filter_map(|it| Some((it.id.try_into().ok()?, it.replicas))).collect()
    }

    /// The size of the broker's disk, if that is full.
    pub fn full_disk_bytes(&self, broker: BrokerId) -> Option<u64> {
        let node = self.nodes.iter().find(|it| it.id == i32::from(broker))?;
        node.disks.iter().find(|it| it.is_full()).map(|it| it.total_bytes)
    }
}

impl Remote<'_> {
    pub fn url(self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub async fn passes(self, probe: &str) -> bool {
        let request = self.http.get(self.url(&format!("/health/{probe}"))).timeout(PROBE_TIMEOUT);
        request.send().await.is_ok_and(|answer| answer.status().is_success())
    }

    pub async fn cluster(self) -> Result<Cluster, Fault> {
        answer(self.request(Method::GET, "cluster")).await
    }

    /// `user` is a segment of a path, and so is escaped already.
    pub async fn has_role(self, user: &str) -> Result<bool, Fault> {
        #[derive(Deserialize)]
        struct User {
            roles: Vec<String>,
        }
        match answer::<User>(self.request(Method::GET, &format!("users/{user}"))).await {
            Err(fault) if fault.kind == FaultKind::NotFound => Ok(false),
            found => found.map(|it| !it.roles.is_empty()),
        }
    }

    pub async fn raise_feature_level(self) -> Result<Cluster, Fault> {
        answer(self.request(Method::POST, "cluster/upgrade")).await
    }

    /// Gives the id of the last task that it takes. An instance runs its tasks in order, and
    /// answers with the same one when it is asked again.
    pub async fn begin(self, goal: Goal) -> Result<String, Fault> {
        #[derive(Deserialize)]
        struct Accepted {
            task_id: String,
        }
        let paths = match goal {
            Goal::Rebalance => {
                // Their drain was given up, since the traffic was raised again.
                for node in self.cluster().await?.nodes.iter().filter(|node| node.draining) {
                    send(self.request(Method::DELETE, &format!("nodes/{}/drain", node.id))).await?;
                }
                vec!["cluster/rebalance".to_owned()]
            }
            Goal::Drain { first, last } => {
                (first..=last).map(|id| format!("nodes/{id}/drain")).collect()
            }
            Goal::Unregister(id) => vec![format!("nodes/{id}/remove")],
        };
        let mut id = String::new();
        for path in paths {
            id = answer::<Accepted>(self.request(Method::POST, &path)).await?.task_id;
        }
        Ok(id)
    }

    /// `None` if the instance does not say.
    pub async fn task(self, id: &str) -> Option<TaskState> {
        #[derive(Deserialize)]
        struct Task {
            state: String,
            progress: f64,
            error: Option<String>,
        }
        match answer::<Task>(self.request(Method::GET, &format!("tasks/{id}"))).await {
            Ok(task) => Some(match task.state.as_str() {
                "running" => TaskState::Running { percent: (task.progress * 100.0) as u8 },
                "done" => TaskState::Done,
                _ => TaskState::Failed(task.error.unwrap_or(task.state)),
            }),
            Err(fault) if fault.kind == FaultKind::NotFound => {
                Some(TaskState::Failed(fault.to_string()))
            }
            Err(_) => None,
        }
    }

    fn request(self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, self.url(&format!("/api/v1/{path}")));
        request.bearer_auth(self.token).timeout(CALL_TIMEOUT)
    }
}

async fn answer<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Fault> {
    send(request).await?.json().await.map_err(no_answer)
}

async fn send(request: RequestBuilder) -> Result<Response, Fault> {
    #[derive(Deserialize)]
    struct Problem {
        detail: String,
    }
    let response = request.send().await.map_err(no_answer)?;
    let kind = match response.status() {
        status if status.is_success() => return Ok(response),
        StatusCode::NOT_FOUND => FaultKind::NotFound,
        status if status.is_client_error() => FaultKind::Conflict,
        _ => FaultKind::Unavailable,
    };
    Err(Fault::new(kind, response.json::<Problem>().await.map_err(no_answer)?.detail))
}

pub(crate) fn no_answer(error: reqwest::Error) -> Fault {
    let message = format!("The instance did not answer: {}", error.without_url());
    Fault::new(FaultKind::Unavailable, message)
}
